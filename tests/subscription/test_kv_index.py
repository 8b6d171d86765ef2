"""The KV index agrees with `kv_blocks`, however the events came."""

import json
import random
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from itertools import takewhile

import numpy as np
import pytest

import fabriclog
from support.kafka import wait_until
from support.paths import ROOT
from support.subscribing import Feed

PROMPTS = [(list(range(first, 8)), space) for first in range(8) for space in ("", "x")]


@pytest.fixture
def feed(tmp_path):
    feed = Feed(tmp_path / "home")
    yield feed
    feed.log.close()


def traffic(seed, count, *, facts=False):
    """Events of three sources on three holders, with copies, versions, tiers, groups and spaces."""
    rng, seqs, events = random.Random(seed), defaultdict(int), []
    for clock in range(1, count + 1):
        source = rng.choice("abc")
        seqs[source] += 1
        kind = rng.choices(["written", "evicted", "cleared"], [20, 10, 1])[0]
        event = {
            "source": source,
            "epoch": 1,
            "seq": seqs[source],
            "clock": clock,
            "type": f"kv.{kind}",
        }
        event |= {
            "prev": seqs[source] - 1,
            "holder": rng.choice("hij"),
            "tier": rng.choice([None, "cpu"]),
        }
        if kind != "cleared":
            event |= {"blocks": rng.choices(range(8), k=3), "group": rng.choice([None, None, "g"])}
        if kind == "written":
            event |= {
                "version": rng.choice([None, None, 1]),
                "hash_space": rng.choice([None, None, "x"]),
            }
        if facts:
            event["fact"] = f"f{rng.randrange(count)}"
        events.append({name: value for name, value in event.items() if value is not None})
    return events


def by_the_view(feed):
    query = "SELECT holder, tier, coalesce(hash_space, ''), list(block) FROM kv_blocks GROUP BY ALL"
    with fabriclog.open(feed.home, feed.url) as recorder, recorder.at() as state:
        caches = state.snapshot.rows(query)
    answers = []
    for blocks, wanted in PROMPTS:
        found = [
            (holder, tier, len(list(takewhile(held.__contains__, blocks))))
            for holder, tier, space, held in caches
            if space == wanted and blocks[0] in held
        ]
        answers.append(sorted(found, key=lambda match: (-match[2], match)))
    assert any(answers)
    return answers


def by_the_index(index):
    return [index.longest_prefix(*prompt) for prompt in PROMPTS]


def assert_comes_to_agree(index, feed):
    expected = by_the_view(feed)
    wait_until(lambda: by_the_index(index) == expected and index.complete)


@pytest.mark.parametrize("seed", range(3))
def test_events_in_order_need_no_correction(feed, seed, monkeypatch):
    events = traffic(seed, 300)
    feed.append(*events[:100])
    with fabriclog.kv_index(feed.home) as index:
        assert by_the_index(index) == by_the_view(feed)
        monkeypatch.setattr(index, "_check", lambda **_: None)
        feed.append(*events[100:])
        assert_comes_to_agree(index, feed)


def test_late_events_facts_and_voids(feed):
    events = traffic(7, 300, facts=True)
    with fabriclog.kv_index(feed.home) as index:
        for source in "cab":
            feed.append(*(each for each in events if each["source"] == source))
            assert_comes_to_agree(index, feed)
        before = by_the_index(index)
        with fabriclog.open(feed.home) as recorder:
            void = recorder.void("a/1")
            assert by_the_view(feed) != before
            assert_comes_to_agree(index, feed)
            recorder.void(void.by)
        wait_until(lambda: by_the_index(index) == before)


def test_a_gap_makes_it_unsure_until_it_is_filled(feed):
    events = traffic(1, 60)
    with fabriclog.kv_index(feed.home) as index:
        feed.append(*events[:20], *events[21:])
        wait_until(lambda: "missing" in " ".join(index.doubts))
        index.catch_up()
        assert not index.complete
        feed.append(events[20])
        assert_comes_to_agree(index, feed)


def test_a_block_is_one_however_it_is_spelled(tmp_path):
    with fabriclog.producer("engine", home=tmp_path) as engine:
        engine.kv_written("h", [-1, 5], tier="gpu")
    with fabriclog.kv_index(tmp_path) as index:
        for blocks in ([2**64 - 1, 5, 6], iter([-1, 5]), np.array([-1, 5]), ["-1", "5"]):
            [match] = index.longest_prefix(blocks)
            assert (match.holder, match.tier, match.blocks) == ("h", "gpu", 2)
        assert index.longest_prefix([]) == index.longest_prefix([6, 5]) == []
        with pytest.raises(fabriclog.InvalidInput, match="blocks"):
            index.longest_prefix(["first"])


def test_many_holders_that_share_a_prefix_are_ranked_by_how_far_each_goes(tmp_path):
    lengths = {f"h{number}": 3 + number % 5 for number in range(200)}
    with fabriclog.producer("engine", home=tmp_path) as engine:
        for holder, length in lengths.items():
            engine.kv_written(holder, [*range(length), 9])
    expected = sorted(lengths.items(), key=lambda pair: (-pair[1], pair[0]))

    with fabriclog.kv_index(tmp_path) as index:
        for _ in range(2):
            found = index.longest_prefix(range(10))
            assert [(match.holder, match.blocks) for match in found] == expected
            found.clear()


def test_a_missing_home_is_named(tmp_path):
    with pytest.raises(fabriclog.HomeNotFound), fabriclog.kv_index(tmp_path / "none"):
        pass


@contextmanager
def router(url, home):
    """Gives a way to ask the example router about every prompt. It ends by SIGKILL."""
    command = [sys.executable, ROOT / "examples" / "kv_router.py", "--log", url, "--home", home]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline().split()[-1])
            with (
                socket.create_connection(("127.0.0.1", port)) as link,
                link.makefile("rw") as lines,
            ):

                def ask(blocks, space):
                    print(
                        json.dumps({"blocks": blocks, "hash_space": space}), file=lines, flush=True
                    )
                    return [
                        tuple(each.values()) for each in json.loads(lines.readline())["matches"]
                    ]

                yield lambda: [ask(*prompt) for prompt in PROMPTS]
        finally:
            process.kill()


def test_the_example_router_survives_a_kill_on_kafka(tmp_path, kafka_url):
    feed, events = Feed(tmp_path / "home", kafka_url), traffic(5, 400)
    feed.append(*events[:100])
    with router(kafka_url, tmp_path / "router") as answers:
        assert answers() == by_the_view(feed)
        feed.append(*events[100:200])
        expected = by_the_view(feed)
        wait_until(lambda: answers() == expected)
        feed.append(*events[200:250])
    feed.append(*events[250:350])
    with router(kafka_url, tmp_path / "router") as answers:
        assert answers() == by_the_view(feed)
        feed.append(*events[350:])
        expected = by_the_view(feed)
        wait_until(lambda: answers() == expected)
    feed.log.close()


def test_a_void_epoch_that_writes_on_draws_no_traffic(tmp_path):
    with fabriclog.producer("zombie", home=tmp_path) as zombie:
        zombie.kv_written("z", [1])
        zombie.flush()
        with fabriclog.open(tmp_path) as recorder:
            recorder.void(f"zombie/{zombie.epoch}")
        with fabriclog.kv_index(tmp_path) as index:
            zombie.kv_written("z", [2])
            zombie.flush()
            with fabriclog.producer("sound", home=tmp_path) as sound:
                sound.kv_written("s", [2])
            wait_until(lambda: ("s", "", 1) in index.longest_prefix([2]))
            assert index.longest_prefix([2]) == [("s", "", 1)]
    assert not index.complete and not fabriclog.kv_index(tmp_path).complete
