"""Reads and decodes the partitions of a subscription's topics."""

import time
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from fabriclog.log.cursor import Cursor
from fabriclog.log.protocol import Log, Offsets, Records
from fabriclog.schemas.errors import LogDamaged
from fabriclog.schemas.ids import SEQ_LIMIT
from fabriclog.schemas.signals import Lost, Rejected, Truncated
from fabriclog.subscription.arrivals import Arrivals, to_arrivals
from fabriclog.subscription.bookmark import Bookmark, of_topics
from fabriclog.subscription.delivered import IdTracker
from fabriclog.subscription.ranges import Numbers


class PartitionReader:
    """Reads a log for a subscription, and keeps its cursor.

    Its fields change just before it yields a signal, so that they always make a position.
    """

    def __init__(self, log: Log, tracker: IdTracker, start: Bookmark, step: int) -> None:
        self._log, self._tracker, self._topics, self._step = log, tracker, start.topics, step
        self.cursor = start.cursor
        self._lacks_marks = not start.marks
        self.reported = dict(start.reported)
        self.partitions: list[str] = []
        self.end: Offsets = {}
        self.end_of_all_topics: Offsets = {}
        # For stretches that lie ahead: their partition and end, and each epoch's lowest seq.
        self._ahead: list[tuple[str, int, Numbers, Numbers]] | None = None

    def find_end(self) -> Iterator[Truncated]:
        """Aim for where the log ends now, and go back in any partition that was rewritten."""
        log, cursor = self._log, self.cursor
        self.end_of_all_topics, identity = log.end(), log.identity()
        end = of_topics(self.end_of_all_topics, self._topics)
        if other := cursor.replaced_topics(identity):
            raise LogDamaged(
                f"{log.location} is not the log that this position is from: its topics "
                f"{', '.join(other)} are other ones, or were deleted and made again"
            )
        cursor.identity = {topic: identity[topic] for topic in self._topics}
        for each in cursor.truncated(log, end):
            cursor.rewind(each.partition, log.start())
            self.reported.pop(each.partition, None)
            yield each
        if self._lacks_marks:
            cursor.mark_unmarked(log)
            self._lacks_marks = False
        self.partitions += [name for name in end if name not in self.partitions]
        self.end, self._ahead = end, None

    def behind(self) -> list[str]:
        return [name for name, end in self.end.items() if self.cursor.offsets.get(name, 0) < end]

    def read(self, names: list[str]) -> Generator[Lost | Rejected, None, tuple[Arrivals, Cursor]]:
        """Some more of these partitions. The caller advances the cursor once it holds the events."""
        share = max(self._step // len(names), 1)
        until = {
            name: min(self.cursor.offsets.get(name, 0) + share, self.end[name]) for name in names
        }
        arrivals, reached = Arrivals.none(self._topics), Cursor()
        rejected: list[Rejected] = []
        try:
            for records in self._log.read(self.cursor.offsets, until, self._topics):
                arrivals = arrivals.extend(self._decode(records, rejected))
                reached.pass_over(records)
                if arrivals["weight"].sum() > 2 * self._step:
                    break
        except LogDamaged:
            if not (lost := self._lost()):
                raise
            for each in lost:
                self.cursor.offsets[each.partition] = each.to_offset + 1
                yield each
            return Arrivals.none(self._topics), Cursor()
        for reject in rejected:
            if reject.offset >= self.reported.get(reject.partition, 0):
                self.reported[reject.partition] = reject.offset + 1
                yield reject
        return arrivals, reached

    def lowest_unread(self) -> Numbers:
        """For each epoch, the lowest seq still to be read. The first call reads ahead to `end`."""
        if self._ahead is None:
            self._ahead = list(self._look_ahead())
        lowest = np.full(self._tracker.epochs, SEQ_LIMIT)
        for name, end, epochs, seqs in self._ahead:
            if end > self.cursor.offsets.get(name, 0):
                np.minimum.at(lowest, epochs, seqs)
        return lowest

    def _look_ahead(self) -> Iterator[tuple[str, int, Numbers, Numbers]]:
        start = self.cursor.offsets | {lost.partition: lost.to_offset + 1 for lost in self._lost()}
        # Short stretches, as one that is partly read counts as unread.
        length = max(self._step // (4 * len(self.partitions)), 1)
        for records in self._log.read(start, self.end, self._topics):
            stamps = self._decode(records, []).stamps
            offsets = np.asarray(stamps["offset"])
            for first in range(0, stamps.num_rows, length):
                piece: pa.Table = stamps.slice(first, length)
                lowest = piece.group_by("epoch", use_threads=False).aggregate([("seq", "min")])
                end = int(offsets[first + piece.num_rows - 1]) + 1
                epochs, seqs = np.asarray(lowest["epoch"]), np.asarray(lowest["seq_min"])
                yield records.partition, end, epochs, seqs

    def _decode(self, records: Records, rejected: list[Rejected]) -> Arrivals:
        table, rejects = self._log.codec.decode(records.topic, records.values)
        name = records.partition
        rejected += [Rejected(name, int(records.offsets[i]), rejects[i]) for i in sorted(rejects)]
        if not table.num_rows:
            return Arrivals.none(self._topics)
        valid = np.delete(np.arange(len(records.offsets)), list(rejects))
        partition = self.partitions.index(name)
        return to_arrivals(records, table, valid, self._tracker, partition, time.monotonic())

    def _lost(self) -> list[Lost]:
        return self.cursor.expired(of_topics(self._log.start(), self._topics))
