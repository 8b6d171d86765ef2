"""Gives the slider's stops times that never run backwards, so that a typed time finds one."""

import heapq
from itertools import accumulate

from fabriclog.replay.context import Context
from fabriclog.replay.cuts.read_time_map import read_time_map

_RECORDED = """
SELECT stop, quantile_disc(epoch_us(store.believed(clock, time)), 0.5) AS micros
FROM lines JOIN page_stops USING (clock)
WHERE NOT list_contains(?::VARCHAR[], source)
GROUP BY stop HAVING micros IS NOT NULL ORDER BY stop
"""


def stop_times(context: Context, count: int) -> list[int | None]:
    """The time that had been reached at each stop, in microseconds. None before the first.

    Imported events are in the order of their times, which stand as they are. Among live ones, the
    sources that `time:` outvotes have no say, and a time that is out of step yields to its neighbours.
    """
    outvoted = sorted(read_time_map(context.head).outvoted)
    recorded = dict(context.snapshot.rows(_RECORDED, [outvoted]))
    known = dict(zip(recorded, never_falling(list(recorded.values())), strict=True))
    times: list[int | None] = []
    for stop in range(count):
        times.append(known.get(stop, times[-1] if times else None))
    return times


def never_falling(values: list[int]) -> list[int]:
    """The rising sequence nearest to some values, by the sum of their distances.

    This is isotonic regression in the L1 norm, so that a stray value moves no other far.
    """
    bends: list[int] = []
    ceilings = []
    for value in values:
        heapq.heappush(bends, -value)
        if -bends[0] > value:
            heapq.heapreplace(bends, -value)
        ceilings.append(-bends[0])
    return list(accumulate(reversed(ceilings), min))[::-1]
