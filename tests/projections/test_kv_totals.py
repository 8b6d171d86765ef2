"""The summaries that questions keep, against the same answers from the events alone."""

import random
import shutil

import pytest

import fabriclog
from fabriclog.projections.query import kv_totals
from fabriclog.projections.store import summaries
from support.histories import seeds
from support.model import Model
from support.model_checks import append_in_increments

HOLDERS = """
SELECT holder, tier, count(*) AS blocks, sum(bytes::HUGEINT * copies) AS bytes
FROM kv_blocks GROUP BY ALL ORDER BY blocks DESC, holder, tier
"""


@pytest.fixture
def recorder(tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "_SUMMARISED_ROWS_MIN", 1)
    monkeypatch.setattr(kv_totals, "_ROWS_PER_HOLDER_AND_CELL", 3)
    monkeypatch.setattr(kv_totals, "_ROWS_AHEAD", 100)
    with fabriclog.open(tmp_path, create=True) as opened:
        yield opened


def churn(seed):
    """Three increments of writes and evictions. The last is late, and so retracts closed spans."""
    rng, seqs = random.Random(seed), dict.fromkeys("ab", 0)

    def step(source, clock):
        seqs[source] += 1
        stamp = {"source": source, "epoch": 1, "seq": seqs[source], "clock": clock}
        cache = {"holder": rng.choice("hi"), "tier": rng.choice(["", "cpu"])}
        blocks = {"blocks": rng.sample(range(150), 3)}
        if rng.random() < 0.3:
            return stamp | cache | blocks | {"type": "kv.evicted"}
        size = {"bytes": rng.choice([7, 2**62])} if cache["tier"] else {}
        return stamp | cache | blocks | size | {"type": "kv.written"}

    in_order = [step("a", clock) for clock in range(1, 301)]
    return [in_order[:280], in_order[280:], [step("b", clock) for clock in range(40, 200, 20)]]


def saved(recorder):
    files = (recorder.home / "store" / "summaries").iterdir()
    return [path for path in files if path.suffix != ".derived"]


def assert_right(recorder, model, position):
    expected = model.at(model.cut(position))
    with recorder.at(position) as state:
        assert (state.digest, state.events) == (expected.digest, expected.events), position
        found = state.overview(limit=None).sections["kv_holders"].rows
        assert found.equals(state.sql(HOLDERS)), position


@pytest.mark.parametrize("seed", seeds(1))
def test_every_clock_has_the_models_totals_while_summaries_gather(recorder, seed):
    increments = churn(seed)
    append_in_increments(recorder, increments)
    model = Model([event for increment in increments for event in increment])

    for clock in (150, 1, 299, *random.Random(seed).sample(range(300), 6)):
        assert_right(recorder, model, f"clock:{clock}")
    assert_right(recorder, model, "head")

    kinds = {path.name.partition("-")[0] for path in saved(recorder)}
    assert kinds >= {
        "kv_events",
        "kv_open",
        "kv_closed",
        "kv_open_retracted",
        "kv_closed_retracted",
    }


def test_a_damaged_summary_is_made_anew_and_one_of_no_file_is_swept(recorder, monkeypatch):
    [events, *_] = churn(0)
    append_in_increments(recorder, [events])
    assert_right(recorder, Model(events), "head")
    [summary] = saved(recorder)
    intact = summary.read_bytes()

    summary.write_bytes(intact[:-40] + bytes([intact[-40] ^ 1]) + intact[-39:])
    assert_right(recorder, Model(events), "head")
    assert len(summary.read_bytes()) > 40 and summary.read_bytes()[-40] != intact[-40] ^ 1

    monkeypatch.setenv("FABRICLOG_GRACE_SECONDS", "0")
    recorder.project(rebuild=True)
    assert saved(recorder) == []


def test_a_question_is_answered_where_no_summary_can_be_kept(recorder):
    [events, *_] = churn(0)
    append_in_increments(recorder, [events])
    shutil.rmtree(folder := recorder.home / "store" / "summaries", ignore_errors=True)
    folder.write_text("in the way")
    assert_right(recorder, Model(events), "clock:200")
