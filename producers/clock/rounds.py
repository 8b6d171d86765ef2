"""Rounds, which keep the logical clocks of unrelated sources roughly in step.

The high bits of a clock are its round, and the low `ROUND_BITS` count events within it. A producer
that has something to write announces the next round once the current one is about 150 ms old.
Everyone who hears that lifts their clock to the round's start. So events in different rounds sort
as they happened, with no wall clock involved, and an idle cluster makes no rounds.

This module holds the two judgements that a producer makes, and does no timing itself:

- Which rounds to accept. The current round never falls. It rises by `ROUND_JUMP_MAX` at most,
  unless two sources agree on a longer jump, and never passes `ROUND_MAX`. So one faulty source
  cannot use up everybody's clocks.
- How long a round lasts. The length is random, so that few producers announce at once. It grows
  while many still do, which means that the log is slow, and shrinks again while few do.

docs/producer-protocol.md has the rules for a producer in another language.
"""

import math
import random
from collections.abc import Iterable
from typing import NamedTuple

from fabriclog.log.protocol import Log, RoundFeed
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS
from fabriclog.schemas.time_map import ROUND_CREDIBLE_MAX

# At ten rounds a second this is three years.
ROUND_JUMP_MAX = 2**30
# However many sources agree, half of the clock's range stays free.
ROUND_MAX = CLOCK_LIMIT >> ROUND_BITS >> 1

_ROUND_SECONDS = 0.15
_JITTER_SECONDS = 0.018
_ANNOUNCERS_MAX = 4
_SLOWDOWN_STEP = 1.25
_SLOWDOWN_MAX = 6.0

# Not the module's shared generator: a host that seeds it would make all producers draw alike.
_random = random.SystemRandom()


class Announcement(NamedTuple):
    """A round's number, and the source that announced it."""

    round: int
    source: str


class Rounds:
    """One producer's view of the rounds: the highest that it accepts, and how long they last."""

    def __init__(self) -> None:
        self.current = FIRST_ROUND - 1
        self._unconfirmed: Announcement | None = None
        self._announcers = 0
        self._slowdown = 1.0

    def hear(self, announcements: Iterable[Announcement]) -> bool:
        """Take in announcements, and say whether the round has moved on."""
        before = self.current
        for heard in sorted(announcements):
            if heard.round <= self._round_max() or self._is_confirmed(heard):
                self.advance(heard.round)
                self._announcers += 1
            elif heard.round <= ROUND_MAX:
                self._unconfirmed = heard
        return self.current > before

    def advance(self, round_number: int) -> None:
        """Move on to a later round, and adapt its length to how many announced the last one."""
        if round_number > self.current:
            if self._announcers > _ANNOUNCERS_MAX:
                self._slowdown = min(self._slowdown * _SLOWDOWN_STEP, _SLOWDOWN_MAX)
            elif self._announcers <= _ANNOUNCERS_MAX // 2:
                self._slowdown = max(self._slowdown / _SLOWDOWN_STEP, 1.0)
            self.current, self._announcers = round_number, 0

    def draw_seconds(self) -> float:
        """How long this producer lets the round last.

        Short waits are exponentially rare. So the number of producers that announce before they
        hear the first to do so depends on the log's latency, and not on how many there are.
        """
        jitter = _JITTER_SECONDS * math.log(1 - _random.random())
        return self._slowdown * max(0.0, _ROUND_SECONDS + jitter)

    def highest_credible(self, clocks: Iterable[int]) -> int:
        """The highest of these clocks whose round would be accepted, or 0."""
        limit = last_clock(self._round_max())
        return max((clock for clock in clocks if clock <= limit), default=0)

    def _round_max(self) -> int:
        if self.current < FIRST_ROUND:
            return ROUND_CREDIBLE_MAX
        return min(self.current + ROUND_JUMP_MAX, ROUND_MAX)

    def _is_confirmed(self, heard: Announcement) -> bool:
        """Whether another source has announced a round near this implausibly high one."""
        return (
            self._unconfirmed is not None
            and self._unconfirmed.source != heard.source
            and abs(self._unconfirmed.round - heard.round) <= ROUND_JUMP_MAX
            and heard.round <= ROUND_MAX
        )


def last_clock(round_number: int) -> int:
    """The highest clock of a round."""
    return ((round_number + 1) << ROUND_BITS) - 1


def poll_announcements(log: Log, feed: RoundFeed) -> list[Announcement]:
    """Poll a feed, and decode what it gives."""
    values = feed.poll()
    if len(values) == 0:
        return []
    table = log.codec.decode("control", values).table
    rows = zip(table["round"].to_pylist(), table["source"].to_pylist(), strict=True)
    return [Announcement(number, source) for number, source in rows if number is not None]
