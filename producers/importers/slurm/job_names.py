"""Tells apart the jobs that share one Slurm id, as ids wrap around and clusters count alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fabriclog.producers.importers.allocations import utc_text
from fabriclog.producers.importers.format import natural_key
from fabriclog.producers.importers.slurm.jobs import JobRun
from fabriclog.schemas.times import DAY, HOUR, MINUTE

# A run that ends so is followed by another of the same job, unless requeueing is off.
_REQUEUES = ("NODE_FAIL", "PREEMPTED", "REQUEUED", "RESIZING", "BOOT_FAIL", None)
# A requeue is submitted as the last run ends. These leave room for runs that no dump has.
_AFTER_AN_END, _AFTER_A_REQUEUE = 7 * DAY, 60 * DAY


@dataclass
class KnownRun:
    """What the log and this import know of a run. `times` has the steps that happened."""

    job: str
    cluster: str
    began: int
    times: dict[str, int] = field(default_factory=dict)
    user: str | None = None
    tenant: str | None = None
    title: str | None = None
    state: str | None = None
    name: str | None = None
    """What its job is called in the log."""

    @property
    def key(self) -> str:
        return natural_key("sacct", self.job, self.cluster, self.began)

    @property
    def allocation(self) -> str:
        return f"{self.cluster}{'/' if self.cluster else ''}{self.job}@{utc_text(self.began)}"

    def is_of(self, run: JobRun) -> bool:
        """Whether a row tells of this run.

        A dump may lack the Cluster or the Submit column that another had.
        """
        if _differ(self.cluster, run.cluster):
            return False
        if run.submit is not None and "requested" in self.times:
            is_same = run.submit in (self.began, self.times["requested"])
            return not self.is_apart_from(run) if is_same else self._is_nearly(run)
        if run.start is not None:
            return self.times.get("granted") == run.start
        return False

    def is_apart_from(self, run: JobRun) -> bool:
        """Whether one of the two had ended when the other started."""
        start, end = self.times.get("granted"), self.times.get("released")
        if start is None or run.start is None or _is_near(start, run.start):
            return False
        return (end is not None and end <= run.start) or (run.end is not None and run.end <= start)

    def _is_nearly(self, run: JobRun) -> bool:
        """Whether its times are a row's, but for seconds that were lost or the repeated hour."""
        given = {"requested": run.submit, "granted": run.start, "released": run.end}
        pairs = [
            (self.times[step], time)
            for step, time in given.items()
            if time is not None and step in self.times
        ]
        submits, *others = pairs
        if abs(submits[0] - submits[1]) == HOUR:
            # A run that has not ended has no Elapsed to settle its start by.
            is_unsettled = "released" not in self.times or run.end is None
            slips = (0, HOUR) if is_unsettled and self.state not in _REQUEUES[:-1] else (0,)
            return bool(others) and all(abs(one - other) in slips for one, other in others)
        # The next run can begin within the minute, as after a resize.
        ended = self.times.get("released")
        follows = ended == run.submit and ended != self.times.get("granted", ended)
        return not follows and all(_is_near(*pair) for pair in pairs)

    def learn(self, tenant: str | None, attrs: dict[str, str]) -> None:
        self.user, self.title = self.user or attrs.get("user"), self.title or attrs.get("name")
        self.tenant = self.tenant or tenant

    def continues(self, earlier: "KnownRun") -> bool:
        """Whether it is the same job, requeued. A job's account or name can change, but not its user."""
        if _differ(self.cluster, earlier.cluster) or _differ(self.user, earlier.user):
            return False
        pause = self.began - max(earlier.times.values(), default=earlier.began)
        is_unlike = _differ(self.tenant, earlier.tenant) + _differ(self.title, earlier.title)
        if is_unlike and pause > DAY and "released" in earlier.times:
            return False
        if earlier.state in _REQUEUES:
            return pause <= _AFTER_A_REQUEUE and is_unlike < 2
        return pause <= _AFTER_AN_END and is_unlike < 2


def name_jobs(runs: Sequence[KnownRun]) -> list[list[KnownRun]]:
    """Groups the runs of one id into jobs, and names those that the log has no name for.

    The latest job is called by the id alone, unless the log has given that to another.
    """
    jobs: list[list[KnownRun]] = []
    for run in sorted(runs, key=lambda one: one.began):
        if same := next((job for job in reversed(jobs) if run.continues(job[-1])), None):
            same.append(run)
        else:
            jobs.append([run])
    taken = {run.name for run in runs}
    has_clusters = len({run.cluster for run in runs} - {""}) > 1
    for job in reversed(jobs):
        first = job[0]
        names = [
            first.job,
            *[f"{first.cluster}/{first.job}"] * (has_clusters and bool(first.cluster)),
        ]
        names += [f"{first.job}@{utc_text(first.began)[:10]}", first.allocation]
        known = (run.name for run in job if run.name)
        name = next(known, None) or next((one for one in names if one not in taken), names[-1])
        taken.add(name)
        for run in job:
            run.name = run.name or name
    return jobs


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and one != other)


def _is_near(one: int, other: int) -> bool:
    """Whether two times are equal, or one is the other as a spreadsheet saves it."""
    return min(one, other) in (max(one, other), max(one, other) // MINUTE * MINUTE)
