"""Tells apart the jobs that share one Slurm id, as ids wrap around and clusters count alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fabriclog.producers.importers.allocations import utc_text
from fabriclog.producers.importers.format import natural_key
from fabriclog.producers.importers.slurm.jobs import JobRun
from fabriclog.schemas.times import DAY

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
            return self.began == run.submit
        if run.start is not None:
            return self.times.get("granted") == run.start
        return False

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
