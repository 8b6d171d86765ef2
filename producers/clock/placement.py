"""Maps recorded times to clocks, so that a file's events sort among the live ones.

The map never falls as time rises. Its anchors are the times at which rounds began:

- Before the first round, a clock is the time in microseconds plus one.
- Between two rounds it is interpolated, above the clocks that live events use.
- After the last round it runs at one tick a microsecond. The import then announces a far round,
  which keeps those clocks free and lifts later live events above them.

The anchors come from the `time` of each announcement, and any source's wall clock may be wrong:

1. Two sources disagree if one's time for a round lies outside the other's times for the rounds
   around it. The source that disagrees most is set aside, until the rest agree.
2. A source that was set aside is shifted by its offset, and fills in rounds that only it announced.
3. A source that was heard briefly, after all others had ended, cannot move their times back.
4. The longest run of times that never falls is kept, which leaves out a clock's jumps.

The map is built from rounds alone, as it must find free clocks for times at which nothing was
recorded. A `time:` position must separate single events, also where there are no rounds, and so
is resolved by a vote of its own.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from fabriclog.producers.clock.rounds import ROUND_JUMP_MAX
from fabriclog.schemas.model import FIRST_LIVE_CLOCK, ROUND_BITS

Numbers = npt.NDArray[np.int64]

TIME_LIMIT = FIRST_LIVE_CLOCK - 2**32
"""Times from 0 to below this, in the year 2112, have a clock under every live one."""

# The low end of a round holds its live events, and the high end what ties push upwards.
_LIVE_TICKS = 1 << (ROUND_BITS - 2)
_TIE_TICKS = 1 << (ROUND_BITS - 4)
# Nineteen hours of microseconds. Live rounds never skip so many, so that marks a reserved range.
_RESERVED_ROUNDS = 1 << 16
_SKEW_TOLERATED_US = 250_000
_READINGS_COMPARED = 32
# An append announces two rounds, so this is ten appends by one source.
_FEW_ROUNDS = 20


class _Readings(NamedTuple):
    """What a wall clock said in some rounds, in the order of the rounds."""

    rounds: Numbers
    times: Numbers


class Placement:
    """The map from recorded times to clocks, for one log at one moment.

    `readings` has the columns source, round and time: what live sources' wall clocks said.
    `highest_round` is the highest that anybody announced, with or without a time.
    """

    def __init__(self, readings: pa.Table | None = None, highest_round: int = 0) -> None:
        self._rounds: list[int] = []
        self._times: list[int] = []
        if readings is not None and readings.num_rows:
            anchors = _round_start_times(_by_source(readings))
            self._rounds, self._times = anchors.rounds.tolist(), anchors.times.tolist()
        self._highest_round = max([highest_round, *self._rounds[-1:]])

    def clock_at(self, time: int) -> int:
        """The lowest clock of an event recorded at `time`, in microseconds since 1970."""
        after = bisect_right(self._times, time)
        if after == 0:
            return time + 1
        low = (self._rounds[after - 1] << ROUND_BITS) + _LIVE_TICKS
        elapsed = time - self._times[after - 1]
        if after == len(self._times):
            return low + elapsed
        duration = self._times[after] - self._times[after - 1]
        room = (self._rounds[after] << ROUND_BITS) - _TIE_TICKS - low
        if self._rounds[after] - self._rounds[after - 1] < _RESERVED_ROUNDS:
            return low + elapsed * room // duration
        # Earlier imports lie in the first half, so its pace stays as it was when they came.
        half = room // 2
        if elapsed <= half or duration <= room:
            return low + elapsed
        return low + half + (elapsed - half) * half // (duration - half)

    def is_too_late(self, time: int, clock: int) -> bool:
        """Whether the clock is among live events of a round that began after `time`."""
        after = bisect_right(self._times, time)
        return after < len(self._times) and clock >= self._rounds[after] << ROUND_BITS

    def rounds_to_announce(self, time: int, clock: int) -> list[int]:
        """The rounds that reserve clocks for an import whose last event has this time and clock."""
        if not self._times or time < self._times[-1]:
            return []
        needed = 2 * ((clock >> ROUND_BITS) - self._rounds[-1] + 1)
        if self._highest_round - self._rounds[-1] >= max(needed, _RESERVED_ROUNDS):
            return []
        target = self._highest_round + -(-needed // _RESERVED_ROUNDS) * _RESERVED_ROUNDS
        # Producers ignore a longer jump, so decades are crossed in steps.
        return [*range(self._highest_round + ROUND_JUMP_MAX, target, ROUND_JUMP_MAX), target]


def _by_source(readings: pa.Table) -> list[_Readings]:
    table = readings.sort_by([(name, "ascending") for name in ("source", "round", "time")])
    sources = np.asarray(table["source"].combine_chunks().dictionary_encode().indices)
    starts = np.flatnonzero(np.diff(sources)) + 1
    rounds = np.split(np.asarray(table["round"].cast(pa.int64())), starts)
    times = np.split(np.asarray(table["time"].cast(pa.int64())), starts)
    return [_earliest([_Readings(*source)]) for source in zip(rounds, times, strict=True)]


def _round_start_times(sources: list[_Readings]) -> _Readings:
    """When each round began. A source has one vote, however many rounds it announced."""
    voters, latecomers = _without_latecomers(sources)
    agreed = _majority_times(voters)
    # However many they are, latecomers cannot say that rounds before theirs began at other times.
    too_early = agreed.times[-1] - _SKEW_TOLERATED_US
    behind = [one for one in latecomers if one.times[0] < too_early]
    if fitting := [one for one in latecomers if one.times[0] >= too_early]:
        agreed = _majority_times([*voters, *fitting])
    return _longest_non_decreasing(
        _earliest([agreed, *(_corrected(one, agreed) for one in behind)])
    )


def _without_latecomers(sources: list[_Readings]) -> tuple[list[_Readings], list[_Readings]]:
    """Split off the sources that were heard briefly, after all the long-lived ones had ended."""
    many = min(_FEW_ROUNDS + 1, max(len(one.rounds) for one in sources))
    end = max(one.rounds[-1] for one in sources if len(one.rounds) >= many)
    return (
        [one for one in sources if one.rounds[0] <= end],
        [one for one in sources if one.rounds[0] > end],
    )


def _majority_times(sources: list[_Readings]) -> _Readings:
    """The readings that agree, with those of the outvoted sources shifted to fit them."""
    outliers = _outliers(sources)
    trusted = _longest_non_decreasing(
        _earliest([one for i, one in enumerate(sources) if i not in outliers])
    )
    corrected = [_corrected(sources[i], trusted) for i in outliers]
    return _longest_non_decreasing(_earliest([trusted, *corrected]))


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
    extremes = np.iinfo(np.int64)
    bounds = np.concatenate([[extremes.min], by.times, [extremes.max]])
    earliest = bounds[np.searchsorted(by.rounds, readings.rounds, "left")]
    latest = bounds[np.searchsorted(by.rounds, readings.rounds, "right") + 1]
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
