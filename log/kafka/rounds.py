"""Follows the partition that holds the round announcements."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import pyarrow as pa
from confluent_kafka import Consumer, IsolationLevel, KafkaError
from confluent_kafka.admin import OffsetSpec

from fabriclog.log.kafka.cluster import KafkaCluster
from fabriclog.log.kafka.topics import ANNOUNCEMENTS
from fabriclog.schemas.errors import LogError

_ACTION = "cannot read its round announcements"
_RECENT_ANNOUNCEMENTS = 16
_PROBE_EVERY_SECONDS = 0.5
_PROBE_TIMEOUT_SECONDS = 2
_NOTHING = pa.array([], pa.binary())


class KafkaRounds:
    """The `RoundFeed` of a Kafka log.

    A consumer cannot tell a quiet partition from a lost connection, so the feed also probes: it
    keeps asking the leader for the partition's end. Only the first poll waits for the brokers, and
    the first after a rest. Later ones look at the answer to the last probe.
    """

    def __init__(
        self, cluster: KafkaCluster, prepare: Callable[[], object], release: Callable[[], None]
    ) -> None:
        self._cluster = cluster
        self._prepare, self._release = prepare, release
        self._consumer: Consumer | None = None
        self._errors: list[KafkaError] = []
        self._next_offset = 0
        self._probed_end = 0
        self._probe: Future[Any] | None = None
        self._probed_at = 0.0
        self._failure: LogError | None = None
        self._is_resting = self._is_assigned = False

    def poll(self) -> pa.Array:
        try:
            with self._cluster.translate_errors(_ACTION):
                if self._consumer is not None and self._is_resting:
                    return pa.array(self._wake(self._consumer), pa.binary())
                if self._consumer is not None:
                    if not self._is_assigned:
                        self._assign(self._consumer)
                    values = self._take(self._consumer, 0)
                    self._check_leader()
                    return pa.array(values, pa.binary()) if values else _NOTHING
                if self._failure is None or self._brokers_are_back():
                    return pa.array(self._connect(), pa.binary())
        except LogError as error:
            self.close()
            self._failure, self._probe = error, None
        raise type(self._failure)(*self._failure.args)

    def rest(self) -> None:
        if self._consumer is not None and self._is_assigned:
            with self._cluster.translate_errors(_ACTION):
                self._consumer.unassign()
        self._is_resting, self._is_assigned = True, False
        self._release()

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _connect(self) -> list[bytes]:
        """Start a consumer and catch up, so that a producer that is back knows the round."""
        self._prepare()
        first, end = self._cluster.bounds([ANNOUNCEMENTS])[ANNOUNCEMENTS]
        self._next_offset = max(first, end - _RECENT_ANNOUNCEMENTS)
        self._errors = []
        self._consumer = self._cluster.consumer({"error_cb": self._errors.append})
        self._assign(self._consumer)
        return self._catch_up(self._consumer, end)

    def _wake(self, consumer: Consumer) -> list[bytes]:
        """Ask where the partition ends, and fetch only if it has grown."""
        # A connection may have been closed meanwhile, and the answer shows if it is back.
        consumer.poll(0)
        self._errors.clear()
        address = self._cluster.address(ANNOUNCEMENTS)
        if (bounds := consumer.get_watermark_offsets(address, _PROBE_TIMEOUT_SECONDS)) is None:
            raise self._unavailable("the broker does not answer")
        if (end := bounds[1]) != self._next_offset:
            self._next_offset = max(min(self._next_offset, end), end - _RECENT_ANNOUNCEMENTS)
            self._assign(consumer)
        return self._catch_up(consumer, end)

    def _assign(self, consumer: Consumer) -> None:
        consumer.assign([self._cluster.address(ANNOUNCEMENTS, self._next_offset)])
        self._is_assigned = True

    def _catch_up(self, consumer: Consumer, end: int) -> list[bytes]:
        values: list[bytes] = []
        deadline = time.monotonic() + self._cluster.timeout_seconds
        while self._next_offset < end:
            if time.monotonic() > deadline:
                raise self._unavailable("the latest announcements do not arrive")
            values += self._take(consumer, 0.002)
        self._is_resting = False
        self._probe, self._probed_end, self._probed_at = None, end, time.monotonic()
        return values

    def _take(self, consumer: Consumer, seconds: float) -> list[bytes]:
        values = []
        for message in consumer.consume(10_000, seconds):
            if (error := message.error()) is None:
                values.append(message.value() or b"")
            elif error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                # The client looks up its group, which it never joins.
                continue
            elif error.code() != KafkaError._PARTITION_EOF:
                raise self._unavailable(error.str())
            self._next_offset = (message.offset() or 0) + (error is None)
        while self._errors:
            if (error := self._errors.pop()).code() == KafkaError._ALL_BROKERS_DOWN:
                raise self._unavailable(error.str())
        return values

    def _check_leader(self) -> None:
        """Send or check a probe. Raises if it is overdue, or shows records that never came."""
        now = time.monotonic()
        if self._probe is not None:
            # A request that times out is reported as a success with a negative offset.
            if self._probe.done() and (end := self._probe.result().offset) >= 0:
                self._probed_end, self._probe = end, None
            elif now - self._probed_at > _PROBE_TIMEOUT_SECONDS:
                raise self._unavailable("the broker does not answer")
        elif self._next_offset < self._probed_end:
            if now - self._probed_at > self._cluster.timeout_seconds:
                raise self._unavailable("announcements that the broker has do not arrive")
        elif now - self._probed_at > _PROBE_EVERY_SECONDS:
            (self._probe,) = self._cluster.admin.list_offsets(
                {self._cluster.address(ANNOUNCEMENTS): OffsetSpec.latest()},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=_PROBE_TIMEOUT_SECONDS,
            ).values()
            self._probed_at = now

    def _brokers_are_back(self) -> bool:
        if self._probe is not None and self._probe.done() and self._probe.exception() is None:
            return True
        if self._probe is None or time.monotonic() - self._probed_at > _PROBE_TIMEOUT_SECONDS:
            self._probed_at = time.monotonic()
            self._probe = self._cluster.admin.describe_cluster(
                request_timeout=_PROBE_TIMEOUT_SECONDS
            )
        return False

    def _unavailable(self, cause: str) -> LogError:
        return self._cluster.unavailable(_ACTION, cause)
