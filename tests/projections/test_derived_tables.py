"""The tables that one question leaves on disk for the next."""

import pytest

import fabriclog
from fabriclog.projections.query import view_maker
from fabriclog.projections.query.views import tables_behind
from fabriclog.projections.store.database import Database
from support.events import add


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path, create=True) as opened:
        fabriclog.simulate(opened, "pdu", events=3000)
        yield opened


@pytest.fixture
def worked_out(monkeypatch):
    """The names of the tables that were made from the store's files."""
    names, run = [], Database.run

    def noting(db, statement, parameters=None):
        if statement.startswith("CREATE OR REPLACE TABLE") and "saved_rows" not in statement:
            names.append(statement.split()[4])
        run(db, statement, parameters)

    monkeypatch.setattr(Database, "run", noting)
    return names


def kept_tables(recorder, position="head"):
    with recorder.at(position) as state:
        return {
            name: (
                state.snapshot.rows(f"FROM {name} ORDER BY ALL"),
                state.snapshot.rows(f"SELECT column_name, column_type FROM (DESCRIBE {name})"),
            )
            for name in view_maker._KEPT_AS_TABLES
        }


def test_a_later_question_gets_the_same_rows_and_types_without_the_work(recorder, worked_out):
    first = kept_tables(recorder)
    assert set(worked_out) == set(view_maker._KEPT_AS_TABLES)
    worked_out.clear()
    assert kept_tables(recorder) == first
    assert worked_out == []


def test_only_the_tables_that_a_new_event_bears_on_are_made_again(recorder, worked_out):
    kept_tables(recorder)
    worked_out.clear()
    stamp = {"source": "late", "epoch": 1, "seq": 1, "clock": 5}
    add(recorder, stamp | {"type": "fault.raised", "fault": "f", "resource": "nowhere"})
    placements, _ = kept_tables(recorder)["store.placements"]
    assert "nowhere" in [row[0] for row in placements]
    assert "store.placements" in worked_out and "store.resource_spans" not in worked_out


def test_one_cut_is_never_given_the_tables_of_another(recorder):
    with recorder.at() as state:
        clock = state.snapshot.value("SELECT min(clock) FROM topology_events")
    counts = [
        len(kept_tables(recorder, at)["store.resource_spans"][0])
        for at in (f"clock:{clock}", f"clock:{clock + 2}", f"clock:{clock}")
    ]
    assert counts == [1, 3, 1]


def test_a_void_counts_among_what_a_view_reads():
    assert {"voided", "shadowed", "topology_events"} <= tables_behind("store.resource_spans")
