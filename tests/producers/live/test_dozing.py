"""An idle producer on Kafka stops following the rounds, and its next event still sorts as it should."""

import pytest

import fabriclog
from fabriclog.log.kafka.rounds import KafkaRounds
from fabriclog.producers.live import outbox
from fabriclog.schemas.model import ROUND_BITS
from support.events import rows
from support.kafka import wait_until


@pytest.fixture(autouse=True)
def dozing_soon(monkeypatch):
    monkeypatch.setattr(outbox, "_DOZE_AFTER_SECONDS", 0.2)
    monkeypatch.setattr(outbox, "_WAKE_SECONDS_MAX", 60)


def until_dozing(producer):
    wait_until(lambda: producer._delivery.outbox._is_dozing)


def make_rounds(home, url, count):
    with fabriclog.producer("busy", home=home, log=url) as busy:
        first = last = busy.note("first")
        while last.clock - first.clock < count << ROUND_BITS:
            last = busy.note("busy")
            busy.flush()
    return last


@pytest.mark.parametrize("has_written", [False, True])
def test_it_asks_nothing_meanwhile_and_then_sorts_after_all_that_it_slept_through(
    tmp_path, kafka_url, monkeypatch, has_written
):
    polled, poll = [], KafkaRounds.poll
    monkeypatch.setattr(KafkaRounds, "poll", lambda feed: polled.append(feed) or poll(feed))
    make_rounds(tmp_path, kafka_url, 0)
    polled.clear()
    options = {"home": tmp_path, "log": kafka_url, "heartbeat_seconds": 600}
    with fabriclog.producer("idle", **options) as idle:
        feed = polled[0]
        if has_written:
            idle.note("hello")
            idle.flush()
        until_dozing(idle)
        polled.clear()
        last = make_rounds(tmp_path, kafka_url, 20)
        assert feed not in polled
        assert idle.note("awake").clock > last.clock
    with fabriclog.open(tmp_path, kafka_url) as recorder:
        assert rows(recorder, "FROM cut_offs WHERE source = 'idle'") == []


def test_its_heartbeats_and_its_close_are_in_the_round_of_their_time(tmp_path, kafka_url):
    beats = "SELECT max(clock) FROM events WHERE source = 'idle' AND type = '{}'"
    with fabriclog.open(tmp_path, kafka_url, create=True) as recorder:
        with fabriclog.producer("idle", home=tmp_path, log=kafka_url, heartbeat_seconds=2) as idle:
            idle.note("hello")
            until_dozing(idle)
            last = make_rounds(tmp_path, kafka_url, 2)
            wait_until(
                lambda: (rows(recorder, beats.format("source.heartbeat"))[0][0] or 0) > last.clock
            )
            last = make_rounds(tmp_path, kafka_url, 2)
        assert rows(recorder, beats.format("source.closed"))[0][0] > last.clock


def test_a_call_that_cannot_hear_the_rounds_goes_on_and_is_reported_as_cut_off(
    tmp_path, kafka_url, monkeypatch
):
    def unheard(feed):
        raise fabriclog.LogUnavailable("no broker answers")

    with fabriclog.producer("idle", home=tmp_path, log=kafka_url) as idle:
        until_dozing(idle)
        with monkeypatch.context() as outage:
            outage.setattr(outbox, "_WAKE_SECONDS_MAX", 0.05)
            outage.setattr(KafkaRounds, "poll", unheard)
            event = idle.note("in the dark")
    with fabriclog.open(tmp_path, kafka_url) as recorder:
        assert rows(recorder, "SELECT from_seq, to_seq FROM cut_offs") == [(event.seq, event.seq)]
