"""Events as frozen objects, a class for each type. A field that an event left out is None."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from fabriclog.schemas.ids import EventId


@dataclass(frozen=True, slots=True)
class Claim:
    resource: str | None = None
    gpu_milli: int = 0
    cpu_milli: int = 0
    bytes: int = 0
    bandwidth_mbps: int = 0


@dataclass(frozen=True, slots=True)
class Dropped:
    from_seq: int
    to_seq: int


@dataclass(frozen=True, slots=True)
class CutOff:
    from_seq: int
    to_seq: int
    from_clock: int
    to_clock: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """The envelope that all events share."""

    source: str
    epoch: int
    seq: int
    clock: int
    type: str
    topic: str
    causes: tuple[str, ...] = ()
    prev: int | None = None
    time: datetime | None = None
    inferred: bool = False
    fact: str | None = None
    attrs: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def id(self) -> EventId:
        """A producer takes it as a cause."""
        return EventId(self.source, self.epoch, self.seq, self.clock)


@dataclass(frozen=True, slots=True, kw_only=True)
class UnknownEvent(Event):
    """Of a type from a later release. `fields` has those of its fields that this one knows."""

    fields: Mapping[str, object] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceDeclared(Event):
    resource: str
    kind: str
    parent: str | None = None
    domains: tuple[str, ...] | None = None
    aliases: tuple[str, ...] | None = None
    gpu_milli: int | None = None
    cpu_milli: int | None = None
    bytes: int | None = None
    bandwidth_mbps: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkDeclared(Event):
    resource: str
    from_resource: str
    to_resource: str
    medium: str | None = None
    one_way: bool | None = None
    bandwidth_mbps: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceRetired(Event):
    resource: str


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationRequested(Event):
    allocation: str
    job: str | None = None
    tenant: str | None = None
    claims: tuple[Claim, ...] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationGranted(Event):
    allocation: str
    claims: tuple[Claim, ...]
    job: str | None = None
    tenant: str | None = None
    term: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationReleased(Event):
    allocation: str
    reason: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FaultRaised(Event):
    fault: str
    resource: str
    kind: str | None = None
    severity: str = "fatal"
    code: str | None = None
    message: str | None = None
    since: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FaultCleared(Event):
    fault: str


@dataclass(frozen=True, slots=True, kw_only=True)
class KvWritten(Event):
    holder: str
    blocks: tuple[int, ...]
    tier: str | None = None
    group: str | None = None
    version: int | None = None
    bytes: int | None = None
    parent_block: int | None = None
    hash_space: str | None = None
    model: str | None = None
    request: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class KvEvicted(Event):
    holder: str
    blocks: tuple[int, ...]
    tier: str | None = None
    group: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class KvCleared(Event):
    holder: str


@dataclass(frozen=True, slots=True, kw_only=True)
class KvRead(Event):
    holder: str
    blocks: tuple[int, ...] | None = None
    tier: str | None = None
    group: str | None = None
    version: int | None = None
    reader: str | None = None
    request: str | None = None
    tokens: int | None = None
    hit_tokens: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSaved(Event):
    job: str
    save: str
    rank: int
    ranks: int
    step: int


@dataclass(frozen=True, slots=True, kw_only=True)
class JobProgressed(Event):
    job: str
    rank: int | None = None
    step: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MetricSampled(Event):
    resource: str
    name: str
    value: float


@dataclass(frozen=True, slots=True, kw_only=True)
class OperatorActed(Event):
    action: str
    resource: str | None = None
    actor: str | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Note(Event):
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceVoided(Event):
    voided_source: str
    voided_epoch: int
    message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckpointMarked(Event):
    name: str
    part: int
    parts: int
    events: int
    events_hash: str
    folds_version: int
    digest: str
    vector: tuple[str, ...] | None = None
    left_out: tuple[str, ...] | None = None
    voided_epochs: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RoundAnnounced(Event):
    round: int


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceHeartbeat(Event):
    last_on_topic: Mapping[str, int] | None = field(default=None, hash=False)
    dropped: tuple[Dropped, ...] | None = None
    cut_off: tuple[CutOff, ...] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceClosed(Event):
    last_on_topic: Mapping[str, int] | None = field(default=None, hash=False)
    dropped: tuple[Dropped, ...] | None = None
    cut_off: tuple[CutOff, ...] | None = None
