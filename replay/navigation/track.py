"""Holds the steps around a place in a replay, and reads on before they are needed."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.steps import (
    AFTER_ALL,
    BEFORE_ALL,
    EventFilter,
    Pages,
    Place,
    Step,
    place_of,
    read_steps,
)

# A page costs much the same whatever its size. The margin outlasts its reading with a key held down.
PAGE_EVENTS, MARGIN_EVENTS = 300, 200
_EVENTS_KEPT = 3000


class Nearby(NamedTuple):
    """The steps on both sides of a place, in replay order."""

    before: list[Step]
    after: list[Step]
    is_shown: bool
    """Whether the event at the place itself passes the filter."""


class _Run(NamedTuple):
    """Every step that the filter lets through from `low` to `high`, both included."""

    low: Place
    high: Place
    steps: list[Step]


class Reader:
    """The thread that reads steps for all tracks, in an SQL session of its own."""

    def __init__(self, start: Snapshot, end: Snapshot) -> None:
        self.on_read: Callable[[], object] = lambda: None
        self._closing = ExitStack()
        self.start = self._closing.enter_context(start.session())
        self.end = self._closing.enter_context(end.session())
        self._thread = ThreadPoolExecutor(1, "fabriclog-steps")

    def begin(self, read: Callable[[], _Run]) -> Future[_Run]:
        future = self._thread.submit(read)
        future.add_done_callback(lambda _: self.on_read())
        return future

    def close(self) -> None:
        self.on_read = lambda: None
        self._thread.shutdown(cancel_futures=True)
        self._closing.close()


class Track:
    """The steps that pass one filter. It holds one unbroken run of them, and is for one thread."""

    def __init__(self, reader: Reader, only: EventFilter, related: Collection[str]) -> None:
        self._reader, self._only, self._related = reader, only, related
        self._run = _Run(AFTER_ALL, BEFORE_ALL, [])
        self._reading: Future[_Run] | None = None

    def nearby(self, place: Place, reach: int) -> Nearby | None:
        """Up to `reach` steps on each side. It never waits: None means that they are being read."""
        self._read_on(place, reach)
        if not self._covers(place):
            return None
        steps, (first, last) = self._run.steps, self._span(place)
        return Nearby(
            steps[max(first - reach, 0) : first], steps[last : last + reach], first < last
        )

    def away(self, place: Place, count: int) -> Step | None:
        """The step `count` after a place, or before it if negative, or the last on that side."""
        while True:
            found = self.nearby(place, abs(count))
            if found is not None:
                side = found.after if count > 0 else found.before[::-1]
                is_end = self._run.high == AFTER_ALL if count > 0 else self._run.low == BEFORE_ALL
                if len(side) == abs(count) or is_end:
                    return side[-1] if side else None
            self._take_in()

    def _read_on(self, place: Place, reach: int) -> None:
        """Begin the read that a place needs next, unless one is under way."""
        if self._reading and self._reading.done():
            self._take_in()
        if self._reading:
            return
        run, (first, last) = self._run, self._span(place)
        margin = max(reach, MARGIN_EVENTS)
        # To keep less than the margin would be to read it again at once.
        kept = max(margin, _EVENTS_KEPT)
        if not self._covers(place):
            self._reading = self._reader.begin(lambda: self._around(place))
        elif len(run.steps) - last < margin and run.high != AFTER_ALL:
            self._reading = self._reader.begin(lambda: self._onward(run, max(first - kept, 0)))
        elif first < margin and run.low != BEFORE_ALL:
            self._reading = self._reader.begin(lambda: self._backward(run, last + kept))

    def _take_in(self) -> None:
        reading, self._reading = self._reading, None
        if reading:
            self._run = reading.result()

    def _covers(self, place: Place) -> bool:
        return self._run.low <= place <= self._run.high

    def _span(self, place: Place) -> tuple[int, int]:
        steps = self._run.steps
        return bisect_left(steps, place, key=place_of), bisect_right(steps, place, key=place_of)

    # The methods below run on the reader's thread.

    @cached_property
    def _pages(self) -> Pages:
        return Pages(self._reader.start, self._reader.end, self._only, self._related)

    def _around(self, place: Place) -> _Run:
        before = self._pages.before(place, PAGE_EVENTS)
        after = self._pages.after(place._replace(seq=place.seq - 1), PAGE_EVENTS)
        steps = read_steps(self._reader.end, before, after)
        return _Run(_low(steps, len(before)), _high(steps, len(after)), steps)

    def _onward(self, run: _Run, keep_from: int) -> _Run:
        page = read_steps(self._reader.end, self._pages.after(run.high, PAGE_EVENTS))
        kept = run.steps[keep_from:]
        low = run.low if len(kept) == len(run.steps) else place_of(kept[0])
        return _Run(low, _high(page, len(page)), kept + page)

    def _backward(self, run: _Run, keep_until: int) -> _Run:
        page = read_steps(self._reader.end, self._pages.before(run.low, PAGE_EVENTS))
        kept = run.steps[:keep_until]
        high = run.high if len(kept) == len(run.steps) else place_of(kept[-1])
        return _Run(_low(page, len(page)), high, page + kept)


def _low(steps: list[Step], found: int) -> Place:
    """Where a run begins, given how many steps its first page had. A short page is the last."""
    return place_of(steps[0]) if found == PAGE_EVENTS else BEFORE_ALL


def _high(steps: list[Step], found: int) -> Place:
    return place_of(steps[-1]) if found == PAGE_EVENTS else AFTER_ALL
