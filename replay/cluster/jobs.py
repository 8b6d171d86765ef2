"""Jobs: who owns them, what they held, and how their attempts ended.

projections/query/sql/views_jobs.sql defines holdings, attempts, endings and runs. Times are microseconds.
"""

from functools import cached_property
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import sql_file
from fabriclog.replay.cluster.rows import RowsByKey, tuples
from fabriclog.schemas.times import MINUTE

Outcome = Literal[
    "running",
    "succeeded",
    "failed",
    "out_of_memory",
    "node_failed",
    "preempted",
    "time_limit",
    "cancelled",
    "requeued",
    "resized",
    "ended",
]
FAILURES: frozenset[Outcome] = frozenset(("failed", "out_of_memory", "node_failed", "preempted"))
"""The outcomes that lose work whatever their cause. The others do only if a fault forced them."""

_RUNS = "FROM store.believed_runs"
_HOLDINGS = """
SELECT
    allocation, job, attempt, gpu_milli, from_clock, epoch_us(from_time), from_event,
    to_clock, epoch_us(to_time), to_event, to_reason, outcome
FROM store.believed_holdings ORDER BY from_clock, from_event
"""
_PROGRESS = """
SELECT job, clock, epoch_us(store.believed(clock, time)), step, type = 'job.saved' FROM job_events
WHERE effective AND (type = 'job.saved' OR step IS NOT NULL)
-- Of many ranks and steps, the last in each minute is enough to tell until when a job worked.
QUALIFY row_number() OVER (
    PARTITION BY job, type, coalesce(epoch_us(time) // 60000000, step)
    ORDER BY step DESC, clock DESC
) = 1
ORDER BY clock
"""
_PREEMPTIONS = """
SELECT attrs['job'] AS job, epoch_us(time), id FROM control_events
WHERE effective AND action = 'preempt' AND attrs['job'] IS NOT NULL AND time IS NOT NULL
"""
# A job that is told to go may take this long over it.
_PREEMPTION_GRACE = 5 * MINUTE
_RANKS = """
SELECT attrs['allocation'] AS allocation, rank, attrs['host'], attrs['gpu'] FROM job_events
WHERE effective AND type = 'job.progressed' AND rank IS NOT NULL
    AND attrs['allocation'] IS NOT NULL AND attrs['host'] IS NOT NULL
ORDER BY rank
"""


def scheduler_id(job: str) -> str:
    """What its scheduler calls a job. Importers add a scope or a date where two jobs share that."""
    return job.rpartition("/")[2].partition("@")[0]


class Job(NamedTuple):
    """A row of `job_runs`."""

    job: str
    name: str | None
    user: str | None
    tenant: str | None
    run: str


class Holding(NamedTuple):
    """One allocation, from its grant to its release."""

    allocation: str
    job: str
    attempt: int | None
    """None for a launcher or a lease beside the job's GPUs."""

    gpu_milli: int
    from_clock: int
    from_time: int | None
    from_event: str
    to_clock: int
    to_time: int | None
    to_event: str | None
    reason: str | None
    outcome: Outcome


class Ending(NamedTuple):
    """Work that a job gave up without success."""

    job: str
    run: str
    attempt: int
    is_whole: bool
    """False where one replica went, and the others worked on."""

    outcome: Outcome
    reason: str | None
    event: str
    """The release whose reason says most."""

    allocations: list[str]
    releases: list[str]
    citations: list[list[str]]
    """Pairs of a release and an event that it cites."""

    failed_node: str | None
    inferred: bool
    gpu_milli: int
    from_clock: int
    from_time: int | None
    clock: int
    time: int | None
    """Of its first release."""

    to_clock: int
    to_time: int | None
    """Of its last release."""

    restart_clock: int | None
    restart_time: int | None
    restart_job: str | None
    """The job of the run's next grant."""


class Progress(NamedTuple):
    """A step or a save: a sign that a job was working."""

    job: str
    clock: int
    time: int | None
    step: int | None
    is_save: bool


class RankPlace(NamedTuple):
    """Where a rank ran, by its job's own output. `gpu` is a PCI address."""

    allocation: str
    rank: int
    host: str
    gpu: str | None


class _Preemption(NamedTuple):
    job: str
    time: int
    event: str


class Jobs:
    """All the jobs of a cut. An allocation that names no job is one by itself."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def read_ahead(self) -> None:
        for query in (sql_file("endings", __package__), _HOLDINGS, _RUNS):
            self._snapshot.ask_ahead(query)

    def get(self, job: str) -> Job:
        return next(iter(self._jobs[job]), Job(job, None, None, None, job))

    def named(self, name: str) -> list[Job]:
        """The jobs that users gave this name, in the order in which they started."""
        jobs = RowsByKey(self._job_table, "name", Job)[name]
        return sorted(jobs, key=lambda each: self.holdings(each.job)[0].from_clock)

    def namesakes(self, job: str) -> list[str]:
        """The other jobs that their schedulers call by this id."""
        names = self._job_table["job"]
        alike = names.filter(pc.match_substring(names, job)).to_pylist()
        return sorted(other for other in alike if other != job and scheduler_id(other) == job)

    def preemption(self, ending: Ending) -> str | None:
        """The event in which a scheduler says for whom it preempted the job."""
        if ending.outcome != "preempted" or ending.time is None:
            return None
        told = self._preemptions[scheduler_id(ending.job)]
        near = (one for one in told if abs(one.time - ending.time) <= _PREEMPTION_GRACE)
        nearest = min(near, key=lambda one: abs(one.time - (ending.time or 0)), default=None)
        return nearest.event if nearest else None

    def of_run(self, run: str) -> list[str]:
        return [each.job for each in self._runs[run]] or [run]

    def holdings(self, job: str) -> list[Holding]:
        return self._by_job[job]

    def holdings_of_allocation(self, allocation: str) -> list[Holding]:
        return self._by_allocation[allocation]

    def endings(self, job: str) -> list[Ending]:
        return self._endings_by_job[job]

    def progress(self, job: str) -> list[Progress]:
        return self._progress[job]

    def ranks(self, allocation: str) -> list[RankPlace]:
        return self._ranks[allocation]

    @cached_property
    def all_endings(self) -> list[Ending]:
        return list(map(Ending._make, tuples(self._ending_table)))

    @cached_property
    def running(self) -> list[str]:
        """The jobs that are at work at the cut."""
        query = "SELECT DISTINCT job FROM store.holdings WHERE outcome = 'running' AND is_work"
        return sorted(job for (job,) in self._snapshot.rows(query))

    @cached_property
    def _job_table(self) -> pa.Table:
        return self._snapshot.arrow(_RUNS)

    @cached_property
    def _holding_table(self) -> pa.Table:
        return self._snapshot.arrow(_HOLDINGS)

    @cached_property
    def _ending_table(self) -> pa.Table:
        return self._snapshot.arrow(sql_file("endings", __package__))

    @cached_property
    def _jobs(self) -> RowsByKey[Job]:
        return RowsByKey(self._job_table, "job", Job)

    @cached_property
    def _runs(self) -> RowsByKey[Job]:
        return RowsByKey(self._job_table, "run", Job)

    @cached_property
    def _by_job(self) -> RowsByKey[Holding]:
        return RowsByKey(self._holding_table, "job", Holding)

    @cached_property
    def _by_allocation(self) -> RowsByKey[Holding]:
        return RowsByKey(self._holding_table, "allocation", Holding)

    @cached_property
    def _endings_by_job(self) -> RowsByKey[Ending]:
        return RowsByKey(self._ending_table, "job", Ending)

    @cached_property
    def _progress(self) -> RowsByKey[Progress]:
        return RowsByKey(self._snapshot.arrow(_PROGRESS), "job", Progress)

    @cached_property
    def _ranks(self) -> RowsByKey[RankPlace]:
        return RowsByKey(self._snapshot.arrow(_RANKS), "allocation", RankPlace)

    @cached_property
    def _preemptions(self) -> RowsByKey[_Preemption]:
        return RowsByKey(self._snapshot.arrow(_PREEMPTIONS), "job", _Preemption)
