"""What each epoch's recorded times say, and which epochs were only added afterwards.

`views_wrong_times.sql` says what *readings* and *news* are.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.stretches import kv_stretches, stretches_query
from fabriclog.replay.cuts.wrong_times import WRONG_CLUSTER_TIMES, is_believed
from fabriclog.schemas.model import BOOKKEEPING_TYPES
from fabriclog.schemas.times import TIME_MAX

FEW_EVENTS = 10

_TIMED_EVENTS = f"""(
    SELECT
        source, epoch, clock, seq, inferred, topic, time, epoch_us(time) AS micros,
        topic = 'control' AND type IN {tuple(sorted(BOOKKEEPING_TYPES))} AS is_bookkeeping,
        store.time_role(topic, type, inferred) AS role,
        role = 'reading' AS is_reading, role = 'declaration' AS is_declaration,
        role = 'note' AS is_note, role = 'news' AS is_news
    FROM events
    WHERE time IS NOT NULL AND NOT voided AND {{believed}}
)"""
# An imported event sorts at its own time, believed or not.
_WRONG_LIVE_TIMES = (
    f"(FROM {WRONG_CLUSTER_TIMES} ANTI JOIN store.inferred_epochs USING (source, epoch))"
)

_SUMMARY = """
WITH stretches AS (
    SELECT
        *, role = 'reading' AS is_reading, role = 'note' AS is_note, role = 'news' AS is_news
    FROM (
        ({others})
        UNION ALL BY NAME
        SELECT *, false AS is_bookkeeping FROM kv_stretches ANTI JOIN store.voided USING (source, epoch)
    )
), summary AS (
    SELECT
        source, epoch, inferred,
        coalesce(sum(events) FILTER (NOT is_bookkeeping), 0)::BIGINT AS event_count,
        min(first_clock) AS first_clock,
        max(last_clock) AS last_clock,
        min(earliest) FILTER (is_reading) AS first_reading,
        max(latest) FILTER (is_reading) AS last_reading,
        min(earliest) FILTER (is_news) AS first_news,
        max(latest) FILTER (is_news) AS last_news,
        max(latest) FILTER (is_note) AS last_note,
        max(latest) FILTER (role = 'declaration') AS last_declaration,
        max(last_clock) FILTER (NOT is_after) AS clock_before,
        min(first_clock) FILTER (is_after) AS clock_after,
        min(seq_after) AS seq_after,
        max(latest) FILTER (NOT is_after) AS time_before,
        min(first_clock) FILTER (is_after AND NOT is_bookkeeping) AS event_after,
        min(first_clock) FILTER (is_after AND is_news) AS news_after,
        min(first_clock) FILTER (is_reading) = min(first_clock) AS opens_with_reading
    FROM stretches
    GROUP BY source, epoch, inferred
)
SELECT
    * EXCLUDE (opens_with_reading),
    -- The sources of one append share a reading, and only the first of them opens with it.
    CASE WHEN bool_or(opens_with_reading) OVER (PARTITION BY first_reading) THEN first_reading END
FROM summary
ORDER BY first_clock, source, epoch, inferred
"""


class EpochTimes(NamedTuple):
    """One epoch's events that have a time. Times are in microseconds since 1970."""

    source: str
    epoch: int
    inferred: bool
    events: int
    """How many there are, not counting bookkeeping."""

    first_clock: int
    last_clock: int
    first_reading: int | None
    last_reading: int | None
    first_news: int | None
    last_news: int | None
    last_note: int | None
    last_declaration: int | None

    # Its last event by the time that was asked about, and its first after it.
    clock_before: int | None
    clock_after: int | None
    seq_after: int | None
    time_before: int | None
    event_after: int | None
    """The same as `clock_after`, not counting bookkeeping."""
    news_after: int | None
    """The same as `clock_after`, counting only news."""

    began: int | None
    """When its producer began to write, where a reading says so."""


def timed_events(snapshot: Snapshot, wrong: str = _WRONG_LIVE_TIMES) -> str:
    """A subquery for the events that have a time, and are neither void nor in the table `wrong`."""
    return _TIMED_EVENTS.format(believed=is_believed(snapshot, wrong))


def epoch_times(
    snapshot: Snapshot, around: int = TIME_MAX, wrong: str = _WRONG_LIVE_TIMES
) -> list[EpochTimes]:
    """Sum up each epoch that is not void, in the order in which they begin."""
    kv = kv_stretches(snapshot, is_believed(snapshot, wrong), around=around)
    others = stretches_query(
        timed_events(snapshot, wrong), "role, is_bookkeeping", "topic <> 'kv'", around
    )
    table = snapshot.arrow(_SUMMARY.format(others=others), kv_stretches=kv)
    return list(map(EpochTimes, *(column.to_pylist() for column in table.columns)))


def latecomers(epochs: Sequence[EpochTimes]) -> set[EpochTimes]:
    """The live epochs of a few events that begin after all those with more to say have ended."""
    # A hook that runs anew for each event says as much as a producer that stays.
    produced = Counter[str]()
    for one in epochs:
        if one.first_reading is not None:
            produced[one.source] += one.events
    says = {
        one: one.events if one.first_reading is None else produced[one.source] for one in epochs
    }
    many = min(FEW_EVENTS + 1, max(says.values(), default=0))
    end = max((one.last_clock for one in epochs if one.inferred or says[one] >= many), default=0)
    return {one for one in epochs if one.first_clock > end}
