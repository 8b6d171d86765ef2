"""`shared_domain_failure`: most members of one PDU, switch or chassis fail together.

A domain that reported nothing is blamed only if all of these hold:

1. Its members failed in a way that it can cause (`domains_that_can_cause`).
2. They failed together: within minutes or, with no recorded times, with their faults open at once.
3. They are at least half of its members, and at least `members`.
4. No smaller domain accounts for them (`_without_needless`).
"""

import heapq
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.topology import Topology, closure
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import Detector, Finding, Settings, Threshold
from fabriclog.replay.phrases import some
from fabriclog.schemas.hostlists import hostlist
from fabriclog.schemas.times import MINUTE

_EVENTS_SHOWN = 6
_SUSPECTS_SHOWN = 16
_RANGES_SHOWN = 8
_POWER_KINDS = ("pdu", "chassis", None)
# A host that said this before it fell silent died of a fault of its own.
_OWN_DEATH = re.compile(
    r"panic|oops|mce|machine.check|lock.?up|ecc|edac|memory|sxid|disk|nvme|raid"
)
# How sources say that something is simply gone, or name no kind at all.
_VANISHED = re.compile(
    r"^(|xid 79|xid|gpu|node|host|hardware|fatal)$|power|psu|down|dead|lost|loss|fail|off|fallen"
    r"|unreach|respon|ready|heartbeat|missing|gone|crash|outage"
)
_OWN_DEATH_WINDOW = 30 * MINUTE


@dataclass(eq=False)
class _Episode:
    domain: str
    members: set[str]
    faults: dict[Fault, str]
    """Each with the member that it took away."""

    topology: Topology

    def covers(self, name: str) -> bool:
        return name in self.members or self.domain in self.topology.above([name])

    @property
    def size(self) -> tuple[int, int, bool]:
        units = set(map(self.topology.unit, self.members))
        return len(units), len(self.members), self.topology.kind(self.domain) != "chassis"


def shared_domain_failures(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find the domains whose members failed together."""
    cluster, needed = context.cluster, int(settings["members"])
    faults_in: dict[str, list[Fault]] = defaultdict(list)
    cited = cluster.records.fetch(cause for fault in cluster.faults.all for cause in fault.causes)
    # A fault that cites another, or a job, has said what caused it.
    reasons = {
        id_ for id_, each in cited.items() if each.type.startswith(("fault.r", "allocation."))
    }
    for fault in cluster.faults.all:
        if (
            fault.is_repeat
            or reasons.intersection(fault.causes)
            or _follows_own_death(cluster, fault)
        ):
            continue
        for domain in domains_that_can_cause(cluster, fault):
            faults_in[domain].append(fault)
    episodes = [
        episode
        for domain, faults in faults_in.items()
        if len(faults) >= needed
        for episode in _episodes(cluster, domain, faults, needed, settings["minutes"] * MINUTE)
    ]
    return map(_finding, _without_needless(episodes))


def domains_that_can_cause(cluster: Cluster, fault: Fault) -> set[str]:
    """The switches, PDUs and chassis whose failure could show as this fault.

    A link's loss points at the switch at its end. A host that fell silent may have lost its power
    or its network, and a GPU that vanished only its power. No domain causes an ECC error or a panic.
    """
    if fault.harm not in (Harm.FATAL, Harm.HOST_DOWN, Harm.LINK_DOWN):
        return set()
    topology, name = cluster.topology(fault.clock), fault.resource
    if fault.is_link_loss:
        is_spare = cluster.faults.is_off_the_fabric(fault)
        return set() if is_spare else _switches_at(cluster, fault)
    if fault.harm == Harm.HOST_DOWN and not fault.is_silence:
        return set()
    if _OWN_DEATH.search(fault.label.lower()) or not _VANISHED.search(fault.label.lower()):
        return set()
    above = topology.fails_with(name)
    power = {each for each in above if topology.kind(each) in _POWER_KINDS}
    # An undeclared parent is the host itself, and no domain.
    power -= {each for each in topology.ancestors(name) if topology.kind(each) is None}
    if fault.host not in (None, name) or topology.kind(name) == "gpu":
        return power
    cabled = cluster.fabric(fault.clock).switches_of(name) if fault.host else set()
    switches = {each for each in above if topology.kind(each) == "switch"}
    return power | switches | (cabled if len(cabled) == 1 else set())


def _switches_at(cluster: Cluster, fault: Fault) -> set[str]:
    topology, fabric = cluster.topology(fault.clock), cluster.fabric(fault.clock)
    name = fault.resource
    links = [topology.link(name), *topology.links_at(name)]
    ends = {fabric.unit(end) for link in links if link for end in (link.start, link.end)}
    unit = fabric.unit(name)
    if cabled := (ends - {unit}) & fabric.switches or fabric.switches_of(unit):
        return cabled
    domains = {*topology.domains(name), *topology.domains(unit)}
    return {each for each in domains if topology.kind(each) == "switch"}


def _follows_own_death(cluster: Cluster, fault: Fault) -> bool:
    """Whether a silent host had just logged a crash, which no switch or PDU explains."""
    return fault.harm == Harm.HOST_DOWN and any(
        other.harm == Harm.FATAL
        and _OWN_DEATH.search(other.label.lower())
        and (
            other.overlaps(fault.clock, fault.clock)
            if other.time is None or fault.time is None
            else abs(fault.time - other.time) <= _OWN_DEATH_WINDOW
        )
        for other in cluster.faults.on(fault.resource)
    )


def _episodes(
    cluster: Cluster, domain: str, faults: list[Fault], needed: int, window: float
) -> Iterator[_Episode]:
    """The stretches in which enough of a domain's members had failed together."""
    episode: _Episode | None = None
    members: set[str] | None = None
    together = _Together(window)
    for fault in faults:
        together.forget_before(fault)
        if not together.faults:
            members = None
        together.add(fault, _unit_of(cluster.topology(fault.clock), fault, domain))
        if episode and together.has_any(episode.faults):
            episode.faults[fault] = _member_of(episode.topology, fault, domain, episode.members)
            continue
        if episode:
            yield episode
        episode = None
        if len(together.faults) < needed:
            continue
        topology = cluster.topology(next(iter(together.faults)).clock)
        members = members or _members(cluster, topology, domain, fault.clock, needed)
        least = max(needed, len(members) / 2)
        # Counting units first keeps this linear where few of very many members fail.
        if len(together.faults) >= least and (len(together.units) >= least or len(members) <= 256):
            hit = {each: _member_of(topology, each, domain, members) for each in together.faults}
            if len(members.intersection(hit.values())) >= least:
                episode = _Episode(domain, members, hit, topology)
    if episode:
        yield episode


class _Together:
    """The faults that came with the latest one: shortly before it, or else still open."""

    def __init__(self, window: float) -> None:
        self._window = window
        self.faults: dict[Fault, str] = {}
        self.units: Counter[str] = Counter()
        self._timed: deque[Fault] = deque()
        self._ends: dict[bool, list[tuple[int, str, Fault]]] = {True: [], False: []}

    def add(self, fault: Fault, unit: str) -> None:
        self.faults[fault] = unit
        self.units[unit] += 1
        heapq.heappush(self._ends[fault.time is not None], (fault.ended, fault.event, fault))
        if fault.time is not None:
            self._timed.append(fault)

    def has_any(self, faults: dict[Fault, str]) -> bool:
        return any(fault in self.faults for fault in reversed(faults))

    def forget_before(self, latest: Fault) -> None:
        while self._timed and latest.time is not None:
            if abs(latest.time - (self._timed[0].time or 0)) <= self._window:
                break
            self._forget(self._timed.popleft())
        for is_timed, ends in self._ends.items():
            while (
                ends and ends[0][0] <= latest.clock and not (is_timed and latest.time is not None)
            ):
                self._forget(heapq.heappop(ends)[2])

    def _forget(self, fault: Fault) -> None:
        if (unit := self.faults.pop(fault, None)) is not None:
            self.units[unit] -= 1
            if not self.units[unit]:
                del self.units[unit]


def _members(
    cluster: Cluster, topology: Topology, domain: str, clock: int, needed: int
) -> set[str]:
    """The hosts and other units that fail with a domain. Where those are too few, their GPUs."""

    def below(name: str) -> list[str]:
        is_host = name != domain and topology.host(name) == name
        return [] if is_host else [*topology.children(name), *topology.members(name)]

    found = closure([domain], below)
    fabric = cluster.fabric(clock)
    for switch in found & fabric.switches:
        peers = {port.peer for port in fabric.ports[switch]}
        hosts = peers - fabric.switches
        found |= hosts or (peers if switch == domain else set())
    found.discard(domain)
    units = {name for name in found if topology.host(name) == name or not below(name)}
    units = {name for name in units if topology.unit(name) == name or topology.kind(name) == "gpu"}
    if len(units) >= needed and topology.kind(domain) != "chassis":
        return units
    gpus = {name for name in topology.parts(units) if topology.kind(name) == "gpu"}
    return gpus if len(gpus) >= needed and len(units) < needed else units


def _unit_of(topology: Topology, fault: Fault, domain: str) -> str:
    """What a fault took away from a domain: its host, or the far end of its link."""
    far = [unit for unit in map(topology.unit, topology.ends(fault.resource)) if unit != domain]
    return fault.host or next(iter(far), fault.resource)


def _member_of(topology: Topology, fault: Fault, domain: str, members: set[str]) -> str:
    unit = _unit_of(topology, fault, domain)
    names = (fault.resource, *topology.ancestors(fault.resource), *topology.ends(fault.resource))
    return next((name for name in (*names, unit) if name in members), unit)


def _without_needless(episodes: list[_Episode]) -> list[_Episode]:
    """Drop the domains whose failures another domain explains better.

    A domain is blamed over a smaller one only if half of its other members failed too.
    """
    holders: dict[Fault, list[_Episode]] = defaultdict(list)
    kept: dict[_Episode, tuple[int, int, bool]] = {}
    sizes = {episode: episode.size for episode in episodes}
    for episode in sorted(episodes, key=lambda each: (sizes[each], each.domain)):
        shared = Counter(
            rival
            for fault in episode.faults
            for rival in holders[fault]
            if rival in kept and kept[rival] < sizes[episode]
        )
        if shared:
            [(largest, _)] = shared.most_common(1)
            others = {name for name in episode.members if not largest.covers(name)}
            failed = others.intersection(episode.faults.values())
            if not failed or 2 * len(failed) < len(others):
                continue
            for rival, faults in shared.items():
                if faults == len(rival.faults):
                    del kept[rival]
        kept[episode] = sizes[episode]
        for fault in episode.faults:
            holders[fault].append(episode)
    return list(kept)


def _finding(episode: _Episode) -> Finding:
    topology, faults = episode.topology, list(episode.faults)
    failed = set(episode.faults.values())
    faulty = {fault.resource for fault in faults}
    suspects = episode.members - failed
    if all(topology.kind(name) == "gpu" for name in faulty):
        parts = topology.parts(episode.members)
        suspects = {name for name in parts - faulty if topology.kind(name) == "gpu"} or suspects
    is_timed = all(fault.time is not None for fault in faults)
    [(label, _)] = Counter(fault.label or "a fault" for fault in faults).most_common(1)
    message = (
        f"{len(failed):,} of its {len(episode.members | failed):,} members "
        f"{'failed together' if is_timed else 'had faults open at once'} ({label}): "
        + hostlist(failed, _RANGES_SHOWN)
    )
    if suspects:
        shown = some(sorted(suspects), _SUSPECTS_SHOWN)
        message += f". Suspects, which may corrupt silently: {shown}"
    first_of_each = {member: fault for fault, member in reversed(episode.faults.items())}
    clears = [fault.to_clock for fault in faults]
    return Finding(
        "shared_domain_failure",
        episode.domain,
        message,
        "inferred",
        tuple(f.event for f in faults if first_of_each[episode.faults[f]] is f)[:_EVENTS_SHOWN],
        faults[0].clock,
        None if None in clears else max(filter(None, clears)),
        related=(*sorted(suspects), *sorted(faulty)),
        faults=tuple(fault.event for fault in faults),
    )


DETECTORS = (
    Detector(
        "shared_domain_failure",
        shared_domain_failures,
        Harm.FATAL,
        is_hardware=True,
        is_incident=True,
        thresholds={
            "members": Threshold(3, "The fewest members that must fail. Half of them must, too."),
            "minutes": Threshold(
                5.0,
                "Within how many minutes they must fail.",
            ),
        },
    ),
)
