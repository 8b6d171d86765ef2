"""Turns a `time:` position into a cut. This is the one place where recorded times pick a clock."""

from bisect import bisect_left, bisect_right

from fabriclog.projections.cut import Cut
from fabriclog.projections.snapshot import Snapshot
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT, Epoch


def cut_at_time(head: Snapshot, micros: int) -> Cut:
    rows = head.rows(
        """
        SELECT
            source, epoch, inferred,
            max(clock) FILTER (time <= make_timestamp($time)),
            min(clock) FILTER (time > make_timestamp($time)),
            min(seq) FILTER (time > make_timestamp($time))
        FROM events
        WHERE time IS NOT NULL AND NOT voided
        GROUP BY ALL
        """,
        {"time": micros},
    )
    if not rows and head.value(
        "SELECT count(*) FROM store.runs ANTI JOIN store.voided USING (source, epoch)"
    ):
        raise InvalidInput("no event in this log has a time: give a clock or an event id instead")
    brackets: dict[str, tuple[int, int]] = {}
    for source, _, inferred, last, following, _ in rows:
        if not inferred:
            low, high = brackets.get(source, (0, CLOCK_LIMIT))
            brackets[source] = max(low, last or 0), min(high, (following or CLOCK_LIMIT) - 1)
    imported = [row for row in rows if row[2]]
    clock = max([_median_clock(list(brackets.values())), *(row[3] or 0 for row in imported)])

    # Ties raise an import's clocks, so one file's later events can lie under another's earlier.
    too_late = {Epoch(*row[:2]): row[5] - 1 for row in imported if row[4] and row[4] <= clock}
    if not too_late:
        return Cut(clock)
    frontier = head.rows("SELECT source, epoch, last_seq FROM store.frontier")
    return Cut(clock, {Epoch(*row[:2]): row[2] for row in frontier} | too_late)


def _median_clock(brackets: list[tuple[int, int]]) -> int:
    """Each source allows the clocks from its last event by that time to just before its next.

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
