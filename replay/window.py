"""The stretch between two positions, by clocks."""

from typing import TYPE_CHECKING, NamedTuple

from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog.replay.state import State


class Window(NamedTuple):
    """The events above the clock `start`, up to `end`."""

    start: int
    end: int


def last_clock(state: "State") -> int:
    """The clock that a position stands for, or else the highest in its cut."""
    if state.position.clock is not None:
        return state.position.clock
    return int(state.snapshot.value("SELECT coalesce(max(last_clock), 0) FROM store.frontier"))


def clock_at(state: "State", position: str) -> int:
    with state.at(position) as then:
        return last_clock(then)


def window_of(state: "State", start: str) -> Window:
    window = Window(clock_at(state, start), last_clock(state))
    if window.start > window.end:
        raise InvalidInput(f"{start} comes after {state.position}")
    return window
