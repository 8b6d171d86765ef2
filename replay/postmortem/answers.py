"""What the post-mortem questions answer. `dataclasses.asdict` of each is its JSON form."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from fabriclog.replay.causality import Evidence
from fabriclog.replay.cluster.damage import StorageMargin

Area = Literal["gpu", "fabric", "pool", "other"]
Names = tuple[str, ...]


@dataclass(frozen=True)
class Impact:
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
    resource: str | None
    """None where the cause is an event that names no resource, such as a note."""

    evidence: Evidence
    events: Names
    kind: str
    """fault, common_domain, the kind of a finding, or the type of a cited event."""

    area: Area
    summary: str
    reason: str
    """What ties it to the subject."""

    clock: int
    time: datetime | None
    fault: str | None = None
    severity: str | None = None
    repeats: int = 1
    symptom_of: str | None = None
    """The resource of a cause ranked higher that explains this one."""

    order_known: bool = True
    """False if its producer was cut off, so that its clock may be too early."""


@dataclass(frozen=True)
class Why:
    subject: str
    kind: str
    """job, allocation, event, fault or resource."""

    event: str | None
    """Where the search began. None for the cut."""

    outcome: str
    time: datetime | None
    causes: tuple[Cause, ...]
    areas: dict[str, str]
    """For gpu, fabric and pool: suspect, normal or unknown. Empty if a fault settles it."""

    complete: bool
    notes: Names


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


@dataclass(frozen=True)
class History:
    subject: str
    kind: str
    """resource, job, allocation or fault."""

    aliases: Names
    entries: tuple[Entry, ...]
    left_out: int
    """How many earlier entries the limit left out."""

    faults: int
    open_faults: int
    failed_jobs: Names
    """Jobs that ended badly; for a resource, while it had a fatal or degraded fault."""

    peer_faults: float | None
    """The mean of `faults` over the other resources of its kind."""

    complete: bool
    notes: Names


@dataclass(frozen=True)
class JobLoss:
    """GPU-hours are None where the record cannot tell."""

    job: str
    gpu_milli: int
    last_safe_save: str | None
    last_safe_step: int | None
    steps_since: int | None
    unsafe_saves: Names
    redone_gpu_hours: float | None
    undetected_gpu_hours: float | None
    restart_gpu_hours: float | None


@dataclass(frozen=True)
class Incident:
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
