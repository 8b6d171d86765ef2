"""The map between recorded times and clocks, which places imports and resolves `time:` positions.

The map never falls as time rises. Its anchors are the times at which rounds began:

- Before the first round, a clock is the time in microseconds plus one.
- Between two rounds it is interpolated, above the clocks that live events use.
- After the last round it runs at one tick a microsecond.

The anchors come from *readings*, the times of live producers' rounds, heartbeats and closes. Any
source's wall clock may be wrong:

1. Readings that are not believed have no vote.
2. Two sources disagree if one's time for a round lies outside the other's times for the rounds
   around it. The source that disagrees most is set aside, until the rest agree.
3. What was set aside is shifted by its offset, and fills in rounds that nobody else read.
4. A source that was heard briefly, after all others and all imports had ended, cannot move their
   times back.
5. The longest run of times that never falls is kept, which leaves out a clock's smaller jumps.
"""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS

Numbers = npt.NDArray[np.int64]

# At ten rounds a second this is two centuries. No producer accepts a higher first round.
ROUND_CREDIBLE_MAX = FIRST_ROUND + 2**36
# Nineteen hours of microseconds. Live rounds never skip so many, so that marks a reserved range.
RESERVED_ROUNDS = 1 << 16

# The low end of a round holds its live events, and the high end what ties push upwards.
_LIVE_TICKS = 1 << (ROUND_BITS - 2)
_TIE_TICKS = 1 << (ROUND_BITS - 4)
_SKEW_TOLERATED_US = 250_000
_READINGS_COMPARED = 32
# Comparing each pair of sources is quadratic, so the rest are held against what these agree on.
_SOURCES_COMPARED = 64
# An append announces two rounds, so this is ten appends by one source.
_FEW_ROUNDS = 20


class Dispute(NamedTuple):
    """A source whose times contradict the map, or its own."""

    source: str
    error: int
    """About how far it is ahead, in microseconds. Negative if it is behind."""

    last_clock: int
    """The clock up to which that is known of it."""


class _Readings(NamedTuple):
    """What a wall clock said in some rounds, in the order of the rounds."""

    rounds: Numbers
    times: Numbers


_Sources = dict[str, _Readings]


class TimeMap:
    """The map for one log at one moment. Times are microseconds since 1970.

    `readings` has the columns source, round and time, and may have is_wrong. `imported_until` is
    the last time of the imports that lie below all live events.
    """

    def __init__(
        self,
        readings: pa.Table | None = None,
        *,
        imported_until: int | None = None,
        known_disputes: Iterable[Dispute] = (),
    ) -> None:
        self._rounds: list[int] = []
        self._times: list[int] = []
        self._disputes = list(known_disputes)
        self.outvoted: frozenset[str] = frozenset()
        """The sources that were set aside, whose times decide nothing."""

        believed, wrong = _by_belief(readings)
        if believed:
            anchors, aside = _round_start_times(believed, wrong, imported_until)
            self._rounds, self._times = anchors.rounds.tolist(), anchors.times.tolist()
            self._disputes += (_dispute(name, believed[name], anchors) for name in aside)
            self.outvoted = frozenset(aside)

    @property
    def last_anchor(self) -> tuple[int, int] | None:
        """The last round whose start is known, and its time."""
        return (self._rounds[-1], self._times[-1]) if self._rounds else None

    def disputes(self, tolerance: int = 0, after_clock: int = 0) -> list[Dispute]:
        """Where sources disagree on the time by more than `tolerance`, the worst first.

        Ask this before acting on a time in a way that cannot be undone.
        """
        kept = (
            d for d in self._disputes if abs(d.error) > tolerance and d.last_clock > after_clock
        )
        return sorted(kept, key=lambda each: (-abs(each.error), each.source))

    def clock_at(self, time: int) -> int:
        """The lowest clock of an event recorded at `time`."""
        after = bisect_right(self._times, time)
        if after == 0:
            return time + 1
        low = (self._rounds[after - 1] << ROUND_BITS) + _LIVE_TICKS
        elapsed = time - self._times[after - 1]
        if after == len(self._times):
            return low + elapsed
        duration = self._times[after] - self._times[after - 1]
        room = (self._rounds[after] << ROUND_BITS) - _TIE_TICKS - low
        if self._rounds[after] - self._rounds[after - 1] < RESERVED_ROUNDS:
            return low + elapsed * room // duration
        # Earlier imports lie in the first half, so its pace stays as it was when they came.
        half = room // 2
        if elapsed <= half or duration <= room:
            return low + elapsed
        return low + half + (elapsed - half) * half // (duration - half)

    def first_clock_after(self, time: int) -> int:
        """The first clock of the first round that began after `time`, or `CLOCK_LIMIT`."""
        after = bisect_right(self._times, time)
        return self._rounds[after] << ROUND_BITS if after < len(self._rounds) else CLOCK_LIMIT

    def last_clock_by(self, time: int) -> int:
        """The highest clock that a live event can have been given by `time`, allowing for skew."""
        return self.first_clock_after(time + _SKEW_TOLERATED_US) - 1


def _by_belief(readings: pa.Table | None) -> tuple[_Sources, _Sources]:
    """The readings that are believed, and those that are not."""
    if readings is None or not readings.num_rows:
        return {}, {}
    if "is_wrong" not in readings.column_names:
        return _by_source(readings), {}
    is_wrong = pc.field("is_wrong")
    return _by_source(readings.filter(~is_wrong)), _by_source(readings.filter(is_wrong))


def _by_source(readings: pa.Table) -> _Sources:
    if not readings.num_rows:
        return {}
    table = readings.sort_by([(name, "ascending") for name in ("source", "round", "time")])
    sources = table["source"].combine_chunks().dictionary_encode()
    starts = np.flatnonzero(np.diff(np.asarray(sources.indices))) + 1
    rounds = np.split(np.asarray(table["round"].cast(pa.int64())), starts)
    times = np.split(np.asarray(table["time"].cast(pa.int64())), starts)
    columns = zip(sources.dictionary.to_pylist(), rounds, times, strict=True)
    return {name: _earliest([_Readings(*its)]) for name, *its in columns}


def _round_start_times(
    sources: _Sources, wrong: _Sources, imported_until: int | None
) -> tuple[_Readings, set[str]]:
    """When each round began, and who was set aside. A source has one vote, however busy it is."""
    voters, latecomers = _without_latecomers(sources)
    agreed, aside = _majority_times(voters)
    # However many they are, latecomers cannot say that rounds before theirs began at other times.
    too_early = agreed.times[-1] - _SKEW_TOLERATED_US
    behind = {name: one for name, one in latecomers.items() if one.times[0] < too_early}
    if fitting := {name: one for name, one in latecomers.items() if name not in behind}:
        agreed, aside = _majority_times(voters | fitting)
    anchors = _filled_in(agreed, [*behind.values(), *wrong.values()])
    aside |= behind.keys()
    is_brief = all(len(one.rounds) <= _FEW_ROUNDS for one in sources.values())
    if is_brief and imported_until is not None:
        anchors = anchors._replace(times=np.maximum(anchors.times, imported_until + 1))
        too_early = imported_until - _SKEW_TOLERATED_US
        aside |= {name for name, one in sources.items() if one.times[-1] < too_early}
    return anchors, aside


def _without_latecomers(sources: _Sources) -> tuple[_Sources, _Sources]:
    """Split off the sources that were heard briefly, after all the long-lived ones had ended."""
    many = min(_FEW_ROUNDS + 1, max(len(one.rounds) for one in sources.values()))
    end = max(one.rounds[-1] for one in sources.values() if len(one.rounds) >= many)
    return (
        {name: one for name, one in sources.items() if one.rounds[0] <= end},
        {name: one for name, one in sources.items() if one.rounds[0] > end},
    )


def _majority_times(sources: _Sources) -> tuple[_Readings, set[str]]:
    """The readings that agree, with those of the outvoted sources shifted to fit, and their names."""
    longest = set(sorted(sources, key=lambda name: -len(sources[name].rounds))[:_SOURCES_COMPARED])
    compared = [name for name in sources if name in longest]
    aside = {compared[index] for index in _outliers([sources[name] for name in compared])}
    agreed = _longest_non_decreasing(_earliest([sources[name] for name in longest - aside]))
    for name in sources.keys() - longest:
        if np.abs(sources[name].times - _clipped(sources[name], agreed)).max() > _SKEW_TOLERATED_US:
            aside.add(name)
    trusted = _longest_non_decreasing(_earliest([sources[name] for name in sources.keys() - aside]))
    return _filled_in(trusted, [sources[name] for name in aside]), aside


def _filled_in(trusted: _Readings, others: list[_Readings]) -> _Readings:
    """Add the rounds that only the others read, with their times corrected."""
    return _longest_non_decreasing(
        _earliest([trusted, *(_corrected(one, trusted) for one in others)])
    )


def _dispute(source: str, readings: _Readings, anchors: _Readings) -> Dispute:
    """How far a source's readings lie from the anchors at worst, and where they last did."""
    errors = readings.times - _clipped(readings, anchors)
    last_round = readings.rounds[np.abs(errors) > _SKEW_TOLERATED_US].max(
        initial=readings.rounds[0]
    )
    return Dispute(
        source, int(errors[np.abs(errors).argmax()]), (int(last_round) + 1 << ROUND_BITS) - 1
    )


def _outliers(sources: list[_Readings]) -> set[int]:
    """The indexes of the sources to set aside, the worst first, until the rest agree."""
    picks = [
        np.unique(np.linspace(0, len(one.rounds) - 1, _READINGS_COMPARED).astype(int))
        for one in sources
    ]
    rounds = np.concatenate([one.rounds[at] for one, at in zip(sources, picks, strict=True)])
    times = np.concatenate([one.times[at] for one, at in zip(sources, picks, strict=True)])
    starts = np.cumsum([0, *map(len, picks[:-1])])
    disagreement = np.array(
        [
            np.maximum.reduceat(np.abs(times - _clipped(_Readings(rounds, times), one)), starts)
            for one in sources
        ],
        dtype=np.float64,
    )
    disagreement = np.maximum(disagreement, disagreement.T)
    disagreement[disagreement <= _SKEW_TOLERATED_US] = 0
    np.fill_diagonal(disagreement, 0)
    sizes = [len(one.rounds) for one in sources]
    outliers = set()
    while (totals := disagreement.sum(axis=1)).any():
        # One against one cannot be decided, so the source with more rounds is trusted.
        worst = min(np.flatnonzero(totals == totals.max()).tolist(), key=sizes.__getitem__)
        outliers.add(worst)
        disagreement[worst, :] = disagreement[:, worst] = 0
    return outliers


def _clipped(readings: _Readings, by: _Readings) -> Numbers:
    """Each time, moved to lie between what `by` said in the rounds before and after."""
    before = np.searchsorted(by.rounds, readings.rounds, "left") - 1
    after = np.searchsorted(by.rounds, readings.rounds, "right")
    extremes = np.iinfo(np.int64)
    earliest = np.where(before < 0, extremes.min, by.times.take(before, mode="clip"))
    latest = np.where(after == len(by.times), extremes.max, by.times.take(after, mode="clip"))
    clipped: Numbers = np.clip(readings.times, earliest, latest)
    return clipped


def _corrected(outlier: _Readings, trusted: _Readings) -> _Readings:
    """The rounds that only an outlier announced, with its times shifted to fit the trusted."""
    offsets = np.interp(outlier.rounds, *trusted) - outlier.times
    outside = np.abs(outlier.rounds - np.clip(outlier.rounds, *trusted.rounds[[0, -1]]))
    offset = int(np.median(offsets[outside == outside.min()]))
    times = _clipped(_Readings(outlier.rounds, outlier.times + offset), trusted)
    unread = ~np.isin(outlier.rounds, trusted.rounds)
    return _Readings(outlier.rounds[unread], times[unread])


def _earliest(parts: list[_Readings]) -> _Readings:
    """The first reading of each round."""
    rounds, times = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    order = np.lexsort((times, rounds))
    distinct, first = np.unique(rounds[order], return_index=True)
    return _Readings(distinct, times[order][first])


def _longest_non_decreasing(readings: _Readings) -> _Readings:
    """The longest run in which time never falls, which leaves out a clock's jumps."""
    if (np.diff(readings.times) >= 0).all():
        return readings
    lowest_ends: list[int] = []
    lengths = []
    for time in readings.times.tolist():
        length = bisect_right(lowest_ends, time)
        lowest_ends[length : length + 1] = [time]
        lengths.append(length)
    kept: list[int] = []
    for index in reversed(range(len(lengths))):
        if lengths[index] == len(lowest_ends) - len(kept) - 1:
            kept.append(index)
    return _Readings(readings.rounds[kept[::-1]], readings.times[kept[::-1]])
