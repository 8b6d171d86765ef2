"""Which rounds and clocks to believe, and how long to wait before announcing the next round."""

import math
import random
from collections.abc import Iterable
from typing import NamedTuple

from fabriclog.log.protocol import Log, RoundFeed
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS

# At ten rounds a second these are three years and two centuries.
ROUND_JUMP_MAX = 2**30
FIRST_HEARD_ROUND_MAX = FIRST_ROUND + 2**36
# However many sources agree, half of the clock's range stays free.
ROUND_MAX = CLOCK_LIMIT >> ROUND_BITS >> 1

_ROUND_SECONDS = 0.15
_JITTER_SECONDS = 0.018
_ANNOUNCERS_MAX = 4
_STRETCH_STEP = 1.25
_STRETCH_MAX = 6.0

# Not the module's shared generator: a host that seeds it would make all producers draw alike.
_random = random.SystemRandom()


class Announcement(NamedTuple):
    round: int
    source: str


class Rounds:
    """The highest credible round. One bad source cannot use up everybody's clocks."""

    def __init__(self) -> None:
        self.current = FIRST_ROUND - 1
        self._doubted: Announcement | None = None
        self._announcers = 0
        self._stretch = 1.0

    def hear(self, announcements: Iterable[Announcement]) -> bool:
        """Take in announcements, and say whether the round has moved on."""
        before = self.current
        for heard in sorted(announcements):
            if heard.round <= self._round_max() or self._is_seconded(heard):
                self.advance(heard.round)
                self._announcers += 1
            elif heard.round <= ROUND_MAX:
                self._doubted = heard
        return self.current > before

    def advance(self, round_number: int) -> None:
        """Many announcers of one round mean that the log is slow for rounds this short."""
        if round_number > self.current:
            if self._announcers > _ANNOUNCERS_MAX:
                self._stretch = min(self._stretch * _STRETCH_STEP, _STRETCH_MAX)
            elif self._announcers <= _ANNOUNCERS_MAX // 2:
                self._stretch = max(self._stretch / _STRETCH_STEP, 1.0)
            self.current, self._announcers = round_number, 0

    def draw_seconds(self) -> float:
        """How long this producer lets the round last.

        Short waits are exponentially rare. So the number of producers that announce before they
        hear the first to do so depends on the log's latency, and not on how many there are.
        """
        jitter = _JITTER_SECONDS * math.log(1 - _random.random())
        return self._stretch * max(0.0, _ROUND_SECONDS + jitter)

    def highest_credible(self, clocks: Iterable[int]) -> int:
        limit = last_clock(self._round_max())
        return max((clock for clock in clocks if clock <= limit), default=0)

    def _round_max(self) -> int:
        if self.current < FIRST_ROUND:
            return FIRST_HEARD_ROUND_MAX
        return min(self.current + ROUND_JUMP_MAX, ROUND_MAX)

    def _is_seconded(self, heard: Announcement) -> bool:
        return (
            self._doubted is not None
            and self._doubted.source != heard.source
            and abs(self._doubted.round - heard.round) <= ROUND_JUMP_MAX
            and heard.round <= ROUND_MAX
        )


def last_clock(round_number: int) -> int:
    return ((round_number + 1) << ROUND_BITS) - 1


def poll_announcements(log: Log, feed: RoundFeed) -> list[Announcement]:
    values = feed.poll()
    if len(values) == 0:
        return []
    table = log.codec.decode("control", values).table
    rows = zip(table["round"].to_pylist(), table["source"].to_pylist(), strict=True)
    return [Announcement(number, source) for number, source in rows if number is not None]
