"""Keeps a position from growing with the epochs that have come and gone.

The log already lists those: each has a `source.closed` on the control topic. So in place of their
ranges, a position says "the first N closes of this partition, all delivered", and names the
exceptions. A subscription that resumes reads those closes again.

A restored log may have other closes in those places. So the count comes with a checksum, and with
those of some shorter counts, of which the longest that still holds is believed.
"""

import logging
import math
import time
import zlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.cursor import Cursor
from fabriclog.log.protocol import Log, Offsets
from fabriclog.schemas.errors import LogError
from fabriclog.schemas.tables import epoch_names
from fabriclog.subscription.bookmark import Bookmark, Prefixes, of_topics
from fabriclog.subscription.delivered import IdTracker
from fabriclog.subscription.ranges import NONE, Mask, Numbers, Ranges, RangeSet

logger = logging.getLogger("fabriclog")

# Fewer epochs take a few kilobytes, which is not worth a reading of the control topic.
_EPOCHS_LISTED_MAX = 200
_RETRY_SECONDS = 600


@dataclass
class _Closes:
    """The closes of one partition, in their order."""

    epochs: Numbers = field(default_factory=NONE.copy)
    seqs: Numbers = field(default_factory=NONE.copy)
    lasts: list[Numbers] = field(default_factory=list)
    """For each lane, the seq of each epoch's last event in it."""

    checksums: list[int] = field(default_factory=lambda: [0])
    """That of the first n closes, for each n."""


class ClosedEpochs:
    """Reads the closes for one subscription, and shortens its position by them."""

    def __init__(self, log: Log, tracker: IdTracker, start: Bookmark) -> None:
        self._log, self._tracker, self._topics = log, tracker, start.topics
        self._unrestored = start if start.closed else None
        self._cursor = Cursor()
        self._closes: dict[str, _Closes] = {}
        self._retry_at = -math.inf

    def read(self, end: Offsets) -> None:
        """Read the closes up to where the log ends, if that is needed or worth it."""
        if self._unrestored:
            self._read(end)
            self._restore(self._unrestored)
            self._unrestored = None
        elif self._tracker.epochs > _EPOCHS_LISTED_MAX and time.monotonic() >= self._retry_at:
            try:
                self._read(end)
            except LogError:
                # A subscriber need not have the right to read that topic.
                self._retry_at = time.monotonic() + _RETRY_SECONDS

    def shorten(self, delivered: RangeSet) -> tuple[RangeSet, dict[str, Prefixes], list[str]]:
        """The ranges that must still be listed, the counts of closes, and their exceptions."""
        if self._unrestored:
            return delivered, self._unrestored.closed, self._unrestored.unfinished
        lanes, ranges = self._tracker.lanes, delivered.ranges
        ends = np.zeros(self._tracker.epochs, np.int64)
        prefixes, unfinished = {}, list[str]()
        for partition, closes in self._closes.items():
            is_done = self._are_delivered(closes, delivered)
            is_listed = np.isin(closes.epochs, ranges.key // lanes)
            savings = np.cumsum(np.where(is_done, is_listed, -1))
            if len(savings) and savings.max() > 0:
                count = int(savings.argmax()) + 1
                epochs, is_done = closes.epochs[:count], is_done[:count]
                is_excepted = np.isin(epochs, epochs[~is_done])
                ends[epochs[~is_excepted]] = closes.seqs[:count][~is_excepted]
                unfinished += map(self._tracker.name, np.unique(epochs[is_excepted]).tolist())
                counts = (count + 1 - 4**power for power in range((count.bit_length() + 1) // 2))
                prefixes[partition] = [(n, closes.checksums[n]) for n in counts]
        # An epoch that closed in two partitions is restored from neither, if one is an exception.
        ends[self._tracker.number(pa.array(unfinished, pa.string()))] = 0
        return RangeSet(ranges.pick(ranges.last > ends[ranges.key // lanes])), prefixes, unfinished

    def _are_delivered(self, closes: _Closes, delivered: RangeSet) -> Mask:
        first, keys = np.ones(len(closes.epochs), np.int64), closes.epochs * self._tracker.lanes
        whole = [delivered.reach(keys + n, first) >= last for n, last in enumerate(closes.lasts)]
        return np.asarray(np.logical_and.reduce(whole))

    def _restore(self, saved: Bookmark) -> None:
        tracker = self._tracker
        excepted = tracker.number(pa.array(saved.unfinished, pa.string()))
        for partition, prefixes in saved.closed.items():
            closes = self._closes.get(partition, _Closes())
            count = next((n for n, crc in prefixes if closes.checksums[n : n + 1] == [crc]), 0)
            if count < prefixes[0][0]:
                logger.warning(
                    "%s has lost closes that this position rests on: events of %d closed epochs "
                    "may be delivered again",
                    partition,
                    prefixes[0][0] - count,
                )
            is_done = ~np.isin(closes.epochs[:count], excepted)
            keys, seqs = (
                closes.epochs[:count][is_done] * tracker.lanes,
                closes.seqs[:count][is_done],
            )
            whole = (Ranges(keys + lane, np.ones_like(seqs), seqs) for lane in range(tracker.lanes))
            tracker.delivered = tracker.delivered.plus(*whole)

    def _read(self, end: Offsets) -> None:
        log, cursor, end = self._log, self._cursor, of_topics(end, ("control",))
        if all(cursor.offsets.get(name, 0) == at for name, at in end.items()):
            return
        for rewritten in cursor.truncated(log, end):
            cursor.rewind(rewritten.partition, {})
            self._closes.pop(rewritten.partition, None)
        if not cursor.offsets:
            cursor.offsets.update(of_topics(log.start(), ("control",)))
        for records in log.read(dict(cursor.offsets), end, ["control"]):
            # Nearly all are heartbeats, which need not be decoded.
            likely = records.values.filter(pc.match_substring(records.values, "source.closed"))
            events = log.codec.decode("control", likely).table
            if (events := events.filter(pc.equal(events["type"], "source.closed"))).num_rows:
                self._add(self._closes.setdefault(records.partition, _Closes()), events)
            cursor.pass_over(records)

    def _add(self, closes: _Closes, events: pa.Table) -> None:
        names = epoch_names(events)
        seqs, lasts = events["seq"].to_numpy(), [events["seq"].to_numpy()]
        if self._tracker.filtered:
            lasts = [_last_on(topic, events) for topic in self._topics]
        closes.epochs = np.append(closes.epochs, self._tracker.number(names))
        closes.seqs = np.append(closes.seqs, seqs)
        closes.lasts = list(map(np.append, closes.lasts or [NONE] * len(lasts), lasts))
        for name, seq in zip(names.to_pylist(), seqs.tolist(), strict=True):
            closes.checksums.append(zlib.crc32(f"{name}#{seq}".encode(), closes.checksums[-1]))


def _last_on(topic: str, closes: pa.Table) -> Numbers:
    """Each epoch's last seq on a topic. Where its close does not say, it may be any."""
    last = pc.map_lookup(closes["last_on_topic"], topic, "last").fill_null(0)
    is_told = pc.and_(pc.is_valid(closes["last_on_topic"]), topic != "control")
    return np.asarray(pc.if_else(is_told, last, closes["seq"]))
