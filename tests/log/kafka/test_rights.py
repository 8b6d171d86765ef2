"""The ACLs that docs/kafka.md lists, on the real broker with TLS and SASL."""

import re
from contextlib import closing

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

import fabriclog
from fabriclog.log.open_log import open_log
from support.cli import Cli
from support.kafka import Topics
from support.logs import append, faults
from support.paths import ROOT

PAGE = (ROOT / "docs" / "kafka.md").read_text()
RIGHTS = re.findall(r"(?m)^\| A (\w+).*? \| ([A-Z][\w, ]+) \| `PREFIX(\.[\w-]*)(\*?)` \|", PAGE)


@pytest.fixture
def url_of(broker, kafka_url, tmp_path):
    """Gives a user the documented rights, on a log that an operator has made."""
    Cli(tmp_path / "operator", kafka_url).append({"type": "note", "message": "made"})
    topics, login = Topics(kafka_url), (broker.folder / "client.properties").read_text()

    def url_of(user):
        bindings = [
            AclBinding(
                ResourceType.TOPIC,
                topics.prefix + name,
                ResourcePatternType.PREFIXED if star else ResourcePatternType.LITERAL,
                f"User:{user}",
                "*",
                AclOperation[re.sub(r"\B(?=[A-Z])", "_", operation).upper()],
                AclPermissionType.ALLOW,
            )
            for role, operations, name, star in RIGHTS
            if role == user
            for operation in operations.split(", ")
        ]
        for answer in topics.admin.create_acls(bindings).values():
            answer.result(60)
        (path := tmp_path / f"{user}.properties").write_text(
            login.replace("username=fabriclog", f"username={user}")
        )
        address = re.search(r"bootstrap.servers=(.*)", login)[1]
        return f"kafka://{address}/{topics.prefix}?config={path}"

    return url_of


def test_a_producer_records_and_cannot_read_the_events(url_of, kafka_url, tmp_path, caplog):
    url = url_of("producer")
    with fabriclog.producer("sched", home=tmp_path / "host", log=url) as producer:
        granted = producer.allocation_granted("a", [{"resource": "g", "gpu_milli": 1000}])
        assert producer.flush(wait_seconds=30)
    assert caplog.text == ""
    everything = Cli(tmp_path / "operator", kafka_url)
    assert everything.rows("SELECT id FROM allocation_events") == [(granted,)]
    assert everything.rows("FROM cut_offs") == []

    refused = Cli(tmp_path / "nosy", url).run("state")
    assert (refused.exit_code, "uthoriz" in refused.stderr) == (3, True)


def test_a_reader_asks_and_subscribes_and_cannot_write(url_of, tmp_path):
    url = url_of("reader")
    reader = Cli(tmp_path / "reader", url)
    assert reader.rows("SELECT message FROM control_events WHERE type = 'note'") == [("made",)]
    with fabriclog.subscribe(home=reader.home, log=url, follow=False) as events:
        assert "note" in [event.type for event in events]

    refused = reader.run("append", stdin='{"type": "note", "message": "forged"}')
    assert (refused.exit_code, "uthoriz" in refused.stderr) == (3, True)


def test_a_projector_verifies_checkpoints_and_publishes(url_of, tmp_path):
    url = url_of("projector")
    projector = Cli(tmp_path / "projector", url)
    projector.ok("checkpoint", "create", "c")
    assert all(check["ok"] for check in projector.json("verify"))
    with closing(open_log(projector.home, url)) as log:
        log.write_compacted("current-faults", [(b"f", b"row")])
        assert log.read_compacted("current-faults") == {b"f": b"row"}
        with pytest.raises(fabriclog.LogUnavailable, match="uthoriz"):
            append(log, faults(1, 1))
