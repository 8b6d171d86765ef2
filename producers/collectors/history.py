"""Places what a collector reads of the past at its own time, with the importers' stamping.

An import knows nothing of what a collector recorded a moment ago. Where no cause ties the two, as
between a block's write and its eviction, a slightly wrong clock could swap them. So a stream has a
*floor*, the clock of its last event, and its history is kept above that.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from fabriclog.producers.clock.placement import Placement
from fabriclog.producers.collectors.streams import RECOVERED, blinded
from fabriclog.producers.importers.format import Draft, Format, Input, Options, PastEvents
from fabriclog.producers.importers.generic import event_lines
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.stamps import Stamped, in_order, stamp
from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.model import EVENT_TYPES, Event
from fabriclog.schemas.times import MINUTE, format_time, to_naive_utc
from fabriclog.schemas.validation import check_field

LATE_MICROS = 2 * MINUTE
"""An event that sorts later than its time by more than this is out of place."""

LATE_MARK = "recorded_late"
"""The attribute of a `source.blinded` whose stretch lasts only until its history is placed."""

ReadPast = Callable[[Collection[str]], AbstractContextManager[PastEvents]]
"""Opens what the log has of some topics and of its rounds, or raises a `FabriclogError`."""


@dataclass
class Backlog:
    """The history that one stream has given since the last commit."""

    stream: str
    floor: int = 0
    keeps_order: bool = False
    drafts: list[Draft] = field(default_factory=list)

    @property
    def topics(self) -> set[str]:
        return set(map(topic_of, self.drafts))

    def take_after(self, time: int) -> list[Draft]:
        """Remove and return the drafts that are dated after a time."""
        later = [one for one in self.drafts if one.time > time]
        self.drafts = [one for one in self.drafts if one.time <= time]
        return later


@dataclass
class PlacedHistory:
    """The stamped events, an epoch at a time, with the backlogs that each holds."""

    epochs: list[tuple[Stamped, list[Backlog]]] = field(default_factory=list)
    # Those whose times lie well before their floor, and so cannot be believed.
    mistimed: list[Backlog] = field(default_factory=list)
    # Whether the log is known to have nothing else of the source.
    is_first: bool = False


def topic_of(draft: Draft) -> str:
    return EVENT_TYPES[draft.event["type"]].topic


def format_of(source: str, *, keeps_order: bool) -> Format[Any]:
    """A format under which `stamp` writes an epoch of this source."""
    return replace(event_lines.FORMAT, name=source, keeps_order=keeps_order)


def event_draft(event: Mapping[str, Any], seen: Counter[str]) -> Draft:
    """An event in the JSON form, known by its content as a line of an imported file is."""
    fields = dict(event)
    if (given := fields.pop("time", None)) is None:
        raise InvalidEvent("time", "is needed to place an event of history")
    time = format_time(to_naive_utc(check_field("time", given)))
    row = Row(Input("history", iter(()), Options()), 1, {"time": time})
    return event_lines.unstamped_draft(event_lines.NAME, fields, row, seen)


def in_observed_order(backlogs: list[Backlog]) -> list[Draft]:
    """The drafts of backlogs that are recorded live. Only those with no floor may be merged."""
    merged = [one for one in backlogs if not one.floor]
    drafts = in_order((format_of("", keeps_order=one.keeps_order), one.drafts) for one in merged)
    return drafts + [draft for one in backlogs if one.floor for draft in one.drafts]


def place(source: str, backlogs: list[Backlog], past: PastEvents) -> PlacedHistory:
    """Stamp the backlogs as one import. One that reaches below its floor gets an epoch of its own."""
    placement, placed = past.placement(), PlacedHistory(is_first=not past.epochs([source]))
    groups: dict[int, list[Backlog]] = {}
    for backlog in backlogs:
        floor = backlog.floor
        below = [one for one in backlog.drafts if placement.clock_at(one.time) <= floor]
        lifted = _AboveFloor(placement, floor)
        if any(_needs_floor(one) and lifted.clock_at(one.time) <= floor for one in below):
            placed.mistimed.append(backlog)
        else:
            groups.setdefault(floor if any(map(_needs_floor, below)) else 0, []).append(backlog)
    for floor, group in groups.items():
        drafts = [(format_of(source, keeps_order=one.keeps_order), one.drafts) for one in group]
        history = _WithPlacement(past, _AboveFloor(placement, floor))
        placed.epochs.append((stamp(drafts, cast(PastEvents, history)), group))
    return placed


def late_stretch(backlog: Backlog, now: int) -> tuple[Event, Event] | None:
    """The ends of a blind stretch for a backlog that is recorded now, and so misses its own time."""
    since, topics = min(one.time for one in backlog.drafts), backlog.topics
    if now - since <= LATE_MICROS:
        return None
    stream, why = f"the history of {backlog.stream}", "the log could not be read to place it"
    if "kv" in topics:
        notice = blinded(stream, topics, why, since)
    else:
        advice = f"{why}; run `fabriclog collect repair`"
        notice = blinded(stream, topics, advice, since, **{LATE_MARK: "true"})
    return notice, {"type": RECOVERED, "stream": stream, "caught_up": False}


def _needs_floor(draft: Draft) -> bool:
    """Whether it could undo, or be undone by, an earlier event that it does not cite."""
    return draft.event["type"] == "fault.raised" or topic_of(draft) == "kv"


class _AboveFloor:
    """A placement that lifts the times just under a floor above it.

    Older times stay where they are: an old time at a late clock would move `time:` positions.
    """

    def __init__(self, placement: Placement, floor: int) -> None:
        self._placement, self._floor = placement, floor

    def clock_at(self, time: int) -> int:
        clock = self._placement.clock_at(time)
        is_near = clock <= self._floor < self._placement.clock_at(time + LATE_MICROS)
        return self._floor + 1 if is_near else clock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._placement, name)


class _WithPlacement:
    """The log's past events, with another placement."""

    def __init__(self, past: PastEvents, placement: _AboveFloor) -> None:
        self._past, self._placement = past, placement

    def placement(self) -> _AboveFloor:
        return self._placement

    def __getattr__(self, name: str) -> Any:
        return getattr(self._past, name)
