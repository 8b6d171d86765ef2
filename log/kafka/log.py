"""The `Log` on Apache Kafka.

Each topic of the log is the Kafka topic `PREFIX.topic`, and `PREFIX.schemas` keeps the writer
schemas. Records are partitioned by key, except on `control`: its first partition has only round
announcements, so that a producer can follow those alone. Replay orders events by their clocks, so
nothing depends on the order between partitions.

Invariants:

- A schema is stored before the first record that needs it.
- An append returns once all in-sync replicas have every record. A failed one may have written
  some, and repeating it is safe, as an id counts once.
- A read first checks that the brokers still have its offsets. What retention or truncation has
  removed raises `LogDamaged`, and is never skipped.
- Only committed records are read. No consumer group is joined, and no offset is committed.

`cluster` makes the clients, `topics` creates and checks the topics, `writer` and `reader` move
records, `marks` recognises them again, `schemas` keeps the schemas, and `rounds` follows the
announcements.
"""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
from confluent_kafka import Message

from fabriclog.log.kafka import topics as kafka_topics
from fabriclog.log.kafka.cluster import KafkaCluster, Partition
from fabriclog.log.kafka.marks import MarkCache
from fabriclog.log.kafka.reader import RangeReader
from fabriclog.log.kafka.rounds import KafkaRounds
from fabriclog.log.kafka.schemas import SchemaStore
from fabriclog.log.kafka.settings import KafkaSettings
from fabriclog.log.kafka.topics import ALL_TOPICS, ANNOUNCEMENTS, TopicInfo, partitions_of
from fabriclog.log.kafka.writer import BY_KEY, Outgoing, RecordWriter
from fabriclog.log.protocol import Batch, Mark, Offsets, Records, topic_of
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.errors import InvalidInput, LogDamaged, LogError, LogUnavailable
from fabriclog.schemas.header import reframe
from fabriclog.schemas.model import TOPICS

_logger = logging.getLogger("fabriclog")


class KafkaLog:
    """A log whose records are on Kafka brokers.

    Opening one needs no broker. With `create`, its first use creates the missing topics.
    """

    def __init__(self, settings: KafkaSettings, *, create: bool = False) -> None:
        self.location = settings.location
        self._create = create
        self._cluster = KafkaCluster(settings)
        self._reader = RangeReader(self._cluster)
        self._marks = MarkCache(self._cluster, self._reader)
        self._writer = RecordWriter(self._cluster)
        self._schemas = SchemaStore(self._cluster, self._reader, self._writer)
        self.codec = Codec(self._schemas.find, self._schemas.variants)
        self._write_lock = threading.RLock()
        self._written_topics: dict[str, TopicInfo] | None = None
        self._compacted: set[str] = set()
        self._has_warned = False

    def identity(self) -> dict[str, str]:
        return {name: topic.id for name, topic in self._topics().items()}

    def append(self, batches: Iterable[Batch]) -> None:
        # Whatever makes the batches may refuse an event, and must do so before any is sent.
        batches = [batch for batch in batches if len(batch.values)]
        with self._write_lock:
            try:
                control_partitions = self._prepare_writing()["control"].partitions
                self._writer.send([self._route(batch, control_partitions) for batch in batches])
            except LogError:
                self._written_topics = None
                raise

    def start(self) -> Offsets:
        return _named(self._cluster.starts(partitions_of(self._topics())))

    def end(self) -> Offsets:
        ends = self._cluster.ends_with_leaders(partitions_of(self._topics()))
        self._marks.note_leaders({key: end.leader_epoch for key, end in ends.items()})
        return _named({key: end.offset for key, end in ends.items()})

    def withheld(self) -> dict[str, int]:
        partitions = partitions_of(self._topics())
        # In this order, an ordinary write between the two questions does not look withheld.
        written = self._cluster.ends(partitions, committed=False)
        readable = self._cluster.ends(partitions)
        behind = {key: written[key] - readable[key] for key in partitions}
        return _named({key: count for key, count in behind.items() if count > 0})

    def read(
        self, start: Offsets, end: Offsets, topics: Collection[str] | None = None
    ) -> Iterator[Records]:
        ranges = {}
        for name, last in end.items():
            if (topics is None or topic_of(name) in topics) and start.get(name, 0) < last:
                ranges[_partition(name)] = (start.get(name, 0), last)
        if not ranges:
            return
        self._require_offsets(ranges)
        for partition, messages, next_offset in self._reader.read(ranges):
            yield Records(
                partition[0],
                _name(partition),
                pa.array(list(map(Message.value, messages)), pa.binary()),
                np.fromiter(map(Message.offset, messages), np.int64, len(messages)),
                next_offset,
                self._marks.see(partition, messages[-1]) if messages else None,
            )

    def marks(self, offsets: Mapping[str, int]) -> dict[str, Mark | None]:
        found = self._marks.find({_partition(name): at for name, at in offsets.items()})
        return {_name(partition): mark for partition, mark in found.items()}

    def rounds(self) -> KafkaRounds:
        return KafkaRounds(self._cluster, self._topics, self._release_clients)

    def check(self) -> list[str]:
        return kafka_topics.unsafe_settings(self._cluster, self._all_topics())

    def write_compacted(self, name: str, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Write keys and values to the compacted topic `PREFIX.name`, creating it if need be.

        A value of None is a tombstone. Returns once all are durable.
        """
        if name in ALL_TOPICS:
            raise InvalidInput(f"{name} is a topic of the log itself, and cannot be compacted")
        if name not in self._compacted:
            kafka_topics.ensure(self._cluster, [name], compact=True)
        self._compacted.discard(name)
        self._writer.send([Outgoing(name, records)])
        self._compacted.add(name)

    def read_compacted(self, name: str) -> dict[bytes, bytes]:
        """The last value of each key of `PREFIX.name` that has one. Empty without the topic."""
        latest = {}
        if partitions := partitions_of(kafka_topics.find(self._cluster, [name])):
            for fetched in self._reader.read(self._cluster.bounds(partitions)):
                latest.update({message.key(): message.value() for message in fetched.messages})
        return {key: value for key, value in latest.items() if key and value is not None}

    def close(self) -> None:
        self._writer.close()
        self._release_clients()

    def _release_clients(self) -> None:
        """Close all but the writer until they are needed. Each has threads that wake every second."""
        self._reader.close()
        self._cluster.close()

    def _all_topics(self) -> dict[str, TopicInfo]:
        get = kafka_topics.ensure if self._create else kafka_topics.require
        return get(self._cluster, ALL_TOPICS)

    def _topics(self) -> dict[str, TopicInfo]:
        found = self._all_topics()
        return {name: found[name] for name in TOPICS}

    def _prepare_writing(self) -> dict[str, TopicInfo]:
        if self._written_topics is None:
            self._written_topics = self._all_topics()
            self._schemas.forget()
        if not self._has_warned:
            self._has_warned = True
            try:
                problems = kafka_topics.unsafe_settings(self._cluster, self._written_topics)
            except LogUnavailable as error:
                # The right to write does not include the right to see settings.
                problems = [f"the topics' settings were not checked: {error}"]
            for problem in problems:
                _logger.warning("%s", problem)
        return self._written_topics

    def _route(self, batch: Batch, control_partitions: int) -> Outgoing:
        """Store a batch's schemas, frame its records for this log, and choose their partition."""
        schemas = self.codec.writer_schemas(batch.values)
        headers = {old: self._schemas.keep(batch.topic, text) for old, text in schemas.items()}
        partition = BY_KEY
        if batch.topic == ANNOUNCEMENTS[0]:
            partition = ANNOUNCEMENTS[1] if batch.announces else control_partitions - 1
        records = _pairs(batch.keys.cast(pa.binary()), reframe(batch.values, headers))
        return Outgoing(batch.topic, records, partition)

    def _require_offsets(self, ranges: dict[Partition, tuple[int, int]]) -> None:
        """Raise `LogDamaged` unless the brokers have all of these ranges."""
        existing = ranges.keys() & set(partitions_of(self._topics()))
        bounds = self._cluster.bounds(existing) if existing else {}
        for partition, (start, end) in ranges.items():
            first, last = bounds.get(partition, (0, 0))
            if start < first or last < end:
                low, high = (start, min(first, end)) if start < first else (max(last, start), end)
                raise LogDamaged(
                    f"the log {self.location} does not have {_name(partition)} offsets "
                    f"{low}..{high - 1}"
                )


def _pairs(keys: pa.Array, values: pa.Array) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Keys with their values, converted a slice at a time so that an append is not held twice."""
    for first in range(0, len(values), step := 10_000):
        part = slice(first, first + step)
        yield from zip(keys[part].to_pylist(), values[part].to_pylist(), strict=True)


def _name(partition: Partition) -> str:
    return f"{partition[0]}/{partition[1]}"


def _partition(name: str) -> Partition:
    topic, _, number = name.partition("/")
    return topic, int(number)


def _named(offsets: dict[Partition, int]) -> Offsets:
    return {_name(partition): offset for partition, offset in offsets.items()}
