"""Grants in parts against the model: in any order of arrival, and at every kind of cut."""

import json
import random
from itertools import permutations

import pytest

import fabriclog
from support.events import grant, note, release, rows
from support.histories import random_history, seeds
from support.large_grants import in_parts
from support.model import Model
from support.model_checks import append, append_in_increments, assert_agrees
from support.model_state import id_of

HELD = "SELECT allocation, resource FROM allocations ORDER BY ALL"
WHOLE = [("big", "g1"), ("big", "g2")]


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as opened:
        yield opened


def coverage(recorder, at="head"):
    with recorder.at(at) as state:
        return state.coverage


def notes(recorder, at="head"):
    return "\n".join(coverage(recorder, at).notes)


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_the_earlier_grant_stands_until_the_last_record_has_come(recorder, order):
    append(recorder, [grant("old#1@1", "big", "g0")])
    *early, last = (in_parts()[index] for index in order)
    for each in early:
        append(recorder, [each])
        assert rows(recorder, HELD) == [("big", "g0")]
        assert "lacks some of its parts, and so has no effect: big (s/1#3)" in notes(recorder)
        assert not coverage(recorder).topics["allocations"]

    append(recorder, [last])
    assert rows(recorder, HELD) == WHOLE
    assert coverage(recorder).notes == ()


def test_a_late_part_puts_the_grant_before_its_release(recorder):
    first, *others = in_parts(job="j")
    append_in_increments(recorder, [[*others, release("t#1@20", "big")]])
    assert rows(recorder, "SELECT kind FROM findings") == [("unmatched_release",)]

    append(recorder, [first])
    spans = "SELECT DISTINCT job, from_event, to_event FROM allocation_history"
    assert rows(recorder, spans) == [("j", "s/1#3", "t/1#1")]
    assert rows(recorder, "SELECT kind FROM findings") == []


def test_a_cut_among_the_parts_lies_before_the_grant_and_is_complete(recorder):
    append(recorder, in_parts())
    for position in ("clock:12", "past:s/1#2"):
        assert rows(recorder, HELD, position) == []
        assert coverage(recorder, position).complete
    for position in ("clock:13", "past:s/1#3", "stable"):
        assert rows(recorder, HELD, position) == WHOLE


def test_parts_that_were_never_closed_cast_doubt_only_after_the_last_of_them(recorder):
    append(recorder, in_parts()[:2])
    assert coverage(recorder, "clock:11").complete
    assert not coverage(recorder, "clock:12").complete
    # Or a producer that died among its parts would stop every automatic checkpoint.
    assert coverage(recorder, "stable").complete


def test_a_checkpoint_that_left_a_part_out_stays_without_the_grant(recorder):
    first, *others = in_parts()
    append(recorder, others)
    recorder.create_checkpoint("before", allow_gaps=True)
    append(recorder, [first])

    assert rows(recorder, HELD) == WHOLE
    assert rows(recorder, HELD, "checkpoint:before") == []
    assert "big (s/1#3)" in notes(recorder, "checkpoint:before")
    assert recorder.verify_checkpoint("before").ok


def test_a_void_takes_back_the_grant_and_the_doubt_about_a_partial_one(recorder):
    append_in_increments(recorder, [[*in_parts(), *in_parts("t", 21)[:1]]])
    recorder.void("t/1")
    assert rows(recorder, HELD) == WHOLE
    assert coverage(recorder).complete

    recorder.void("s/1")
    assert rows(recorder, HELD) == []


def test_only_a_whole_grant_holds_its_fact(recorder):
    first, *others = in_parts(fact="f")
    append_in_increments(recorder, [others, in_parts("t", 21, fact="f")])
    assert rows(recorder, "SELECT DISTINCT from_event FROM allocation_history") == [("t/1#3",)]

    append(recorder, [first])
    assert rows(recorder, "SELECT DISTINCT from_event FROM allocation_history") == [("s/1#3",)]


@pytest.mark.parametrize(
    "wrong", [{"allocation": "other"}, {"part": 1}, {"parts": 3}, {"clock": 99}], ids=json.dumps
)
def test_a_part_that_does_not_fit_is_missing(recorder, wrong):
    first, second, closing = in_parts()
    append(recorder, [first, second | wrong, closing])
    assert rows(recorder, HELD) == []
    assert "big (s/1#3)" in notes(recorder)


def test_a_part_that_loses_to_a_conflicting_copy_undoes_the_grant(recorder):
    append_in_increments(recorder, [in_parts(), [note("s#1@5")]])
    assert rows(recorder, HELD) == []
    assert rows(recorder, "SELECT effective FROM events WHERE seq = 3") == [(False,)]


def test_a_request_in_parts_waits_with_all_its_claims(recorder):
    append(recorder, in_parts(type_name="allocation.requested_in_parts"))
    wanted = "SELECT [claim.resource FOR claim IN claims] FROM queue"
    assert rows(recorder, wanted) == [(["g1", "g2"],)]
    assert rows(recorder, HELD) == []


@pytest.mark.parametrize("seed", seeds(4))
def test_histories_in_which_every_grant_is_split_agree_with_the_model(recorder, seed):
    history = random_history(f"parts {seed}", split=1, loss=0.05, fact=0.3, conflict=0.05)
    delivered = []
    for increment in history.increments:
        append_in_increments(recorder, [increment])
        delivered += increment
        assert_agrees(recorder, Model(delivered), "head")

    model = Model(delivered)
    split = [each for each in model.events.values() if "parts" in each]
    for each in random.Random(seed).sample(split, 2):
        assert_agrees(recorder, model, f"clock:{each['clock']}")
        assert_agrees(recorder, model, f"past:{id_of(each)}")
    assert_agrees(recorder, model, "stable")
