"""The rules that people get wrong, each as the smallest history that shows it."""

import pytest

import fabriclog
from support.events import add, event, evict, gpu, grant, note, release, rows, write

GAPS = "SELECT source, epoch, from_seq, to_seq FROM gaps"
FINDINGS = "SELECT kind, subject, evidence, events FROM findings ORDER BY clock"


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        yield recorder


def test_a_late_release_removes_the_apparent_overcommit(recorder):
    add(recorder, gpu("s#1@1", "g"), grant("s#2@2", "a", "g"), grant("s#3@4", "b", "g"))
    assert rows(recorder, FINDINGS) == [("overcommit", "g", "causal", ["s/1#2", "s/1#3"])]
    add(recorder, release("node#1@3", "a"))
    assert rows(recorder, FINDINGS) == []
    assert rows(recorder, "SELECT allocation FROM allocations") == [("b",)]


def test_an_overcommit_that_rests_on_replay_order_is_inferred(recorder):
    add(recorder, gpu("s#1@1", "g"), grant("s#2@2", "a", "g"), grant("s#3@4", "b", "g"))
    add(recorder, release("node#1@5", "a"))
    assert rows(recorder, "SELECT evidence, message FROM findings") == [
        ("inferred", "2000 gpu_milli claimed of 1000, by a, b")
    ]


def test_a_node_counts_its_parts_and_sharing_is_no_finding(recorder):
    add(
        recorder,
        event("s#1@1", "resource.declared", resource="n", kind="node"),
        gpu("s#2@2", "g0", parent="n"),
        gpu("s#3@3", "g1", parent="n"),
        grant("s#4@4", "a", "g0", 500),
        grant("s#5@5", "b", "g0", 500),
        grant("s#6@6", "c", "n", 1000),
        grant("s#7@7", "d", "g1", 1),
    )
    assert rows(recorder, "SELECT subject, clock FROM findings") == [("n", 7)]


def test_a_missing_seq_is_a_gap_until_it_comes(recorder):
    add(recorder, note("s#1@1"), note("s#3@3"))
    with recorder.at() as state:
        assert state.sql(GAPS).to_pylist() == [
            {"source": "s", "epoch": 1, "from_seq": 2, "to_seq": 2}
        ]
        assert not state.complete
        assert state.coverage.notes == (
            "incomplete: 1 event missing: s/1#2 (see `fabriclog gaps`)",
        )
    add(recorder, note("s#2@2"))
    with recorder.at() as state:
        assert state.sql(GAPS).num_rows == 0
        assert state.complete


def test_a_source_first_seen_at_5_lacks_1_to_4(recorder):
    add(recorder, note("s#5@9"))
    assert rows(recorder, GAPS) == [("s", 1, 1, 4)]


def test_a_missing_cause_is_a_gap_only_in_cuts_that_cite_it(recorder):
    add(recorder, note("s#1@1"), note("s#2@5", "ghost/7#3"))
    assert rows(recorder, GAPS) == [("ghost", 7, 1, 3)]
    assert rows(recorder, GAPS, at="clock:4") == []


def test_a_gap_casts_doubt_only_on_the_topics_that_it_can_hold(recorder):
    add(
        recorder,
        grant("s#1@1", "a", "g", prev=0),
        release("s#4@4", "a", prev=1),
        write("s#5@5", 1, prev=3),
        event("s#6@6", "source.closed", prev=0, last_on_topic={"allocations": 4, "kv": 5}),
    )
    with recorder.at() as state:
        assert [topic for topic, whole in state.coverage.topics.items() if not whole] == ["kv"]


def test_a_new_epochs_first_event_is_no_duplicate(recorder):
    add(recorder, write("s#1@1", 7), write("s/2#1@2", 7))
    assert rows(recorder, "SELECT copies FROM kv_blocks") == [(2,)]
    assert rows(recorder, FINDINGS) == []


def test_clearing_one_of_two_faults_leaves_the_other(recorder):
    add(
        recorder,
        event("s#1@1", "fault.raised", fault="ecc", resource="g"),
        event("s#2@2", "fault.raised", fault="link", resource="g"),
        event("s#3@3", "fault.cleared", fault="ecc"),
    )
    assert rows(recorder, "SELECT fault, resource, severity FROM faults") == [
        ("link", "g", "fatal")
    ]


def test_write_write_evict_leaves_a_block_and_a_redelivery_adds_no_copy(recorder):
    add(recorder, write("s#1@1", 7), write("s#2@2", 7), evict("s#3@3", 7))
    assert rows(recorder, "SELECT block, copies FROM kv_blocks") == [(7, 1)]
    add(recorder, write("s#1@1", 7), write("s#2@2", 7, time="2026-01-01T00:00Z"))
    assert rows(recorder, "SELECT block, copies FROM kv_blocks") == [(7, 1)]
    assert rows(recorder, FINDINGS) == []


def test_an_eviction_with_nothing_to_evict_does_not_cancel_a_later_write(recorder):
    add(recorder, evict("s#1@1", 7), write("s#2@2", 7))
    assert rows(recorder, "SELECT block, copies FROM kv_blocks") == [(7, 1)]
    assert rows(recorder, FINDINGS) == [("unmatched_evict", "h", "causal", ["s/1#1"])]


def test_signed_and_unsigned_spellings_are_one_block(recorder):
    add(recorder, write("s#1@1", 15760518052499183552), write("s#2@2", -2686226021210368064))
    assert rows(recorder, "SELECT block, copies FROM kv_blocks") == [(15760518052499183552, 2)]
    with pytest.raises(fabriclog.InvalidEvent, match="does not fit in 64 bits"):
        add(recorder, write("s#3@3", 2**64))


def test_a_void_takes_back_an_epoch_and_can_itself_be_voided(recorder):
    add(recorder, grant("wrong#1@1", "a", "g", fact="f"), grant("right#1@2", "b", "g", fact="f"))
    held = "SELECT allocation FROM allocations"
    assert rows(recorder, held) == [("a",)]
    voided = recorder.void("wrong")
    assert (voided.epoch, voided.events) == ("wrong/1", 1)
    assert rows(recorder, held) == rows(recorder, held, at="clock:2") == [("b",)]
    assert recorder.void("wrong/1").by is None
    recorder.void(voided.by)
    assert rows(recorder, held) == [("a",)]


def test_macros_travel_in_time(recorder):
    add(recorder, grant("s#1@1", "a", "g"), release("s#2@5", "a"))
    counts = (
        "SELECT (SELECT count(*) FROM allocations_at(4)), (FROM allocations_at(5) SELECT count(*))"
    )
    assert rows(recorder, counts) == [(1, 0)]


def test_an_open_state_does_not_change(recorder):
    add(recorder, write("s#1@1", 7))
    with recorder.at() as state:
        add(recorder, evict("s#2@2", 7))
        recorder.project()
        assert state.sql("SELECT block FROM kv_blocks").to_pylist() == [{"block": 7}]
