"""What a job depended on, and how closely: the first test of any cause."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from fabriclog.replay.cluster.claims import Claim
from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.topology import PORT_KINDS, Topology
from fabriclog.replay.postmortem.causes.problem import Problem
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.schemas.job_accounts import OWN_KINDS

_SLOT = re.compile(r"/gpu[0-9]+$")


class Reliance(Enum):
    """How a job depended on a resource."""

    HELD = auto()
    """It held it, or something that cannot work without it."""

    SHARED = auto()
    """It held a share of its host or domain, which may or may not have included it."""

    ONLY_PATH = auto()
    """Its loss left one of the job's hosts with no way to the others."""

    NETWORK = auto()
    """It carries the traffic of one of the job's hosts."""

    PEER = auto()
    """Another allocation of its job needed it, and this one may have waited for that one."""

    SPARE = auto()
    """It is one of several paths or shards, and the others were left."""


class Dependency(NamedTuple):
    """How closely a job depended on a resource, and that in words."""

    reliance: Reliance
    reason: str


class Dependencies:
    """All that the claims of some problem depended on."""

    def __init__(self, cluster: Cluster, problem: Problem) -> None:
        self._cluster, self._problem = cluster, problem
        self._it = "the job" if problem.job else "it"
        topology, self._fabric = cluster.topology(problem.high), cluster.fabric(problem.high)
        self._held: dict[str, list[Claim]] = defaultdict(list)
        for claim in problem.claims:
            # A job does not depend on its ranks: it is them, and other jobs' have the same names.
            is_itself = problem.job and topology.kind(claim.resource or "") in OWN_KINDS
            if claim.resource is not None and not is_itself:
                self._held[claim.resource].append(claim)
        self._on_host: dict[str, list[str]] = defaultdict(list)
        self._below: dict[str, list[str]] = defaultdict(list)
        at_start = cluster.topology(problem.low)
        for name in self._held:
            if host := topology.host(name):
                self._on_host[host].append(name)
            for whole in topology.fails_with(name) | at_start.fails_with(name):
                self._below[whole].append(name)
        self.hosts = set(self._on_host)
        self._units = set(map(topology.unit, self._held))
        self.is_distributed = len({topology.host(unit) or unit for unit in self._units}) > 1
        """Whether it needs the network, to reach its other hosts or a pool."""

        ways = set[str]().union(*set(map(self._fabric.paths_from, self._units)))
        stores = (unit for unit in self._units if topology.host(unit) is None)
        ways.update(port.link.name for unit in stores for port in self._fabric.ports.get(unit, ()))
        self._paths = topology.above(ways)
        self.places = {*self._held, *self.hosts, *self._below, *self._paths}
        """Where to look for suspects."""

    def on(self, name: str, suspect: Suspect | None = None) -> Dependency | None:
        """How the job depended on a resource, while a suspect was at work on it or at its end."""
        clock = suspect.clock if suspect else self._problem.high
        topology = self._cluster.topology(clock)
        if self._claims([name], suspect):
            asked = (
                "what you asked about depended on it"
                if self._problem.event
                else "it is what you asked about"
            )
            return Dependency(Reliance.HELD, f"{self._it} held it" if self._problem.job else asked)
        if self._fabric.is_path(name):
            return self._on_path(name, suspect, topology)
        parts = (part for part in self._below.get(name, ()) if name in topology.fails_with(part))
        if part := next((each for each in parts if self._claims([each], suspect)), None):
            if topology.host(part) == name:
                return Dependency(Reliance.HELD, f"{self._it} ran on this host")
            # Members of a domain that is only suspected may have been spared.
            reliance = Reliance.SHARED if suspect and suspect.finding else Reliance.HELD
            return Dependency(reliance, f"{topology.label(part)} depends on it")
        if name in self._paths:
            return self._on_path(name, suspect, topology)
        return self._on_part(name, suspect, topology)

    def _on_part(self, name: str, suspect: Suspect | None, topology: Topology) -> Dependency | None:
        """The dependency on a part that the job did not name, of a host or a store that it used."""
        claims, host = self._cluster.claims, topology.host(name)
        for claim in self._claims(topology.ancestors(name), suspect):
            whole = claim.resource or ""
            if topology.shards(whole):
                fault = suspect.fault if suspect and suspect.harm == Harm.FATAL else None
                is_lost = fault is not None and whole in self._cluster.damage_of(fault).lost
                reliance = Reliance.HELD if is_lost else Reliance.SPARE
                return Dependency(reliance, f"it is a part of {whole}, which {self._it} used")
            if not claim.allocation or claims.surely_uses(claim, name, topology):
                return Dependency(Reliance.HELD, f"{self._it} held all of {whole}")
            is_by_count = whole not in claims.grant(claim, topology).named_within
            if is_by_count and claims.may_use(claim, name, topology):
                return Dependency(
                    Reliance.SHARED, f"{self._it} held a share of {whole}, and may have had it"
                )
        named = [each for each in self._on_host.get(host or "", ()) if each != host]
        if not self._claims(named, suspect):
            return None
        if topology.kind(name) != "gpu" and not _SLOT.search(name):
            return Dependency(Reliance.SHARED, f"{self._it} ran on {host}")
        # Without an inventory, nothing says which index the GPU at a PCI address has.
        is_by_slot = (bool(_SLOT.search(topology.label(each))) for each in named)
        if not _SLOT.search(topology.label(name)) and all(is_by_slot):
            return Dependency(
                Reliance.SHARED, f"{self._it} held GPUs of {host}, and may have had it"
            )
        return None

    def _on_path(self, name: str, suspect: Suspect | None, topology: Topology) -> Dependency | None:
        ends = topology.ends(name)
        if gpus := [end for end in ends if topology.kind(end) == "gpu"]:
            found = [self.on(gpu, suspect) for gpu in gpus]
            if not all(found):
                return None
            if len(gpus) == 2:
                is_held = all(
                    dependency and dependency.reliance == Reliance.HELD for dependency in found
                )
                return Dependency(
                    Reliance.HELD if is_held else Reliance.SHARED,
                    f"it joins GPUs that {self._it} held",
                )
        own = next((h for end in (name, *ends) if (h := topology.host(end)) in self.hosts), None)
        if own and not self._claims(self._on_host[own], suspect):
            return None
        if not own and name not in self._paths and name not in self._below:
            return None
        if own and topology.kind(name) not in PORT_KINDS:
            has_all = any(map(self._cluster.claims.takes_all, self._claims([own], suspect)))
            return Dependency(
                Reliance.HELD if has_all else Reliance.SHARED, f"it joins the GPUs of {own}"
            )
        if suspect and suspect.fault and suspect.harm == Harm.FATAL:
            damage = self._cluster.damage_of(suspect.fault)
            is_lost = not damage.lost.isdisjoint(self._held) or not damage.lost.isdisjoint(
                self._units
            )
            if is_lost or damage.splits(self._held):
                return Dependency(Reliance.ONLY_PATH, f"{self._it} had no other path")
        if own:
            return Dependency(Reliance.NETWORK, f"it connects {own}")
        is_own_switch = name in self._below or any(
            name in self._fabric.switches_of(unit) for unit in self._units
        )
        is_down = suspect is not None and suspect.harm in (Harm.FATAL, Harm.LINK_DOWN)
        reliance = Reliance.SPARE if is_down and not is_own_switch else Reliance.NETWORK
        return Dependency(reliance, f"it carries traffic of {self._it}")

    def _claims(self, names: Iterable[str], suspect: Suspect | None) -> list[Claim]:
        """The claims on these resources that lasted into a suspect's time."""
        claims = (claim for name in names for claim in self._held.get(name, ()))
        if suspect is None:
            return list(claims)
        ending = self._problem.ending
        began = min(suspect.began, ending.clock if ending else self._problem.high)
        return [c for c in claims if c.from_clock < suspect.ended and c.to_clock >= began]
