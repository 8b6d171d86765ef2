"""Finds out that a cause lies on a topic which a subscription leaves out, so that it need not wait."""

import math
import time

import numpy as np
import pyarrow as pa

from fabriclog.log.protocol import Log, Offsets
from fabriclog.schemas.errors import LogError
from fabriclog.schemas.tables import epoch_names
from fabriclog.subscription.bookmark import of_topics
from fabriclog.subscription.delivered import IdTracker
from fabriclog.subscription.order import Dependencies
from fabriclog.subscription.ranges import Mask, Ranges, RangeSet

# What is usually cited, the likeliest first. The other topics are too large to be worth reading.
_CITED_TOPICS = ("allocations", "faults", "topology", "control")
_RECORDS_BACK = 50_000
_RANGES_MAX = 500_000
_RETRY_SECONDS = 600


class Elsewhere:
    """The ids of the latest events on those topics. They are read only once a cause is in doubt."""

    def __init__(self, log: Log, tracker: IdTracker, own_topics: tuple[str, ...]) -> None:
        self._log, self._tracker = log, tracker
        self._topics = [topic for topic in _CITED_TOPICS if topic not in own_topics]
        self._retry_at = -math.inf
        self._forget()

    def has(self, needs: Dependencies, end: Offsets) -> Mask:
        """For each need, whether it is on one of those topics, in a log that ends at `end`."""
        if len(self._seen.ranges.key) > _RANGES_MAX:
            self._forget()
        for topic in self._topics:
            if self._has_seen(needs).all() or time.monotonic() < self._retry_at:
                break
            try:
                self._read(topic, of_topics(end, (topic,)))
            except LogError:
                # A subscriber need not have the right to read that topic.
                self._retry_at = time.monotonic() + _RETRY_SECONDS
        return self._has_seen(needs)

    def _forget(self) -> None:
        self._offsets: Offsets = {}
        self._seen, self._epochs = RangeSet(), IdTracker((), filtered=False)

    def _has_seen(self, needs: Dependencies) -> Mask:
        numbers, places = np.unique(needs.epoch, return_inverse=True)
        names = pa.array(map(self._tracker.name, numbers.tolist()), pa.string())
        return self._seen.has(self._epochs.number(names)[places], needs.seq)

    def _read(self, topic: str, end: Offsets) -> None:
        if all(self._offsets.get(name, 0) >= at for name, at in end.items()):
            return
        first = self._log.start()
        start = {
            name: max(self._offsets.get(name, 0), first.get(name, 0), at - _RECORDS_BACK)
            for name, at in end.items()
        }
        for records in self._log.read(start, end, [topic]):
            events = self._log.codec.decode(topic, records.values).table
            names, seqs = epoch_names(events), np.asarray(events["seq"])
            self._seen = self._seen.plus(Ranges(self._epochs.number(names), seqs, seqs))
        self._offsets |= end
