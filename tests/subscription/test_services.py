"""What a service needs of a subscription: asyncio, polling, lag, types and shards."""

import asyncio
import random
from collections import defaultdict

import pytest

import fabriclog
from fabriclog import InvalidInput
from fabriclog.events import CaughtUp, FaultRaised, KvTransferred, KvWritten
from fabriclog.schemas.model import TOPICS
from support.release_code import Release
from support.subscribing import Feed, assert_once_and_in_order, history, id_of, ids


@pytest.fixture(params=["embedded", "kafka"])
def feed(request, tmp_path):
    url = request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    feed = Feed(tmp_path / "home", url)
    yield feed
    feed.log.close()


def test_poll_lag_and_the_signal_that_it_has_caught_up(feed):
    events = history(1, 30)
    feed.append(*events[:20])
    with feed.subscribe(signal_caught_up=True) as items:
        assert (items.lag, items.caught_up) == (20, False)
        assert_once_and_in_order([items.poll(60) for _ in range(20)], events[:20])
        assert (items.poll(60), items.poll(0.1), items.poll()) == (CaughtUp(), None, None)
        assert (items.lag, items.caught_up, items.has_ended) == (0, True, False)
        feed.append(*events[20:])
        assert (items.lag, items.caught_up) == (10, False)
        assert_once_and_in_order([items.poll(60) for _ in range(10)], events[20:])


def test_a_wait_that_is_cancelled_loses_nothing(feed):
    events, rng = history(2, 60), random.Random(0)

    async def consume(start, count):
        got = []
        async with feed.subscribe(start=start) as items:
            while len(got) < count:
                try:
                    got.append(await asyncio.wait_for(anext(items), rng.choice([0.0005, 0.02])))
                except TimeoutError:
                    if unsent:
                        feed.append(*(unsent.pop(0) for _ in range(5)))
            # An item that is found after the last wait was given up must not count as delivered.
            waiting = asyncio.ensure_future(anext(items))
            await asyncio.sleep(0)
            waiting.cancel()
        return got, items.position

    unsent = list(events)
    first, position = asyncio.run(consume("start", 22))
    second, position = asyncio.run(consume(position, 38))
    assert_once_and_in_order(first + second, events)


def test_async_for_ends_with_the_log_and_a_flush_can_be_awaited(feed):
    async def main():
        async with fabriclog.producer("agent", home=feed.home, log=feed.url) as agent:
            raised = agent.fault_raised("f", "gpu0")
            assert await agent.aflush(wait_seconds=60)
            async with feed.subscribe(types=FaultRaised, follow=False) as items:
                assert [item.id async for item in items] == [raised]

    asyncio.run(main())


@pytest.mark.parametrize("batches", [False, True])
def test_each_key_goes_to_one_replica(feed, batches):
    events = history(3, 150)
    for event in events:
        key = next(name for name in ("fault", "allocation", "job") if name in event)
        event[key] = f"{key}{event['clock'] % 7}"
    feed.append(*events)
    shares = [ids(feed.drain(shard=(n, 3), batches=batches)[0]) for n in range(3)]

    assert all(shares) and sorted(each for share in shares for each in share) == sorted(
        map(id_of, events)
    )
    owners = defaultdict(set)
    for event in events:
        key = event.get("fault") or event.get("allocation") or event["job"]
        owners[key].update(n for n, share in enumerate(shares) if id_of(event) in share)
    assert {len(each) for each in owners.values()} == {1}


def test_a_position_holds_between_chosen_events(tmp_path):
    feed, events = Feed(tmp_path), history(4, 40)
    feed.append(*events)
    options, got, position = {"types": ["fault"], "topics": TOPICS}, [], "start"
    wanted = [each for each in events if each["type"] == "fault.raised"]
    for _ in wanted:
        with feed.subscribe(start=position, **options) as items:
            got.append(next(items))
        position = items.position
    assert_once_and_in_order(got, wanted)
    assert feed.drain(start=position, **options)[0] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"types": "fault.rased"}, "not an event type"),
        ({"types": []}, "empty"),
        ({"types": "kv", "topics": "faults"}, "topic kv"),
        ({"shard": (3, 3)}, "shard must be"),
        ({"shard": 2}, "shard must be"),
    ],
)
def test_bad_choices_are_named(tmp_path, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        Feed(tmp_path).subscribe(**options)


def test_a_state_brings_its_own_log(feed):
    events = history(5, 10)
    feed.append(*events[:6])
    with fabriclog.open(feed.home, feed.url) as recorder, recorder.at() as state:
        feed.append(*events[6:])
        with fabriclog.subscribe(start=state, follow=False) as items:
            assert_once_and_in_order(list(items), events[6:])


def test_a_write_does_not_wait_for_a_grant_that_the_log_has(feed):
    stamp = {"epoch": 1, "prev": 0, "seq": 1}
    write = {"type": "kv.written", "holder": "h", "blocks": [1], "clock": 5, **stamp}
    feed.append(
        {"source": "sched", "type": "allocation.released", "allocation": "a", "clock": 1, **stamp}
    )
    with feed.subscribe(topics="kv", settle_seconds=3600) as items:
        feed.append(write | {"source": "e1", "causes": ["sched/1#1"]})
        feed.append(write | {"source": "e2", "causes": ["sched/1#2"]})
        assert items.poll(60).id == "e1/1#1"
        # The other cause may yet come on this topic.
        assert items.poll(0.3) is None


def test_an_event_needs_no_envelope_in_a_test():
    event = KvWritten(holder="h", blocks=(1,))
    assert (event.type, event.topic, event.id) == ("kv.written", "kv", "test/1#1")


def test_the_release_passes_over_transfers_and_the_new_fields_of_a_read(tmp_path):
    home = tmp_path / "home"
    with fabriclog.producer("engine", home=home) as engine:
        engine.kv_written("prefill", [1])
        engine.kv_transferred("prefill", "decode", [1], bytes=9, duration_us=40, request="r")
        engine.kv_read("decode", [1], tokens=2, hit_tokens=1, tenant="t", model="m", hash_space="x")
    with fabriclog.subscribe(home, types=KvTransferred, follow=False) as items:
        assert [(each.to_holder, each.duration_us) for each in items] == [("decode", 40)]
    Release(tmp_path / "release").run(
        """
        with fabriclog.open(args[0]) as recorder, recorder.at("head") as state:
            assert state.complete and not state.sql("FROM rejects").num_rows
            assert state.sql("SELECT holder FROM kv_blocks").to_pylist() == [{"holder": "prefill"}]
            assert state.sql("SELECT hit_tokens FROM kv_reads").to_pylist() == [{"hit_tokens": 1}]
        """,
        home,
    )


def test_poll_goes_on_where_a_cancelled_wait_stopped(tmp_path):
    feed, events = Feed(tmp_path), history(6, 2, sources=("a",))

    async def give_up(items):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(items), 0.1)

    with feed.subscribe() as items:
        asyncio.run(give_up(items))
        feed.append(*events)
        assert ids([items.poll(60), items.poll(60)]) == ["a/1#1", "a/1#2"]
    assert feed.drain(start=items.position)[0] == []


def test_a_log_that_is_out_of_reach_is_not_caught_up_with(tmp_path, monkeypatch):
    def fail():
        raise fabriclog.LogUnavailable("down")

    with Feed(tmp_path).subscribe() as items:
        assert items.poll() is None and items.caught_up
        monkeypatch.setattr(items._log, "end", fail)
        assert not items.caught_up
