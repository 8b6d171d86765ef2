"""Chooses the clock up to which a topic may be pruned.

Deleting cannot be undone. So the horizon stays below whatever may still arrive, and a duration is
turned into a clock only where all sources agree on the time.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import SeqRange
from fabriclog.projections.store.horizon import topics_not_within
from fabriclog.projections.store.tables import events_table
from fabriclog.replay.cuts.checkpoints import find_checkpoint
from fabriclog.replay.cuts.doubt import seq_text
from fabriclog.replay.cuts.gaps import IS_AWAITED
from fabriclog.replay.cuts.pruned import horizons, topics_gone
from fabriclog.replay.cuts.read_time_map import read_time_map
from fabriclog.replay.phrases import duration, some
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS
from fabriclog.schemas.time_map import ROUND_CREDIBLE_MAX
from fabriclog.schemas.times import MINUTE, SECOND, to_micros

_TOLERANCE_MIN, _TOLERANCE_MAX = SECOND, 10 * MINUTE

# A missing event has a clock above that of the last one before it.
_FIRST_AWAITED = f"""
SELECT g.source, g.epoch, g.from_seq, g.to_seq, coalesce(r.to_clock, 0) AS clock
FROM (FROM gaps WHERE {IS_AWAITED}) AS g
ASOF LEFT JOIN store.runs AS r ON r.source = g.source AND r.epoch = g.epoch AND g.from_seq > r.to_seq
ORDER BY clock, g.source, g.epoch, g.from_seq LIMIT 1
"""
_OPEN_ROUND = f"""
SELECT max("round") FROM control_events
WHERE type = 'round.announced' AND "round" BETWEEN {FIRST_ROUND} AND {ROUND_CREDIBLE_MAX}
HAVING bool_or(NOT inferred AND NOT voided AND (source, epoch) NOT IN (
    SELECT (source, epoch) FROM control_events WHERE type = 'source.closed'
))
"""
_RANGES_AFTERWARDS = """
SELECT
    topic, p.source, p.epoch, min(p.from_seq) AS from_seq, max(p.to_seq) AS to_seq,
    min(first_clock) AS first_clock, max(last_clock) AS last_clock
FROM (
    SELECT topic, source, epoch, from_seq, to_seq, first_clock, last_clock FROM store.pruned
    UNION ALL {going}
) AS p
ASOF JOIN store.runs AS r ON r.source = p.source AND r.epoch = p.epoch AND p.from_seq >= r.from_seq
GROUP BY topic, p.source, p.epoch, r.from_seq
"""
# An epoch with readings of its own clock is judged by the map, as its news may well be old.
_ON_THE_WRONG_SIDE = """
SELECT
    source, max(micros - $time) FILTER (clock <= $clock) AS ahead,
    CASE WHEN NOT bool_or(role = 'reading' OR inferred) THEN max($time - micros) FILTER (clock > $clock) END
        AS behind
FROM store.dated_events(true) ANTI JOIN store.voided USING (source, epoch)
WHERE clock >= $since AND role IN ('news', 'reading')
GROUP BY source, epoch
HAVING greatest(ahead, behind) > $tolerance
ORDER BY greatest(ahead, behind) DESC, source
"""
_WRONG_KV_TIMES = """
SELECT source, (arg_max(error_seconds, abs(error_seconds)) * 1e6)::BIGINT AS error
FROM store.wrong_kv_times WHERE clock >= $since
GROUP BY source HAVING abs(error) > $tolerance ORDER BY source
"""
_LEAP = """
SELECT greatest(
    min(micros) FILTER (clock > $clock) - max(micros) FILTER (clock <= $clock),
    min(micros) FILTER (micros > $now) - max(micros) FILTER (micros <= $now)
)
FROM store.dated_events(true) ANTI JOIN store.voided USING (source, epoch)
WHERE role IN ('news', 'reading')
"""


class ClocksDisagree(InvalidInput):
    """A duration cannot be trusted to name a horizon. Nothing was deleted."""


@dataclass(frozen=True)
class Limit:
    """A clock that a horizon must not pass, and why."""

    clock: int
    reason: str


def clock_within(at: Snapshot) -> int:
    """The highest clock up to which a cut has every event of the log."""
    clock = CLOCK_LIMIT if at.cut.clock is None else at.cut.clock
    if at.cut.vector is None:
        return clock
    first_outside = at.value(f"SELECT min(clock) FROM {at.cut.outside('store.stamps_at_head')}")
    return clock if first_outside is None else min(clock, int(first_outside) - 1)


def limits(head: Snapshot) -> Iterator[Limit]:
    """The clocks above which events may still arrive."""
    if head.value("SELECT count(*) FROM store.holes"):
        for *seqs, clock in head.rows(_FIRST_AWAITED):
            yield Limit(
                clock,
                f"`stable` waits for {seq_text(SeqRange(*seqs))}. If that is lost for good, "
                "`fabriclog gaps accept` says so",
            )
    for (last_round,) in head.rows(_OPEN_ROUND):
        yield Limit((last_round << ROUND_BITS) - 1, "a producer may still write in the last round")
    yield Limit((ROUND_CREDIBLE_MAX + 1 << ROUND_BITS) - 1, "no producer believes a higher clock")


def checkpoints_passed(head: Snapshot, new_horizons: Mapping[str, int]) -> Iterator[str]:
    """The checkpoints that can be verified now, and no longer could with these horizons."""
    # One that was marked below a horizon cannot have the event at that horizon.
    lowest = max(horizons(head).values(), default=0)
    query = "SELECT name FROM store.named_checkpoints WHERE clock > ? ORDER BY clock, id"
    if not new_horizons or not (names := head.rows(query, [lowest])):
        return
    going = " UNION ALL ".join(
        f"SELECT '{topic}', source, epoch, seq, seq, clock, clock"
        f" FROM store.{events_table(topic)} WHERE clock <= {clock}"
        for topic, clock in new_horizons.items()
    )
    ranges = head.arrow(_RANGES_AFTERWARDS.format(going=going))
    for (name,) in names:
        with closing(Snapshot(head.generation, find_checkpoint(head, name).cut)) as at:
            lacking = at.arrow(topics_not_within("ranges", at.cut), ranges=ranges)
            if any(lacking["is_parted"].to_pylist()) and not topics_gone(at):
                yield name


def require_agreement(
    head: Snapshot, time: datetime, keep: int, clocks: range, now: datetime
) -> None:
    """Raise `ClocksDisagree` unless every source has the events of these clocks before a time.

    That time lies `keep` microseconds before the log's last one. This machine's clock, `now`, can
    only prevent a deletion: it exposes a leap into the future that no other source witnessed.
    """
    micros, clock = to_micros(time), clocks[-1]
    tolerance = min(max(keep // 10, _TOLERANCE_MIN), _TOLERANCE_MAX)
    errors = {d.source: d.error for d in read_time_map(head).disputes(tolerance, clocks[0] - 1)}
    bounds = {"time": micros, "clock": clock, "since": clocks[0], "tolerance": tolerance}
    for source, ahead, behind in head.rows(_ON_THE_WRONG_SIDE, bounds):
        errors.setdefault(source, ahead if (ahead or 0) > tolerance else -behind)
    for source, error in head.rows(_WRONG_KV_TIMES, {"since": clocks[0], "tolerance": tolerance}):
        errors.setdefault(source, error)
    problems = [
        f"{source} is {duration(abs(error) / SECOND)} {'ahead' if error > 0 else 'behind'}"
        for source, error in errors.items()
    ]
    cuts = {"clock": clock, "now": to_micros(now) + _TOLERANCE_MAX}
    is_in_future = micros + keep > cuts["now"]
    if not problems and is_in_future and (leap := head.value(_LEAP, cuts) or 0) > keep:
        problems = [f"the log's times leap by {duration(leap / SECOND)}, into the future"]
    if problems:
        raise ClocksDisagree(
            f"nothing was pruned, as the sources disagree on the time: {some(problems)}. "
            "`fabriclog findings` may say more. To prune all the same, name the clock: "
            f"--keep would have meant --before clock:{clock}"
        )
