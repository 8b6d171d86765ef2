"""The KV collector, over real ZeroMQ sockets."""

import json
import subprocess
import time
from contextlib import ExitStack, closing

import msgspec
import pytest

from fabriclog.collecting import KvEvents
from fabriclog.producers.collectors.kv_events.sockets import read_endpoint
from support.cli import COMMAND
from support.engine import Engine, stored
from support.shared import SAMPLES, needs_shared

BLOCKS = "SELECT block::INTEGER, copies FROM kv_blocks ORDER BY 1"


@pytest.fixture
def engine():
    with closing(Engine()) as engine:
        yield engine


def following(*engines):
    names = [f"e{number}" for number in range(len(engines))]
    return KvEvents(
        [e.endpoint for e in engines], replays=[e.replay for e in engines], holders=names
    )


def once_each(*blocks):
    return [(block, 1) for block in blocks]


@needs_shared
def test_every_recorded_layout_at_once_with_a_batch_dropped(home):
    paths = sorted(SAMPLES.glob("kv-events/*.jsonl"))
    with ExitStack() as stack:
        engines = [stack.enter_context(closing(Engine())) for _ in paths]
        stack.enter_context(home.running(following(*engines)))
        payloads = []
        for engine, path in zip(engines, paths, strict=True):
            messages = map(json.loads, path.read_text().splitlines())
            payloads.append(
                [bytes.fromhex(m["frames_hex"][-1]) for m in messages if m["socket"] == "sub"]
            )
            engine.await_subscriber()
            for seq, payload in enumerate(payloads[-1][:3]):
                engine.publish(payload, is_lost=seq == 1)
        copies = """
            SELECT list(copies), (SELECT count(*) FROM kv_events WHERE holder = b.holder)
            FROM kv_blocks AS b GROUP BY holder
        """
        home.await_rows(copies, [([1, 1], 5)] * len(paths))
        for engine, frames in zip(engines, payloads, strict=True):
            engine.publish(frames[3])
        home.await_rows("FROM kv_blocks", [])

    assert (home.json("state")["complete"], home.rows("FROM findings")) == (True, [])


def test_garbage_is_passed_over_and_what_the_buffer_lost_is_a_gap(home):
    with closing(Engine(buffer_steps=2)) as engine, home.running(following(engine)):
        engine.await_subscriber()
        engine.publish(stored(0))
        home.await_rows(BLOCKS, once_each(0))
        engine.send(b"junk")
        engine.send(b"", (77).to_bytes(8), b"\xc1 no msgpack")
        for block in range(1, 6):
            engine.publish(stored(block), is_lost=block < 5)
        home.await_rows(BLOCKS, once_each(0, 4, 5))

    assert (home.report.missed, home.report.not_understood) == (3, 2)
    coverage = home.json("state")["coverage"]
    assert (coverage["missing_events"], coverage["topics"]["kv"], coverage["topics"]["faults"]) == (
        3,
        False,
        True,
    )
    assert home.rows("SELECT DISTINCT len(blocks), attrs FROM kv_events") == [(1, {})]


def test_a_restart_empties_the_cache_also_when_nobody_watched(home):
    with closing(Engine()) as engine, home.running(following(engine)):
        engine.await_subscriber()
        engine.publish(stored(1))
        engine.publish(stored(2))
        home.await_rows(BLOCKS, once_each(1, 2))
        engine.close()
        with closing(Engine(engine.ports)) as second:
            second.await_subscriber()
            second.publish(stored(3, time=1.76e9))
            home.await_rows(BLOCKS, once_each(3))

    with closing(Engine(engine.ports)) as third:
        for block in (4, 5, 6):
            third.publish(stored(block, time=1.77e9))
        home.ok(
            "collect",
            "sglang",
            third.endpoint,
            "--replay",
            third.replay,
            "--holder",
            "e0",
            "--once",
        )

    assert home.rows(BLOCKS) == once_each(4, 5, 6)
    assert home.value("SELECT count(*) FROM kv_events WHERE type = 'kv.cleared'") == 2


def test_kills_lose_nothing_and_count_nothing_twice(home, engine):
    arguments = ["collect", "vllm", engine.endpoint, "--replay", engine.replay]
    for run in range(3):
        with subprocess.Popen(
            [*COMMAND, *home.where, *arguments], stderr=subprocess.DEVNULL
        ) as process:
            engine.await_subscriber()
            for block in range(200 * run, 200 * run + 200):
                engine.publish(stored(block))
                time.sleep(0.003)
            process.kill()
    home.ok(*arguments, "--once")

    assert home.rows(BLOCKS) == once_each(*range(600))
    assert home.rows("FROM gaps") == []


def test_one_engine_has_one_collector(home, engine):
    with home.running(following(engine)):
        engine.await_subscriber()
        second = home.run("collect", "vllm", engine.endpoint, "--holder", "e0", "--duration", 1)

    assert (second.exit_code, "already follows" in second.stderr) == (2, True)


def test_a_reset_leaves_the_offloaded_blocks_and_a_hit_is_no_copy(home, engine):
    def batch(*events):
        return msgspec.msgpack.encode([time.time(), events, 0])

    gpu, cpu = (
        {"type": "BlockStored", "block_hashes": [n], "medium": m}
        for n, m in ((1, "GPU"), (2, "CPU"))
    )
    with home.running(KvEvents([engine.endpoint], repeats="hits")):
        engine.await_subscriber()
        engine.publish(batch(gpu, gpu, cpu))
        home.await_rows(BLOCKS, once_each(1, 2))
        engine.publish(batch({"type": "AllBlocksCleared"}))
        home.await_rows(BLOCKS, once_each(2))


def test_sglangs_ranks_have_paths_of_their_own():
    assert [read_endpoint("ipc://kv", rank) for rank in (0, 2)] == ["ipc://kv", "ipc://kv_dp2"]
