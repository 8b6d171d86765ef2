"""What a job or an allocation depended on, and for which clocks."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from fabriclog.replay.cluster.claims import Claim, claims_touching, draws_on
from fabriclog.replay.cluster.damage import is_path
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Inquiry, Layout
from fabriclog.replay.postmortem.victims import is_taken, taken_whole


class Tie(NamedTuple):
    reason: str
    claim: Claim
    is_path: bool = False
    """It is one of the ways to something, and there may be others."""

    is_guess: bool = False
    """The claim names only the whole of which it is a part."""


class Reliance:
    def __init__(self, inquiry: Inquiry, layout: Layout, claims: Iterable[Claim]) -> None:
        self._inquiry = inquiry
        self._topology, self._fabric = layout
        self._ties: dict[str, list[Tie]] = defaultdict(list)
        spans: dict[str, list[Claim]] = defaultdict(list)
        for claim in sorted(claims, key=lambda claim: claim.from_clock):
            if claim.resource is not None:
                _extend(spans[self._topology.resolve(claim.resource)], claim)
        self.held = set(spans)
        self.units = {self._fabric.unit(name) for name in self.held}
        self._named_within = {w for name in self.held for w in self._topology.ancestors(name)}
        on_unit: dict[str, list[Claim]] = defaultdict(list)
        for name, held in spans.items():
            for claim in held:
                self._tie_structure(name, claim)
                _extend(on_unit[self._fabric.unit(name)], claim)
        for unit, held in on_unit.items():
            for claim in held:
                self._tie_paths(unit, claim)

    @property
    def names(self) -> set[str]:
        return set(self._ties)

    def tie(self, resource: str, low: int, high: int) -> Tie | None:
        """The closest tie to the resource at some clock from `low` to below `high`."""
        ties = [
            tie
            for tie in self._ties.get(resource, ())
            if low <= tie.claim.to_clock
            and tie.claim.from_clock < high
            and not (tie.is_guess and is_taken(self._taken, resource, tie.claim))
        ]
        return min(ties, key=lambda tie: (tie.is_path, tie.is_guess), default=None)

    def is_cut_by(self, fault: Fault) -> bool:
        """Whether it took a last path, together with the other faults that were open."""
        topology, fabric = self._topology, self._fabric
        if not any(unit in fabric.ports for unit in self.units):
            return True
        dead = {
            other.resource
            for other in self._path_faults
            if other.began < fault.ended and fault.began < other.ended
        }
        down = topology.below({fault.resource, *dead})
        hosts = self.units & fabric.ports.keys()
        inside = topology.ends(fault.resource)
        return (
            bool(fabric.cut_off(down, hosts))
            or (bool(inside) and set(inside) <= self.held)
            or fabric.piece_counter(down)(hosts) > fabric.piece_counter(frozenset())(hosts)
        )

    @cached_property
    def _path_faults(self) -> list[Fault]:
        return [
            fault
            for fault in self._inquiry.faults.all
            if fault.severity == "fatal"
            and (tie := self.tie(fault.resource, fault.began, fault.ended))
            and tie.is_path
        ]

    @cached_property
    def _taken(self) -> dict[str | None, list[Claim]]:
        guessed = {name: t for name, ties in self._ties.items() for t in ties if t.is_guess}
        low = min(tie.claim.from_clock for tie in guessed.values())
        high = max(tie.claim.to_clock for tie in guessed.values())
        claims = claims_touching(self._inquiry.snapshot, guessed, low, high)
        return taken_whole(self._topology, claims)

    def _tie_structure(self, name: str, claim: Claim) -> None:
        topology = self._topology
        owner = claim.job or claim.allocation
        held = f"{owner} held" if owner else "the trouble was at"
        self._add([name], Tie(f"{held} it", claim))
        self._add(
            topology.above([name]) - {name}, Tie(f"{held} {name}, which fails with it", claim)
        )
        if name in self._named_within:
            return
        for part in topology.parts([name]) - {name}:
            if draws_on(topology, claim, part):
                tie = Tie(f"{held} {name}, of which it is a part", claim, is_guess=True)
                self._add([part], tie)
            elif name in topology.shards:
                self._add([part], Tie(f"{held} {name}, which can lose some parts", claim, True))

    def _tie_paths(self, unit: str, claim: Claim) -> None:
        topology, fabric = self._topology, self._fabric
        parts = topology.parts([unit])
        ways = {part for part in parts if is_path(topology, fabric, part)} - {unit}
        for link in (link for part in parts for link in topology.links_at.get(part, ())):
            gpus = [end for end in (link.start, link.end) if topology.kinds.get(end) == "gpu"]
            if all(gpu in self._ties for gpu in gpus):
                ways.add(link.name)
                ways |= {fabric.unit(link.start), fabric.unit(link.end)} & fabric.switches
        ways |= fabric.paths_from(unit)
        self._add(topology.above(ways), Tie(f"it is on a path from {unit}", claim, is_path=True))

    def _add(self, names: Iterable[str], tie: Tie) -> None:
        span = tie.claim.from_clock, tie.claim.to_clock
        for name in names:
            ties = self._ties[name]
            # A thousand GPUs share one spine, and one tie to it is enough.
            if not any(
                (t.claim.from_clock, t.claim.to_clock, *t[2:]) == (*span, *tie[2:]) for t in ties
            ):
                ties.append(tie)


def _extend(spans: list[Claim], claim: Claim) -> None:
    """A resize that keeps a claim does not interrupt it."""
    if spans and spans[-1].from_clock <= claim.from_clock <= spans[-1].to_clock:
        last = spans[-1]
        spans[-1] = last._replace(
            to_clock=max(last.to_clock, claim.to_clock),
            gpu_milli=max(last.gpu_milli, claim.gpu_milli),
        )
    else:
        spans.append(claim)
