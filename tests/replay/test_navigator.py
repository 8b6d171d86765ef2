"""The navigator, held to `replay` and to the state at each clock."""

import random
import time

import pytest

import fabriclog
from fabriclog import EventFilter, InvalidInput
from fabriclog.replay.navigation import track
from support.events import add, event, note, write
from support.histories import random_history, seeds
from support.large_grants import in_parts
from support.nights import END, XID_79, Night
from support.stories import Story


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path, create=True) as recorder:
        yield recorder


@pytest.fixture
def small_pages(monkeypatch):
    """So that a short history is read, dropped and read again."""
    monkeypatch.setattr(track, "PAGE_EVENTS", 9)
    monkeypatch.setattr(track, "MARGIN_EVENTS", 3)
    monkeypatch.setattr(track, "_EVENTS_KEPT", 5)


def whole_stop(navigator, reach):
    while (stop := navigator.stop(reach)).nearby is None:
        time.sleep(0.01)
    return stop


def unordered(table):
    rows = table.to_pylist()
    return sorted(
        repr([(key, value) for key, value in row.items() if key not in ("is_near", "host", "slot")])
        for row in rows
    )


@pytest.mark.parametrize("seed", seeds(2))
def test_any_walk_meets_the_steps_of_replay_and_the_state_of_its_clock(recorder, small_pages, seed):
    add(recorder, *random_history(seed).delivered)
    rng = random.Random(seed)
    with recorder.at() as state, state.navigator() as navigator:
        steps = list(state.replay())
        here = len(steps) - 1
        for turn, count in enumerate([1, -7, -7, -7, 5, 5, 5, -20, *rng.choices([-1, 1, 12], k=3)]):
            wanted = min(max(here + count, 0), len(steps) - 1)
            if wanted == here:
                with pytest.raises(InvalidInput, match=r"there is no (later|earlier) event"):
                    navigator.move(count)
            else:
                navigator.move(count)
            here, stop = wanted, whole_stop(navigator, 2)
            assert stop.point.step == steps[here]
            before, after = stop.nearby.before, stop.nearby.after
            assert [*before, steps[here], *after] == steps[
                here - len(before) : here + 1 + len(after)
            ]
            if turn % 5 == 0:
                with state.at(stop.point.position) as there:
                    sections = there.overview(limit=None).sections
                    assert unordered(stop.standing.holders) == unordered(sections["holders"].rows)
                    assert unordered(stop.standing.faults) == unordered(sections["faults"].rows)
                    assert stop.coverage in (None, there.coverage)


STRETCH = {"from_seq": 1, "to_seq": 1, "from_clock": 5, "to_clock": 50}
DOUBTS = {
    "gap": [note("b#1@5"), note("b#3@9")],
    "violation": [note("b#1@5", "c/1#1"), note("c#1@9")],
    "cut off": [note("b#1@5"), event("b#2@51", "source.closed", cut_off=[STRETCH])],
    "parts": in_parts(clock=5)[:2],
    "blind": [event("b#1@5", "source.blinded", stream="dcgm"), note("b#2@9")],
    "pruned": [write("b#1@5", 1), write("b#2@9", 2), write("b#3@12", 3)],
}


@pytest.mark.parametrize("doubt", [None, *DOUBTS])
def test_coverage_is_given_at_once_only_where_no_clock_changes_it(recorder, doubt):
    add(recorder, note("a#1@1"), note("a#2@99"), *DOUBTS.get(doubt, ()))
    if doubt == "pruned":
        recorder.prune("kv", before="clock:10")
    with recorder.at() as state, state.navigator() as navigator:
        coverages = []
        for clock in (1, 6, 99):
            with state.at(f"clock:{clock}") as there:
                coverages.append(there.coverage)
        is_alike = coverages.count(coverages[0]) == len(coverages)
        assert is_alike == (doubt is None)
        assert navigator.stop().coverage == (coverages[0] if is_alike else None)


def test_a_night_by_its_incidents_causes_and_names(tmp_path):
    night = Night()
    night.job("early", "n0", end=END - 7200, owner={"attrs": {"name": "llm"}})
    night.trouble(7260, "n0/g1", **XID_79)
    night.job("late", "n1 n2", start=END - 7000, owner={"attrs": {"name": "llm"}})
    night.trouble(60, "n2/g3", **XID_79)
    night.job("beside", "n3", reason=None, gpus=1)
    with night.opened(tmp_path) as state, state.navigator() as navigator:
        incidents = sorted(state.incidents().incidents, key=lambda each: each.first_cause.clock)
        assert [(lead.step.id, lead.gpu_hours_lost) for lead in navigator.incidents] == [
            (each.event, each.gpu_hours_lost) for each in incidents
        ]
        assert navigator.to_main_incident().step.id == state.incident().event
        standing = navigator.stop().standing
        assert standing.near == "n2"
        assert standing.holders["is_near"].to_pylist() == [True, False]
        assert standing.faults["resource"].to_pylist() == ["n2/g3", "n0/g1"]
        assert standing.faults["is_near"].to_pylist() == [True, False]

        navigator.set_mark()
        assert navigator.to_next_incident(backwards=True).jobs == ("early",)
        drift = navigator.stop().drift
        assert (drift.faults_added, drift.faults_removed) == (0, 1)
        assert (drift.allocations_added, drift.allocations_removed) == (1, 1)

        navigator.search("llm")
        assert navigator.stop().only.about == "early"
        assert navigator.point.step.id == incidents[0].event
        navigator.move(1)
        assert navigator.point.step.event["type"] == "allocation.released"
        assert navigator.to_cause().step.id == incidents[0].event
        assert whole_stop(navigator, 1).nearby.is_shown
        with pytest.raises(InvalidInput, match="there is no later fault about early"):
            navigator.to_next("fault")
        navigator.to_next("grant", backwards=True)
        navigator.to_next("fault")
        assert navigator.point.step.id == incidents[0].event
        navigator.to_next_incident()
        assert not whole_stop(navigator, 1).nearby.is_shown
        navigator.to_next_incident(backwards=True)

        navigator.search("n2")
        navigator.to_next("fault")
        assert navigator.point == navigator.mark
        with pytest.raises(InvalidInput, match="there is no earlier fault about n2"):
            navigator.to_next("fault", backwards=True)


def test_a_window_bounds_the_moves_and_a_missing_cause_is_named(tmp_path):
    story = Story()
    notes = [story.emit("note", message=str(number)) for number in range(5)]
    story.emit("note", message="", after="gone/1#1")
    with story.opened(tmp_path) as state:
        with state.at(notes[3]) as end, end.navigator(notes[0]) as navigator:
            navigator.go_to("head")
            assert (navigator.point.step.id, navigator.point.clock) == (notes[3], 4)
            navigator.go_to("start")
            assert navigator.point.step.id == notes[1]
            with pytest.raises(InvalidInput, match="not in the cut"):
                navigator.go_to(notes[4])
            navigator.back()
            assert navigator.point.step.id == notes[3]
        with state.navigator() as navigator, pytest.raises(InvalidInput, match="cites gone/1#1"):
            navigator.to_cause()
        with pytest.raises(InvalidInput, match="no event about 'x' lies between start and head"):
            state.navigator(only=EventFilter(about="x"))


def test_a_large_grant_is_one_stop(recorder):
    add(recorder, *in_parts(), note("a#1@20"))
    with recorder.at() as state, state.navigator() as navigator:
        navigator.to_next("grant", backwards=True)
        assert navigator.point.step.id == "s/1#3"
        assert navigator.stop().standing.gpu_milli_held == 2000
        with pytest.raises(InvalidInput, match="no earlier event"):
            navigator.move(-1)
