"""What the Kafka log does beyond the contract, on a real broker."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from fabriclog.log.open_log import open_log
from fabriclog.schemas.errors import InvalidInput, LogDamaged, LogUnavailable
from fabriclog.schemas.model import TOPICS
from support.kafka import Topics, wait_until
from support.logs import append, encoded, event, faults, read_events


@pytest.fixture
def opener(kafka_url):
    with ExitStack() as stack:
        yield lambda query="", url=kafka_url, create=True: stack.enter_context(
            closing(open_log(Path(), f"{url}?{query}", create=create))
        )


@pytest.fixture
def topics(kafka_url):
    return Topics(kafka_url)


def test_topics_are_created_with_safe_settings(opener, topics):
    log = opener("partitions=2&kv_retention=2d")
    assert log.check() == []
    partitions = {name: len(topic.partitions) for name, topic in topics.metadata().items()}
    assert partitions == {**dict.fromkeys(TOPICS, 2), "schemas": 1}
    for topic in partitions:
        config = topics.config(topic)
        assert config["message.timestamp.type"] == "LogAppendTime"
        assert (config["cleanup.policy"], config["retention.bytes"]) == ("delete", "-1")
        assert config["retention.ms"] == ("172800000" if topic == "kv" else "-1")


def test_unsafe_settings_are_reported_and_a_writer_is_warned_once(opener, topics, caplog):
    topics.create("faults", cleanup_policy="compact", max_message_bytes="5000")
    topics.create("control", message_timestamp_type="LogAppendTime", retention_ms="-1")
    log = opener()
    with caplog.at_level(logging.WARNING, "fabriclog"):
        append(log, faults(1, 1))
        append(log, [event(2, "note", message="m")])
    assert caplog.messages == log.check()
    assert [message.split(" has ")[1].split(",")[0] for message in caplog.messages] == [
        "one partition",
        "cleanup.policy=compact",
        "max.message.bytes=5000",
        "message.timestamp.type=CreateTime",
        "retention.ms=604800000",
    ]
    assert len(read_events(log)) == 2


def test_a_record_that_the_broker_refuses_is_not_acknowledged(opener, topics):
    topics.create("faults", max_message_bytes="100")
    log = opener()
    with pytest.raises(LogUnavailable, match="too large"):
        append(log, faults(1, 1, message=str(7**2000)))
    append(log, [event(2, "note", message="m")])
    assert [each["seq"] for each in read_events(log)] == [2]


def test_more_replicas_than_brokers_is_explained(opener):
    with pytest.raises(LogUnavailable, match=r"cannot create its topics.*replication"):
        opener("replication=3").end()


def test_keys_go_where_javas_partitioner_puts_them(opener):
    # The hashes are from testMurmur2 in Apache Kafka's UtilsTest.java.
    hashes = {"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536}
    log = opener("partitions=7")
    append(log, [event(seq, fault=[*hashes][seq % 3]) for seq in range(1, 31)])
    found = {
        (key, records.partition)
        for records in log.read({}, log.end())
        for key in log.codec.decode("faults", records.values).table["fault"].to_pylist()
    }
    assert found == {(key, f"faults/{(hash_ & 0x7FFFFFFF) % 7}") for key, hash_ in hashes.items()}


def test_a_reader_names_missing_topics_and_creates_none(opener, topics):
    with pytest.raises(LogUnavailable, match="does not exist"):
        opener(create=False).rounds().poll()
    assert topics.metadata() == {}
    append(opener(), faults(1, 1))
    topics.delete("jobs")
    with pytest.raises(LogDamaged, match=f"lacks the topic {topics.name('jobs')}"):
        opener("timeout=2s", create=False).end()


def test_transactions_are_withheld_then_shown_or_skipped(opener, topics):
    log = opener("partitions=1")
    append(log, faults(1, 1))
    transaction = topics.begin("faults", encoded(faults(2, 3)))
    append(log, faults(4, 4))
    assert (read_events(log), log.withheld()) == (faults(1, 1), {"faults/0": 3})

    transaction.abort_transaction(60)
    wait_until(lambda: not log.withheld())
    assert read_events(log) == [event(1), event(4)]

    before = log.end()
    topics.begin("faults", encoded(faults(5, 5))).abort_transaction(60)
    wait_until(lambda: not log.withheld())
    after_abort = log.end()
    topics.begin("faults", encoded(faults(6, 6))).commit_transaction(60)
    wait_until(lambda: not log.withheld())
    (nothing,) = log.read(before, after_abort)
    assert (len(nothing.values), nothing.next_offset) == (0, after_abort["faults/0"])
    (last,) = log.read(after_abort, log.end())
    assert (len(last.values), last.next_offset) == (1, log.end()["faults/0"])


def test_dropped_offsets_move_the_start_and_cannot_be_read(opener, topics):
    log = opener("partitions=1")
    append(log, faults(1, 5))
    topics.drop_before("faults", 0, 3)
    assert log.start()["faults/0"] == 3
    with pytest.raises(LogDamaged, match=r"faults/0 offsets 1\.\.2"):
        read_events(log, {"faults/0": 1})
    assert read_events(log, log.start()) == faults(4, 5)


def test_offsets_dropped_during_a_read_are_not_skipped(opener, topics, tmp_path):
    (tmp_path / "slow").write_text("queued.min.messages=1\ncompression.type=none\n")
    log = opener(f"partitions=1&config={tmp_path / 'slow'}")
    append(log, faults(1, 40, message="x" * 800_000))
    reading = log.read({}, log.end())
    next(reading)
    topics.drop_before("faults", 0, 39)
    with pytest.raises(LogDamaged, match="faults/0"):
        list(reading)


def test_a_compacted_topic_holds_the_last_value_of_each_key(opener, topics):
    log = opener()
    assert log.read_compacted("state") == {}
    log.write_compacted("state", [(b"a", b"1"), (b"b", b"2"), (b"c", b"3")])
    log.write_compacted("state", [(b"a", b"4"), (b"b", None)])
    assert log.read_compacted("state") == {b"a": b"4", b"c": b"3"}
    assert topics.config("state")["cleanup.policy"] == "compact"
    with pytest.raises(InvalidInput):
        log.write_compacted("faults", [])


@pytest.fixture
def login(broker):
    lines = (broker.folder / "client.properties").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines)


@pytest.fixture
def open_secure(opener, topics, tmp_path):
    def open_secure(login, query=""):
        (tmp_path / "login").write_text("".join(f"{key}={login[key]}\n" for key in login))
        url = f"kafka://{login['bootstrap.servers']}/{topics.prefix}"
        return opener(f"config={tmp_path / 'login'}&{query}", url)

    return open_secure


def test_tls_and_sasl_work_and_debug_output_has_no_password(open_secure, login, caplog, capfd):
    with caplog.at_level(logging.DEBUG, "fabriclog"):
        log = open_secure({**login, "debug": "all"})
        append(log, faults(1, 3))
        assert read_events(log) == faults(1, 3)
        log.close()
    assert "SASL" in caplog.text
    assert login["sasl.password"] not in caplog.text + log.location + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sasl.password": "not-the-password"}, "Authentication failed"),
        ({"ssl.ca.location": "probe"}, "certificate verify failed"),
    ],
)
def test_a_failed_login_is_explained(open_secure, login, change, message, capfd):
    with pytest.raises(LogUnavailable, match=message) as failure:
        open_secure(login | change, "timeout=2s").end()
    assert (login | change)["sasl.password"] not in str(failure.value)
    assert capfd.readouterr().err == ""
