"""What a subscription says besides events: what it cannot deliver, and that it has caught up."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Gap:
    """Events that were awaited in vain. Any that comes later is still delivered."""

    source: str
    epoch: int
    from_seq: int
    to_seq: int
    topic: str | None = None
    """Set under a filter. `to_seq` is an event of this topic, and the others may be."""


@dataclass(frozen=True, slots=True)
class Lost:
    """Offsets that the log's retention removed before they were delivered."""

    partition: str
    from_offset: int
    to_offset: int


@dataclass(frozen=True, slots=True)
class Truncated(Lost):
    """The log was restored or truncated, and has lost at least these offsets, which had been read.

    What was written after them and never read is lost too. The partition is read again, and only
    events that are new are delivered.
    """


@dataclass(frozen=True, slots=True)
class Rejected:
    """A record that is not an event."""

    partition: str
    offset: int
    reason: str


@dataclass(frozen=True, slots=True)
class CaughtUp:
    """All that the log had when it was first read, or reached again, has been delivered."""


Signal = Gap | Lost | Rejected | CaughtUp
