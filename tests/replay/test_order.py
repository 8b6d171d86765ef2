import random

import pytest

import fabriclog
from fabriclog.replay.cuts.lookup import Found
from support.cli import Cli
from support.events import add, note
from support.paths import SHARED
from support.shared import needs_shared

SHIVIZ = SHARED / "traces" / "shiviz"


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    with fabriclog.open(tmp_path_factory.mktemp("home"), create=True) as recorder:
        add(
            recorder,
            *(note("a#1@1"), note("a#2@2"), note("b#1@3", "a/1#2"), note("b#2@4"), note("c#1@50")),
            *(note("lossy#1@1"), note("lossy#3@20")),
            *(note(f"file#{seq}@{seq}", inferred=True) for seq in (1, 2)),
            note("file#3@3", "file/1#1", inferred=True),
        )
        with recorder.at() as state:
            yield state


@pytest.mark.parametrize(
    ("a", "b", "relation", "evidence"),
    [
        ("a#1", "b#2", "before", "causal"),
        ("b#2", "a#1", "after", "causal"),
        ("a#1", "a/1#1", "same", "causal"),
        ("a#1", "c#1", "concurrent", "causal"),
        ("lossy#1", "lossy#3", "before", "causal"),
        ("a#1", "lossy#3", "unknown", "inferred"),
        ("lossy#3", "c#1", "concurrent", "causal"),
        ("file#1", "file#2", "before", "inferred"),
        ("file#1", "file#3", "before", "causal"),
    ],
)
def test_relations(state, a, b, relation, evidence):
    order = state.order(a, b)
    assert (order.relation, order.evidence) == (relation, evidence)


def test_an_event_outside_the_cut_is_refused(state):
    with (
        state.at("clock:3") as early,
        pytest.raises(fabriclog.InvalidInput, match="not in the cut"),
    ):
        early.order("a#1", "b#2")


@needs_shared
@pytest.mark.parametrize(
    ("name", "ordered", "concurrent"),
    [
        ("simple-reliable-broadcast", 546, 195),
        ("voldemort", 314_312, 58_504),
        ("chord", 746_099, 15_896),
    ],
)
def test_real_programs_have_the_pairs_that_their_vector_clocks_give(
    tmp_path, name, ordered, concurrent
):
    Cli(tmp_path).ok("import", SHIVIZ / f"{name}.log")
    with fabriclog.open(tmp_path) as recorder, recorder.at() as state:
        rows = state.sql("SELECT source, epoch, seq, clock FROM events ORDER BY ALL").to_pylist()
        events = [
            Found(fabriclog.Epoch(row["source"], row["epoch"]), row["seq"], row["clock"], False)
            for row in rows
        ]
        pasts = {event: state.causality.past(event) for event in events}
        found = sum(sum(past.values()) - 1 for past in pasts.values())
        assert (found, len(events) * (len(events) - 1) // 2 - found) == (ordered, concurrent)

        rng = random.Random(1)
        for a, b in (rng.sample(events, 2) for _ in range(300)):
            before, after = pasts[b].get(a.epoch, 0) >= a.seq, pasts[a].get(b.epoch, 0) >= b.seq
            expected = "before" if before else "after" if after else "concurrent"
            assert state.causality.order(a, b).relation == expected


def test_more_causes_than_can_be_searched_give_unknown(tmp_path, monkeypatch):
    monkeypatch.setattr("fabriclog.replay.cuts.causality._EDGE_BUDGET", 1)
    with fabriclog.open(tmp_path, create=True) as recorder:
        add(recorder, note("a#1@1"), note("b#1@2", "a/1#1"), note("c#1@3", "b/1#1"))
        with recorder.at() as state:
            assert state.order("a/1#1", "b/1#1").relation == "before"
            assert state.order("a/1#1", "c/1#1").relation == "unknown"
