"""Confluent's framing, with a real registry, a real broker and other people's clients."""

import base64
import json
import subprocess
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from fabriclog.log.open_log import open_log
from fabriclog.operations.copy import copy_log
from fabriclog.schemas.errors import LogDamaged, LogUnavailable
from fabriclog.schemas.header import confluent_header
from fabriclog.schemas.model import TOPICS, schema_text
from fabriclog.schemas.registry import Registry
from support.kafka import Topics
from support.logs import (
    ONE_OF_EACH_TOPIC,
    append,
    append_raw,
    avro_body,
    event,
    faults,
    optional,
    raw_values,
    read_events,
    schema_with,
)
from support.paths import ROOT
from support.registry import free_port, running_registry

pytestmark = pytest.mark.xdist_group("registry")

NEWER = schema_with("faults", optional("ticket", "string"))
# The client's default asks for associations, which this registry does not have.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as url:
        yield url


@pytest.fixture
def opener(kafka_url):
    with ExitStack() as stack:
        yield lambda registry="": stack.enter_context(
            closing(open_log(Path(), f"{kafka_url}?registry={registry}", create=True))
        )


@pytest.fixture
def topics(kafka_url):
    return Topics(kafka_url)


@pytest.fixture
def official(registry):
    with SchemaRegistryClient({"url": registry}) as client:
        yield client


def context(topics):
    return SerializationContext(topics.name("faults"), MessageField.VALUE)


def write_as_a_stranger(topics, official, record):
    serialize = AvroSerializer(official, NEWER, conf=BY_TOPIC)
    topics.produce("faults", [serialize({**record, "ticket": "T-1"}, context(topics))])


def test_confluents_deserializer_reads_our_records(opener, registry, official, topics):
    append(log := opener(registry), faults(1, 1))
    (value,) = raw_values(log)
    record = AvroDeserializer(official, conf=BY_TOPIC)(value, context(topics))
    assert event(1).items() <= record.items()
    subject = f"{topics.name('faults')}-value"
    assert official.get_compatibility(subject) == "FULL_TRANSITIVE"
    append(opener(registry), faults(2, 2))
    assert len(official.get_versions(subject)) == 1


def test_a_reader_needs_no_registry_for_our_records(opener, registry):
    append(opener(registry), ONE_OF_EACH_TOPIC)
    append(opener(), faults(9, 9))
    assert {value[0] for value in raw_values(opener())} == {0, 0xC3}
    assert read_events(opener()) == ONE_OF_EACH_TOPIC + faults(9, 9)


def test_a_strangers_newer_schema_comes_from_the_registry(opener, registry, official, topics):
    append(log := opener(registry), faults(1, 1))
    write_as_a_stranger(topics, official, event(2))
    assert read_events(log) == faults(1, 2)
    with pytest.raises(LogUnavailable, match=r"schema registry .* out of reach"):
        read_events(opener(f"http://127.0.0.1:{free_port()}"))
    with pytest.raises(LogUnavailable, match="status 404"):
        read_events(opener(f"{registry}/wrong"))


def test_an_id_that_the_registry_lacks_is_a_reject(opener, registry):
    append_raw(log := opener(registry), "faults", [confluent_header(987_654) + b"body"])
    (records,) = log.read({}, log.end())
    assert "id 987654" in log.codec.decode("faults", records.values).rejects[0]


def test_nothing_is_written_while_the_registry_is_away(opener):
    log = opener(f"http://me:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(LogUnavailable, match="out of reach") as failure:
        append(log, faults(1, 1))
    assert "hunter2" not in str(failure.value)
    assert raw_values(log) == []


def test_an_incompatible_schema_is_refused_by_the_registry(opener, registry):
    append(log := opener(registry), faults(1, 1))
    header = log.codec.learn(schema_with("faults", {"name": "new", "type": "long"}))
    with pytest.raises(LogUnavailable, match="status 409"):
        append_raw(log, "faults", [header + b"body"])


def test_a_registry_with_other_ids_than_the_logs_is_refused(opener, registry, topics):
    schema_id = Registry(registry).register("elsewhere-value", schema_text("faults"))
    (log := opener(registry)).identity()
    topics.produce("schemas", [NEWER], key=confluent_header(schema_id))
    with pytest.raises(LogDamaged, match=f"schema id {schema_id}"):
        append(log, faults(1, 1))


def test_a_copy_carries_a_strangers_schema(opener, registry, official, topics, kafka_url, tmp_path):
    append(opener(registry), faults(1, 1))
    write_as_a_stranger(topics, official, event(2))
    assert copy_log(f"{kafka_url}?registry={registry}", tmp_path).events == 2
    with closing(open_log(tmp_path)) as copy:
        assert read_events(copy) == faults(1, 2)
        assert sum(b"T-1" in value for value in raw_values(copy)) == 1


def test_credentials_are_sent_and_never_shown():
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(base64.b64decode(self.headers["Authorization"].split()[1]).decode())
            self.send_response(401)
            self.end_headers()
            self.wfile.write(json.dumps({"message": f"bad login {logins[-1]}"}).encode())

    logins = []
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(LogUnavailable, match="check the credentials") as failure:
            Registry(f"http://me:hunter%2F2@127.0.0.1:{server.server_port}").schema(1)
    assert logins == ["me:hunter/2"]
    assert "hunter" not in str(failure.value)


def test_the_java_example_decodes_every_topic_and_framing(opener, registry, topics, tmp_path):
    append(opener(), ONE_OF_EACH_TOPIC)
    append(opener(registry), faults(9, 9))
    log = opener()
    append_raw(log, "faults", [log.codec.learn(NEWER) + avro_body(NEWER, event(10)), b"garbage"])

    example, classpath = ROOT / "examples" / "java-consumer", tmp_path / "classpath"
    goal = ["dependency:build-classpath", f"-Dmdep.outputFile={classpath}"]
    subprocess.run(["mvn", "-B", "-q", "-f", example, *goal], check=True)
    java = ["java", "-Xmx256m", "-cp", classpath.read_text(), example / "PrintEvents.java"]
    arguments = [topics.brokers, topics.prefix, ROOT / "schemas" / "avro", *TOPICS]
    done = subprocess.run([*java, *arguments], capture_output=True, encoding="utf-8", timeout=180)
    assert done.returncode == 0, done.stderr

    def given(record):
        fields = {name: value for name, value in record.items() if value not in (None, [], {})}
        if "claims" in fields:
            fields["claims"] = [given(claim) for claim in fields["claims"]]
        return {name: value for name, value in fields.items() if value is not False}

    printed = [given(json.loads(line)) for line in done.stdout.splitlines()]
    assert sorted(printed, key=lambda each: each["seq"]) == ONE_OF_EACH_TOPIC + faults(9, 10)
    assert done.stderr.count("skipped faults/") == 1
