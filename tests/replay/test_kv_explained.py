"""Why reads missed, why a hit ratio fell, and the stories of requests and blocks."""

import pytest

from support.cli import Cli
from support.reporting import History, needs_old_duckdb, plain_client
from support.serving import Fleet, conversations, mooncake_requests
from support.shared import needs_shared


def loaded(folder, history):
    cli = Cli(folder)
    cli.append(*history.events)
    return cli


def drops(cli):
    return cli.json("findings", "--kind", "hit_ratio_drop")


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    history = History()

    def read(hour, holder, blocks, hits, **fields):
        counts = {"tokens": 16 * len(blocks), "hit_tokens": 16 * hits, "request": f"r{hour}"}
        history.add(hour, "kv.read", holder=holder, blocks=blocks, **counts, **fields)

    history.add(1, "kv.written", holder="a", blocks=[1, 2, 3], tier="gpu")
    history.add(2, "kv.written", holder="a", blocks=[1], tier="cpu")
    history.add(3, "kv.written", holder="other", blocks=[5, 6], hash_space="x")
    history.add(4, "kv.evicted", holder="a", blocks=[2], tier="gpu")
    read(5, "a", [1, 2, 3, 5], 1, tenant="red")
    read(6, "b", [1, 2], 0)
    history.add(7, "kv.transferred", holder="a", to_holder="b", blocks=[1], request="r6", bytes=9)
    history.add(8, "kv.cleared", holder="a", tier="gpu")
    read(9, "a", [1], 0, tier="gpu")
    read(10, "a", [1], 0)
    read(11, "a", [5], 0, hash_space="x")
    return loaded(tmp_path_factory.mktemp("story"), history)


MISSES = "SELECT request, block, reason, lost_event FROM kv_misses ORDER BY clock, place"
REASONS = [
    ("r5", 2, "evicted", "s/1#4"),
    # It is still there, behind the gap. Block 5 of another hash space is another block.
    ("r5", 3, "evicted", "s/1#4"),
    ("r5", 5, "never_seen", None),
    ("r6", 1, "elsewhere", None),
    ("r6", 2, "never_seen", None),
    ("r9", 1, "cleared", "s/1#8"),
    ("r10", 1, "unknown", None),
    ("r11", 5, "elsewhere", None),
]


@pytest.mark.parametrize("old", [False, pytest.param(True, marks=needs_old_duckdb)])
def test_each_miss_has_one_reason(story, old):
    story.ok("project")
    [rows] = plain_client(story.home, [MISSES], old=old)
    assert [tuple(row.values()) for row in rows] == REASONS


def test_a_transfer_changes_no_residency(story):
    assert story.rows("SELECT holder, to_holder, bytes FROM kv_transfers") == [("a", "b", 9)]
    assert story.rows("FROM kv_history WHERE holder = 'b'") == []


def summaries(cli, name):
    return [(each["resource"], each["summary"]) for each in cli.json("history", name)["entries"]]


def test_a_read_finds_at_most_what_it_asked_for_in_every_answer(tmp_path):
    history = History()
    history.add(1, "kv.read", holder="a", request="r", tokens=10, hit_tokens=50)
    history.add(2, "kv.read", holder="a", tokens=30, hit_tokens=0)
    cli = loaded(tmp_path, history)
    assert summaries(cli, "r") == [("a", "finds 10 of 10 tokens (100%)")]
    assert summaries(cli, "a") == [("a", "finds 10 of 40 tokens in all (25%)")]
    assert cli.rows("SELECT hit_tokens FROM hit_ratio(INTERVAL 1 YEAR)") == [(10,)]
    assert "25.0%" in cli.ok("report", "kv")


def test_token_counts_whose_sum_overflows_hide_no_other_holder(tmp_path):
    history, top = History(), 2**63 - 1
    for hour in (1, 2, 3):
        history.add(hour, "kv.read", holder="bad", blocks=[1, 2], tokens=top, hit_tokens=top)
    history.add(4, "kv.read", holder="good", blocks=[3], tokens=40, hit_tokens=10)
    cli = loaded(tmp_path, history)
    assert "25.0%" in cli.ok("report", "kv")
    assert cli.rows("SELECT tokens, hit_ratio FROM hit_ratio(INTERVAL 1 YEAR)") == [(None, 1.0)]
    assert summaries(cli, "bad") == [("bad", "is asked for 6 blocks in all")]


def test_history_follows_a_request_and_a_block(story):
    assert summaries(story, "r6") == [
        ("b", "finds 0 of 32 tokens (0%); blocks missed: 1 elsewhere, 1 never_seen"),
        ("a", "sends 1 block, 9 B to b"),
    ]
    assert summaries(story, "block:0x3") == [
        ("a", "writes it (gpu)"),
        ("a", "misses it"),
        ("a", "loses it in a clear (gpu)"),
    ]


@pytest.mark.parametrize(("about", "seqs"), [("r6", [6, 7]), ("3", [1, 5, 8]), ("b", [6, 7])])
def test_replay_follows_a_request_a_block_and_a_receiver(story, about, seqs):
    steps = story.json("replay", "--from", "start", "--about", about)
    assert [step["seq"] for step in steps] == seqs


def deployed(requests, engines, *, with_blocks=True, **clear):
    fleet, half = Fleet(engines), len(requests) // 2
    fleet.serve(requests[:half], with_blocks=with_blocks)
    fleet.add(requests[half][0], "operator.acted", source="ops", action="deploy")
    fleet.clear(requests[half][0], **clear)
    fleet.serve(requests[half:], with_blocks=with_blocks)
    return fleet


@pytest.mark.parametrize(
    ("how", "evidence", "reason"),
    [
        ({"causes": ["ops/1#1"]}, "causal", "(cleared)"),
        ({}, "inferred", "(cleared)"),
        ({"with_blocks": False}, "inferred", "list no blocks"),
    ],
)
def test_why_follows_a_drop_to_the_deploy(tmp_path, how, evidence, reason):
    cli = loaded(tmp_path, deployed(conversations(1200), 2, holders=["prefill-1"], **how))

    [drop] = drops(cli)
    assert drop["subject"] == "prefill-1" and reason in drop["message"]
    deploy, clear = cli.json("why", "prefill-1")["causes"]
    assert (deploy["events"], deploy["evidence"]) == (["ops/1#1"], evidence)
    assert (clear["kind"], clear["events"]) == ("kv.cleared", drop["events"][:1])
    assert cli.json("why", "prefill-0")["causes"] == []
    lines = [each["type"] for each in cli.json("history", "prefill-1")["entries"]]
    assert lines == ["kv.read", "kv.written", "kv.cleared", "kv.read", "kv.written"]


def test_new_hashes_are_a_drop_with_no_clear(tmp_path):
    requests, fleet = conversations(1200), Fleet(1)
    fleet.serve(requests[:600])
    # Something that differs for each request has come into the system prompt.
    fleet.serve((h, t, [b ^ (n + 1) for b in bs]) for n, (h, t, bs) in enumerate(requests[600:]))
    cli = loaded(tmp_path, fleet)

    [drop] = drops(cli)
    assert "(never_seen)" in drop["message"] and drop["to_clock"] is None
    assert "no clear, fault or operator's action" in cli.json("why", "prefill-0")["notes"][0]


@needs_shared
@pytest.mark.parametrize(("engines", "size"), [(1, 10**9), (1, 30_000), (4, 10**9), (16, 2000)])
def test_a_steady_run_of_a_real_trace_is_quiet(tmp_path, engines, size):
    fleet = Fleet(engines, size)
    fleet.serve(mooncake_requests())
    assert drops(loaded(tmp_path, fleet)) == []


@needs_shared
def test_a_deploy_in_a_real_trace_shows_at_each_cache(tmp_path):
    cli = loaded(tmp_path, deployed(mooncake_requests(), 4))

    found = drops(cli)
    assert sorted(each["subject"] for each in found) == [f"prefill-{n}" for n in range(4)]
    assert all("(cleared)" in each["message"] for each in found)
    assert cli.json("why", "prefill-2")["causes"][0]["events"] == ["ops/1#1"]


def test_an_open_fault_goes_before_a_drop_that_has_passed(tmp_path):
    fleet = deployed(conversations(1200), 1)
    fleet.fault("prefill-0", 2, None, kind="xid", code="79")
    answer = loaded(tmp_path, fleet).json("why", "prefill-0")

    assert [cause["kind"] for cause in answer["causes"]] == ["fault"]
    assert "fell earlier" in answer["notes"][-1]


@pytest.mark.parametrize(("listed", "missed"), [(64, []), (65, [64])])
def test_a_last_block_that_is_not_full_may_be_left_out(tmp_path, listed, missed):
    history = History()
    history.add(1, "kv.written", holder="a", blocks=list(range(64)))
    history.add(2, "kv.read", holder="a", blocks=list(range(listed)), tokens=1039, hit_tokens=1024)
    history.add(3, "kv.read", holder="a", tokens=9, hit_tokens=5000)
    cli = loaded(tmp_path, history)

    assert cli.rows("SELECT block::INTEGER FROM kv_misses") == [(each,) for each in missed]
    assert cli.rows("SELECT hit_tokens FROM hit_ratio(INTERVAL 1 DAY)") == [(1033,)]
