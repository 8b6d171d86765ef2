"""The engine against the model, on seeded random histories.

A test's name holds its seed. FABRICLOG_TEST_SEEDS=500 runs more, and =137-137 runs that one.
"""

import random

import pytest

import fabriclog
from support.histories import arrange, random_history, random_time, seeds, split
from support.model import Model
from support.model_checks import (
    append,
    append_in_increments,
    appended_since,
    assert_agrees,
    random_positions,
)
from support.model_state import id_of


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as opened:
        yield opened


@pytest.mark.parametrize("seed", seeds(3))
def test_every_increment_and_a_rebuild_agree_with_the_model(recorder, seed):
    delivered = []
    for increment in random_history(seed).increments:
        append_in_increments(recorder, [increment])
        delivered += increment
        assert_agrees(recorder, Model(delivered), "head")

    recorder.project(rebuild=True)
    assert_agrees(recorder, Model(delivered), "head")


@pytest.mark.parametrize("seed", seeds(3))
def test_every_kind_of_cut_agrees_with_the_model(recorder, seed):
    history = random_history(f"cuts {seed}")
    append_in_increments(recorder, history.increments)

    model = Model(history.delivered)
    for position in random_positions(random.Random(seed), model):
        assert_agrees(recorder, model, position)


@pytest.mark.parametrize("seed", seeds(1))
def test_times_and_arrival_order_leave_the_digest_as_it_was(tmp_path, seed):
    rng = random.Random(seed)
    events = random_history(f"times {seed}").delivered
    model = Model(events)
    expected = model.at(model.cut("head")).digest

    scrambled = [event | {"time": random_time(rng)} for event in events]
    removed = [event | {"time": None} for event in events]
    for name, variant in (("scrambled", scrambled), ("removed", removed)):
        with fabriclog.open(tmp_path / name, create=True) as recorder:
            append_in_increments(recorder, split(rng, arrange(rng, variant)))
            with recorder.at("head") as state:
                assert state.digest == expected, f"with times {name}"


@pytest.mark.parametrize("seed", seeds(3))
def test_a_checkpoint_verifies_unless_a_conflict_replaced_one_of_its_events(recorder, seed):
    rng = random.Random(seed)
    increments = random_history(f"checkpoints {seed}").increments
    middle = rng.randrange(1, len(increments))
    early, late = (
        [event for increment in part for event in increment]
        for part in (increments[:middle], increments[middle:])
    )
    append(recorder, early)
    then = Model(early)
    position = rng.choice(["head", *random_positions(rng, then)])
    cut = then.checkpoint(then.cut(position))

    offsets = recorder.log.end()
    recorder.create_checkpoint("midway", at=position, allow_gaps=True)
    own = appended_since(recorder, offsets)
    (marked,) = [event for event in own if event["type"] == "checkpoint.marked"]
    assert (marked["events"], marked["events_hash"], marked["digest"]) == (
        len(cut.keys),
        then.events_hash(cut),
        then.at(cut).digest,
    )

    append(recorder, late)
    now = Model(early + own + late)
    is_intact = now.events_hash(cut) == then.events_hash(cut)
    assert recorder.verify_checkpoint("midway").ok == is_intact
    assert_agrees(recorder, now, "checkpoint:midway", cut)


def _stamped(source, seq, clock, type_name, **fields):
    return {"source": source, "epoch": 1, "seq": seq, "clock": clock, "type": type_name} | fields


def test_a_stored_clear_ends_a_write_that_arrives_after_it(recorder):
    cleared = _stamped("a", 1, 33, "kv.cleared", holder="h")
    written = _stamped("b", 1, 31, "kv.written", holder="h", blocks=[7])
    append_in_increments(recorder, [[cleared], [written]])

    assert_agrees(recorder, Model([cleared, written]), "head")


def test_a_void_that_hangs_off_a_cycle_does_not_decide_it(recorder):
    voids = [("a", 1, 1, "b"), ("b", 1, 2, "a"), ("b", 2, 3, "c"), ("c", 1, 9, "d")]
    events = [
        _stamped(*stamp, "source.voided", voided_source=target, voided_epoch=1)
        for *stamp, target in voids
    ]
    events.append(_stamped("d", 1, 1, "note", message="still counts"))
    append(recorder, events)

    model = Model(events)
    assert model.voided == {("a", 1), ("c", 1)}
    assert_agrees(recorder, model, "head")


def _verdicts(recorder, model, rng):
    ids = [id_of(event) for event in model.events.values()]
    pairs = [(ids[0], ids[0])] + [tuple(rng.sample(ids, 2)) for _ in range(25)]
    with recorder.at("head") as state:
        return {pair: state.order(*pair) for pair in pairs}


@pytest.mark.parametrize("seed", seeds(2))
def test_order_agrees_with_the_model_and_never_contradicts_the_whole_history(recorder, seed):
    history = random_history(f"order {seed}", conflict=0, violation=0, loss=0.08 * (seed % 2))
    append(recorder, history.delivered)

    model, whole = Model(history.delivered), Model(history.whole)
    for pair, verdict in _verdicts(recorder, model, random.Random(seed)).items():
        relation, evidence = model.order(*pair)
        assert verdict.relation == relation, pair
        assert evidence in (None, verdict.evidence), pair
        assert verdict.relation in ("unknown", whole.order(*pair)[0]), pair


@pytest.mark.parametrize("seed", seeds(1))
def test_order_follows_chains_whatever_the_clocks_say(recorder, seed):
    history = random_history(f"clocks {seed}", violation=0.15, loss=0)
    append(recorder, history.delivered)

    model = Model(history.delivered)
    for pair, verdict in _verdicts(recorder, model, random.Random(seed)).items():
        relation, evidence = model.order(*pair)
        assert verdict.relation == relation, pair
        assert evidence in (None, verdict.evidence), pair


@pytest.mark.parametrize("seed", seeds(1))
def test_folding_in_shards_and_reading_in_small_chunks_change_nothing(recorder, seed, monkeypatch):
    monkeypatch.setattr("fabriclog.projections.folds.folds._STEPS_PER_SHARD", 12)
    monkeypatch.setattr("fabriclog.projections.folds.folds._STEPS_WORTH_HANDING_OVER", 1)
    monkeypatch.setattr("fabriclog.projections.intake.log_reader._CHUNK_BYTES", 1)
    monkeypatch.setattr("fabriclog.projections.folds.kv_shard._SLAB_BLOCKS", 6)
    monkeypatch.setattr("fabriclog.projections.folds.kv_fold._GROUP_BLOCKS", 2)
    monkeypatch.setattr("fabriclog.projections.store.parts._INDEXED_ROWS_MIN", 1)
    history = random_history(f"shards {seed}")
    middle = len(history.delivered) // 2
    append_in_increments(recorder, [history.delivered[:middle], history.delivered[middle:]])

    assert_agrees(recorder, Model(history.delivered), "head")
