"""The night's true time, in seconds since the files begin, and what is yet to happen."""

import heapq
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import ParamSpec

MINUTE, HOUR, DAY = 60, 3600, 86_400

EVENING = datetime(2026, 3, 11, 20, tzinfo=UTC)
MORNING = 12 * HOUR
# The cluster fills up before the files begin, so that they open on jobs that are under way.
WARM_UP = 5 * HOUR

P = ParamSpec("P")


def moment(seconds: float) -> datetime:
    return EVENING + timedelta(seconds=seconds)


def slurm_time(seconds: float) -> str:
    """Writes a time as Slurm does: in whole seconds, and with no zone."""
    return f"{moment(seconds // 1):%Y-%m-%dT%H:%M:%S}"


class Agenda:
    """The night's future events, run in the order of their times."""

    def __init__(self) -> None:
        self.now: float = -WARM_UP
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = count()

    def after(
        self, seconds: float, action: Callable[P, object], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Plans a call. Calls that are due at one time are made in the order of planning."""
        entry = (self.now + seconds, next(self._numbers), lambda: action(*args, **kwargs))
        heapq.heappush(self._due, entry)

    def at(
        self, time: float, action: Callable[P, object], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self.after(time - self.now, action, *args, **kwargs)

    def run_until_morning(self) -> None:
        while self._due and self._due[0][0] < MORNING:
            self.now, _, action = heapq.heappop(self._due)
            action()
