"""`wrong_time`, `clock_skew` and `silent_source`: what is wrong with those who keep the record."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import sql_file
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
    Threshold,
    nothing,
    query_ahead,
    query_rows,
)
from fabriclog.replay.phrases import count, distinct, duration, some
from fabriclog.schemas.ids import Epoch

_WHY_NOT_BELIEVED = {
    "jump": "is {error} {side} the source's own events around it",
    "future": "is {error} ahead of the source's own clock",
    "outvoted": "is {error} {side} the other sources",
    "stray": "is {error} {side} everything else in the log",
    "reset": "comes from a clock that was reset to 1970",
}
_SOURCES_FROM_RUNS = """(
    SELECT
        source, epoch, min(from_seq) AS first_seq, max(to_seq) AS last_seq,
        min(from_clock) AS first_clock, max(to_clock) AS last_clock, bool_or(inferred) AS inferred,
        (source, epoch) IN (SELECT (source, epoch) FROM store.voided) AS voided,
        (source, epoch) IN (SELECT (source, epoch) FROM store.control_events WHERE type = 'source.closed')
            AS closed
    FROM store.runs GROUP BY source, epoch
)"""


def wrong_times(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find the sources whose times are not believed, as the view `wrong_times` lists them."""
    for row in query_rows(context, "wrong_times"):
        epoch = Epoch(row["source"], row["epoch"])
        why = _WHY_NOT_BELIEVED[row["reason"]].format(
            error=duration(row["seconds"]), side="ahead of" if row["is_ahead"] else "behind"
        )
        more = row["times"] - 1
        yield Finding(
            "wrong_time",
            epoch.source,
            f"the time of its {row['first_type']}, {row['first_time'].isoformat(' ', 'seconds')} UTC, "
            f"{why}; durations leave it out" + f", and {more:,} more like it" * bool(more),
            "inferred",
            distinct(f"{epoch}#{row[end]}" for end in ("first_seq", "last_seq")),
            row["clock"],
            row["last_clock"],
        )


def clock_skews(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find sources whose wall clocks contradict their causes.

    The source that contradicts the most others is blamed first, which clears those.
    """
    tolerance = settings["seconds"]
    if not query_rows(context, "early_effect", settings):
        return
    contradicted: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)
    agreed: dict[tuple[str, str], int] = defaultdict(int)
    for pair in query_rows(context, "dated_causes"):
        for side, source, other in (
            ("ahead of", pair["cited"], pair["citing"]),
            ("behind", pair["citing"], pair["cited"]),
        ):
            if pair["seconds"] > tolerance:
                contradicted[source, side][other] = pair
            else:
                agreed[source, side] += 1

    def guilt(suspect: tuple[str, str]) -> tuple[int, int]:
        return len(contradicted[suspect]), -agreed[suspect]

    while suspects := sorted(key for key, others in contradicted.items() if others):
        source, side = suspect = max(suspects, key=guilt)
        pairs = dict(contradicted[suspect])
        opposite = "behind" if side == "ahead of" else "ahead of"
        is_tied = any(guilt((other, opposite)) == guilt(suspect) for other in pairs)
        worst = max(pairs.values(), key=lambda pair: pair["seconds"])
        yield Finding(
            "clock_skew",
            source,
            f"its clock is at least {worst['seconds']:,.1f} s {side} {some(sorted(pairs))}, as an "
            "effect is dated so long before its cause"
            + ("; nothing shows which of them is wrong" if is_tied else ""),
            "inferred" if is_tied else "causal",
            tuple(worst["events"]),
            min(pair["clock"] for pair in pairs.values()),
            related=tuple(sorted(pairs)),
        )
        del contradicted[suspect]
        for other in pairs:
            del contradicted[other, opposite][source]


def silent_sources(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find sources that stopped sending."""
    for row in context.query(_silences(context.snapshot), dict(settings)):
        length = f"for {duration(row['seconds'])}" if row["seconds"] else "for long"
        beat = "heartbeat" if row["has_heartbeats"] else "regular event"
        ending = "and then went on" if row["resumed"] else "and never closed: its state is unknown"
        yield Finding(
            "silent_source",
            row["source"],
            f"it was silent {length}, missing {count(int(row['missed']), beat)}, {ending}",
            "inferred",
            distinct((row["last"], row["resumed"])),
            row["clock"],
            row["to_clock"],
        )


def _read_silences_ahead(context: Context, settings: Settings) -> None:
    context.snapshot.ask_ahead(_silences(context.snapshot), dict(settings))


def _silences(snapshot: Snapshot) -> str:
    """The query. Where clocks rise and the cut is whole, the runs spare it a pass over all events."""
    is_whole = snapshot.cut.clock is None and snapshot.cut.vector is None
    runs_tell = is_whole and not snapshot.rows("FROM store.violations LIMIT 1")
    sources = _SOURCES_FROM_RUNS if runs_tell else "sources"
    return sql_file("silences", __package__).replace("$sources", sources)


DETECTORS = (
    Detector("wrong_time", wrong_times, is_costly=True, read_ahead=query_ahead("wrong_times")),
    Detector(
        "clock_skew",
        clock_skews,
        Harm.NOTICE,
        touches=nothing,
        explains=("torn_save",),
        read_ahead=query_ahead("early_effect", dict),
        is_costly=True,
        thresholds={
            "seconds": Threshold(1.0, "By how much an effect may be dated before its cause."),
        },
    ),
    Detector(
        "silent_source",
        silent_sources,
        Harm.HEALTH_CHECK,
        is_hardware=True,
        read_ahead=_read_silences_ahead,
        is_costly=True,
        thresholds={
            "missed": Threshold(
                5,
                "How many heartbeats it must miss, or twice as many other events.",
            ),
            "seconds": Threshold(
                60.0, "The shortest silence that counts, where events have times."
            ),
        },
    ),
)
