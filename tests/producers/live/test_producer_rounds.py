import time

import numpy as np
import pytest

from fabriclog.producers.clock.rounds import (
    ROUND_JUMP_MAX,
    ROUND_MAX,
    Announcement,
    Rounds,
)
from fabriclog.producers.live.producer import Producer
from fabriclog.schemas.model import FIRST_LIVE_CLOCK, FIRST_ROUND, ROUND_BITS
from support.producing import (
    all_events,
    append_events,
    assert_sound,
    messages,
    new_log,
    of_type,
    wait_until,
)


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path)


def announce(log, source, number):
    stamp = {"source": source, "seq": 1, "clock": number << ROUND_BITS}
    append_events(log, {**stamp, "type": "round.announced", "round": number})


def test_an_epoch_is_framed_by_announcements_and_a_close(log):
    with Producer(log, "s", wall_clock=lambda: 60) as producer:
        producer.note("only")
    events = all_events(log)
    assert [event["type"] for event in events[:2]] == ["round.announced", "note"]
    assert [event["type"] for event in events[-2:]] == ["round.announced", "source.closed"]
    assert (events[0]["round"], events[1]["clock"]) == (FIRST_ROUND, FIRST_LIVE_CLOCK + 1)
    assert all(e["clock"] == e["round"] << ROUND_BITS for e in of_type(log, "round.announced"))
    assert {event["time"] for event in events} == {"1970-01-01T00:01:00Z"}
    assert (events[-1]["dropped"], events[-1]["cut_off"]) == ([], [])


def test_writers_one_after_another_sort_that_way_whatever_their_wall_clocks_say(log):
    offsets = {"z": 86_400, "y": -time.time(), "x": 0, "w": -3600}
    expected = []
    for source, offset in offsets.items():
        with Producer(log, source, wall_clock=lambda o=offset: time.time() + o) as producer:
            for _ in range(3):
                producer.note(source)
        append_events(log, {"type": "note", "message": f"after {source}"})
        expected += [source] * 3 + [f"after {source}"]
    assert messages(log) == expected
    assert all_events(log)[-1]["clock"] >> ROUND_BITS < FIRST_ROUND + 100
    assert_sound(log)


def test_a_producer_that_starts_after_a_flush_sorts_after_it(log):
    with Producer(log, "z") as earlier:
        for _ in range(100):
            last = earlier.kv_cleared("h")
        earlier.flush()
        with Producer(log, "a") as later:
            assert later.note("m").clock > last.clock


def test_a_quiet_source_keeps_up_with_a_busy_one(log):
    with Producer(log, "quiet") as quiet, Producer(log, "busy") as busy:
        while len(of_type(log, "round.announced")) < 6:
            last = busy.kv_cleared("h")
        # A token ends in its producer's clock, and making one writes nothing.
        wait_until(lambda: int(quiet.token().rpartition(".")[2], 16) > last.clock)
        assert quiet.fault_raised("f", "gpu0").clock > last.clock
    assert_sound(log)


def test_an_idle_cluster_makes_no_rounds_and_the_next_event_gets_a_new_one(log):
    with Producer(log, "s", heartbeat_seconds=0.1) as producer:
        first = producer.fault_raised("f", "gpu0")
        wait_until(lambda: len(of_type(log, "round.announced")) == 2)
        heartbeats = len(of_type(log, "source.heartbeat"))
        wait_until(lambda: len(of_type(log, "source.heartbeat")) >= heartbeats + 5)
        assert len(of_type(log, "round.announced")) == 2
        second = producer.fault_cleared("f")
    assert second.clock >> ROUND_BITS == (first.clock >> ROUND_BITS) + 2
    assert of_type(log, "source.heartbeat")[0]["last_on_topic"]["faults"] == first.seq
    assert_sound(log)


@pytest.mark.parametrize("number", [2**38, 2**41, 2**42 - 1])
@pytest.mark.parametrize("has_history", [False, True])
def test_a_huge_round_from_one_source_is_not_adopted(log, number, has_history):
    if has_history:
        append_events(log, {"type": "note", "message": "history"})
    announce(log, "bad", number)
    with Producer(log, "s") as producer:
        first = producer.note("m")
    second = append_events(log, {"type": "note", "message": "m"}).first
    assert first.clock < second.clock < (FIRST_ROUND + 100) << ROUND_BITS


def test_a_long_history_of_rounds_is_joined(log):
    announce(log, "old", FIRST_ROUND + 2**33)
    with Producer(log, "s") as producer:
        assert producer.note("m").clock >> ROUND_BITS == FIRST_ROUND + 2**33 + 1


def test_a_far_round_is_believed_once_a_second_source_announces_near_it():
    rounds, far = Rounds(), FIRST_ROUND + 4 * ROUND_JUMP_MAX
    assert rounds.hear([Announcement(FIRST_ROUND, "a")])
    assert not rounds.hear([Announcement(far, "b"), Announcement(far + 1, "b")])
    assert rounds.hear([Announcement(far + 2, "c")])
    assert not rounds.hear([Announcement(ROUND_MAX + 1, source) for source in "def"])
    assert rounds.current == far + 2


@pytest.mark.parametrize("latency", [0.02, 0.1])
@pytest.mark.parametrize("producers", [10, 100, 1000])
def test_announcements_per_round_do_not_grow_with_the_producers(producers, latency):
    rounds, counts = Rounds(), []
    for _ in range(120):
        waits = np.array([rounds.draw_seconds() for _ in range(producers)])
        unaware = np.flatnonzero(waits <= waits.min() + latency)
        rounds.hear([Announcement(rounds.current + 1, str(source)) for source in unaware])
        counts.append(len(unaware))
    assert np.mean(counts[20:]) < 8


def test_rounds_shorten_again_when_the_crowd_has_gone():
    rounds = Rounds()
    for announcers in [50] * 20 + [1] * 20:
        rounds.hear([Announcement(rounds.current + 1, str(name)) for name in range(announcers)])
        assert rounds.draw_seconds() < 1
    assert max(rounds.draw_seconds() for _ in range(100)) <= 0.15
