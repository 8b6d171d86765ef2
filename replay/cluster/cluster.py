"""The parts of the model together, each read once and only when it is needed."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cluster.claims import Claims
from fabriclog.replay.cluster.cordons import Cordon, read_cordons
from fabriclog.replay.cluster.damage import Damage
from fabriclog.replay.cluster.fabric import Fabric
from fabriclog.replay.cluster.faults import Fault, Faults, open_span
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.jobs import Jobs
from fabriclog.replay.cluster.records import EventRows
from fabriclog.replay.cluster.rows import Intervals
from fabriclog.replay.cluster.saves import Saves
from fabriclog.replay.cluster.topology import Topology, TopologyHistory
from fabriclog.replay.cuts.causality import Causality
from fabriclog.replay.cuts.wall_time import last_recorded_time
from fabriclog.replay.cuts.wrong_times import WrongTimes
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import to_micros

_FABRICS_REMEMBERED = 8
_ISOLATIONS = pa.schema(
    dict.fromkeys(("resource", "cause", "event"), pa.string())
    | dict.fromkeys(("from_clock", "to_clock", "from_time", "to_time"), pa.int64())
)
# Only a failure that takes a link or one of its ends away can cut anything off. That of a shard
# may take its whole store.
_OPEN_FAILURE_ON_A_PATH = """
WITH wired AS MATERIALIZED (
    SELECT unnest([resource, from_resource, to_resource]) AS resource
    FROM store.placements WHERE from_resource IS NOT NULL
    UNION SELECT resource FROM store.placements
    WHERE parent IN (SELECT resource FROM store.placements WHERE data_shards IS NOT NULL)
)
SELECT 1 FROM resolved_fault_history
WHERE to_clock IS NULL AND severity = 'fatal' AND resource IN (
    FROM wired UNION SELECT above FROM fails_with WHERE resource IN (FROM wired)
)
LIMIT 1
"""


class Isolation(NamedTuple):
    """A resource that works, and that a fatal fault in the fabric left with no path."""

    resource: str
    fault: Fault
    until: Fault
    """The fault whose clear gave it a path again, or the first one if none has."""


class Cluster:
    """The cluster of one cut, with its whole history. Times that are not believed are None in it."""

    def __init__(
        self, snapshot: Snapshot, causality: Causality, has_all_job_events: Callable[[], bool]
    ) -> None:
        self._snapshot = snapshot
        self._fabrics: dict[int, Fabric] = {}
        self._damages: dict[Fault, Damage] = {}
        self.records = EventRows(snapshot)
        self.jobs = Jobs(snapshot)
        self.wrong_times = WrongTimes(snapshot)
        self.saves = Saves(snapshot, causality, self.records, has_all_job_events)

    def read_faults_ahead(self) -> None:
        """Begin the queries behind `history` and `faults`, side by side."""
        TopologyHistory.read_ahead(self._snapshot)
        Faults.read_ahead(self._snapshot)

    def read_jobs_ahead(self) -> None:
        """Begin the queries behind `claims` and `jobs`."""
        Claims.read_ahead(self._snapshot)
        self.jobs.read_ahead()

    @cached_property
    def history(self) -> TopologyHistory:
        return TopologyHistory(self._snapshot)

    @cached_property
    def faults(self) -> Faults:
        self.read_faults_ahead()
        faults = Faults(self._snapshot, self.records, self.history)
        for fault in faults.all:
            if (fault.harm == Harm.LINK_DOWN or fault.is_silence) and self._is_planned(fault):
                fault.harm = Harm.NOTICE
        return faults

    @cached_property
    def claims(self) -> Claims:
        return Claims(self._snapshot)

    @cached_property
    def cordons(self) -> dict[str, list[Cordon]]:
        return read_cordons(self._snapshot)

    @cached_property
    def now(self) -> int | None:
        """The last recorded time of the cut, in microseconds."""
        time = last_recorded_time(self._snapshot)
        return None if time is None else to_micros(time)

    def topology(self, clock: int = CLOCK_LIMIT) -> Topology:
        """The cluster's shape at a clock, or at the cut."""
        return self.history.at(clock)

    def fabric(self, clock: int = CLOCK_LIMIT) -> Fabric:
        """The network at a clock, or at the cut."""
        wiring = bisect_right(self.wiring_changes, clock)
        fabric = self._fabrics.pop(wiring, None) or Fabric(self.topology(clock))
        self._fabrics[wiring] = fabric
        if len(self._fabrics) > _FABRICS_REMEMBERED:
            del self._fabrics[next(iter(self._fabrics))]
        return fabric

    def damage(self, failing: Iterable[str], clock: int = CLOCK_LIMIT) -> Damage:
        """What the failure of some resources does at a clock, given the faults then open."""
        failing = set(failing)
        shared = {fault.resource for fault in self._shared_failures.overlapping(clock, clock)}
        return Damage(
            self.topology(clock),
            self.fabric(clock),
            failing,
            lambda name: self.faults.has_failed(name, clock),
            shared - failing,
        )

    def damage_of(self, fault: Fault) -> Damage:
        """What a fault took away when it was raised, had it been fatal."""
        if fault not in self._damages:
            self._damages[fault] = self.damage([fault.resource], fault.latest)
        return self._damages[fault]

    def link_downs(self) -> dict[str, list[Fault]]:
        """For each link, NIC or port, the faults with which it went from up to down."""
        downs: dict[str, list[Fault]] = {}
        up_since: dict[str, int] = {}
        for fault in self.faults.all:
            name = fault.resource
            if fault.is_on_port and fault.is_link_loss:
                # A fault that takes the place of another, or joins it, is no new loss of the link.
                if fault.clock > up_since.get(name, 0):
                    downs.setdefault(name, []).append(fault)
                up_since[name] = max(up_since.get(name, 0), fault.to_clock or fault.ended)
        return downs

    def isolations(self) -> Iterator[Isolation]:
        """What each fatal fault cut off. It is out of service as if it had failed itself."""
        has_links = self._snapshot.rows("FROM store.topology_spans WHERE kind = 'link' LIMIT 1")
        return self._isolations_by(self.faults.fatal if has_links else ())

    @cached_property
    def isolation_table(self) -> pa.Table:
        """`isolations`, to lend to a query. Its times are microseconds."""
        return _as_table(self.isolations())

    @cached_property
    def open_isolation_table(self) -> pa.Table:
        """The rows of `isolation_table` whose fault is still open, which cost far less."""
        may_have_any = self._snapshot.rows(_OPEN_FAILURE_ON_A_PATH)
        fatal = self.faults.fatal if may_have_any else ()
        return _as_table(self._isolations_by(each for each in fatal if each.to_clock is None))

    def _isolations_by(self, faults: Iterable[Fault]) -> Iterator[Isolation]:
        for fault in faults:
            damage = self.damage_of(fault)
            # A host that lost two paths is back as soon as either is.
            earlier = (other for name in damage.dead_paths for other in self.faults.on(name))
            others = [
                f for f in earlier if f.severity == "fatal" and f.overlaps(*[fault.clock] * 2)
            ]
            pending = set(damage.cut_off)
            for other in sorted(others, key=lambda each: each.ended):
                if pending and other.ended < fault.ended:
                    still = self.damage([fault.resource], other.ended).cut_off
                    yield from (Isolation(name, fault, other) for name in sorted(pending - still))
                    pending &= still
            yield from (Isolation(name, fault, fault) for name in sorted(pending))

    @cached_property
    def wiring_changes(self) -> list[int]:
        """The clocks at which a link was declared, changed or retired."""
        added = {link.known_from for link in self.history.links}
        return sorted({*added, *self.history.rewirings})

    def _is_planned(self, fault: Fault) -> bool:
        """Whether its host stood empty for planned work, in which reboots take its links down."""
        host, clock = fault.host or "", fault.clock
        return any(
            cordon.is_planned and cordon.from_clock <= clock <= cordon.to_clock
            for cordon in self.cordons.get(host, ())
        ) and not any(self.claims.on(part, clock, clock) for part in self.history.parts_ever(host))

    @cached_property
    def _shared_failures(self) -> Intervals[Fault]:
        """The fatal faults that can take a switch, or a link between two, away."""
        fatal = self.faults.fatal if self.history.links else []
        return Intervals((fault for fault in fatal if fault.host is None), open_span)


def _as_table(isolations: Iterable[Isolation]) -> pa.Table:
    rows = (
        (name, fault.resource, fault.event, fault.clock, until.to_clock, fault.time, until.to_time)
        for name, fault, until in isolations
    )
    named = [dict(zip(_ISOLATIONS.names, row, strict=True)) for row in rows]
    return pa.Table.from_pylist(named, _ISOLATIONS)
