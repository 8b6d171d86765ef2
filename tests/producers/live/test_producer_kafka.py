import time
from contextlib import closing

import pytest

import fabriclog
from fabriclog.log.open_log import open_log
from fabriclog.producers.live.producer import Producer
from support.producing import (
    all_events,
    append_events,
    assert_sound,
    messages,
    of_type,
    wait_until,
)
from support.relay import Relay


@pytest.fixture
def log(tmp_path, kafka_url):
    with closing(open_log(tmp_path, kafka_url, create=True)) as log:
        log.identity()
        yield log


@pytest.fixture
def relay(broker):
    with closing(Relay(broker.address)) as relay:
        yield relay


@pytest.fixture
def node(tmp_path, broker, kafka_url, relay):
    url = kafka_url.replace(broker.address, relay.address)
    return lambda: Producer(lambda: open_log(tmp_path, url), "node", state_dir=tmp_path / "state")


def test_wall_clocks_a_day_ahead_and_in_1970_write_as_usual(log):
    clocks = {"z": lambda: time.time() + 86_400, "y": lambda: 0, "x": time.time}
    for source, wall_clock in clocks.items():
        with Producer(log, source, wall_clock=wall_clock, stall_seconds=60) as producer:
            producer.note(source)
    assert messages(log) == ["z", "y", "x"]
    assert of_type(log, "note")[1]["time"] == "1970-01-01T00:00:00Z"
    assert_sound(log)


@pytest.mark.parametrize("outage", ["cut", "muted"])
def test_a_producer_cut_off_while_others_go_on_delivers_everything_later(log, relay, node, outage):
    with node() as producer:
        producer.note("before")
        assert producer.flush(wait_seconds=60)
        relay.switch(outage)
        others = [append_events(log, {"type": "kv.cleared", "holder": "h"}) for _ in range(2)]
        during = [producer.note("during") for _ in range(100)]
        assert producer.flush() is False
        assert messages(log) == ["before"]
        relay.switch("open")
        wait_until(lambda: of_type(log, "source.heartbeat"))
        producer.note("after")
        assert producer.close(wait_seconds=60)
    assert messages(log) == ["before", *["during"] * 100, "after"]
    (stretch,) = [s for s in all_events(log)[-1]["cut_off"] if s["to_seq"] >= during[-1].seq]
    assert stretch["from_seq"] <= during[0].seq
    assert stretch["from_clock"] <= during[0].clock < others[-1].last.clock < stretch["to_clock"]
    assert_sound(log)


def test_a_producer_started_and_closed_without_brokers_is_delivered_by_the_next(log, relay, node):
    relay.switch("cut")
    with node() as producer:
        written = producer.note("spooled")
    other = append_events(log, {"type": "kv.cleared", "holder": "h"}).last
    relay.switch("open")
    assert node().close(wait_seconds=60)
    (closed,) = [event for event in of_type(log, "source.closed") if event["source"] == "node"]
    (stretch,) = closed["cut_off"]
    assert stretch["from_clock"] <= written.clock < other.clock < stretch["to_clock"]
    assert messages(log) == ["spooled"]
    assert_sound(log)


def test_a_producer_spools_into_its_home_unless_told_otherwise(
    log, relay, broker, kafka_url, tmp_path
):
    where = {"home": tmp_path / "home", "log": kafka_url.replace(broker.address, relay.address)}
    relay.switch("cut")
    with fabriclog.producer("node", **where) as producer:
        producer.note("spooled")
    relay.switch("open")
    assert fabriclog.producer("node", **where).close(wait_seconds=60)
    assert messages(log) == ["spooled"]
