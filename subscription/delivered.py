"""Which ids a subscription has delivered, and which it has stopped waiting for.

Ids are counted in lanes. Reading every topic, an epoch has one lane, which its seqs fill. Under a
filter it has one for each topic, and an event fills its lane from just after its `prev`.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.signals import Gap
from fabriclog.subscription.ranges import Numbers, Ranges, RangeSet

ListedRanges = list[tuple[str, int, int, int]]
"""Ranges as an epoch's name, a lane, and the first and last seq."""


class IdTracker:
    """The ids that were delivered, and those that were excused: signalled as a gap."""

    def __init__(self, topics: tuple[str, ...], *, filtered: bool) -> None:
        self.filtered = filtered
        self.lanes = len(topics) if filtered else 1
        self._topics = topics
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []
        self.delivered = RangeSet()
        self._excused = RangeSet()
        self._newly_excused: list[Ranges] = []

    @property
    def epochs(self) -> int:
        return len(self._names)

    @property
    def excused(self) -> RangeSet:
        """What has been signalled as a gap."""
        if self._newly_excused:
            self._excused, self._newly_excused = self._excused.plus(*self._newly_excused), []
        return self._excused

    def excuse(self, ranges: Ranges) -> None:
        self._newly_excused.append(ranges)

    def number(self, epochs: pa.Array) -> Numbers:
        """A small number for each `source/epoch`."""
        encoded = pc.dictionary_encode(epochs)
        numbers = np.array(list(map(self._number, encoded.dictionary.to_pylist())), np.int64)
        return numbers[np.asarray(encoded.indices, np.int64)]

    def name(self, number: int) -> str:
        return self._names[number]

    def lane_of(self, topic: str) -> int:
        return self._topics.index(topic) if self.filtered else 0

    def as_gap(self, key: int, first: int, last: int) -> Gap:
        epoch, lane = divmod(key, self.lanes)
        topic = self._topics[lane] if self.filtered else None
        return Gap(*Epoch.parse(self._names[epoch]), first, last, topic)

    def to_list(self, seqs: RangeSet) -> ListedRanges:
        rows = zip(*(column.tolist() for column in seqs.ranges), strict=True)
        return [(self._names[key // self.lanes], key % self.lanes, *ends) for key, *ends in rows]

    def from_list(self, listed: Iterable[tuple[str, int, int, int]]) -> Ranges:
        rows = [(self._number(name) * self.lanes + lane, *ends) for name, lane, *ends in listed]
        return Ranges(*np.array(rows, np.int64).reshape(-1, 3).T)

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self._names)
            self._names.append(name)
        return self._numbers[name]
