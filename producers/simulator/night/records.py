"""The hosts, jobs and troubles of a night, as the simulation holds them. Times are true ones."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fabriclog.producers.simulator.night.agenda import slurm_time

CLUSTER = "prod"
GPUS_PER_HOST = 8


@dataclass(eq=False)
class Trouble:
    """Something that can end jobs. `culprit` is a host, a switch or a file server."""

    kind: str
    verdict: str
    time: float
    culprit: str
    hosts: list[str]
    # The hosts whose lines about it reached kern.log.
    logged_by: set[str] = field(default_factory=set)
    # When Slurm first recorded a host as out of service for it.
    noticed: float | None = None


@dataclass(eq=False)
class NodeEvent:
    """One row of `sacctmgr show event`."""

    host: str
    start: float
    state: str
    user: str
    reason: str
    end: float | None = None


@dataclass(eq=False)
class Host:
    """One simulated machine."""

    name: str
    leaf: str
    booted: float
    clock_error: float
    has_logs: bool = True
    is_up: bool = True
    # Slurm gives it no new jobs.
    is_closed: bool = False
    # What is wrong with the host itself, until that is mended.
    trouble: Trouble | None = None
    free_gpus: list[int] = field(default_factory=lambda: list(range(GPUS_PER_HOST)))
    running: list["Attempt"] = field(default_factory=list)

    @property
    def takes_jobs(self) -> bool:
        return self.is_up and not self.is_closed

    @property
    def is_well(self) -> bool:
        return self.takes_jobs and self.trouble is None


class Queue(NamedTuple):
    """A partition, with the most GPUs that its jobs may hold together."""

    name: str
    priority: int
    gpus_max: int
    is_preemptible: bool = False


class Fate(NamedTuple):
    """What a job's code or owner does to it, and how long after its start."""

    kind: str
    after: float


@dataclass(eq=False)
class Job:
    """One simulated Slurm job."""

    name: str
    user: int
    queue: Queue
    gpus: int
    work_seconds: float
    limit_seconds: int
    fate: Fate | None = None
    may_requeue: bool = False
    save_seconds: int | None = None
    saved_step: int = 0
    # Slurm gives these. An array's task has the id `ARRAY_TASK`, and a number of its own.
    id: str = ""
    number: int = 0

    @property
    def host_count(self) -> int:
        return -(-self.gpus // GPUS_PER_HOST)

    @property
    def uid(self) -> int:
        return 20_000 + self.user


@dataclass(eq=False)
class Attempt:
    """One row of sacct. A requeue makes another attempt at the same job."""

    job: Job
    submit: float
    is_requeue: bool
    start: float | None = None
    end: float | None = None
    state: str = "PENDING"
    exit_code: str = "0:0"
    gpus: dict[Host, list[int]] = field(default_factory=dict)
    # Those that struck it. From the first on it does no work, though it may hang for long.
    troubles: list[Trouble] = field(default_factory=list)
    saves: list[tuple[float, int]] = field(default_factory=list)

    @property
    def allocation(self) -> str:
        return f"{CLUSTER}/{self.job.id}@{slurm_time(self.submit)}Z"

    @property
    def is_working(self) -> bool:
        return self.state == "RUNNING" and not self.troubles

    @property
    def uses_fabric(self) -> bool:
        return len(self.gpus) > 1
