"""Delivers a log's events once each, causes first, and says what it cannot deliver.

Each turn reads up to the log's present end. Events are *held* until `order` finds them ready, and
are *leaving* while the caller takes them. A dependency that has not come in time is signalled as a
`Gap`, which frees the events behind it. No wait runs out while there is log left to read, unless
too much is held.

Invariant: `position` is valid between any two items. Its offsets lie before every event that is
held or leaving, and its ranges of delivered ids filter out what is then read twice.

The turns are one generator, which never sleeps: it yields a `_Pause`, and whoever drives it waits.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from fabriclog.log.protocol import Log
from fabriclog.schemas.errors import LogUnavailable
from fabriclog.schemas.model import TOPICS
from fabriclog.schemas.signals import CaughtUp, Signal
from fabriclog.subscription.arrivals import Arrivals
from fabriclog.subscription.bookmark import Bookmark, of_topics
from fabriclog.subscription.closed_epochs import ClosedEpochs
from fabriclog.subscription.delivered import IdTracker
from fabriclog.subscription.elsewhere import Elsewhere
from fabriclog.subscription.large_grants import join_parts
from fabriclog.subscription.order import Dependencies, Ordering, Waiver, always, never, of_rows
from fabriclog.subscription.ranges import Mask
from fabriclog.subscription.reader import PartitionReader
from fabriclog.subscription.selection import Selection

Item = TypeVar("Item")
Present = Callable[[pa.Table], Iterator[tuple[Item, int]]]
"""Turns ordered events into items, each with the number of events that it stands for."""

logger = logging.getLogger("fabriclog")

_STEP_RECORDS = 65_536
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 1.0


@dataclass(frozen=True)
class WaitLimits:
    """How long a subscription waits for missing events, and how many it may hold meanwhile."""

    follow: bool
    wait_seconds: float
    settle_seconds: float
    held_events_max: int
    signal_caught_up: bool = False


class _Pause(NamedTuple):
    """There is no item for now, and nothing to do for so many seconds."""

    seconds: float = 0.0


class Subscription(Generic[Item]):
    """An iterator over a log's events, and over signals about those that it cannot deliver.

    It works with `for` and with `async for`, in one thread or task. Only `stop`, `lag` and
    `caught_up` are for others too, and `stop` for a signal handler.
    """

    def __init__(
        self,
        log: Log,
        start: Bookmark,
        limits: WaitLimits,
        present: Present[Item],
        selection: Selection | None = None,
    ) -> None:
        self._selection = selection or Selection()
        self._log, self._topics = log, start.topics
        self._limits, self._present = limits, present
        self._tracker = tracker = IdTracker(start.topics, filtered=start.topics != TOPICS)
        tracker.delivered = tracker.delivered.plus(tracker.from_list(start.delivered))
        tracker.excuse(tracker.from_list(start.excused))
        self._reader = PartitionReader(
            log, tracker, start, min(_STEP_RECORDS, limits.held_events_max)
        )
        self._closed = ClosedEpochs(log, tracker, start)
        self._held = self._leaving = Arrivals.none(start.topics)
        # How many of the leaving events the caller has been given.
        self._given = 0
        self._elsewhere = Elsewhere(log, tracker, start.topics)
        self._is_stopped = self._has_ended = self._is_reachable = False
        self._items = self._run()
        self._working, self._resume_at, self._looks = threading.Lock(), -math.inf, 0
        # For `async for`: a worker's search for the next item, and the position before that item.
        self._worker = ThreadPoolExecutor(1, "fabriclog-subscription")
        self._search: Future[Item | Signal | None] | None = None
        self._position_before: str | None = None

    @property
    def position(self) -> str:
        """Where it stands. Pass it as `start` to go on just after the last item yielded."""
        if self._position_before is not None:
            return self._position_before
        reader, tracker = self._reader, self._tracker
        offsets = dict(reader.cursor.offsets)
        for waiting, first in ((self._held, 0), (self._leaving, self._given)):
            partition, offset = waiting["partition"][first:], waiting["offset"][first:]
            for number in np.unique(partition):
                name = reader.partitions[number]
                offsets[name] = min(offsets.get(name, 0), int(offset[partition == number].min()))
        delivered = tracker.delivered.plus(self._leaving.ranges.pick(slice(self._given)))
        delivered, closed, unfinished = self._closed.shorten(delivered)
        ids = tracker.to_list(delivered), tracker.to_list(tracker.excused)
        identity, marks = reader.cursor.identity, reader.cursor.marks
        return str(
            Bookmark(
                self._topics, identity, offsets, reader.reported, *ids, marks, closed, unfinished
            )
        )

    @property
    def lag(self) -> int:
        """How many records of its topics it has yet to deliver or pass over. It asks the log."""
        end = self._reader.end
        # While a turn is under way, that has just asked.
        if not self._is_stopped and self._working.acquire(blocking=False):
            try:
                end, self._is_reachable = of_topics(self._log.end(), self._topics), True
            except LogUnavailable:
                self._is_reachable = False
            finally:
                self._working.release()
        offsets, search = self._reader.cursor.offsets, self._search
        unread = sum(max(at - offsets.get(name, 0), 0) for name, at in end.items())
        is_found = bool(search and search.done() and not search.exception() and search.result())
        return unread + len(self._held) + max(len(self._leaving) - self._given, 0) + is_found

    @property
    def caught_up(self) -> bool:
        """Whether it has delivered all that the log has now. False while that is out of reach."""
        return self.lag == 0 and self._looks > 0 and self._is_reachable

    @property
    def has_ended(self) -> bool:
        """Whether it was stopped, or has come to its end without `follow`."""
        return self._is_stopped or self._has_ended

    def poll(self, timeout: float = 0.0) -> Item | Signal | None:
        """The next item, or None if none comes within `timeout` seconds, or it has ended.

        It looks at the log at least once, and so may take longer than that.
        """
        # A wait of `async for` that was cancelled has the next item.
        if self._search is not None and (item := self._take_found()) is not None:
            return item
        return self._find(timeout)

    def _find(self, timeout: float) -> Item | Signal | None:
        deadline, looks = time.monotonic() + timeout, self._looks
        while not self.has_ended:
            # Not a threading.Event: setting one from a signal handler can deadlock.
            if (wait := self._resume_at - time.monotonic()) > _POLL_SECONDS or (
                wait > 0 and timeout
            ):
                if (left := deadline - time.monotonic()) <= 0:
                    break
                time.sleep(min(wait, left, _POLL_SECONDS))
            elif (item := self._step()) is not None:
                return item
            elif self._looks > looks and time.monotonic() >= deadline:
                break
        return None

    def stop(self) -> None:
        """End the iteration before its next item."""
        self._is_stopped = True

    def close(self) -> None:
        """Stop, and close the log. `position` can still be read afterwards."""
        self.stop()
        self._worker.shutdown()
        self._items.close()
        self._log.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item | Signal:
        if (item := self.poll(math.inf)) is None:
            raise StopIteration
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item | Signal:
        """The next item. If the wait is cancelled, that item goes to the next call."""
        await asyncio.sleep(0)
        while not self._is_stopped:
            # What is leaving takes no reading, and so no other thread.
            if self._search is None and self._given < len(self._leaving):
                item = self._step()
            else:
                item = await self._from_worker()
            if item is not None:
                return item
            if self._has_ended:
                break
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _from_worker(self) -> Item | Signal | None:
        if self._search is None:
            self._position_before = self.position
            self._search = self._worker.submit(self._find, _RETRY_SECONDS)
        await asyncio.wait([asyncio.wrap_future(self._search)])
        return self._take_found()

    def _take_found(self) -> Item | Signal | None:
        search, self._search = self._search, None
        try:
            return search.result() if search else None
        finally:
            self._position_before = None

    def _step(self) -> Item | Signal | None:
        with self._working:
            found = next(self._items, None)
        if isinstance(found, _Pause):
            self._resume_at = time.monotonic() + found.seconds
            return None
        self._has_ended = found is None
        return found

    def _run(self) -> Generator[Item | Signal | _Pause, None, None]:
        is_reachable, reached_at, owes_signal = True, -math.inf, self._limits.signal_caught_up
        # It has caught up once it has delivered the events that were read by this time.
        owed_until = math.inf
        while not self._is_stopped:
            looked_at = time.monotonic()
            try:
                yield from self._reader.find_end()
                self._looks, self._is_reachable = self._looks + 1, True
                self._closed.read(self._reader.end_of_all_topics)
                is_idle = not self._reader.behind()
                yield from self._catch_up()
            except LogUnavailable as error:
                if not self._limits.follow:
                    raise
                if is_reachable:
                    logger.warning("%s; still trying", error)
                is_reachable = self._is_reachable = False
                yield _Pause(_RETRY_SECONDS)
                continue
            if self._is_stopped:
                return
            if not is_reachable:
                # Producers were cut off too, and get their full time to send what they kept.
                is_reachable, reached_at = True, time.monotonic()
                owed_until, owes_signal = math.inf, self._limits.signal_caught_up
            owed_until = min(owed_until, time.monotonic())
            if is_idle and not self._limits.follow:
                yield from self._release(always, always)
            else:
                yield from self._release_overdue(looked_at, reached_at)
            is_caught_up = not (self._held["read_at"] <= owed_until).any()
            if is_caught_up and owes_signal:
                owes_signal = False
                yield CaughtUp()
            if is_caught_up and not self._limits.follow:
                self._warn_of_withheld()
                return
            yield _Pause(_POLL_SECONDS if is_idle or not self._limits.follow else 0)

    def _catch_up(self) -> Iterator[Item | Signal | _Pause]:
        """Read to the reader's end. No wait runs out meanwhile: the awaited may lie just ahead."""
        while self._reader.behind() and not self._is_stopped:
            if readable := self._readable():
                arrivals, reached = yield from self._reader.read(readable)
                self._held = self._held.join(arrivals, self._tracker)
                self._reader.cursor.advance(reached)
                self._closed.read(self._reader.end_of_all_topics)
                yield from self._release(never, never)
            else:
                yield from self._make_room()

    def _readable(self) -> list[str]:
        """The partitions to read next.

        With too much held, the partitions that ran ahead wait for the others.
        """
        reader, limit = self._reader, self._limits.held_events_max
        weights = np.bincount(self._held["partition"], self._held["weight"], len(reader.partitions))
        if weights.sum() < limit:
            return reader.behind()
        share = limit / len(weights)
        return [name for name in reader.behind() if weights[reader.partitions.index(name)] < share]

    def _make_room(self) -> Iterator[Item | Signal | _Pause]:
        """Give up first what the log does not have, and only then what lies too far ahead."""
        lowest = self._reader.lowest_unread()

        def absent(needs: Dependencies) -> Mask:
            return needs.seq < lowest[needs.epoch]

        yield from self._release(absent, absent)
        while not self._readable():
            before, clock = len(self._held), self._held["clock"]
            early = of_rows(clock <= np.quantile(clock, 0.25, method="lower"))
            yield from self._release(early, early)
            if len(self._held) == before:
                yield from self._release(always, always)

    def _release_overdue(
        self, looked_at: float, reached_at: float
    ) -> Iterator[Item | Signal | _Pause]:
        """Stop waiting for what is overdue, and deliver what that frees.

        An event has waited for as long as the log has since been seen without what it needs.
        """
        waited = looked_at - np.maximum(self._held["read_at"], reached_at)
        limits = self._limits
        is_settled, epochs = waited >= limits.settle_seconds, self._held["epoch"]

        def is_no_longer_in_doubt(needs: Dependencies) -> Mask:
            waived: Mask = is_settled[needs.row]
            # Within an epoch, an event also waits for those before the one that it names.
            asked = ~waived & (needs.epoch != epochs[needs.row])
            if asked.any():
                waived[asked] = self._elsewhere.has(
                    needs.pick(asked), self._reader.end_of_all_topics
                )
            return waived

        yield from self._release(of_rows(waited >= limits.wait_seconds), is_no_longer_in_doubt)

    def _release(
        self, missing_waived: Waiver, doubt_waived: Waiver
    ) -> Iterator[Item | Signal | _Pause]:
        """Signal the waived dependencies as gaps, and deliver every event that is then ready."""
        held, tracker = self._held, self._tracker
        if not len(held):
            return
        ordering = Ordering(held, tracker)
        gaps = ordering.gaps(missing_waived)
        for index in range(len(gaps.key)):
            tracker.excuse(gaps.pick(slice(index, index + 1)))
            yield tracker.as_gap(*(int(column[index]) for column in gaps))
        if len(gaps.key):
            ordering = Ordering(held, tracker)
        if not len(ready := ordering.ready(doubt_waived)):
            return
        staying = np.delete(np.arange(len(held)), ready)
        joined, given = join_parts(held.take(ready)), 0
        self._leaving, self._held = joined.records, held.take(staying)
        rows = self._selection.rows(joined.events)
        chosen = joined.events if len(rows) == len(joined.events) else joined.events.take(rows)
        # An item stands for the events up to the next that is chosen, too.
        ends = [*rows.tolist(), len(joined.events)]
        for item, events in self._present(chosen) if len(rows) else ():
            given += events
            self._given = joined.records_within[ends[given]]
            yield item
        tracker.delivered = tracker.delivered.plus(self._leaving.ranges)
        self._leaving, self._given = Arrivals.none(self._topics), 0
        yield _Pause()

    def _warn_of_withheld(self) -> None:
        for name, count in of_topics(self._log.withheld(), self._topics).items():
            logger.warning("an open transaction holds back %d offsets of %s", count, name)
