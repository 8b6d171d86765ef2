"""Tells whether a record is still the one that was read, without fetching it every time.

Kafka rewrites an offset only under a new leader, or when a broker's disk is restored. So a mark
that was seen stays true until the partition's leader epoch changes or a connection is lost.
"""

import zlib
from collections.abc import Mapping

from confluent_kafka import Message

from fabriclog.log.kafka.cluster import KafkaCluster, Partition
from fabriclog.log.kafka.reader import RangeReader
from fabriclog.log.protocol import Mark


class MarkCache:
    """The last mark seen in each partition, with the leader under which it was seen."""

    def __init__(self, cluster: KafkaCluster, reader: RangeReader) -> None:
        self._cluster, self._reader = cluster, reader
        self._leaders: dict[Partition, tuple[int, int]] = {}
        self._seen: dict[Partition, tuple[Mark, tuple[int, int] | None]] = {}

    def note_leaders(self, epochs: Mapping[Partition, int | None]) -> None:
        """Take the leader epochs that the brokers gave with the partitions' ends."""
        disconnects = self._cluster.disconnects
        self._leaders = {
            key: (epoch, disconnects)
            for key, epoch in epochs.items()
            if epoch is not None and epoch >= 0
        }

    def see(self, partition: Partition, message: Message) -> Mark:
        """Mark a record below its partition's end, and remember that."""
        # A record that is sent again has a new timestamp.
        checksum = zlib.crc32(message.value() or b"", message.timestamp()[1] % 2**32)
        mark = Mark(message.offset() or 0, message.leader_epoch() or 0, checksum)
        leader = self._leaders.get(partition)
        if leader is not None and mark.lineage > leader[0]:
            # That leader came after the end was asked for, so it has written over old offsets.
            raise self._cluster.unavailable("cannot read", "it was truncated while it was read")
        self._seen[partition] = (mark, leader)
        return mark

    def find(self, offsets: Mapping[Partition, int]) -> dict[Partition, Mark | None]:
        """As `Log.marks`."""
        found: dict[Partition, Mark | None] = {
            key: mark
            for key, (mark, leader) in dict(self._seen).items()
            if offsets.get(key) == mark.offset and leader and leader == self._leaders.get(key)
        }
        if unsure := offsets.keys() - found.keys():
            ranges = {}
            for key, (first, end) in self._cluster.bounds(unsure).items():
                if offsets[key] >= first:
                    found[key] = None
                    ranges[key] = (offsets[key], min(offsets[key] + 1, end))
            for key, messages, _ in self._reader.read(ranges):
                found[key] = self.see(key, messages[0]) if messages else None
        return found
