"""Reads given ranges of offsets, and stops at their ends."""

import threading
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, compress, count, groupby, pairwise, repeat
from operator import is_not
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from fabriclog.log.kafka.cluster import KafkaCluster, Partition
from fabriclog.schemas.errors import LogDamaged

_READ_BYTES = 4 << 20
_HELD_BYTES_MAX = 32 << 20
_CONSUME_RECORDS = 5000
_CONSUME_SECONDS = 0.01
_QUIET_SECONDS = 1
_DAMAGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._BAD_MSG, KafkaError._LOG_TRUNCATION)


class Fetched(NamedTuple):
    """Consecutive messages of one partition, and the offset at which reading goes on."""

    partition: Partition
    messages: list[Message]
    next_offset: int


@dataclass
class _Range:
    """The offsets still wanted from one partition, and the messages not yet handed on."""

    partition: Partition
    next_offset: int
    end: int
    size: int = 0
    messages: list[Message] = field(default_factory=list)

    def add(self, run: list[Message]) -> Iterator[Fetched]:
        """Take in those of its messages that are wanted, and yield each piece that fills up."""
        first, last = (bisect_left(run, mark, key=_offset) for mark in (self.next_offset, self.end))
        sizes = [0, *accumulate(map(len, run))]
        while first < last:
            stop = bisect_left(sizes, sizes[first] + _READ_BYTES - self.size, first + 1, last)
            self.messages += run[first:stop]
            self.size += sizes[stop] - sizes[first]
            self.next_offset, first = _offset(run[stop - 1]) + 1, stop
            if self.size >= _READ_BYTES:
                yield self.take()

    def take(self) -> Fetched:
        messages, self.messages, self.size = self.messages, [], 0
        return Fetched(self.partition, messages, min(self.next_offset, self.end))


class RangeReader:
    """Reads ranges of offsets. It keeps one idle consumer, as a follower reads little and often."""

    def __init__(self, cluster: KafkaCluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._idle: Consumer | None = None

    def read(self, ranges: Mapping[Partition, tuple[int, int]]) -> Iterator[Fetched]:
        wanted = [_Range(key, start, end) for key, (start, end) in ranges.items() if start < end]
        if not wanted:
            return
        consumer = self._swap(None) or self._cluster.consumer({"fetch.wait.max.ms": 10})
        try:
            with self._cluster.translate_errors("cannot read"):
                yield from self._consume(consumer, wanted)
        except BaseException:
            consumer.close()
            raise
        if (spare := self._swap(consumer)) is not None:
            spare.close()

    def close(self) -> None:
        if (idle := self._swap(None)) is not None:
            idle.close()

    def _swap(self, consumer: Consumer | None) -> Consumer | None:
        with self._lock:
            idle, self._idle = self._idle, consumer
        return idle

    def _consume(self, consumer: Consumer, wanted: list[_Range]) -> Iterator[Fetched]:
        cluster = self._cluster
        addresses = [cluster.address(each.partition, each.next_offset) for each in wanted]
        consumer.incremental_assign(addresses)
        unfinished: dict[tuple[str | None, int | None], _Range] = {
            (address.topic, address.partition): each
            for address, each in zip(addresses, wanted, strict=True)
        }
        heard = pinged = time.monotonic()
        while unfinished:
            before = sum(each.next_offset for each in wanted)
            yield from self._distribute(
                consumer.consume(_CONSUME_RECORDS, _CONSUME_SECONDS), unfinished
            )
            held = sum(each.size for each in unfinished.values())
            for key, each in list(unfinished.items()):
                if finished := each.next_offset >= each.end:
                    consumer.incremental_unassign([cluster.address(each.partition)])
                    del unfinished[key]
                if finished or (each.size and held > _HELD_BYTES_MAX):
                    yield each.take()
            now = time.monotonic()
            if sum(each.next_offset for each in wanted) > before:
                heard = pinged = now
            elif now - heard > cluster.election_seconds:
                names = ", ".join(f"{topic}/{number}" for topic, number in unfinished)
                raise cluster.unavailable("cannot read", f"no records come from {names}")
            elif now - pinged > _QUIET_SECONDS:
                cluster.ping()
                pinged = time.monotonic()

    def _distribute(
        self, messages: list[Message], unfinished: dict[tuple[str | None, int | None], _Range]
    ) -> Iterator[Fetched]:
        """Give the messages to their ranges, and yield those that fill up."""
        for error, run in _runs(messages):
            each = unfinished.get((run[0].topic(), run[0].partition()))
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                self._raise_unless_transient(error, each)
            elif each is not None:
                # Markers and aborted records are never delivered. So a range may end with the
                # notice that its partition does, or with a record that lies beyond it.
                if error is None:
                    yield from each.add(run)
                each.next_offset = max(each.next_offset, _offset(run[-1]) + (error is None))

    def _raise_unless_transient(self, error: KafkaError, affected: _Range | None) -> None:
        if error.code() in _DAMAGE and affected is not None:
            topic, number = affected.partition
            raise LogDamaged(
                f"the log {self._cluster.settings.location} has lost or changed records of "
                f"{topic}/{number} from offset {affected.next_offset}: {error.str()}"
            )
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED or error.fatal():
            raise KafkaException(error)


def _runs(messages: list[Message]) -> Iterator[tuple[KafkaError | None, list[Message]]]:
    """Each error alone, and between them stretches of one partition, with no Python loop."""
    # The client's errors fail when compared with None, so `groupby` cannot be given them.
    are_errors = map(is_not, map(Message.error, messages), repeat(None))
    for before, at in pairwise([-1, *compress(count(), are_errors), len(messages)]):
        for _, of_topic in groupby(messages[before + 1 : at], Message.topic):
            for _, run in groupby(of_topic, Message.partition):
                yield None, list(run)
        if at < len(messages):
            yield messages[at].error(), [messages[at]]


def _offset(message: Message) -> int:
    return message.offset() or 0
