"""Events as frozen objects, a class for each type. A field that an event left out is None."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from fabriclog.schemas.ids import EventId
from fabriclog.schemas.model import EVENT_TYPES

CLASS_NAMES = {name: name.title().replace(".", "").replace("_", "") for name in EVENT_TYPES}
"""The class of each type of event: `FaultRaised` for `fault.raised`."""


def type_of(event_class: type) -> str | None:
    """The type of event that a class stands for, if it is one of these."""
    return next((name for name, own in CLASS_NAMES.items() if own == event_class.__name__), None)


@dataclass(frozen=True, slots=True)
class Claim:
    """A share of one resource. `resource` is None where the placement is unknown."""

    resource: str | None = None
    gpu_milli: int = 0
    cpu_milli: int = 0
    bytes: int = 0
    bandwidth_mbps: int = 0


@dataclass(frozen=True, slots=True)
class Dropped:
    """A range of its own events that a producer dropped on purpose."""

    from_seq: int
    to_seq: int


@dataclass(frozen=True, slots=True)
class CutOff:
    """Events stamped while their producer heard no rounds, with bounds on their clocks."""

    from_seq: int
    to_seq: int
    from_clock: int
    to_clock: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """The envelope that all events share. A test can leave it out: `FaultCleared(fault="f")`."""

    source: str = "test"
    epoch: int = 1
    seq: int = 1
    clock: int = 1
    type: str = ""
    topic: str = ""
    causes: tuple[str, ...] = ()
    prev: int | None = None
    time: datetime | None = None
    inferred: bool = False
    fact: str | None = None
    attrs: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not self.topic and (name := type_of(type(self))):
            object.__setattr__(self, "type", self.type or name)
            object.__setattr__(self, "topic", EVENT_TYPES[name].topic)

    @property
    def id(self) -> EventId:
        """The event's id, which a producer takes as a cause."""
        return EventId(self.source, self.epoch, self.seq, self.clock)


@dataclass(frozen=True, slots=True, kw_only=True)
class UnknownEvent(Event):
    """An event of a type from a later release. `fields` has those that this one knows."""

    fields: Mapping[str, object] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceDeclared(Event):
    """A resource was added, or the given fields of it were replaced."""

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
    """A link between two resources was added."""

    resource: str
    from_resource: str
    to_resource: str
    medium: str | None = None
    one_way: bool | None = None
    bandwidth_mbps: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceRetired(Event):
    """A resource or link was removed."""

    resource: str


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationRequested(Event):
    """An allocation was queued. It holds nothing yet."""

    allocation: str
    job: str | None = None
    tenant: str | None = None
    claims: tuple[Claim, ...] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationGranted(Event):
    """An allocation holds these claims, in place of any earlier ones."""

    allocation: str
    claims: tuple[Claim, ...]
    job: str | None = None
    tenant: str | None = None
    term: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationReleased(Event):
    """An allocation gave up its claims, or left the queue."""

    allocation: str
    reason: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationPart(Event):
    """Some claims of a grant or request that is too large for one record. It changes nothing."""

    allocation: str
    claims: tuple[Claim, ...]
    part: int
    parts: int


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationRequestedInParts(Event):
    """A request whose claims are in the `parts` events before it. Without them it has no effect."""

    allocation: str
    parts: int
    job: str | None = None
    tenant: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationGrantedInParts(Event):
    """A grant whose claims are in the `parts` events before it. Without them it has no effect."""

    allocation: str
    parts: int
    job: str | None = None
    tenant: str | None = None
    term: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FaultRaised(Event):
    """A fault on a resource began, or was reported again."""

    fault: str
    resource: str
    kind: str | None = None
    severity: str = "fatal"
    code: str | None = None
    message: str | None = None
    since: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class FaultCleared(Event):
    """A fault ended."""

    fault: str


@dataclass(frozen=True, slots=True, kw_only=True)
class KvWritten(Event):
    """Blocks were written to a KV cache."""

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
    """Blocks were evicted from a KV cache."""

    holder: str
    blocks: tuple[int, ...]
    tier: str | None = None
    group: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class KvCleared(Event):
    """A KV cache lost all its blocks, or all those of one tier."""

    holder: str
    tier: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class KvRead(Event):
    """A KV cache was read."""

    holder: str
    blocks: tuple[int, ...] | None = None
    tier: str | None = None
    group: str | None = None
    version: int | None = None
    reader: str | None = None
    request: str | None = None
    tokens: int | None = None
    hit_tokens: int | None = None
    tenant: str | None = None
    model: str | None = None
    hash_space: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class KvTransferred(Event):
    """KV was moved from `holder` to `to_holder`, as from prefill to decode. It changes no state."""

    holder: str
    to_holder: str
    blocks: tuple[int, ...] | None = None
    bytes: int | None = None
    duration_us: int | None = None
    request: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSaved(Event):
    """One rank of a job wrote its shard of a training checkpoint."""

    job: str
    save: str
    rank: int
    ranks: int
    step: int


@dataclass(frozen=True, slots=True, kw_only=True)
class JobProgressed(Event):
    """A job, or one of its ranks, reached a step."""

    job: str
    rank: int | None = None
    step: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MetricSampled(Event):
    """A gauge of a resource was read."""

    resource: str
    name: str
    value: float


@dataclass(frozen=True, slots=True, kw_only=True)
class OperatorActed(Event):
    """An operator did something, such as draining a node."""

    action: str
    resource: str | None = None
    actor: str | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Note(Event):
    """A line of text, which changes no state."""

    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceVoided(Event):
    """A whole epoch was taken back. Its events lose their effect."""

    voided_source: str
    voided_epoch: int
    message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckpointMarked(Event):
    """One part of the record of a checkpoint, which is a named cut of the log."""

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
class GapAccepted(Event):
    """Someone accepted that missing events are lost, so that `stable` no longer waits for them."""

    left_out: tuple[str, ...]
    message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceBlinded(Event):
    """A collector can no longer read one of its streams."""

    stream: str
    topics: tuple[str, ...] | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceRecovered(Event):
    """A collector can read a stream again."""

    stream: str
    caught_up: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RoundAnnounced(Event):
    """A new round began, to which producers lift their clocks."""

    round: int


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceHeartbeat(Event):
    """A producer is alive, and says what it has written and dropped."""

    last_on_topic: Mapping[str, int] | None = field(default=None, hash=False)
    dropped: tuple[Dropped, ...] | None = None
    cut_off: tuple[CutOff, ...] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceClosed(Event):
    """A producer ended its epoch. This is its last event."""

    last_on_topic: Mapping[str, int] | None = field(default=None, hash=False)
    dropped: tuple[Dropped, ...] | None = None
    cut_off: tuple[CutOff, ...] | None = None
