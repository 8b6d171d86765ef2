import dataclasses
import pickle
import random
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import fabriclog
from fabriclog import InvalidInput, LogDamaged, LogUnavailable
from fabriclog.events import (
    AllocationGranted,
    Claim,
    FaultRaised,
    Gap,
    KvWritten,
    LinkDeclared,
    Lost,
    Rejected,
    UnknownEvent,
)
from fabriclog.log.protocol import to_batches
from fabriclog.schemas.model import EVENT_TYPES
from fabriclog.schemas.tables import to_table
from support import logs
from support.kafka import Topics, wait_until
from support.logs import event, faults
from support.subscribing import Feed, assert_once_and_in_order, history, id_of, ids, signals

TWO_TOPICS = ["faults", "allocations"]


@pytest.fixture(params=["embedded", "kafka"])
def feed(request, tmp_path):
    url = request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    feed = Feed(tmp_path / "home", url)
    yield feed
    feed.log.close()


@pytest.fixture
def embedded(tmp_path):
    return Feed(tmp_path / "home")


def of_topics(events, topics):
    return [each for each in events if not topics or EVENT_TYPES[each["type"]].topic in topics]


def shuffled_with_repeats(seed, events):
    rng = random.Random(seed)
    arriving = events + rng.sample(events, len(events) // 5)
    rng.shuffle(arriving)
    return arriving


def test_events_are_typed_and_frozen(embedded):
    claims = [{"resource": "g", "gpu_milli": 5}]
    embedded.append(
        event(1, "allocation.granted", allocation="a", claims=claims, time=10**6, attrs={"k": "v"}),
        event(2, "link.declared", resource="l", to="y", **{"from": "x"}),
        event(3, "kv.written", holder="h", blocks=[-1]),
        event(4, causes=["s/1#1"]),
    )
    future = to_table("faults", [event(5, "fault.muted", fault="f4")])
    embedded.log.append(to_batches(embedded.log.codec, "faults", future))
    items, _ = embedded.drain()
    match items:
        case [
            AllocationGranted(claims=(Claim("g", 5, 0),), job=None, attrs={"k": "v"}) as grant,
            LinkDeclared(from_resource="x", to_resource="y"),
            KvWritten(blocks=(18446744073709551615,)),
            FaultRaised(severity="fatal", causes=("s/1#1",), topic="faults"),
            UnknownEvent(type="fault.muted", fields={"fault": "f4"}, seq=5),
        ]:
            assert grant.time == datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
        case _:
            pytest.fail(repr(items))
    assert len(set(items)) == 5
    assert pickle.loads(pickle.dumps(items)) == items
    with pytest.raises(dataclasses.FrozenInstanceError):
        grant.job = "other"


def test_a_shuffled_log_comes_once_and_in_order(feed):
    events = history(1, 400)
    feed.append(*shuffled_with_repeats(1, events))
    for topics in (None, ["faults"], TWO_TOPICS):
        for batches in (False, True):
            items, _ = feed.drain(topics=topics, batches=batches)
            assert signals(items) == []
            assert_once_and_in_order(items, of_topics(events, topics))
    assert feed.home.exists() == (feed.url is None)


def test_batches_share_one_layout(embedded):
    layouts = []
    for each in logs.ONE_OF_EACH_TOPIC:
        embedded.append(each)
        [batch], _ = embedded.drain(batches=True)
        layouts.append(batch.schema)
    assert all(layout == layouts[0] for layout in layouts)
    assert batch["type"].to_pylist() == [each["type"] for each in logs.ONE_OF_EACH_TOPIC]
    assert batch["blocks"].type == pa.list_(pa.uint64())


@pytest.mark.parametrize("seed", range(8))
def test_resuming_anywhere_loses_and_doubles_nothing(embedded, seed):
    """Events trickle in shuffled, and each subscription is dropped while it holds some back."""
    rng = random.Random(seed)
    topics = [None, ["faults"], TWO_TOPICS, None][seed % 4]
    events = history(seed, 90)
    arriving = sorted(events + events[::7], key=lambda each: each["clock"] + rng.uniform(0, 25))
    patient = {"topics": topics, "wait_seconds": 60, "settle_seconds": 60}
    items, position = [], "start"
    for first in range(0, len(arriving), 20):
        embedded.append(*arriving[first : first + 20])
        with embedded.subscribe(start=position, batches=seed >= 6, **patient) as subscription:
            timer = threading.Timer(0.1, subscription.stop)
            timer.start()
            items += [
                item for _, item in zip(range(rng.randint(1, 25)), subscription, strict=False)
            ]
            timer.cancel()
            position = subscription.position
    items += embedded.drain(start=position, topics=topics)[0]
    assert signals(items) == []
    assert_once_and_in_order(items, of_topics(events, topics))


def test_a_new_process_gets_what_was_held_back(feed):
    feed.append(event(1, source="t"), event(2), event(3))
    with feed.subscribe(wait_seconds=60) as subscription:
        assert next(subscription).id == "t/1#1"
        position = subscription.position
    feed.append(event(1), event(1, source="t"))
    script = (
        "import fabriclog, sys; home, log, start = sys.argv[1:];"
        "print(*(e.id for e in fabriclog.subscribe(home, log or None, start=start, follow=False)))"
    )
    command = [sys.executable, "-c", script, feed.home, feed.url or "", position]
    assert subprocess.check_output(command, text=True).split() == ["s/1#1", "s/1#2", "s/1#3"]


def test_the_position_does_not_grow_with_the_events(embedded):
    embedded.append(*history(2, 5000))
    assert all(len(embedded.drain(topics=topics)[1]) < 500 for topics in (None, TWO_TOPICS))


def test_a_gap_is_signalled_once_and_its_late_event_delivered_once(feed):
    feed.append(event(1), event(4), event(1, source="t", clock=9, causes=["u/7#2"]))
    with feed.subscribe(wait_seconds=0.1) as subscription:
        items = [next(subscription) for _ in range(5)]
        order = [getattr(item, "id", item) for item in items]
        assert order.index("s/1#1") < order.index(Gap("s", 1, 2, 3)) < order.index("s/1#4")
        assert order.index(Gap("u", 7, 1, 2)) < order.index("t/1#1")
        feed.append(event(3), event(3), event(4))
        assert next(subscription).id == "s/1#3"
        position = subscription.position
    feed.append(*faults(1, 5))
    items, _ = feed.drain(start=position)
    assert (ids(items), signals(items)) == (["s/1#2", "s/1#5"], [])


def test_an_effect_waits_for_its_cause_and_others_do_not(feed):
    feed.append(event(1, clock=2, causes=["t/1#1"]), event(1, source="u", clock=5))
    with feed.subscribe(wait_seconds=60) as subscription:
        assert next(subscription).id == "u/1#1"
        feed.append(event(1, source="t"))
        assert ids([next(subscription), next(subscription)]) == ["t/1#1", "s/1#1"]


def test_under_a_filter_gaps_follow_prev_and_unread_causes_do_not_stall(embedded):
    logs.append_raw(embedded.log, "jobs", [b"never read"])
    embedded.append(event(3, prev=0, causes=["sched/1#8"]), event(9, prev=3))
    with embedded.subscribe(topics="faults", wait_seconds=3600, settle_seconds=0.05) as faulty:
        assert ids([next(faulty), next(faulty)]) == ["s/1#3", "s/1#9"]
        position = faulty.position
    embedded.append(event(20, prev=14))
    items, position = embedded.drain(topics="faults", start=position)
    assert (items[0], ids(items)) == (Gap("s", 1, 10, 14, "faults"), ["s/1#20"])
    embedded.append(event(14, prev=11), event(11, prev=9), event(20, prev=14))
    items, _ = embedded.drain(topics="faults", start=position)
    assert (ids(items), signals(items)) == (["s/1#11", "s/1#14"], [])


def test_causes_decide_where_clocks_lie_and_a_circle_ends(embedded):
    events = [dict(each, clock=1 + each["clock"] * 7 % 11) for each in history(3, 100)]
    embedded.append(*events)
    assert_once_and_in_order(embedded.drain()[0], events)
    _, position = embedded.drain()
    embedded.append(event(1, causes=["t/1#1", "s/1#1"]), event(1, source="t", causes=["s/1#1"]))
    assert sorted(ids(embedded.drain(start=position)[0])) == ["s/1#1", "t/1#1"]


@pytest.mark.parametrize("topics", [None, TWO_TOPICS])
def test_an_old_log_read_in_little_memory_shows_only_its_true_gap(embedded, topics):
    live = history(4, 900, first_clock=10_000)
    lost = next(each for each in live[100:] if each["type"] == "fault.raised")
    live.remove(lost)
    # One topic is far longer than the others, and an import with low clocks comes last.
    busy = [event(n, "allocation.released", allocation="a", prev=n - 1) for n in range(1, 1500)]
    imported = history(5, 200, sources=("x", "y"))
    embedded.append(*live, *busy, *imported)
    with embedded.subscribe(topics=topics, follow=False, held_events_max=100) as subscription:
        items, most_held = [], 0
        for item in subscription:
            items.append(item)
            most_held = max(most_held, len(subscription._held) + len(subscription._leaving))
    assert [(gap.source, gap.to_seq) for gap in signals(items)] == [(lost["source"], lost["seq"])]
    assert_once_and_in_order(items, of_topics(live + busy + imported, topics))
    assert most_held <= 300


def test_a_log_too_disordered_for_memory_still_comes_once(embedded):
    events = history(6, 300)
    embedded.append(*shuffled_with_repeats(6, events))
    items, _ = embedded.drain(held_events_max=40)
    assert sorted(ids(items)) == sorted(map(id_of, events))
    assert signals(items)


@pytest.mark.parametrize("topics", [None, TWO_TOPICS])
def test_a_snapshot_and_its_subscription_meet_exactly(feed, topics):
    events = history(7, 120)
    late = next(each for each in events[30:] if each["type"] == "fault.raised")
    before = [each for each in events[:60] if each is not late]
    feed.append(*before)
    with fabriclog.open(feed.home, feed.url) as recorder, recorder.at() as state:
        feed.append(*events[20:])
        items, _ = feed.drain(start=state, topics=topics)
        assert state.events == len(before)
        with state.at("clock:5") as earlier, pytest.raises(InvalidInput, match="at head"):
            feed.subscribe(start=earlier)
    assert signals(items) == []
    assert_once_and_in_order(items, of_topics([late, *events[60:]], topics))


def test_starting_at_the_end_skips_the_past_without_a_gap(embedded):
    embedded.append(*faults(1, 3))
    with embedded.subscribe(start="end", follow=False) as subscription:
        embedded.append(*faults(3, 4))
        assert [item.id for item in subscription] == ["s/1#4"]


def test_a_rejected_record_is_signalled_once(feed):
    first, third = logs.encoded([event(1), event(3)])
    logs.append_raw(feed.log, "faults", [first, third, b"garbage"])
    with feed.subscribe(wait_seconds=60) as subscription:
        rejected = next(subscription)
        assert next(subscription).id == "s/1#1"
        position = subscription.position
    assert isinstance(rejected, Rejected)
    assert (rejected.offset, "not an Avro record" in rejected.reason) == (2, True)
    feed.append(event(2))
    items, _ = feed.drain(start=position)
    assert (ids(items), signals(items)) == (["s/1#2", "s/1#3"], [])


def test_retention_that_overtakes_a_position_is_signalled(tmp_path, kafka_url):
    feed, topics = Feed(tmp_path, kafka_url), Topics(kafka_url)
    topics.produce("faults", logs.encoded(faults(1, 2)))
    _, position = feed.drain()
    topics.produce("faults", logs.encoded(faults(3, 6)))
    topics.drop_before("faults", 0, 4)
    items, position = feed.drain(start=position)
    assert items[:2] == [Lost("faults/0", 2, 3), Gap("s", 1, 3, 4)]
    assert ids(items) == ["s/1#5", "s/1#6"]
    assert feed.drain(start=position)[0] == []


def test_it_rides_out_a_log_that_is_away(embedded, caplog):
    embedded.append(event(1))
    embedded.log.close()
    away = embedded.home.with_name("away")

    def bring_back():
        wait_until(lambda: "still trying" in caplog.text)
        away.rename(embedded.home)
        embedded.append(event(2))

    with embedded.subscribe() as following, embedded.subscribe(follow=False) as ending:
        assert next(following).seq == 1
        embedded.home.rename(away)
        with pytest.raises(LogUnavailable):
            next(ending)
        threading.Thread(target=bring_back).start()
        assert next(following).seq == 2


def test_a_wrong_start_is_refused(embedded, tmp_path):
    embedded.append(event(1))
    _, position = embedded.drain()
    for options, cause in [
        ({"start": "yesterday"}, "cannot start at 'yesterday'"),
        ({"start": position[:-9]}, "damaged or cut short"),
        ({"start": position, "topics": ["kv"]}, "not for kv"),
        ({"topics": ["fault"]}, "'fault' is not a topic"),
        ({"topics": []}, "topics is empty"),
        ({"wait_seconds": -1}, "wait_seconds"),
        ({"held_events_max": 0}, "held_events_max"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            embedded.subscribe(**options)
    assert embedded.drain(start=f"{position}\r\n")[0] == []
    with pytest.raises(LogDamaged, match="not the log that this position is from"):
        Feed(tmp_path / "other").drain(start=position)
    with pytest.raises(fabriclog.HomeNotFound):
        fabriclog.subscribe(tmp_path / "nowhere")


def test_the_fault_reactor_cordons_each_fatal_fault_once(feed, tmp_path, pytestconfig):
    script = pytestconfig.rootpath / "examples" / "fault_reactor.py"
    where = ["--home", feed.home, *(["--log", feed.url] if feed.url else [])]
    command = [sys.executable, script, "--position", tmp_path / "position", *where]
    feed.append(event(1, prev=0), event(2, prev=1, resource="gpu1", severity="info"))
    assert subprocess.check_output([*command, "--once"], text=True) == "cordon gpu0\n"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            feed.append(event(1, prev=0), event(3, prev=2, resource="gpu2"))
            assert service.stdout.readline() == "cordon gpu2\n"
        finally:
            service.terminate()
    assert service.returncode == 0
    acts = [item for item in feed.drain()[0] if item.type == "operator.acted"]
    assert {act.resource: act.causes for act in acts} == {"gpu0": ("s/1#1",), "gpu2": ("s/1#3",)}
    assert len(acts) == 2
