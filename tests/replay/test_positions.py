import pytest

import fabriclog
from support.events import add, event, note, rows

IDS = "SELECT id FROM events ORDER BY clock"
DAY = 86_400


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        yield recorder


def ids_at(recorder, position):
    return [event_id for (event_id,) in rows(recorder, IDS, position)]


def test_each_form_of_position(recorder):
    add(recorder, note("a#1@1"), note("b#1@2"), note("c#1@3", "a/1#1"), note("b#3@5"))
    add(recorder, note("c#2@6", "b/1#3"), note("a#2@7"))
    assert ids_at(recorder, "start") == []
    assert ids_at(recorder, "clock:2") == ["a/1#1", "b/1#1"]
    assert ids_at(recorder, "c/1#1") == ["a/1#1", "b/1#1", "c/1#1"]
    assert ids_at(recorder, "past:c#1") == ["a/1#1", "c/1#1"]
    assert ids_at(recorder, "stable") == ["a/1#1", "b/1#1", "c/1#1", "a/1#2"]
    completeness = {"clock:1": True, "clock:2": False, "stable": True, "past:c#2": False}
    with recorder.at() as head:
        for position, is_complete in completeness.items():
            with head.at(position) as state:
                assert state.complete == is_complete, position


def test_recorded_drops_do_not_hold_stable_back(recorder):
    drops = [{"from_seq": 2, "to_seq": 2}, {"from_seq": 3, "to_seq": 3}]
    add(recorder, note("a#1@1"), event("a#4@4", "source.heartbeat", dropped=drops), note("a#6@6"))
    assert ids_at(recorder, "stable") == ["a/1#1", "a/1#4"]
    assert rows(recorder, "SELECT from_seq, dropped FROM gaps ORDER BY 1") == [
        (2, True),
        (5, False),
    ]


def test_a_cut_that_a_bad_clock_severs_is_incomplete(recorder):
    add(recorder, note("a#1@9"), note("b#1@2", "a/1#1"))
    with recorder.at("clock:5") as state:
        assert not state.complete
        assert "b/1#1 lacks a/1#1" in state.coverage.notes[0]
    assert rows(recorder, "SELECT kind, subject FROM findings") == [("clock_violation", "b/1#1")]


def test_a_producer_that_was_cut_off_makes_that_stretch_uncertain(recorder):
    stretch = {"from_seq": 1, "to_seq": 1, "from_clock": 1, "to_clock": 50}
    add(recorder, note("a#1@1"), event("a#2@51", "source.closed", cut_off=[stretch]))
    with recorder.at("clock:20") as inside, inside.at("clock:50") as after:
        assert inside.coverage.uncertain
        assert not after.coverage.uncertain


def test_an_epoch_may_be_shortened_only_where_that_is_unambiguous(recorder):
    add(recorder, note("s/1234#1@1"), note("s/1299#1@2"), note("s/1299#2@3"), note("s/12#1@4"))
    assert ids_at(recorder, "past:s/123#1") == ["s/1234#1"]
    assert ids_at(recorder, "past:s/12#1") == ["s/12#1"]
    assert ids_at(recorder, "past:s#2") == ["s/1299#1", "s/1299#2"]
    with pytest.raises(fabriclog.InvalidInput, match="could be s/1234#1, s/1299#1, s/12#1"):
        recorder.at("s#1")


@pytest.mark.parametrize("offset", [DAY, -DAY, -10, 10])
def test_one_wrong_clock_in_three_does_not_move_a_time(recorder, offset):
    add(
        recorder,
        *(
            note(
                f"{'abc'[clock % 3]}#{clock // 3}@{clock}",
                time=DAY + clock + offset * (clock % 3 == 2),
            )
            for clock in range(3, 60)
        ),
    )
    with recorder.at(f"time:{DAY + 31}") as state:
        assert state.position.clock == 31


def test_time_is_exact_on_imports_whose_clocks_interleave(recorder):
    ties = [note(f"x#{seq}@{seq}", time=0, inferred=True) for seq in (1, 2, 3)]
    add(recorder, *ties, note("y#1@2", time="0.000001", inferred=True))
    assert ids_at(recorder, "time:0") == ["x/1#1", "x/1#2", "x/1#3"]


@pytest.mark.parametrize(
    ("position", "message"),
    [
        ("41", "clock:41 or time:41"),
        ("clock:-1", "whole number"),
        ("yesterday", "not a position"),
        ("time:noon", "not a time"),
        ("time:5", "no event in this log has a time"),
        ("a/1#2", "no event a/1#2"),
        ("past:b#1", "no source or epoch 'b'"),
        ("checkpoint:x", "this log has none"),
    ],
)
def test_a_bad_position_says_why(one_event, position, message):
    with pytest.raises(fabriclog.InvalidInput, match=message):
        one_event.at(position)


@pytest.fixture(scope="module")
def one_event(tmp_path_factory):
    with fabriclog.open(tmp_path_factory.mktemp("home"), create=True) as recorder:
        add(recorder, note("a#1@1"))
        yield recorder
