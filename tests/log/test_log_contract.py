"""What every log must do. Each test runs on the embedded log and on a real Kafka broker."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from fabriclog.log.open_log import open_log
from fabriclog.schemas.errors import InvalidEvent, LogDamaged, LogUnavailable
from fabriclog.schemas.model import TOPICS
from support.logs import (
    ONE_OF_EACH_TOPIC,
    append,
    append_raw,
    avro_body,
    batches,
    event,
    faults,
    optional,
    raw_values,
    read_events,
    schema_with,
)


@pytest.fixture(params=["embedded", "kafka"])
def opener(request, tmp_path):
    """Opens a log by name. Each call gives an instance of its own, as another process has."""
    url = request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    with ExitStack() as stack:

        def opener(name="log", *, create=False):
            log = open_log(tmp_path / name, url and url + name, create=create)
            return stack.enter_context(closing(log))

        yield opener


@pytest.fixture
def log(opener):
    return opener(create=True)


def rounds_in(log, values):
    return log.codec.decode("control", values).table["round"].to_pylist()


def test_a_new_log_is_empty_and_sound(log):
    log.append([])
    assert {name.split("/")[0] for name in log.end()} == set(TOPICS)
    assert set(log.end().values()) == {0}
    assert log.start() == log.end()
    assert list(log.read({}, log.end())) == []
    assert (log.withheld(), log.check()) == ({}, [])


def test_a_reader_does_not_create_a_log(opener):
    for _ in range(2):
        with pytest.raises(LogUnavailable):
            opener().end()


def test_another_instance_reads_what_was_appended(log, opener):
    append(log, ONE_OF_EACH_TOPIC)
    reader = opener()
    assert read_events(reader) == ONE_OF_EACH_TOPIC
    assert read_events(reader, topics=["kv", "jobs"]) == ONE_OF_EACH_TOPIC[3:5]


def test_identity_tells_logs_apart_and_survives_appends(log, opener):
    identity = log.identity()
    append(log, faults(1, 2))
    assert opener().identity() == identity
    other = opener("other", create=True).identity()
    assert all(other[topic] != identity[topic] for topic in TOPICS)


def test_a_read_gives_exactly_its_range_with_offsets(log):
    marks = []
    for first in (1, 31, 61):
        append(log, faults(first, first + 29))
        marks.append(log.end())
    assert read_events(log, marks[0], marks[1]) == faults(31, 60)
    assert read_events(log, marks[1], marks[1]) == []

    position = dict(marks[0])
    for records in log.read(marks[0], marks[2]):
        assert records.offsets.tolist() == [
            *range(position[records.partition], records.next_offset)
        ]
        position[records.partition] = records.next_offset
    assert position == marks[2]


def test_a_range_may_start_and_end_inside_an_append(log):
    append(log, faults(1, 10, fault="one"))
    (name,) = [name for name, end in log.end().items() if end]
    assert read_events(log, {name: 3}, {name: 7}) == faults(4, 7, fault="one")


def test_reading_past_the_end_is_damage(log):
    append(log, faults(1, 3, fault="one"))
    beyond = {name: end + 1 for name, end in log.end().items() if end}
    with pytest.raises(LogDamaged, match="faults"):
        list(log.read({}, beyond))


def test_an_abandoned_read_does_not_disturb_the_next(log):
    append(log, ONE_OF_EACH_TOPIC)
    abandoned = log.read({}, log.end())
    next(abandoned)
    append(log, faults(9, 9))
    assert read_events(log) == ONE_OF_EACH_TOPIC + faults(9, 9)
    abandoned.close()
    assert read_events(log) == ONE_OF_EACH_TOPIC + faults(9, 9)


def test_the_largest_events_fit_and_come_back_in_bounded_pieces(log):
    events = faults(1, 24, fault="one", message="x" * 899_000)
    append(log, events)
    sizes = [records.values.nbytes for records in log.read({}, log.end())]
    assert max(sizes) < 9 << 20
    assert read_events(log) == events


def test_nothing_is_written_if_making_the_batches_fails(log):
    def refused_halfway():
        yield from batches(log, faults(1, 5))
        raise InvalidEvent("fault", "is required")

    with pytest.raises(InvalidEvent):
        log.append(refused_halfway())
    append(log, faults(6, 6))
    assert read_events(log) == faults(6, 6)


def test_any_bytes_come_back_unchanged(log):
    values = [b"", b"\x00", b"\xc3\x01 not Avro", bytes(range(256))]
    append_raw(log, "jobs", values)
    assert raw_values(log) == values


def test_threads_share_an_instance(log):
    together = threading.Barrier(4)

    def work(source):
        together.wait()
        for seq in range(1, 6):
            append(log, [event(seq, source=source)])
            assert event(seq, source=source) in read_events(log)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, "abcd"))
    assert len(read_events(log)) == 20


def test_the_round_feed_gives_announcements_and_nothing_else(log, opener):
    for number in range(1, 21):
        append(log, [event(number, "round.announced", round=number)])
    with closing(opener().rounds()) as feed:
        latest = rounds_in(log, feed.poll())
        assert latest == [*range(21 - len(latest), 21)]
        assert 0 < len(latest) < 20
        assert len(feed.poll()) == 0

        notes = [event(21, "note", message="m", source=source) for source in "abcdefgh"]
        append(log, [*notes, *faults(22, 23), event(24, "round.announced", round=21)])
        deadline = time.monotonic() + 30
        while len(heard := feed.poll()) == 0 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert rounds_in(log, heard) == [21]


@pytest.mark.parametrize("added", ["string", "bytes"])
def test_an_older_reader_reads_a_newer_writers_events(log, opener, added):
    append(log, faults(1, 1))
    reader = opener()
    assert read_events(reader) == faults(1, 1)

    newer = schema_with("faults", optional("ticket", added))
    ticket = "T-1" if added == "string" else b"T-1"
    events = [event(2), event(3, "fault.escalated", fault="f2")]
    header = log.codec.learn(newer)
    bodies = [avro_body(newer, {**each, "ticket": ticket}) for each in events]
    append_raw(log, "faults", [header + body for body in bodies])
    assert read_events(reader) == faults(1, 1) + events
