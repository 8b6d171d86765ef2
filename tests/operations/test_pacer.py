"""When a follower makes a pass, on both logs."""

import pytest

from fabriclog.operations.service import pacer as pacer_module
from fabriclog.operations.service.pacer import Pacer
from support import logs
from support.logs import event
from support.subscribing import Feed

UPKEEP = (event(2, "source.heartbeat"), event(3, "round.announced", round=2**32))


@pytest.fixture(params=["embedded", "kafka"])
def feed(request, tmp_path):
    feed = Feed(
        tmp_path, request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    )
    feed.append(event(1))
    yield feed
    feed.log.close()


def after_a_pass(feed, *, is_eager=False):
    pacer = Pacer()
    assert pacer.is_due(feed.log)
    pacer.passed(feed.log.end(), is_eager=is_eager)
    return pacer


def test_heartbeats_and_rounds_wait_for_any_other_record(feed):
    pacer = after_a_pass(feed)
    assert not pacer.is_due(feed.log)
    feed.append(*UPKEEP)
    assert (pacer.is_due(feed.log), pacer.waiting) == (False, 2)

    for append in (
        lambda: feed.append(event(4, "note", message="on the same topic")),
        lambda: feed.append(event(5)),
        lambda: logs.append_raw(feed.log, "control", [b"garbage"]),
    ):
        append()
        assert pacer.is_due(feed.log) and pacer.is_due(feed.log)
        pacer.passed(feed.log.end(), is_eager=False)
        assert not pacer.is_due(feed.log)


def test_no_heartbeat_waits_while_a_checkpoint_does_or_for_long(feed, monkeypatch):
    eager = after_a_pass(feed, is_eager=True)
    monkeypatch.setattr(pacer_module, "PASS_SECONDS_MAX", 0)
    overdue = after_a_pass(feed)
    assert not eager.is_due(feed.log)
    feed.append(*UPKEEP)
    assert eager.is_due(feed.log) and overdue.is_due(feed.log)
