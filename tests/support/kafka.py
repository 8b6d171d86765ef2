"""Real Kafka brokers for tests, run by scripts/kafka."""

import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from support.programs import require_programs

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "kafka"


def require_java():
    require_programs("java", "mvn", install="Java 17 and Maven")


class Cluster:
    """The brokers of one data folder. They stop by themselves if the `owner` process dies."""

    def __init__(self, folder, owner=None):
        self.folder = Path(folder)
        self.owner = owner or os.getpid()
        self.address = None

    def up(self, *options):
        """Start the nodes that are not running."""
        require_java()
        self.address = self._script("up", "--owner", str(self.owner), *options).splitlines()[-1]
        return self

    def down(self):
        self._script("down", "--delete")

    def stop(self):
        """Stop the nodes, and keep their data for the next `up`."""
        self._script("down")

    def new_url(self):
        return f"kafka://{self.address}/t{uuid.uuid4().hex[:12]}"

    def signal(self, node, number=signal.SIGKILL):
        os.kill(int((self.folder / f"node-{node}" / "pid").read_text()), number)

    def _script(self, *arguments):
        command = [sys.executable, SCRIPT, *arguments, "--dir", self.folder]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            pytest.fail(f"scripts/kafka failed:\n{done.stderr}", pytrace=False)
        return done.stdout


class Topics:
    """A log's topics as an operator, or a program that knows nothing of fabriclog, sees them."""

    def __init__(self, url):
        self.brokers, self.prefix = url.partition("?")[0].split("/")[2:]
        self.settings = {"bootstrap.servers": self.brokers, "log_level": 0}
        self.admin = AdminClient(self.settings)

    def name(self, topic):
        return f"{self.prefix}.{topic}"

    def metadata(self):
        topics = self.admin.list_topics(timeout=30).topics
        mine = [name for name in topics if name.startswith(self.name(""))]
        return {name.removeprefix(self.name("")): topics[name] for name in mine}

    def create(self, topic, partitions=1, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        _wait(self.admin.create_topics([NewTopic(self.name(topic), partitions, config=config)]))
        wait_until(lambda: topic in self.metadata())

    def delete(self, topic):
        _wait(self.admin.delete_topics([self.name(topic)]))
        wait_until(lambda: topic not in self.metadata())

    def config(self, topic):
        resource = ConfigResource(ResourceType.TOPIC, self.name(topic))
        (entries,) = _wait(self.admin.describe_configs([resource]))
        return {key: entry.value for key, entry in entries.items()}

    def drop_before(self, topic, partition, offset):
        """Move the partition's start, as retention does."""
        _wait(self.admin.delete_records([TopicPartition(self.name(topic), partition, offset)]))

    def produce(self, topic, values, key=None, producer=None):
        """To the first partition."""
        if producer is None:
            producer = Producer(self.settings)
        for value in values:
            producer.produce(self.name(topic), value, key, partition=0)
        assert producer.flush(30) == 0

    def begin(self, topic, values):
        """Write in a transaction, and leave it open."""
        producer = Producer({**self.settings, "transactional.id": uuid.uuid4().hex})
        producer.init_transactions(60)
        producer.begin_transaction()
        self.produce(topic, values, producer=producer)
        return producer


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def _wait(futures):
    return [future.result(60) for future in futures.values()]
