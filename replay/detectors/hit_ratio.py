"""A cache whose hit ratio fell, and which reason for misses grew.

Reads are taken in logical order, so no time is needed. The reads from some point on are held against
several times as many before it, in windows of a few lengths: a cleared cache falls far and soon
recovers, and a changed workload falls less and stays. A few long prompts can move a ratio a lot, so
a fall counts only if it is many times the scatter of the reads before it.

That bar is high because every read is tried as a start. Where there is a reason to look, it is lower:
just after a clear of the holder, and where the ratio of all holders together fell.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.store.database import sql_file
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import Detector, Finding, Settings, Threshold, query_rows
from fabriclog.replay.phrases import distinct

KIND = "hit_ratio_drop"

Floats = npt.NDArray[np.float64]

_WINDOWS = (8, 16, 32, 128, 512)
_WINDOWS_BEFORE, _READS_BEFORE_MIN = 8, 16
# Reads that are all alike show no scatter, which says little of the next ones.
_SCATTER_MIN = 0.15
_FEW_READS, _STARTS_IN_A_WINDOW = 32, 8
_READS_AT_A_TIME = 4096
_FALL_MIN = 0.05
_SHARE_OF_ERRORS_IF_EXPECTED = 0.3
_CLEARS = "SELECT holder, list(clock) FROM kv_events WHERE type = 'kv.cleared' AND effective GROUP BY holder"
_ANY_READ = "FROM store.kv_events WHERE type = 'kv.read' AND list_contains(?, holder) LIMIT 1"
_REASONS = {
    "cleared": "that it lost when it was cleared",
    "evicted": "that it had evicted",
    "elsewhere": "that another holder had",
    "never_seen": "that no holder had",
    "unknown": "that by the record it had",
}


class _Drop(NamedTuple):
    """A fall among one holder's reads, which are counted from 0."""

    first: int
    window: int
    before: float
    after: float
    recovered: int
    """The first read from which the ratio was back, or the number of reads if it never was."""


def hit_ratio_drops(
    context: Context, settings: Settings, holders: Sequence[str] | None = None
) -> Iterator[Finding]:
    """The drops of these holders, or of all."""
    if holders is not None and not context.snapshot.rows(_ANY_READ, [holders]):
        return
    reads = context.snapshot.arrow(sql_file("counted_reads", __package__))
    runs = pc.run_end_encode(reads["holder"].combine_chunks())
    clocks, tokens, hits = (np.asarray(reads[name]) for name in ("clock", "tokens", "hit_tokens"))
    clears = dict(context.snapshot.rows(_CLEARS))
    order = np.argsort(clocks, kind="stable")
    together = _Ratios(tokens[order], hits[order]).drops(settings) if len(runs.values) > 1 else ()
    shared = [clocks[order[drop.first]] for drop in together]
    found: list[tuple[_Drop, dict[str, Any]]] = []
    start = 0
    for holder, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
        own, start = slice(start, end), end
        if holders is None or holder in holders:
            onsets = (
                np.searchsorted(clocks[own], each) for each in (clears.get(holder, []), shared)
            )
            drops = _Ratios(tokens[own], hits[own]).drops(settings, *onsets)
            found += [(drop, _place(holder, drop, clocks[own])) for drop in drops]
    if not found:
        return
    places: list[dict[str, Any]] = [
        place | {"number": number} for number, (_, place) in enumerate(found)
    ]
    bounds = {
        "holders": distinct(place["holder"] for place in places),
        "low": min(place["low"] for place in places),
        "high": max(place["high"] for place in places),
    }
    reasons = query_rows(context, "drop_reasons", bounds, drops=pa.Table.from_pylist(places))
    for (drop, place), reason in zip(found, reasons, strict=True):
        yield _finding(context, drop, place, reason)


class _Ratios:
    """Running sums over one holder's reads, from which any window's figures follow."""

    def __init__(self, tokens: npt.NDArray[Any], hits: npt.NDArray[Any]) -> None:
        asked, found = tokens.astype(np.float64), hits.astype(np.float64)
        self._reads = len(tokens)
        terms = asked, found, asked * asked, asked * found, found * found
        self._sums = [np.append(0, np.cumsum(term)) for term in terms]

    def drops(self, settings: Settings, *expected: npt.NDArray[Any]) -> Iterator[_Drop]:
        """Each episode once, as the window that shows it most clearly has it.

        `expected` has reads at which a drop may begin for a known reason, the surest first.
        """
        errors = settings["errors"]
        tries: list[tuple[npt.NDArray[Any] | None, float]] = [
            (reads, errors * _SHARE_OF_ERRORS_IF_EXPECTED) for reads in expected if len(reads)
        ]
        falls = [
            fall
            for reads, bar in (*tries, (None, errors))
            for fall in sorted(
                (
                    each
                    for window in _WINDOWS
                    for each in self._falls(
                        self._starts(reads, window), window, settings["share"], bar
                    )
                ),
                reverse=True,
            )
        ]
        is_told = np.zeros(self._reads + 1, bool)
        drops = []
        for _, first, window, before, after in falls:
            if not is_told[first : first + window].any():
                recovered = self._recovery(first, window, before - (before - after) / 4)
                drops.append(_Drop(first, window, before, after, recovered))
                is_told[first : max(recovered, first + window)] = True
        yield from sorted(drops)

    def _starts(self, reads: npt.NDArray[Any] | None, window: int) -> npt.NDArray[Any]:
        """Where a window may begin: at these reads, or with None, anywhere."""
        low, high = max(window, _READS_BEFORE_MIN), self._reads - window
        if reads is None:
            # Starts closer together would show the same fall.
            return np.arange(low, high + 1, max(window // _STARTS_IN_A_WINDOW, 1))
        return reads[(reads >= low) & (reads <= high)]

    def _falls(
        self, first: npt.NDArray[Any], window: int, share: float, errors: float
    ) -> list[tuple[float, int, int, float, float]]:
        """How clear each fall is, its first read and window, and the ratios before and after."""
        if not len(first):
            return []
        earliest = np.maximum(first - _WINDOWS_BEFORE * window, 0)
        before, after = self._ratio(earliest, first), self._ratio(first, first + window)
        is_far = before - after >= np.maximum(before * share, _FALL_MIN)
        if not is_far.any():
            return []
        first, earliest = first[is_far], earliest[is_far]
        before, after = before[is_far], after[is_far]
        asked, _, squares, products, found = (one[first] - one[earliest] for one in self._sums)
        scatter = np.maximum((found - 2 * before * products) / squares + before**2, _SCATTER_MIN**2)
        if window < _FEW_READS:
            # A mean of so few is far from normal, so it is allowed the most scatter that can be.
            scatter = np.maximum(scatter, before * (1 - before))
        asked_after, _, squares_after, *_ = (one[first + window] - one[first] for one in self._sums)
        error = np.sqrt(scatter * (squares / asked**2 + squares_after / asked_after**2))
        clarity = (before - after) / error
        chosen = np.flatnonzero(clarity >= errors)
        return [(clarity[n], int(first[n]), window, before[n], after[n]) for n in chosen]

    def _recovery(self, began: int, window: int, ratio: float) -> int:
        last = self._reads - window + 1
        # A stretch at a time, as most drops are soon over and a log may have millions of reads.
        for start in range(began + 1, last, _READS_AT_A_TIME):
            first = np.arange(start, min(start + _READS_AT_A_TIME, last))
            if (is_back := self._ratio(first, first + window) >= ratio).any():
                return int(first[is_back.argmax()])
        return self._reads

    def _ratio(self, start: npt.NDArray[Any], stop: npt.NDArray[Any]) -> Floats:
        asked, found, *_ = self._sums
        return np.asarray((found[stop] - found[start]) / (asked[stop] - asked[start]))


def _place(holder: str, drop: _Drop, clocks: npt.NDArray[Any]) -> dict[str, Any]:
    """The clocks of a drop: of the reads that it is held against, and of its own."""
    reads = {
        "low": max(drop.first - _WINDOWS_BEFORE * drop.window, 0),
        "lately": max(drop.first - drop.window, 0),
        "began": drop.first,
        "high": drop.first + drop.window - 1,
    }
    ended = int(clocks[drop.recovered]) if drop.recovered < len(clocks) else None
    return {"holder": holder, "ended": ended} | {name: int(clocks[n]) for name, n in reads.items()}


def _finding(context: Context, drop: _Drop, place: dict[str, Any], why: dict[str, Any]) -> Finding:
    message = (
        f"its hit ratio fell from {drop.before:.0%} to {drop.after:.0%} over {drop.window} reads; "
    )
    if why["reason"]:
        message += (
            f"misses of blocks {_REASONS[why['reason']]} ({why['reason']}) grew from "
            f"{why['share_before']:.0%} to {why['share_after']:.0%} of those asked for"
        )
    else:
        message += "they list no blocks, so why they missed is unknown"
    loss = why["lost_event"] if why["reason"] == "cleared" else why["clear"] or why["lost_event"]
    holder = context.cluster.topology(place["began"]).resolve(place["holder"])
    events = distinct((loss, why["first_read"]))
    return Finding(KIND, holder, message, "inferred", events, place["began"], place["ended"])


DETECTORS = (
    Detector(
        KIND,
        hit_ratio_drops,
        is_costly=True,
        thresholds={
            "share": Threshold(0.35, "The hit ratio must lose at least this share of what it was."),
            "errors": Threshold(5.0, "The fall must be at least this many standard errors."),
        },
    ),
)
