"""The cluster at one cut, and the questions that can be asked of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from fabriclog.projections.query.views import model_sets_behind
from fabriclog.projections.store.database import Parameters
from fabriclog.projections.store.home import Generation
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.causality import Order, Vector
from fabriclog.replay.cuts.coverage import Coverage, LogStatus
from fabriclog.replay.cuts.lookup import Found
from fabriclog.replay.cuts.pruned import horizons, window_notes
from fabriclog.replay.window import clock_at
from fabriclog.schemas.errors import InvalidInput

# A question's code is loaded when it is asked, as most commands ask only one.
if TYPE_CHECKING:
    from fabriclog.replay.detectors.detector import Finding
    from fabriclog.replay.detectors.thresholds import Config
    from fabriclog.replay.exports.export import Exported
    from fabriclog.replay.navigation.navigator import Navigator
    from fabriclog.replay.overview import Overview
    from fabriclog.replay.postmortem.answers import History, Hosts, Impact, Incident, Incidents, Why
    from fabriclog.replay.postmortem.job_diagnosis import JobDiagnosis
    from fabriclog.replay.reports.report import Assumptions, Report
    from fabriclog.replay.steps import EventFilter, Step


class State:
    """The cluster at one cut. It never changes, whatever is appended meanwhile.

    It is for one thread at a time. It keeps the files that it reads from being deleted, so close it
    when done.
    """

    def __init__(
        self, generation: Generation, position: str, status: LogStatus, log_url: str | None = None
    ) -> None:
        self.home, self.log_url = generation.home, log_url
        self._context = context = Context(generation, position, status)
        self.position = context.position
        self.head, self.snapshot, self.causality = context.head, context.snapshot, context.causality

    @property
    def digest(self) -> str:
        """A hash of the state, which is equal for equal states on any machine."""
        return self._context.digest

    @property
    def coverage(self) -> Coverage:
        """What this cut is known to lack."""
        return self._context.coverage

    @property
    def complete(self) -> bool:
        """Whether no event of this cut is known to be missing."""
        return self.coverage.complete

    @property
    def events(self) -> int:
        """How many events the cut has."""
        return self._context.events

    def pruned_since(self, start: str = "start") -> list[str]:
        """In sentences, what was pruned of the window from `start` to this cut."""
        if not horizons(self.head):
            return []
        return window_notes(self.head, clock_at(self._context, start))

    def sql(self, query: str, parameters: Parameters = None, **tables: pa.Table) -> pa.Table:
        """Query the views. Arrow tables passed by name can be joined with them."""
        self._prepare(query)
        return self.snapshot.arrow(query, parameters, **tables)

    def sql_batches(self, query: str, parameters: Parameters = None) -> Iterator[pa.RecordBatch]:
        """Like `sql`, for a result too large to hold. Ask nothing else until it has ended."""
        self._prepare(query)
        return self.snapshot.batches(query, parameters)

    def _prepare(self, query: str) -> None:
        self.snapshot.check_query(query)
        if model_sets_behind(query):
            from fabriclog.replay.model_rows import supply_model

            supply_model(self._context, query)

    def overview(
        self,
        *,
        resource: str | None = None,
        job: str | None = None,
        tenant: str | None = None,
        holder: str | None = None,
        limit: int | None = 10,
    ) -> Overview:
        """The state in brief, or the rows that concern one resource, job, tenant or KV holder."""
        from fabriclog.replay.overview import overview

        focus = {"resource": resource, "job": job, "tenant": tenant, "holder": holder}
        return overview(self._context, limit, focus)

    def order(self, a: str, b: str) -> Order:
        """Whether event `a` happened before `b`, after it, or neither."""
        return self.causality.order(self.find(a), self.find(b))

    def past(self, event: str) -> Vector:
        """The event's vector clock: the last seq of each epoch that its source could have known."""
        return self.causality.past(self.find(event))

    def find(self, event: str) -> Found:
        """The event of this cut that an id means. Its epoch may be shortened."""
        return self._context.find(event)

    def impact(self, name: str) -> Impact:
        """All that depended on a resource at this cut, or on a fault when it was raised."""
        from fabriclog.replay.postmortem.impact import impact

        return impact(self._context, name)

    def why(self, name: str, *, config: Config = None, deep: bool = False) -> Why:
        """The ranked causes of some trouble. `deep` reads the KV stream however large it is."""
        from fabriclog.replay.postmortem.why import why

        return why(self._context, name, config, deep=deep)

    def diagnose(self, job: str) -> JobDiagnosis:
        """`why` of a job, with the lines of its own output that show it, and where to resume."""
        from fabriclog.replay.postmortem.job_diagnosis import diagnose_job

        return diagnose_job(self._context, job)

    def history(self, name: str, *, limit: int | None = None) -> History:
        """All that happened to one resource, job, allocation, fault, KV request or block."""
        from fabriclog.replay.postmortem.history import history

        return history(self._context, name, limit)

    def incident(self, around: str | None = None, *, config: Config = None) -> Incident:
        """The incident nearest to a position, else the latest that cost something, or at all."""
        from fabriclog.replay.postmortem.incidents import incident

        return incident(self._context, around, config)

    def incidents(
        self, start: str = "start", *, limit: int | None = None, config: Config = None
    ) -> Incidents:
        """The incidents from `start` to this cut, costliest first, and all the work that was lost."""
        from fabriclog.replay.postmortem.incidents import incidents

        return incidents(self._context, start, limit, config)

    def hosts(self, *, scheduler: str | None = None, config: Config = None) -> Hosts:
        """The hosts to drain, repair or watch. `scheduler` is slurm or kubernetes, for commands."""
        from fabriclog.replay.postmortem.hosts import hosts

        return hosts(self._context, scheduler, config)

    def findings(
        self,
        *,
        kinds: Iterable[str] | None = None,
        subjects: Iterable[str] | None = None,
        config: Config = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> list[Finding]:
        """Run the detectors. `config` overrides thresholds: a TOML file, or a mapping like one."""
        from fabriclog.replay.detectors.run import find

        return find(self._context, kinds, subjects, config, progress)

    def report(
        self,
        *topics: str,
        start: str = "start",
        assumptions: Assumptions | None = None,
        config: Config = None,
        every: str | None = None,
    ) -> Report:
        """Figures on capacity, reliability and kv, for the window from `start` to this cut.

        With `every`, such as 1d, they are series over time.
        """
        from fabriclog.replay.reports.report import Assumptions, report

        return report(self._context, topics, start, assumptions or Assumptions(), config, every)

    def export(
        self,
        kind: str,
        output: str | os.PathLike[str],
        *,
        start: str = "start",
        around: str | None = None,
        kv_history: bool = True,
    ) -> Exported:
        """Write the window from `start` to this cut as html, perfetto, shiviz, parquet, avro or duckdb."""
        from fabriclog.replay.exports.export import export

        return export(self._context, kind, output, start, around, kv_history=kv_history)

    def at(self, position: str) -> State:
        """Another cut of the very same events."""
        return State(
            self._context.generation.reopen(), position, self._context.status, self.log_url
        )

    def replay(
        self, start: str = "start", only: EventFilter | None = None, limit: int | None = None
    ) -> Iterator[Step]:
        """The events that lead from the cut at `start` to this one, in replay order."""
        from fabriclog.replay.steps import EventFilter, replay_steps

        with self.at(start) as before:
            if before.events > self.events:
                raise InvalidInput(f"{before.position} comes after {self.position}")
            yield from replay_steps(before.snapshot, self.snapshot, only or EventFilter(), limit)

    def navigator(
        self, start: str = "start", only: EventFilter | None = None, *, config: Config = None
    ) -> Navigator:
        """A cursor on the events of `replay`, which steps both ways and jumps. Close it when done."""
        from fabriclog.replay.navigation.navigator import Navigator
        from fabriclog.replay.steps import EventFilter

        return Navigator(self._context, start, only or EventFilter(), config)

    def diff(self, later: State) -> dict[str, pa.Table]:
        """For each view of the state, the rows that were `removed` or `added` by `later`."""
        from fabriclog.replay.differences import differences

        return differences(self.snapshot, later.snapshot)

    def close(self) -> None:
        """Let go of the files that it reads."""
        self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<State at {self.position}>"
