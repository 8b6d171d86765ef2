"""Turns a time into a cut.

Among imported events it is exact. Among live ones, the map that places imports says which round had
begun and whose clocks to trust, and those sources vote on the event. Where no producer read its
clock there is no map, and the vote alone decides.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import Cut, rows_table
from fabriclog.replay.cuts.epoch_times import EpochTimes, epoch_times, latecomers, timed_events
from fabriclog.replay.cuts.read_time_map import read_time_map
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT, Epoch
from fabriclog.schemas.time_map import TimeMap
from fabriclog.schemas.times import TIME_MIN

# Where an epoch's times run backwards, it is parted where the fewest events end up on the wrong
# side. One reading of its own clock outweighs any number of events.
_PARTINGS = """
WITH its AS NOT MATERIALIZED (
    SELECT
        source, epoch, clock, micros <= $time AS is_before, is_reading, clock_after, clock_before
    FROM {events} JOIN tangled USING (source, epoch)
    WHERE NOT inferred AND NOT (is_reading AND is_backdated = 1)
),
scored AS (
    SELECT
        source, epoch, clock,
        sum(if(is_before, 1, -1) * if(is_reading, 1e12::BIGINT, 1))
            OVER (PARTITION BY source, epoch ORDER BY clock) AS gain
    FROM its
    WHERE clock BETWEEN clock_after AND clock_before
),
partings AS (
    SELECT source, epoch, first(clock ORDER BY gain DESC, clock) AS parting
    FROM scored WHERE gain > 0 GROUP BY ALL
)
SELECT
    source, epoch,
    max(clock) FILTER (is_before AND clock <= coalesce(parting, clock_after)) AS clock_before,
    min(clock) FILTER (NOT is_before AND clock > coalesce(parting, 0)) AS clock_after
FROM its LEFT JOIN partings USING (source, epoch)
GROUP BY source, epoch
"""
_LAST_CLOCK_OF = """
SELECT coalesce(max(clock), 0) FROM events
WHERE clock <= $limit AND list_contains($sources, source) AND NOT inferred AND NOT voided
"""


def cut_at_time(head: Snapshot, micros: int) -> Cut:
    """The events up to a time. What was added afterwards with an old time does not move it."""
    epochs = epoch_times(head, micros)
    if not epochs and head.value(
        "SELECT count(*) FROM store.runs ANTI JOIN store.voided USING (source, epoch)"
    ):
        raise InvalidInput("no event in this log has a time: give a clock or an event id instead")
    epochs = _untangled(head, micros, [_without_late_readings(one, micros) for one in epochs])
    on_time = [one for one in epochs if not _is_backdated(one, micros)]
    clock = _mapped_clock(head, read_time_map(head), _voters(on_time, micros), micros)
    clock = max(clock, _voted_clock(_backfills(epochs, micros, clock)))

    # Ties raise an import's clocks, so one file's later events can lie under another's earlier.
    too_late = {
        Epoch(one.source, one.epoch): one.seq_after - 1
        for one in epochs
        if one.inferred and one.seq_after and one.clock_after and one.clock_after <= clock
    }
    if not too_late:
        return Cut(clock)
    frontier = head.rows("SELECT source, epoch, last_seq FROM store.frontier")
    return Cut(clock, {Epoch(*row[:2]): row[2] for row in frontier} | too_late)


def _mapped_clock(head: Snapshot, times: TimeMap, epochs: list[EpochTimes], micros: int) -> int:
    """The vote of the sources that the map trusts, brought in line with where it puts an import."""
    voters = [one for one in epochs if not one.inferred and one.source not in times.outvoted]
    clock = _voted_clock(voters)
    if all(one.first_reading is not None for one in voters):
        clock = min(clock, times.last_clock_by(micros))
    if disputed := [each.source for each in times.disputes()]:
        # Their events have no usable times, so the rounds say which of them had been written.
        passed = (one.clock_after - 1 for one in voters if one.clock_after)
        limit = min([times.clock_at(micros), *passed])
        clock = max(clock, head.value(_LAST_CLOCK_OF, {"sources": disputed, "limit": limit}))
    return max(clock, _voted_clock([one for one in epochs if one.inferred]))


def _is_backdated(epoch: EpochTimes, micros: int) -> bool:
    """Whether it tells of this time, though by its own clock it began to write later."""
    return epoch.began is not None and epoch.began > micros and epoch.time_before is not None


def _without_late_readings(epoch: EpochTimes, micros: int) -> EpochTimes:
    """Place a backdated epoch by its events alone, as all its readings are later."""
    return epoch._replace(clock_after=epoch.event_after) if _is_backdated(epoch, micros) else epoch


def _untangled(head: Snapshot, micros: int, epochs: list[EpochTimes]) -> list[EpochTimes]:
    """Give each live epoch one place at which it passes the time, even if its times step back."""
    tangled = [
        (one.source, one.epoch, one.clock_after, one.clock_before, int(_is_backdated(one, micros)))
        for one in epochs
        if one.clock_after and one.clock_before
        if one.clock_after < one.clock_before and not one.inferred
    ]
    if not tangled:
        return epochs
    columns = ("source", "epoch", "clock_after", "clock_before", "is_backdated")
    query = _PARTINGS.format(events=timed_events(head))
    rows = head.arrow(query, {"time": micros}, tangled=rows_table(tangled, columns)).to_pylist()
    parted = {(row.pop("source"), row.pop("epoch"), False): row for row in rows}
    return [one._replace(**parted.get((one.source, one.epoch, one.inferred), {})) for one in epochs]


def _voters(epochs: list[EpochTimes], micros: int) -> list[EpochTimes]:
    """Leave out the latecomers, however many, if the others had passed the time before them."""
    if not (late := latecomers(epochs)):
        return epochs
    others = [one for one in epochs if one not in late]
    clock = _voted_clock(others)
    has_passed = any(_passing(one, micros, clock, news_only=False) for one in others)
    return others if has_passed else epochs


def _backfills(epochs: Sequence[EpochTimes], micros: int, clock: int) -> list[EpochTimes]:
    """The backdated epochs that carry the record on, and do not go back into it.

    So a history that was appended has positions, and a note on that history moves none of them.
    """
    backdated = [one for one in epochs if _is_backdated(one, micros)]
    if not backdated:
        return []
    # The sources of one append began together, so none of them comes after another.
    starts = {one.began: one.first_clock for one in reversed(epochs)}
    # A note or an inventory from today does not stand in the way of last month's news.
    by_news = _Progress(epochs, micros, clock, news_only=True)
    by_any = _Progress(epochs, micros, clock, news_only=False)

    def carries_on(epoch: EpochTimes) -> bool:
        progress = by_any if epoch.last_news is None else by_news
        return progress.time_reached_before(starts[epoch.began]) <= (epoch.time_before or 0)

    return [one for one in backdated if carries_on(one)]


class _Progress:
    """How far the log had got in time at each clock, as far as just after the time asked about."""

    def __init__(
        self, epochs: Iterable[EpochTimes], micros: int, clock: int, *, news_only: bool
    ) -> None:
        marks = [(-1, TIME_MIN)]
        for one in epochs:
            if passing := _passing(one, micros, clock, news_only=news_only):
                marks.append((passing, micros + 1))
            counts = one.last_news is not None or not news_only
            if counts and one.clock_before is not None and one.time_before is not None:
                marks.append((one.clock_before, one.time_before))
        clocks, times = zip(*sorted(marks), strict=True)
        self._clocks: Sequence[int] = clocks
        self._times: Sequence[int] = list(accumulate(times, max))

    def time_reached_before(self, clock: int) -> int:
        return self._times[bisect_left(self._clocks, clock) - 1]


def _passing(epoch: EpochTimes, micros: int, clock: int, *, news_only: bool) -> int | None:
    """The clock at which an epoch shows that the time has passed, unless `clock` outvoted it."""
    if epoch.first_reading is not None and epoch.first_reading <= micros:
        # It was running at that time, so even a heartbeat will do.
        passing = epoch.clock_after
    else:
        passing = epoch.news_after if news_only else epoch.event_after
    return passing if passing and (epoch.inferred or passing > clock) else None


def _voted_clock(epochs: Sequence[EpochTimes]) -> int:
    """The last clock of an import by that time, or the live sources' vote if that is higher."""
    brackets: dict[str, tuple[int, int]] = {}
    for one in epochs:
        if not one.inferred:
            low, high = brackets.get(one.source, (0, CLOCK_LIMIT))
            brackets[one.source] = (
                max(low, one.clock_before or 0),
                min(high, (one.clock_after or CLOCK_LIMIT) - 1),
            )
    imported = (one.clock_before or 0 for one in epochs if one.inferred)
    return max([_median_clock(list(brackets.values())), *imported])


def _median_clock(brackets: list[tuple[int, int]]) -> int:
    """The clock that most live sources had reached at a time.

    Each source allows the clocks from its last event by that time to just before its next.

    The median of all the brackets' ends is a range. Within it, the clock that most sources allow
    wins, so that a quiet source drags nothing back and one wrong clock is outvoted.
    """
    if not brackets:
        return 0
    # A wall clock that stepped back gives its bracket the wrong way round.
    brackets = [(min(bracket), max(bracket)) for bracket in brackets]
    lows, highs = (sorted(side) for side in zip(*brackets, strict=True))
    ends = sorted(lows + highs)
    middle = ends[len(brackets) - 1 : len(brackets) + 1]
    best = max(middle, key=lambda clock: bisect_right(lows, clock) - bisect_left(highs, clock))
    return int(max(low for low, high in brackets if low <= best <= high))
