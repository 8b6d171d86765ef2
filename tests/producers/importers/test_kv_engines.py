"""The KV events of Mooncake Store and TensorRT-LLM, and what vLLM's mean for each tier."""

import json

import msgspec
import pytest

from support.importing import CORPUS

BLOCKS = "SELECT block::INTEGER, tier, copies FROM kv_blocks ORDER BY ALL"


def recording(home, batches, *options):
    """Each batch is its number, its time and its events."""
    lines = (
        json.dumps(
            {"frames_hex": ["", f"{seq:016x}", msgspec.msgpack.encode([time, events, 0]).hex()]}
        )
        for seq, time, events in batches
    )
    return home.load(home.file("\n".join(lines) + "\n"), *options)


def stored(block, medium, **more):
    return {"type": "BlockStored", "block_hashes": [block], "medium": medium, **more}


@pytest.mark.parametrize("imitates_vllm", [False, True])
def test_mooncake_store_counts_milliseconds_and_begins_at_one(home, imitates_vllm):
    def event(kind, block):
        own = {"event_type": kind, "seq_hashes": [block], "medium": "cpu"}
        return own | (
            {"type": f"Block{kind.title()}", "block_hashes": [block]} if imitates_vllm else {}
        )

    first = [event("stored", 1), event("stored", 2)]
    recording(home, [(1, 1773018000000, first), (2, 1773018090000, [event("removed", 1)])])

    assert (home.rows(BLOCKS), home.troubles()) == ([(2, "cpu", 1)], [])
    assert home.value("SELECT max(to_time) FROM kv_history") == "2026-03-09T01:01:30Z"


def test_a_reset_and_a_restart_empty_only_the_tiers_that_they_do(home):
    held = [
        stored(1, "GPU"),
        stored(2, "CPU"),
        stored(3, "STORAGE"),
        stored(4, "CPU", locality="REMOTE"),
    ]
    recording(home, [(0, 100.0, held), (1, 101.0, [{"type": "AllBlocksCleared"}])])
    assert home.rows(BLOCKS) == [(2, "CPU", 1), (3, "STORAGE", 1), (4, "REMOTE", 1)]

    recording(home, [(0, 200.0, [stored(5, "GPU")])])
    assert (home.rows(BLOCKS), home.troubles()) == (
        [(3, "STORAGE", 1), (4, "REMOTE", 1), (5, "GPU", 1)],
        [],
    )


@pytest.mark.parametrize(("repeats", "left"), [("copies", [(1, "GPU", 2)]), ("hits", [])])
def test_a_repeated_store_is_a_copy_or_a_hit(home, repeats, left):
    events = [
        *[stored(1, "GPU")] * 3,
        {"type": "BlockRemoved", "block_hashes": [1], "medium": "GPU"},
    ]
    recording(home, [(0, 100.0, events)], "--repeats", repeats)
    assert home.rows(BLOCKS) == left


@pytest.mark.parametrize("cut", [0, 2, 4])
def test_tensorrt_llm_moves_a_block_between_tiers_whatever_file_has_the_move(home, cut):
    lines = (CORPUS / "tensorrt-llm.jsonl").read_text().splitlines(keepends=True)
    for part in filter(None, (lines[:cut], lines[cut:])):
        home.load(home.file("".join(part)))

    assert (home.rows(BLOCKS), home.troubles()) == ([(1, "GPU", 1), (2, "CPU", 1)], [])
    assert home.load(CORPUS / "tensorrt-llm.jsonl")["added"] == 0


def test_events_that_tensorrt_llm_dropped_are_a_gap(home):
    lines = (CORPUS / "tensorrt-llm.jsonl").read_text().splitlines(keepends=True)
    home.load(home.file("".join(lines[:2] + lines[3:])))
    assert home.troubles() == ["gap"]


def tensorrt_polls(home, *cuts):
    lines = (CORPUS / "tensorrt-llm.jsonl").read_text().splitlines(keepends=True)
    return [home.file("".join(lines[first:stop])) for first, stop in cuts]


def test_polls_of_tensorrt_llm_are_put_in_order_whatever_their_names(home):
    report = home.load(*tensorrt_polls(home, (4, 5), (0, 2), (2, 4)), "--holder", "e")

    assert (home.rows(BLOCKS), report["warnings"]) == ([(1, "GPU", 1), (2, "CPU", 1)], [])


@pytest.mark.parametrize(("first", "second"), [((2, 5), (0, 2)), ((3, 5), (1, 3))])
def test_an_earlier_poll_of_tensorrt_llm_that_comes_last_is_warned_of(home, first, second):
    later, earlier = tensorrt_polls(home, first, second)
    home.load(later)

    assert "earlier poll" in " ".join(home.load(earlier)["warnings"])


def test_a_restart_of_tensorrt_llm_is_no_earlier_poll(home):
    whole, start = tensorrt_polls(home, (0, 5), (0, 2))
    home.load(whole)
    again = home.file(start.read_text().replace('"block_hash": 1,', '"block_hash": 7,'))

    assert home.load(again)["warnings"] == []
    assert home.value("SELECT count(*) FROM kv_blocks WHERE block = 1") == 0
