"""A reader's place in a log, which is checked before the reader goes on from it.

An offset alone proves nothing. A log that is restored from a backup, or truncated by a Kafka
election, hands the same offsets out again, and a reader would skip the new records. So a cursor
also keeps a `Mark` of the last record that it read in each partition. If that record is gone or is
another, the partition was rewritten from some unknown point, and is read again from its start.
That is safe, as an id counts once.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

from fabriclog.log.protocol import Log, Mark, Offsets, Records, topic_of
from fabriclog.schemas.signals import Lost, Truncated


@dataclass
class Cursor:
    """Which log was read, how far, and what the last records were."""

    identity: dict[str, str] = field(default_factory=dict)
    offsets: Offsets = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)

    def of_topics(self, topics: Collection[str]) -> Self:
        """A copy that has only these topics."""
        return type(self)(
            {topic: value for topic, value in self.identity.items() if topic in topics},
            {name: at for name, at in self.offsets.items() if topic_of(name) in topics},
            {name: mark for name, mark in self.marks.items() if topic_of(name) in topics},
        )

    def pass_over(self, records: Records) -> None:
        """Move past these records."""
        self.offsets[records.partition] = records.next_offset
        if records.mark:
            self.marks[records.partition] = records.mark

    def advance(self, reached: "Cursor") -> None:
        """Move to where another cursor has got, in the partitions that it has read."""
        self.offsets.update(reached.offsets)
        self.marks.update(reached.marks)

    def replaced_topics(self, identity: Mapping[str, str]) -> list[str]:
        """The topics that are not those which were read, given the log's present identity."""
        return [topic for topic, was in self.identity.items() if identity.get(topic) != was]

    def truncated(self, log: Log, end: Offsets) -> list[Truncated]:
        """The partitions that have lost records which were read. `end` is where they end now."""
        cut_short = {name for name, at in self.offsets.items() if at > end.get(name, 0)}
        marks = {name: mark for name, mark in self.marks.items() if name not in cut_short}
        now = log.marks({name: mark.offset for name, mark in marks.items()})
        # A record that retention has removed says nothing either way, and is left out of `now`.
        first_lost = {name: marks[name].offset for name in now if now[name] != marks[name]}
        first_lost |= {name: end.get(name, 0) for name in cut_short}
        return [
            Truncated(name, first, self.offsets.get(name, first + 1) - 1)
            for name, first in sorted(first_lost.items())
        ]

    def rewind(self, partition: str, start: Offsets) -> None:
        """Go back to the first record that the log still has of a partition."""
        self.offsets[partition] = start.get(partition, 0)
        self.marks.pop(partition, None)

    def expired(self, start: Offsets) -> list[Lost]:
        """What retention removed before it was read. `start` is where the partitions begin now."""
        return [
            Lost(name, self.offsets.get(name, 0), first - 1)
            for name, first in sorted(start.items())
            if first > self.offsets.get(name, 0)
        ]

    def mark_unmarked(self, log: Log) -> None:
        """Take marks for a cursor that was saved without any, trusting the log as it is."""
        unmarked = {name for name, at in self.offsets.items() if at and name not in self.marks}
        found = log.marks({name: self.offsets[name] - 1 for name in unmarked})
        self.marks |= {name: mark for name, mark in found.items() if mark is not None}
