"""Connects to the brokers: client settings, bounded waiting, and errors free of secrets."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ListOffsetsResultInfo, OffsetSpec

from fabriclog.log.kafka.settings import KafkaSettings
from fabriclog.schemas.errors import InvalidInput, LogUnavailable

Partition = tuple[str, int]
"""A topic by its name without the prefix, and a partition's number."""

_Result = TypeVar("_Result")
_logger = logging.getLogger("fabriclog")

# While some broker answers, a request waits this many timeouts for a leader to be elected.
_ELECTION_TIMEOUTS = 8

_DEFAULTS = {
    "client.id": "fabriclog",
    "reconnect.backoff.max.ms": "1000",
    "socket.keepalive.enable": "true",
    "socket.nagle.disable": "true",
    "enable.metrics.push": "false",
}
_CONSUMER_DEFAULTS = {"group.id": "fabriclog", "fetch.queue.backoff.ms": "10"}
# Any other value of these would lose or hide events, so a properties file cannot change them.
_FIXED = {"allow.auto.create.topics": "false"}
_PRODUCER_FIXED = {
    "delivery.report.only.error": True,
    "enable.idempotence": "true",
    "acks": "all",
    "partitioner": "murmur2_random",
}
_CONSUMER_FIXED = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "check.crcs": "true",
}
_ALIASES = {
    "request.required.acks": "acks",
    "metadata.broker.list": "bootstrap.servers",
    "compression.codec": "compression.type",
}
_PERMANENT_ERRORS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
)


class _ClientLog:
    """Hears librdkafka's log lines and errors, which it would otherwise print."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self.last_error = ""
        self.errors = 0

    def log(self, _level: int, template: str, *arguments: object) -> None:
        _logger.debug("librdkafka: %s", self._settings.redact(template % arguments))

    def error(self, error: KafkaError) -> None:
        self.errors += 1
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()


class KafkaCluster:
    """Makes the Kafka clients of one log, and runs its admin requests. It connects on first use."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.timeout_seconds = settings.timeout_seconds
        self.election_seconds = _ELECTION_TIMEOUTS * settings.timeout_seconds
        self._client_log = _ClientLog(settings)
        self._given = {
            _ALIASES.get(name, name): value for name, value in settings.properties.items()
        }
        for name, fixed in (_FIXED | _PRODUCER_FIXED | _CONSUMER_FIXED).items():
            given = str(self._given.pop(name, fixed)).lower()
            if given != str(fixed).lower() and (name, given) != ("acks", "-1"):
                _logger.warning("the Kafka property %s is ignored: it is always %s", name, fixed)
        self._admin: AdminClient | None = self._client(AdminClient, {}, {})

    @property
    def admin(self) -> AdminClient:
        if (admin := self._admin) is None:
            admin = self._admin = self._client(AdminClient, {}, {})
        admin.poll(0)
        return admin

    @property
    def disconnects(self) -> int:
        """A number that rises whenever a client loses a broker."""
        self.admin.poll(0)
        return self._client_log.errors

    def producer(self) -> Producer:
        defaults = {
            "compression.type": "lz4",
            "message.timeout.ms": int(self.election_seconds * 1000),
            "topic.metadata.propagation.max.ms": int(self.timeout_seconds * 1000),
        }
        producer = self._client(Producer, defaults, _PRODUCER_FIXED)
        # Until it has spoken to a broker, it asks for its producer id only twice a second.
        producer.list_topics(self.settings.topic_name("control"), timeout=self.timeout_seconds)
        return producer

    def consumer(self, overrides: dict[str, Any]) -> Consumer:
        """A new consumer. It joins no group and commits nothing, as readers store their offsets."""
        return self._client(Consumer, _CONSUMER_DEFAULTS, _CONSUMER_FIXED | overrides)

    def ping(self) -> int:
        """How many brokers there are, or `LogUnavailable` if none answers in time."""
        try:
            metadata = self.admin.list_topics(
                self.settings.topic_name("control"), timeout=self.timeout_seconds
            )
        except KafkaException as error:
            self.admin.poll(0)
            cause = self._client_log.last_error or error.args[0].str()
            raise self.unavailable("no broker answers", cause) from None
        self._client_log.last_error = ""
        return len(metadata.brokers)

    def retry(self, action: str, request: Callable[[], _Result]) -> _Result:
        """Run a request, and repeat it while the brokers answer but are electing leaders."""
        deadline = time.monotonic() + self.election_seconds
        while True:
            self.ping()
            with self.translate_errors(action):
                try:
                    return request()
                except KafkaException as error:
                    if error.args[0].code() in _PERMANENT_ERRORS or time.monotonic() > deadline:
                        raise
            time.sleep(0.1)

    def wait(self, answer: Future[_Result]) -> _Result:
        try:
            return answer.result(self.timeout_seconds)
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None

    def starts(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        found = self._offsets(partitions, OffsetSpec.earliest(), committed=True)
        return {partition: answer.offset for partition, answer in found.items()}

    def ends(
        self, partitions: Collection[Partition], *, committed: bool = True
    ) -> dict[Partition, int]:
        found = self.ends_with_leaders(partitions, committed=committed)
        return {partition: answer.offset for partition, answer in found.items()}

    def ends_with_leaders(
        self, partitions: Collection[Partition], *, committed: bool = True
    ) -> dict[Partition, ListOffsetsResultInfo]:
        return self._offsets(partitions, OffsetSpec.latest(), committed=committed)

    def _offsets(
        self, partitions: Collection[Partition], which: OffsetSpec, *, committed: bool
    ) -> dict[Partition, ListOffsetsResultInfo]:
        def request() -> dict[Partition, ListOffsetsResultInfo]:
            answers = self.admin.list_offsets(
                {self.address(partition): which for partition in partitions},
                isolation_level=(
                    IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
                ),
                request_timeout=self.timeout_seconds,
            )
            found = {key: self.wait(answers[self.address(key)]) for key in partitions}
            # A request that times out is reported as a success with a negative offset.
            if any(answer.offset < 0 for answer in found.values()):
                raise KafkaException(KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))
            return found

        return self.retry("cannot find its offsets", request)

    def bounds(self, partitions: Collection[Partition]) -> dict[Partition, tuple[int, int]]:
        """The first offset of each partition, and the one after its last readable record."""
        first, last = self.starts(partitions), self.ends(partitions)
        return {partition: (first[partition], last[partition]) for partition in partitions}

    def address(self, partition: Partition, offset: int = -1) -> TopicPartition:
        return TopicPartition(self.settings.topic_name(partition[0]), partition[1], offset)

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            # The original is not chained, as a traceback would show it unredacted.
            raise self.unavailable(action, error.args[0].str()) from None

    def unavailable(self, action: str, cause: str) -> LogUnavailable:
        cause = self.settings.redact(cause)
        return LogUnavailable(f"cannot use the log {self.settings.location}: {action}: {cause}")

    def close(self) -> None:
        """Let go of the admin client. The next request makes another."""
        if self._admin is not None:
            # A broker may be replaced while no client is there to notice.
            self._admin, self._client_log.errors = None, self._client_log.errors + 1

    def _client(
        self, kind: Callable[..., _Result], defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> _Result:
        hooks = {"logger": self._client_log, "error_cb": self._client_log.error}
        brokers = {"bootstrap.servers": self.settings.brokers}
        try:
            return kind(_DEFAULTS | defaults | self._given | hooks | brokers | _FIXED | fixed)
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            cause = self.settings.redact(cause)
            raise InvalidInput(f"the Kafka properties are refused: {cause}") from None
