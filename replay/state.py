"""The cluster at one cut, and the questions that can be asked of it."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Self

import pyarrow as pa

from fabriclog.projections.cut import Cut
from fabriclog.projections.database import Parameters
from fabriclog.projections.digest import state_digest
from fabriclog.projections.home import Generation
from fabriclog.projections.snapshot import Snapshot
from fabriclog.replay.causality import Causality, Order, Vector
from fabriclog.replay.coverage import Coverage, LogStatus, assess
from fabriclog.replay.detectors.case import Finding
from fabriclog.replay.detectors.running import find
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.differences import differences
from fabriclog.replay.exports.exporting import Exported, export
from fabriclog.replay.lookup import Found, find_event
from fabriclog.replay.overview import Overview, overview
from fabriclog.replay.positions import resolve
from fabriclog.replay.postmortem.answers import History, Impact, Incident, Why
from fabriclog.replay.postmortem.history import history
from fabriclog.replay.postmortem.impact import impact
from fabriclog.replay.postmortem.incident import incident
from fabriclog.replay.postmortem.why import why
from fabriclog.replay.reports.reporting import Assumptions, Report, report
from fabriclog.replay.steps import EventFilter, Step, replay_steps
from fabriclog.schemas.errors import InvalidInput


class State:
    """It never changes, whatever is appended meanwhile. For use by one thread at a time.

    It keeps the files that it reads from being deleted, so close it when done.
    """

    def __init__(self, generation: Generation, position: str, status: LogStatus) -> None:
        self._generation = generation
        self._status = status
        self._snapshots: list[Snapshot] = []
        self.head = self._open(Cut())
        self.causality = Causality(self.head)
        try:
            self.position = resolve(self.head, self.causality, position)
            cut = self.position.cut
            self.snapshot = self.head if cut == Cut() else self._open(cut)
        except BaseException:
            self.close()
            raise

    @cached_property
    def digest(self) -> str:
        """Equal for equal states, on any machine."""
        return state_digest(self.snapshot)

    @cached_property
    def coverage(self) -> Coverage:
        return assess(self.head, self.snapshot, self._status)

    @property
    def complete(self) -> bool:
        return self.coverage.complete

    @cached_property
    def events(self) -> int:
        """How many events the cut has."""
        return int(self.snapshot.value("SELECT coalesce(sum(events), 0) FROM store.frontier"))

    def sql(self, query: str, parameters: Parameters = None, **tables: pa.Table) -> pa.Table:
        """Query the views. Arrow tables passed by name can be joined with them."""
        self.snapshot.check_query(query)
        return self.snapshot.arrow(query, parameters, **tables)

    def sql_batches(self, query: str, parameters: Parameters = None) -> Iterator[pa.RecordBatch]:
        """Like `sql`, for a result too large to hold. Ask nothing else until it has ended."""
        self.snapshot.check_query(query)
        return self.snapshot.batches(query, parameters)

    def overview(
        self,
        *,
        resource: str | None = None,
        job: str | None = None,
        tenant: str | None = None,
        holder: str | None = None,
        limit: int | None = 10,
    ) -> Overview:
        focus = {"resource": resource, "job": job, "tenant": tenant, "holder": holder}
        return overview(self.snapshot, limit, focus)

    def order(self, a: str, b: str) -> Order:
        return self.causality.order(self.find(a), self.find(b))

    def past(self, event: str) -> Vector:
        """The event's vector clock: the last seq of each epoch that its source could have known."""
        return self.causality.past(self.find(event))

    def find(self, event: str) -> Found:
        found = find_event(self.head, event)
        if not self.position.cut.holds(found.epoch, found.seq, found.clock):
            raise InvalidInput(f"{found.id} is in the log, but not in the cut at {self.position}")
        return found

    def impact(self, name: str) -> Impact:
        """All that depended on a resource at this cut, or on a fault when it was raised."""
        return impact(self, name)

    def why(self, name: str, *, config: Config = None, deep: bool = False) -> Why:
        """The ranked causes of some trouble. `deep` reads the KV stream however large it is."""
        return why(self, name, config, deep=deep)

    def history(self, name: str, *, limit: int | None = None) -> History:
        return history(self, name, limit)

    def incident(self, around: str | None = None, *, config: Config = None) -> Incident:
        """The incident nearest to a position, or else the latest grave one."""
        return incident(self, around, config)

    def findings(
        self,
        *,
        kinds: Iterable[str] | None = None,
        subjects: Iterable[str] | None = None,
        config: Config = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> list[Finding]:
        """Run the detectors. `config` overrides thresholds: a TOML file, or a mapping like one."""
        return find(self, kinds, subjects, config, progress)

    def report(
        self, *topics: str, start: str = "start", assumptions: Assumptions | None = None
    ) -> Report:
        """Figures on capacity, reliability and kv, for the window from `start` to this cut."""
        return report(self, topics, start, assumptions or Assumptions())

    def export(
        self,
        kind: str,
        output: str | os.PathLike[str],
        *,
        start: str = "start",
        around: str | None = None,
    ) -> Exported:
        """Write the window from `start` to this cut as html, perfetto, shiviz, parquet or avro."""
        return export(self, kind, output, start, around)

    def at(self, position: str) -> "State":
        """Another cut of the very same events."""
        return State(self._generation.reopen(), position, self._status)

    def replay(
        self, start: str = "start", only: EventFilter | None = None, limit: int | None = None
    ) -> Iterator[Step]:
        """The events that lead from the cut at `start` to this one, in replay order."""
        with self.at(start) as before:
            if before.events > self.events:
                raise InvalidInput(f"{before.position} comes after {self.position}")
            yield from replay_steps(before.snapshot, self.snapshot, only or EventFilter(), limit)

    def diff(self, later: "State") -> dict[str, pa.Table]:
        """For each view of the state, the rows that were `removed` or `added` by `later`."""
        return differences(self.snapshot, later.snapshot)

    def close(self) -> None:
        while self._snapshots:
            self._snapshots.pop().close()
        self._generation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<State at {self.position}>"

    def _open(self, cut: Cut) -> Snapshot:
        self._snapshots.append(Snapshot(self._generation, cut))
        return self._snapshots[-1]
