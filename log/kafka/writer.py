"""Sends records, and waits for the delivery report of each."""

import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from fabriclog.log.kafka.cluster import KafkaCluster

BY_KEY = -1

_QUIET_SECONDS = 1


class Outgoing(NamedTuple):
    """Records to send to one topic."""

    topic: str
    records: Iterable[tuple[bytes | None, bytes | None]]
    """Each is a key and a value."""
    partition: int = BY_KEY


class RecordWriter:
    """Sends records through one idempotent Kafka producer, one call at a time."""

    def __init__(self, cluster: KafkaCluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._producer: Producer | None = None

    def send(self, parts: Iterable[Outgoing]) -> None:
        """Return once the brokers have acknowledged every record, or raise `LogUnavailable`."""
        with self._lock, self._cluster.translate_errors("cannot write"):
            if self._producer is None:
                self._producer = self._cluster.producer()
            delivery = _PendingSend(self._cluster, self._producer)
            try:
                for part in parts:
                    delivery.queue(part)
                delivery.finish()
            except BaseException:
                # A failed producer may stay failed, and must not send its leftovers later.
                producer, self._producer = self._producer, None
                producer.purge(blocking=False)
                producer.poll(0)
                raise

    def close(self) -> None:
        with self._lock:
            self._producer = None


class _PendingSend:
    """One call of `send`, from queueing its records until the last is acknowledged.

    A record leaves the producer's queue once its delivery report has been served. Only the reports
    of failures reach Python, as a call for each record would double the cost.
    """

    def __init__(self, cluster: KafkaCluster, producer: Producer) -> None:
        self._cluster = cluster
        self._producer = producer
        self._queued = 0
        self._error: KafkaError | None = None
        self._progress = (0, time.monotonic())

    def queue(self, part: Outgoing) -> None:
        name, partition = self._cluster.settings.topic_name(part.topic), part.partition
        produce, report = self._producer.produce, self._report
        for key, value in part.records:
            while True:
                try:
                    produce(name, value, key, partition, report)
                    break
                except BufferError:
                    self._producer.poll(0.05)
                    self._check()
            self._queued += 1

    def finish(self) -> None:
        while len(self._producer):
            self._producer.flush(0.1)
            self._check()
        self._raise_failure()

    def _report(self, error: KafkaError | None, _message: Message) -> None:
        if self._error is None:
            self._error = error

    def _raise_failure(self) -> None:
        if self._error is not None:
            raise KafkaException(self._error)

    def _check(self) -> None:
        """Raise if a record failed, or if nothing moves and no broker answers."""
        self._raise_failure()
        (reported, since), now = self._progress, self._queued - len(self._producer)
        if now <= reported:
            if time.monotonic() - since < _QUIET_SECONDS:
                return
            self._cluster.ping()
        self._progress = (now, time.monotonic())
