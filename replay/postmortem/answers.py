"""What the post-mortem questions answer. `dataclasses.asdict` of each is its JSON form."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from fabriclog.replay.cluster.damage import StorageMargin
from fabriclog.replay.cuts.causality import Evidence

Area = Literal["gpu", "fabric", "pool", "other"]
Verdict = Literal["hardware", "software", "time_limit", "preempted", "cancelled", "unknown"]
Action = Literal["drain", "repair", "watch"]
Names = tuple[str, ...]


@dataclass(frozen=True)
class Impact:
    """All that depended on a resource, or on a fault's."""

    subject: str
    resource: str
    fault: str | None
    severity: str | None
    events: Names
    """For a fault, its `since` and its raise: the span on which it was judged."""

    resources: Names
    links: Names
    """Those of `resources` that are links."""

    kinds: dict[str, int]
    """How many of `resources` there are of each kind."""

    allocations: Names
    jobs: Names
    tenants: Names
    gpu_milli_held: int
    """All that those allocations held, also on resources that are fine."""

    uncertain_allocations: Names
    """Those of `allocations` that name only a count of a host's GPUs, and may have had others."""

    degraded: Names
    degraded_allocations: Names
    degraded_jobs: Names
    kv_blocks_lost: int
    kv_blocks_surviving: int
    """Those of the lost blocks that an unaffected holder has too."""

    storage: tuple[StorageMargin, ...]
    complete: bool
    notes: Names


@dataclass(frozen=True)
class Cause:
    """A fault, a finding or an event, as it bears on some problem."""

    resource: str | None
    """None where the cause is an event that names no resource, such as a note."""

    evidence: Evidence
    events: Names
    kind: str
    """fault, common_domain, the kind of a finding, or the type of a cited event."""

    area: Area
    summary: str
    reason: str
    """What ties it to the subject. Under `also_seen`, why it is not the cause."""

    clock: int
    time: datetime | None
    fault: str | None = None
    severity: str | None = None
    repeats: int = 1
    symptom_of: str | None = None
    """The resource of a cause ranked higher that explains this one."""

    order_known: bool = True
    """False if its producer was cut off, so that its clock may be too early."""

    host: str | None = None
    """The machine that it is on. None for a switch, a pool or the like."""

    place: str | None = None
    """The resource as people know it: a GPU by its host and slot."""


@dataclass(frozen=True)
class Why:
    """What ended or slowed a job, or lay behind an event."""

    subject: str
    kind: str
    """job, allocation, event, fault or resource."""

    event: str | None
    """The release or other event that is explained. None for the cut."""

    outcome: str
    time: datetime | None
    causes: tuple[Cause, ...]
    areas: dict[str, str]
    """For gpu, fabric and pool: suspect, normal or unknown. Empty if a fault settles it."""

    complete: bool
    notes: Names
    verdict: Verdict | None = None
    """None for a job that is well, and for a subject that is no job."""

    advice: str | None = None
    """One sentence for the job's owner."""

    also_seen: tuple[Cause, ...] = ()
    """What was wrong with things that it depended on, and does not explain it."""

    job: str | None = None
    name: str | None = None
    user: str | None = None
    tenant: str | None = None
    hosts: Names = ()


@dataclass(frozen=True)
class Entry:
    """A line of a timeline: one event, or several alike."""

    event: str
    clock: int
    time: datetime | None
    type: str
    resource: str | None
    summary: str
    repeats: int = 1
    order_known: bool = True
    place: str | None = None
    """The resource as people know it: a GPU by its host and slot."""


@dataclass(frozen=True)
class History:
    """All that happened to one resource, job, allocation, fault, KV request or block."""

    subject: str
    kind: str
    """resource, job, allocation, fault, request or block."""

    aliases: Names
    entries: tuple[Entry, ...]
    left_out: int
    """How many earlier entries the limit left out."""

    faults: int
    open_faults: int
    failed_jobs: Names
    """Jobs that failed. For a resource, those that a fault of it or its parts ended."""

    peer_faults: float | None
    """The mean of `faults` over the other resources of its kind."""

    complete: bool
    notes: Names
    findings: Names = ()
    """What the detectors found at it, or at what it depends on."""


@dataclass(frozen=True)
class JobLoss:
    """What one failure cost one job. GPU-hours are None where the record cannot tell."""

    job: str
    gpu_milli: int
    last_safe_save: str | None
    last_safe_step: int | None
    steps_since: int | None
    unsafe_saves: Names
    redone_gpu_hours: float | None
    undetected_gpu_hours: float | None
    restart_gpu_hours: float | None
    name: str | None = None
    user: str | None = None
    tenant: str | None = None
    attempt: int | None = None
    event: str | None = None
    """Its release. None for a job that is still running, or that ended well."""

    time: datetime | None = None
    continued_by: str | None = None
    """The job that took up its work again."""

    @property
    def gpu_hours(self) -> float | None:
        """The sum of the parts that are known."""
        parts = self.redone_gpu_hours, self.undetected_gpu_hours, self.restart_gpu_hours
        known = [part for part in parts if part is not None]
        return sum(known) if known else None


@dataclass(frozen=True)
class Incident:
    """One root cause, all that followed from it, and what that cost."""

    position: str
    around: str | None
    complete: bool
    coverage: Names
    """What the record lacks, in sentences."""

    first_cause: Cause | None = None
    causes: tuple[Cause, ...] = ()
    """`first_cause`, its symptoms, and then what else may have done it."""

    timeline: tuple[Entry, ...] = ()
    impact: Impact | None = None
    losses: tuple[JobLoss, ...] = ()
    gpu_hours_lost: float | None = None
    gpu_hours_basis: Names = ()
    other_incidents: tuple[Entry, ...] = ()
    next_commands: Names = ()
    notes: Names = ()
    event: str | None = None
    """The event with which it began. `incident --around` opens it by this."""

    verdict: Verdict | None = None
    hosts: Names = ()
    """The machines on which its cause and symptoms showed."""

    is_open: bool = False
    """Whether something that it broke is still broken, or out of service."""


@dataclass(frozen=True)
class LostWork:
    """The failed attempts of one verdict, cause or tenant, or of some other group."""

    name: str | None
    failed_attempts: int
    gpu_hours_lost: float


@dataclass(frozen=True)
class Incidents:
    """The incidents of a window, and all the work that was lost in it."""

    start: str
    end: str
    from_time: datetime | None
    to_time: datetime | None
    incidents: tuple[Incident, ...]
    """The costliest first."""

    left_out: int
    """How many cheaper ones the limit left out."""

    unexplained: LostWork
    """The failed attempts with no cause on record."""

    preempted: LostWork
    """Those that the scheduler preempted, outside any incident."""

    failed_attempts: int
    gpu_hours_lost: float
    by_verdict: tuple[LostWork, ...]
    by_cause: tuple[LostWork, ...]
    by_tenant: tuple[LostWork, ...]
    complete: bool
    notes: Names


@dataclass(frozen=True)
class HostAction:
    """What one host needs."""

    host: str
    action: Action
    reason: str
    command: str | None
    """What would do it. fabriclog never runs it."""

    since: datetime | None
    event: str
    in_service: bool
    incidents: int
    """Its hardware incidents in the last 28 days of the log."""

    running_jobs: Names


@dataclass(frozen=True)
class Hosts:
    """The hosts that need action, the most urgent first."""

    position: str
    hosts: tuple[HostAction, ...]
    complete: bool
    notes: Names
