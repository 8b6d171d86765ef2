"""The stretch between two positions, by clocks."""

from typing import NamedTuple

from fabriclog.replay.context import Context
from fabriclog.schemas.errors import InvalidInput


class Window(NamedTuple):
    """The events above the clock `start`, up to `end`."""

    start: int
    end: int


def last_clock(context: Context) -> int:
    """The clock that a position stands for, or else the highest in its cut."""
    if context.position.clock is not None:
        return context.position.clock
    return int(context.snapshot.value("SELECT coalesce(max(last_clock), 0) FROM store.frontier"))


def clock_at(context: Context, position: str) -> int:
    with context.at(position) as then:
        return last_clock(then)


def window_of(context: Context, start: str) -> Window:
    window = Window(clock_at(context, start), last_clock(context))
    if window.start > window.end:
        raise InvalidInput(f"{start} comes after {context.position}")
    return window
