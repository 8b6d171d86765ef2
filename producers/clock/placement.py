"""Gives imported events clocks by their recorded times, so that they sort among the live ones.

`TimeMap` has the clocks. After the last round they run on at one tick a microsecond, so an import
there announces a far round, which keeps those clocks free and lifts later live events above them.
"""

import pyarrow as pa

from fabriclog.producers.clock.rounds import ROUND_JUMP_MAX
from fabriclog.schemas.model import FIRST_LIVE_CLOCK, ROUND_BITS
from fabriclog.schemas.time_map import RESERVED_ROUNDS, TimeMap

TIME_LIMIT = FIRST_LIVE_CLOCK - 2**32
"""Times from 0 to below this, in the year 2112, have a clock under every live one."""


class Placement:
    """Where imported events go, in one log at one moment.

    `readings` is the log's `TimeMap`, or the table from which to make one. `highest_round` is the
    highest that anybody announced, with or without a time, and also if it was voided since.
    """

    def __init__(self, readings: TimeMap | pa.Table | None = None, highest_round: int = 0) -> None:
        self._map = readings if isinstance(readings, TimeMap) else TimeMap(readings)
        self._highest_round = highest_round

    def clock_at(self, time: int) -> int:
        """The lowest clock of an event recorded at `time`, in microseconds since 1970."""
        return self._map.clock_at(time)

    def is_too_late(self, time: int, clock: int) -> bool:
        """Whether the clock is among live events of a round that began after `time`."""
        return clock >= self._map.first_clock_after(time)

    def rounds_to_announce(self, time: int, clock: int) -> list[int]:
        """The rounds that reserve clocks for an import whose last event has this time and clock."""
        if self._map.last_anchor is None:
            return []
        last_round, last_time = self._map.last_anchor
        highest = max(self._highest_round, last_round)
        needed = 2 * ((clock >> ROUND_BITS) - last_round + 1)
        if time < last_time or highest - last_round >= max(needed, RESERVED_ROUNDS):
            return []
        target = highest + -(-needed // RESERVED_ROUNDS) * RESERVED_ROUNDS
        # Producers ignore a longer jump, so decades are crossed in steps.
        return [*range(highest + ROUND_JUMP_MAX, target, ROUND_JUMP_MAX), target]
