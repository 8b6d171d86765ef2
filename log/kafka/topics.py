"""Finds and creates the Kafka topics of one log, and checks their settings."""

import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from fabriclog.log.kafka.cluster import KafkaCluster, Partition
from fabriclog.log.kafka.settings import EXPIRING_TOPICS
from fabriclog.log.protocol import FORMAT_VERSION, NewerLog
from fabriclog.schemas.errors import LogDamaged, LogUnavailable
from fabriclog.schemas.model import EVENT_BYTES_MAX, TOPICS

SCHEMAS = "schemas"
ALL_TOPICS = (*TOPICS, SCHEMAS)
ANNOUNCEMENTS: Partition = ("control", 0)

_UNCLEAN_ELECTION = "unclean.leader.election.enable"
# The control topic has one partition for round announcements, and one for all else.
_FIXED_PARTITIONS = {"control": 2, SCHEMAS: 1}
# A release that changes the format first creates an empty topic for each step.
_NEXT_FORMAT = f"format-{FORMAT_VERSION + 1}"
_RECORD_BYTES_MAX = EVENT_BYTES_MAX + 100_000


class TopicInfo(NamedTuple):
    """What the brokers say of a topic. `replicas` is the fewest that any partition has."""

    id: str
    partitions: int
    replicas: int


def find(cluster: KafkaCluster, topics: Collection[str]) -> dict[str, TopicInfo]:
    """Those of the topics that exist."""
    names = {cluster.settings.topic_name(topic): topic for topic in (*topics, _NEXT_FORMAT)}

    def request() -> dict[str, TopicInfo]:
        found = {}
        answers = cluster.admin.describe_topics(
            TopicCollection(list(names)), request_timeout=cluster.timeout_seconds
        )
        for name, answer in answers.items():
            try:
                topic = cluster.wait(answer)
            except KafkaException as error:
                # Rights that were given topic by topic do not cover the marker.
                code = error.args[0].code()
                is_hidden = code == KafkaError.TOPIC_AUTHORIZATION_FAILED
                if code != KafkaError.UNKNOWN_TOPIC_OR_PART and not (
                    is_hidden and names[name] == _NEXT_FORMAT
                ):
                    raise
            else:
                replicas = min(len(partition.replicas) for partition in topic.partitions)
                found[names[name]] = TopicInfo(str(topic.topic_id), len(topic.partitions), replicas)
        return found

    if _NEXT_FORMAT in (existing := cluster.retry("cannot list its topics", request)):
        raise NewerLog(cluster.settings.location, FORMAT_VERSION + 1)
    return existing


def require(cluster: KafkaCluster, topics: Collection[str]) -> dict[str, TopicInfo]:
    """All of the topics, or an error that says which are missing."""
    found = find(cluster, topics)
    if not found:
        raise LogUnavailable(
            f"the log {cluster.settings.location} does not exist: the brokers have no topic "
            f"{cluster.settings.topic_name(next(iter(topics)))}. Check the prefix, or append first"
        )
    # A writer may be creating them just now.
    return _wait_for_topics(cluster, topics, found, cluster.timeout_seconds)


def ensure(
    cluster: KafkaCluster, topics: Collection[str], *, compact: bool = False
) -> dict[str, TopicInfo]:
    """Create those that are missing. Several processes may do so at once."""
    found = find(cluster, topics)
    if len(found) == len(topics):
        return found
    replicas = cluster.settings.replication or min(cluster.ping(), 3)

    def create(without: Collection[str] = ()) -> None:
        wanted = [
            _new(cluster, topic, replicas, compact, without)
            for topic in topics
            if topic not in found
        ]
        answers = cluster.admin.create_topics(wanted, request_timeout=cluster.timeout_seconds)
        for answer in answers.values():
            try:
                cluster.wait(answer)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def request() -> None:
        try:
            create()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.POLICY_VIOLATION:
                raise
            # Managed clusters keep this setting to themselves. `verify` reports an unsafe value.
            create(without=[_UNCLEAN_ELECTION])

    cluster.retry("cannot create its topics", request)
    found = _wait_for_topics(cluster, topics, find(cluster, topics), cluster.election_seconds)
    # Once each partition answers for its offsets, it also takes writes.
    cluster.bounds(partitions_of(found))
    return found


def partitions_of(topics: dict[str, TopicInfo]) -> list[Partition]:
    return [(name, number) for name, topic in topics.items() for number in range(topic.partitions)]


def unsafe_settings(cluster: KafkaCluster, topics: dict[str, TopicInfo]) -> list[str]:
    """A sentence for each setting of these topics that could lose or refuse events."""
    brokers = cluster.ping()
    names = {cluster.settings.topic_name(topic): topic for topic in topics}

    def request() -> list[str]:
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        answers = cluster.admin.describe_configs(resources, request_timeout=cluster.timeout_seconds)
        problems = []
        for resource, answer in answers.items():
            name = names[resource.name]
            config = {key: entry.value for key, entry in cluster.wait(answer).items()}
            wanted_ms = cluster.settings.retention_ms.get(name)
            for problem in _unsafe_in(name, topics[name], config, brokers, wanted_ms):
                problems.append(f"the topic {resource.name} has {problem}")
        return sorted(problems)

    return cluster.retry("cannot read the settings of its topics", request)


def _wait_for_topics(
    cluster: KafkaCluster, topics: Collection[str], found: dict[str, TopicInfo], seconds: float
) -> dict[str, TopicInfo]:
    deadline = time.monotonic() + seconds
    while missing := [topic for topic in topics if topic not in found]:
        if time.monotonic() > deadline:
            names = ", ".join(map(cluster.settings.topic_name, missing))
            raise LogDamaged(f"the log {cluster.settings.location} lacks the topic {names}")
        time.sleep(0.1)
        found = find(cluster, topics)
    return found


def _new(
    cluster: KafkaCluster, topic: str, replicas: int, compact: bool, without: Collection[str]
) -> NewTopic:
    settings = cluster.settings
    config = {
        "message.timestamp.type": "LogAppendTime",
        "cleanup.policy": "compact" if compact else "delete",
        "retention.ms": str(settings.retention_ms.get(topic, -1)),
        "retention.bytes": "-1",
        "min.insync.replicas": "2" if replicas >= 3 else "1",
        _UNCLEAN_ELECTION: "false",
        "max.message.bytes": str(_RECORD_BYTES_MAX * 2),
    }
    return NewTopic(
        settings.topic_name(topic),
        num_partitions=_FIXED_PARTITIONS.get(topic, settings.partitions),
        replication_factor=replicas,
        config={key: value for key, value in config.items() if key not in without},
    )


def _unsafe_in(
    name: str,
    topic: TopicInfo,
    config: dict[str, str],
    brokers: int,
    wanted_retention_ms: int | None,
) -> Iterator[str]:
    def unsafe(key: str, harm: str, safe: object) -> str:
        return f"{key}={config[key]}, so {harm}: set it to {safe}"

    if config.get("message.timestamp.type", "LogAppendTime") != "LogAppendTime":
        harm = "a writer's wrong clock gets its events refused or expired"
        yield unsafe("message.timestamp.type", harm, "LogAppendTime")
    if "compact" in config.get("cleanup.policy", ""):
        yield unsafe("cleanup.policy", "events that share a key are deleted", "delete")
    for key in ("retention.ms", "retention.bytes"):
        if name not in EXPIRING_TOPICS and int(config.get(key, -1)) >= 0:
            yield unsafe(key, "old events are deleted", -1)
    if wanted_retention_ms and int(config.get("retention.ms", 0)) not in (0, wanted_retention_ms):
        harm = f"{name}_retention, which applies to new topics, has no effect"
        yield unsafe("retention.ms", harm, wanted_retention_ms)
    if config.get(_UNCLEAN_ELECTION) == "true":
        harm = "a failover can lose acknowledged events"
        yield unsafe(_UNCLEAN_ELECTION, harm, "false")
    if topic.replicas >= 3 and config.get("min.insync.replicas") == "1":
        yield unsafe("min.insync.replicas", "an acknowledged event may have only one copy", 2)
    if int(config.get("max.message.bytes", _RECORD_BYTES_MAX)) < _RECORD_BYTES_MAX:
        yield unsafe("max.message.bytes", "large events are refused", _RECORD_BYTES_MAX)
    if topic.replicas == 1 < brokers:
        yield f"one replica among {brokers} brokers, so one lost disk loses events: add replicas"
    if topic.replicas == 2 < brokers:
        yield f"two replicas among {brokers} brokers, so an acknowledged event may have one copy: add a third"
    if name == "control" and topic.partitions < 2:
        yield "one partition, so each producer reads every control event: give it two"
