"""Delivers a log's events once each, causes first, and says what it cannot deliver.

Each turn reads up to the log's present end. Events are *held* until `order` finds them ready, and
are *leaving* while the caller takes them. A dependency that has not come in time is signalled as a
`Gap`, which frees the events behind it. No wait runs out while there is log left to read, unless
too much is held.

Invariant: `position` is valid between any two items. Its offsets lie before every event that is
held or leaving, and its ranges of delivered ids filter out what is then read twice.
"""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from fabriclog.log.protocol import Log
from fabriclog.schemas.errors import LogUnavailable
from fabriclog.schemas.model import TOPICS
from fabriclog.schemas.signals import Signal
from fabriclog.subscription.arrivals import Arrivals
from fabriclog.subscription.bookmark import Bookmark, of_topics
from fabriclog.subscription.closed_epochs import ClosedEpochs
from fabriclog.subscription.delivered import IdTracker
from fabriclog.subscription.large_grants import join_parts
from fabriclog.subscription.order import Dependencies, Ordering, Waiver, always, never, of_rows
from fabriclog.subscription.ranges import Mask
from fabriclog.subscription.reader import PartitionReader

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


class Subscription(Generic[Item]):
    """An iterator over a log's events, and over signals about those that it cannot deliver.

    It is for one thread. Only `stop` may be called from another, or from a signal handler.
    """

    def __init__(
        self, log: Log, start: Bookmark, limits: WaitLimits, present: Present[Item]
    ) -> None:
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
        self._is_stopped = False
        self._items = self._run()

    @property
    def position(self) -> str:
        """Where it stands. Pass it as `start` to go on just after the last item yielded."""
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

    def stop(self) -> None:
        """End the iteration before its next item."""
        self._is_stopped = True

    def close(self) -> None:
        """Stop, and close the log. `position` can still be read afterwards."""
        self.stop()
        self._items.close()
        self._log.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item | Signal:
        if self._is_stopped:
            raise StopIteration
        return next(self._items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> Generator[Item | Signal, None, None]:
        is_reachable, reached_at = True, -math.inf
        # Without `follow`, the events that were read by this time are all that is owed.
        owed_until = math.inf
        while not self._is_stopped:
            looked_at = time.monotonic()
            try:
                yield from self._reader.find_end()
                self._closed.read(self._reader.end_of_all_topics)
                is_idle = not self._reader.behind()
                yield from self._catch_up()
            except LogUnavailable as error:
                if not self._limits.follow:
                    raise
                if is_reachable:
                    logger.warning("%s; still trying", error)
                is_reachable = False
                self._pause(_RETRY_SECONDS)
                continue
            if self._is_stopped:
                return
            if not is_reachable:
                # Producers were cut off too, and get their full time to send what they kept.
                is_reachable, reached_at = True, time.monotonic()
            owed_until = min(owed_until, time.monotonic())
            if is_idle and not self._limits.follow:
                yield from self._release(always, always)
            else:
                yield from self._release_overdue(looked_at, reached_at)
            if not self._limits.follow and not (self._held["read_at"] <= owed_until).any():
                self._warn_of_withheld()
                return
            if is_idle or not self._limits.follow:
                self._pause(_POLL_SECONDS)

    def _catch_up(self) -> Iterator[Item | Signal]:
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

    def _make_room(self) -> Iterator[Item | Signal]:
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

    def _release_overdue(self, looked_at: float, reached_at: float) -> Iterator[Item | Signal]:
        """Stop waiting for what is overdue, and deliver what that frees.

        An event has waited for as long as the log has since been seen without what it needs.
        """
        waited = looked_at - np.maximum(self._held["read_at"], reached_at)
        limits = self._limits
        yield from self._release(
            of_rows(waited >= limits.wait_seconds),
            of_rows(waited >= limits.settle_seconds),
        )

    def _release(self, missing_waived: Waiver, doubt_waived: Waiver) -> Iterator[Item | Signal]:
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
        for item, events in self._present(joined.events):
            given += events
            self._given = joined.records_within[given]
            yield item
        tracker.delivered = tracker.delivered.plus(self._leaving.ranges)
        self._leaving, self._given = Arrivals.none(self._topics), 0

    def _warn_of_withheld(self) -> None:
        for name, count in of_topics(self._log.withheld(), self._topics).items():
            logger.warning("an open transaction holds back %d offsets of %s", count, name)

    def _pause(self, seconds: float) -> None:
        # Not a threading.Event: setting one from a signal handler can deadlock.
        deadline = time.monotonic() + seconds
        while not self._is_stopped and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
