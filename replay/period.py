"""The recorded times at which a window begins and ends."""

from typing import Any, NamedTuple

from fabriclog.replay.cluster.rows import tuples
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.stretches import kv_stretches
from fabriclog.replay.cuts.wrong_times import SEE_FINDINGS, is_believed, wrong_times_at_edges
from fabriclog.replay.phrases import count, some
from fabriclog.replay.window import Window
from fabriclog.schemas.times import to_micros
from fabriclog.schemas.typed_times import time_of_position

_TIMES = """
SELECT source, min(earliest), max(latest), bool_and(inferred)
FROM (
    SELECT source, earliest, latest, inferred FROM kv_stretches ANTI JOIN store.voided USING (source, epoch)
    UNION ALL
    SELECT source, epoch_us(time), epoch_us(time), inferred FROM store.period_events
    WHERE clock <= ? AND {believed}
)
GROUP BY source
"""
_WRONG = """
SELECT source, count(*) FROM {wrong} WHERE clock > ? AND clock <= ? GROUP BY source ORDER BY source
"""
_ALONE_SHARE, _ALONE_MICROS = 0.05, 60_000_000


class Period(NamedTuple):
    """A window's recorded times, in microseconds. Both are None if no event has a time."""

    starts: int | None
    ends: int | None
    doubts: tuple[str, ...] = ()


def period_of(context: Context, start: str, window: Window) -> Period:
    """The times at which a window begins and ends, and any doubts about them."""
    sources, wrong = _times_up_to(context, window.end)
    before = _times_up_to(context, window.start)[0] if window.start else []
    doubts = _left_out(context, wrong, window)
    starts, ends = _named(context, start), _named(context, context.position.text)
    edges = {}
    if starts is None and before:
        edges["begins", "--from"] = sorted(((-last, name, made) for name, _, last, made in before))
        starts = max(row[2] for row in before)
    elif starts is None and sources:
        edges["begins", "--from"] = sorted((first, name, made) for name, first, _, made in sources)
        starts = min(row[1] for row in sources)
    if ends is None and sources:
        edges["ends", "--to"] = sorted((-last, name, made) for name, _, last, made in sources)
        ends = max(row[2] for row in sources)
    if starts is None or ends is None:
        return Period(None, None, tuple(doubts))
    for (verb, flag), ((outermost, source, is_imported), *others) in edges.items():
        alone = others[0][0] - outermost if others and not is_imported else 0
        if alone > max(_ALONE_MICROS, _ALONE_SHARE * (ends - starts)):
            doubts.append(
                f"The window {verb} by the clock of {source}, {alone / 3.6e9:,.2f} h beyond that of "
                f"any other source. If it is wrong, give {flag} time:T."
            )
    return Period(starts, max(starts, ends), tuple(doubts))


def _times_up_to(context: Context, clock: int) -> tuple[list[tuple[Any, ...]], str]:
    """Each source's first and last believed time, and the table of the times left out."""
    wrong = wrong_times_at_edges(context.snapshot, clock)
    believed = is_believed(context.snapshot, wrong)
    kv = kv_stretches(context.snapshot, believed, clock=clock)
    table = context.snapshot.arrow(_TIMES.format(believed=believed), [clock], kv_stretches=kv)
    return list(tuples(table)), wrong


def _left_out(context: Context, wrong: str, window: Window) -> list[str]:
    counts = dict(context.snapshot.rows(_WRONG.format(wrong=wrong), list(window)))
    if not counts:
        return []
    times = count(sum(counts.values()), "time")
    return [f"Not believed, and left out: {times} of {some(counts)}. {SEE_FINDINGS}."]


def _named(context: Context, position: str) -> int | None:
    """The time that a `time:` position resolves to, or None for one of another form."""
    if time_of_position(position) is None:
        return None
    with context.at(position) as then:
        return to_micros(then.position.time)
