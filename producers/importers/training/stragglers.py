"""Finds the ranks that are always last, from when each issued the same collective.

Step times cannot tell, as every rank's rise with the straggler's. A clock that is ahead looks like
lateness too, so a rank must also be on time now and then, or share a clock with ranks that are.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median, median_low

from fabriclog.producers.importers.training.blame import Blame
from fabriclog.producers.importers.training.collectives import CollectiveCall, RankDump
from fabriclog.schemas.times import SECOND

_LATE = SECOND // 10
_TIMES_LATE_MIN = 5
_SHARE_OF_TIME_MIN = 0.2
_SHARE_ON_TIME_MIN = 0.1
_TIMES_THE_USUAL_MIN = 4


@dataclass
class _Punctuality:
    """One rank's record. Durations are microseconds."""

    calls: int = 0
    on_time: int = 0
    before_first_late: int = 0
    late: int = 0
    lateness: int = 0
    waited: int = 0
    first_late: int = 0
    last_call: int = 0

    @property
    def own_delay(self) -> int:
        """A rank that waits for a straggler in one group is late in the next, by no fault of its own."""
        return self.lateness - self.waited

    @property
    def has_a_sound_clock(self) -> bool:
        return self.on_time >= _SHARE_ON_TIME_MIN * self.calls > 0


def find_stragglers(dumps: dict[int, RankDump], machines: Mapping[int, str]) -> Iterator[Blame]:
    """`machines` names the machine of those ranks for which it is known."""
    issued: dict[tuple[str, int], array[int]] = defaultdict(lambda: array("q"))
    for dump in dumps.values():
        for call in _collectives(dump):
            issued[call.group, call.number].append(call.time)
    usual = {key: (median_low(times), max(times)) for key, times in issued.items() if times[1:]}
    records = {rank: _punctuality(dump, usual) for rank, dump in dumps.items()}
    if not usual:
        return
    sound = {machines[r] for r, one in records.items() if r in machines and one.has_a_sound_clock}
    usual_lateness = median(
        sorted(one.lateness for one in records.values())[: len(records) // 2 + 1]
    )
    # The stages of a pipeline are late by design, so there the lateness must have begun at some point.
    has_stages = any(dump.has_p2p for dump in dumps.values())
    found = {
        rank: one
        for rank, one in records.items()
        if one.late >= _TIMES_LATE_MIN
        and one.own_delay >= _SHARE_OF_TIME_MIN * (one.last_call - one.first_late)
        and (one.own_delay >= _TIMES_THE_USUAL_MIN * usual_lateness or len(records) == 2)
        and (one.has_a_sound_clock or machines.get(rank) in sound)
        and (not has_stages or one.before_first_late >= _SHARE_OF_TIME_MIN * one.calls)
    }
    if len(found) > max(len(records) // 4, 1):
        return
    for rank, one in sorted(found.items(), key=lambda item: -item[1].own_delay):
        message = (
            f"it came late to {one.late:,} of its last {one.calls:,} collectives, "
            f"and kept the others waiting for {one.lateness / SECOND:,.1f} s"
        )
        yield Blame("straggler", "inferred", message, rank, one.first_late)


def _collectives(dump: RankDump) -> list[CollectiveCall]:
    once = {(call.group, call.number): call for call in dump.calls() if not call.is_p2p}
    return list(once.values())


def _punctuality(dump: RankDump, usual: dict[tuple[str, int], tuple[int, int]]) -> _Punctuality:
    record = _Punctuality()
    for call in _collectives(dump):
        if (times := usual.get((call.group, call.number))) is None:
            continue
        typical, last = times
        if call.time - typical > _LATE:
            if not record.late:
                record.first_late, record.before_first_late = typical, record.calls
            record.late += 1
            record.lateness += call.time - typical
        elif last - call.time > _LATE:
            record.waited += last - call.time
        record.on_time += abs(call.time - typical) <= _LATE
        record.calls, record.last_call = record.calls + 1, call.time
    return record
