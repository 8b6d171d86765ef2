"""The stretches in which a collector could not see, and which answers they cast doubt on.

A cut inside a stretch is incomplete, unless the collector has since read back all that it missed.
A cut after it is not, as the collector then took stock anew. A stretch that nobody ends lapses an
hour after its collector's last sign of life, as no answer waits for a collector that is gone.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.doubt import Doubt, examples
from fabriclog.replay.phrases import count
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import BOOKKEEPING_TYPES, TOPICS
from fabriclog.schemas.times import to_naive_utc

_LAPSE = timedelta(hours=1)
_SHOWN = 3

_ANY = "SELECT 1 FROM store.control_at_head WHERE type = 'source.blinded' LIMIT 1"
_SPOTS = """
SELECT
    source, stream, topics, message, caught_up, from_clock, to_clock, from_time, to_time, last_epoch
FROM store.blind_stretches WHERE NOT is_made_good ORDER BY from_time, from_clock, source, stream
"""
_LAST_SIGNS = """
SELECT source, epoch, max(clock), max(time), bool_or(type = 'source.closed')
FROM store.control_at_head
WHERE list_contains(?, epoch)
GROUP BY source, epoch
"""
# How far other sources went on after each clock: to what time, and for how long by one clock.
_SINCE_THEN = f"""
SELECT sign, max(latest) AS latest, max(epoch(latest) - epoch(earliest)) AS seconds
FROM (
    SELECT sign, min(time) AS earliest, max(time) AS latest
    FROM control_events JOIN signs ON clock > sign
    WHERE type IN {BOOKKEEPING_TYPES} AND NOT voided AND time IS NOT NULL
    GROUP BY sign, source
)
GROUP BY sign
"""
_NEXT_TIME = f"""
SELECT arg_min(time, clock) FROM events
WHERE clock > ? AND clock <= ? AND NOT voided AND time IS NOT NULL
    AND (inferred OR type IN {(*BOOKKEEPING_TYPES, "source.blinded")})
"""


class _LastSign(NamedTuple):
    """The last control event of a collector that is blind, and whether it is its close."""

    clock: int
    time: datetime | None
    is_closed: bool


@dataclass(frozen=True)
class _Spot:
    """A row of `blind_spots`. Only an open one has a `last_sign`."""

    source: str
    stream: str
    topics: list[str] | None
    message: str | None
    caught_up: bool | None
    from_clock: int
    to_clock: int | None
    from_time: datetime | None
    to_time: datetime | None
    last_sign: _LastSign | None = None

    @property
    def fed(self) -> set[str]:
        """The topics that it concerns. One that names none that is known may concern any."""
        return set(TOPICS).intersection(self.topics or ()) or set(TOPICS)

    @property
    def ends(self) -> datetime | None:
        sign = self.last_sign
        return self.to_time if sign is None else sign.time and sign.time + _LAPSE

    def holds(self, clock: int) -> bool:
        """Whether its collector was blind at this clock, by its own events."""
        end = self.to_clock if self.last_sign is None else self.last_sign.clock
        return self.from_clock <= clock < (end or 0)

    def overlaps(self, starts: datetime | None, ends: datetime | None) -> bool:
        """Whether it shares a moment with these times. None is no bound."""
        has_begun = ends is None or self.from_time is None or self.from_time <= ends
        return has_begun and (starts is None or self.ends is None or starts < self.ends)

    def __str__(self) -> str:
        start = _moment(self.from_time, self.from_clock)
        if self.to_clock is not None:
            when = f"from {start} to {_moment(self.to_time, self.to_clock)}"
        else:
            when = f"since {start}"
        text = f"{self.source} could not see {self.stream} {when}"
        text += f": {self.message}" if self.message else ""
        if self.caught_up:
            return f"{text}. It has read that stretch back"
        if sign := self.last_sign:
            verb = "stopped" if sign.is_closed else "was last heard from"
            return f"{text}. It {verb} at {_moment(sign.time, sign.clock)}"
        return text


def blind_spot_doubts(head: Snapshot, at: Snapshot, time: datetime | None = None) -> list[Doubt]:
    """The stretches in which the cut `at` lies. `time` is that of a `time:` position."""
    if not (spots := _spots(head)):
        return []
    inside = _at_time(spots, at, time) if time else _at_clock(spots, head, at)
    # A cut that names its events is no moment. So a checkpoint can be made in spite of a stretch.
    lacking = [] if at.cut.names_events else [one for one in inside if not one.caught_up]
    warned = inside if at.cut.names_events else [one for one in inside if one.caught_up]
    doubts = [Doubt(str(one), _topics([one])) for one in lacking[:_SHOWN]]
    if more := lacking[_SHOWN:]:
        doubts.append(Doubt(_summary(more), _topics(more)))
    return doubts + [Doubt(note) for note in _notes(warned)]


def blind_streams(head: Snapshot, at: Snapshot) -> list[tuple[str, str]]:
    """The source and the stream of each stretch that leaves the cut `at` incomplete."""
    inside = _at_clock(spots, head, at) if (spots := _spots(head)) else []
    return sorted({(one.source, one.stream) for one in inside if not one.caught_up})


def blind_spot_notes(
    head: Snapshot, starts: int | None, ends: int | None, topics: Collection[str] = TOPICS
) -> list[str]:
    """A sentence on each stretch that left the record of these topics short between two times.

    The times are microseconds since 1970, and None is no bound. It is for questions about a window,
    whose coverage tells only of the window's end.
    """
    bounds = [None if each is None else to_naive_utc(each) for each in (starts, ends)]
    spots = (one for one in _spots(head) if not one.caught_up and one.fed & set(topics))
    return _notes([one for one in spots if one.overlaps(*bounds)])


def _spots(head: Snapshot) -> list[_Spot]:
    if not head.rows(_ANY):
        return []
    rows = head.rows(_SPOTS)
    spots = [_Spot(*row[:-1]) for row in rows]
    if epochs := {row[-1] for row, one in zip(rows, spots, strict=True) if one.to_clock is None}:
        signs = {row[:2]: _LastSign(*row[2:]) for row in head.rows(_LAST_SIGNS, [list(epochs)])}
        spots = [
            one if one.to_clock is not None else replace(one, last_sign=signs[one.source, row[-1]])
            for row, one in zip(rows, spots, strict=True)
        ]
    return spots


def _at_time(spots: list[_Spot], at: Snapshot, time: datetime) -> list[_Spot]:
    """Those that hold the time, or the cut's clock, in case their collector's time is wrong."""
    return [one for one in spots if one.overlaps(time, time) or one.holds(at.cut.clock or 0)]


def _at_clock(spots: list[_Spot], head: Snapshot, at: Snapshot) -> list[_Spot]:
    """Those that hold the cut, or that began, unnoticed, before the log's next sign of life."""
    clock = at.cut.clock
    if at.cut.vector is not None and at.cut.names_events:
        clock = at.value("SELECT coalesce(max(last_clock), 0) FROM store.frontier")
    clock = CLOCK_LIMIT if clock is None else clock
    spots = [one for one in spots if one.to_clock is None or clock < one.to_clock]
    if (last := max((one.from_clock for one in spots), default=0)) > clock:
        until = head.value(_NEXT_TIME, [clock, last])
        spots = [
            one
            for one in spots
            if one.from_clock <= clock or (until and one.from_time and one.from_time < until)
        ]
    return _not_lapsed(spots, at)


def _not_lapsed(spots: list[_Spot], at: Snapshot) -> list[_Spot]:
    if not (signs := {one.last_sign.clock for one in spots if one.last_sign}):
        return spots
    table = at.arrow(_SINCE_THEN, signs=pa.table({"sign": pa.array(list(signs), pa.int64())}))
    since = {row["sign"]: (row["latest"], row["seconds"]) for row in table.to_pylist()}

    def has_lapsed(spot: _Spot) -> bool:
        if not (sign := spot.last_sign) or sign.clock not in since or spot.ends is None:
            return False
        latest, seconds = since[sign.clock]
        # One that has not closed may be running, so another source's wrong clock must not decide.
        return bool(latest > spot.ends if sign.is_closed else seconds > _LAPSE.total_seconds())

    return [one for one in spots if not has_lapsed(one)]


def _topics(spots: Iterable[_Spot]) -> tuple[str, ...]:
    fed = {topic for one in spots for topic in one.fed}
    return tuple(topic for topic in TOPICS if topic in fed)


def _notes(spots: list[_Spot]) -> list[str]:
    return [*map(str, spots[:_SHOWN]), *([_summary(spots[_SHOWN:])] if spots[_SHOWN:] else [])]


def _summary(spots: list[_Spot]) -> str:
    streams = list(dict.fromkeys(one.stream for one in spots))
    named = examples(streams[:_SHOWN], len(streams))
    return f"{count(len(spots), 'more blind spot')}, of {named}: see the `blind_spots` view"


def _moment(time: datetime | None, clock: int) -> str:
    return f"clock:{clock}" if time is None else f"{time:%Y-%m-%d %H:%M:%S}Z"
