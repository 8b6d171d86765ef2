"""Files of SQL are split by DuckDB itself."""

import duckdb
import pytest

import fabriclog
from fabriclog.projections.query.statements import split_statements
from support.cli import Cli
from support.events import gpu
from support.reporting import every_view

SCRIPT = """-- Größen, für alle;

-- Not FROM ghosts;
CREATE VIEW store.one AS
SELECT ';
CREATE VIEW no AS' AS text -- JOIN phantoms;
from first, store.second /* ; */ join third(1) ON true;
CREATE MACRO two(x) as store.plus(x, 1);
CREATE MACRO three(x) AS TABLE FROM main.fourth;
"""


def test_comments_and_strings_may_hold_anything():
    statements = split_statements(SCRIPT)
    assert list(statements) == ["store.one", "two", "three"]
    assert statements["store.one"].comment == "-- Not FROM ghosts;\n"
    assert statements["store.one"].body.endswith("join third(1) ON true")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("statements"))
    cli.append(gpu("s#1@1", "g"))
    cli.ok("project")
    return cli.home


def test_each_view_can_be_the_first_that_a_cut_makes(home):
    with fabriclog.open(home) as recorder:
        for source in every_view(1):
            with recorder.at() as state:
                assert state.sql(f"DESCRIBE FROM {source}").num_rows


def test_only_the_views_that_a_query_needs_are_made(home):
    with fabriclog.open(home) as recorder, recorder.at() as state:
        before = set(state.snapshot._views.made)
        state.sql("FROM links")
        made = state.snapshot._views.made - before
    assert made <= {"links", "link_history", "store.topology_spans", "store.event_id"}


def test_the_views_find_their_macros_in_an_attached_catalog(home):
    with duckdb.connect() as client:
        client.execute(f"ATTACH '{home / 'state.duckdb'}' AS other (READ_ONLY)")
        assert client.sql("SELECT from_event FROM other.resources").fetchall() == [("s/1#1",)]
