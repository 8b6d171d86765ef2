"""The states of a producer's link to its log, and what a flush makes of them. No I/O, no clocks."""

from enum import Enum, auto


class LinkState(Enum):
    """Whether the log takes events, as the sender's appends show it.

    In STALLED and FAILED the link is *down*. Only then is the buffer spooled, may a call be refused
    for lack of room, and may a flush end without delivering. A down link always makes the epoch
    cut off. Only an append that succeeds leads back to UP.
    """

    UP = auto()
    """The last append succeeded, or none was tried. One under way is not yet overdue."""
    STALLED = auto()
    """As UP, but the append under way is overdue. It may still succeed, so a flush never raises."""
    FAILED = auto()
    """The last attempt to send raised an error, which is kept. The sender retries with backoff."""


class FlushPhase(Enum):
    """How far one call of `flush` has come. It passes through these in order, and may skip some."""

    WAITING = auto()
    """Its `wait_seconds` have not passed, or nothing below holds yet."""
    PAST_GRACE = auto()
    """A log that is back would have taken the events by now."""
    REFUSED = auto()
    """An attempt to send failed during this flush, so the failure is not old news."""
    STOPPED = auto()
    """The delivery's threads were stopped, and the events will move no further."""


class FlushOutcome(Enum):
    """What a flush does next. All but WAIT are the rows of the table in docs/producer.md."""

    WAIT = auto()
    DELIVERED = auto()
    """It returns True."""
    SPOOLED = auto()
    """It returns False."""
    IN_MEMORY = auto()
    """It raises, or with `when_full="drop"` returns False."""
    LEFT_BEHIND = auto()
    """It returns False: all that the producer can send is in the log, but a spool that it cannot waits."""


def flush_outcome(
    link: LinkState, phase: FlushPhase, *, in_memory: bool, in_spool: bool, can_spool: bool
) -> FlushOutcome:
    """Decide whether a flush is over, and how it ends.

    `in_memory` says that memory has the only copy of an event from before the flush, and `in_spool`
    that the spool is not empty.
    """
    if in_memory:
        gives_up = link is LinkState.FAILED and phase is FlushPhase.REFUSED and not can_spool
        outcome = FlushOutcome.IN_MEMORY
    elif in_spool:
        gives_up = link is not LinkState.UP and phase is not FlushPhase.WAITING
        outcome = FlushOutcome.SPOOLED
    else:
        return FlushOutcome.DELIVERED
    return outcome if gives_up or phase is FlushPhase.STOPPED else FlushOutcome.WAIT
