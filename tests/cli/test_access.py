"""Who can see a home, and what `sql` can change."""

import os
import stat
import tempfile

import duckdb
import pytest

import fabriclog
from fabriclog.projections.query.sql_guard import ACTING_FUNCTIONS
from support.cli import Cli, run
from support.events import gpu, note
from support.importing import pods


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_home_is_private_however_it_starts(tmp_path, kafka_url):
    Cli(tmp_path / "appended").append(note("s#1@1"))
    Cli(tmp_path / "imported").ok("import", "-", stdin=pods(("p", 1, 2, 3)))
    assert run("copy", tmp_path / "appended", tmp_path / "copied").exit_code == 0
    for name, log in (("produced", None), ("spooling", kafka_url)):
        with fabriclog.producer("s", home=tmp_path / name, log=log) as producer:
            producer.note("")
    Cli(tmp_path / "projected", kafka_url).ok("project")
    assert [mode(home) for home in tmp_path.iterdir()] == [0o700] * 6


def test_what_a_query_spills_is_private_and_removed(tmp_path, monkeypatch):
    Cli(tmp_path / "home").append(note("s#1@1"))
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("FABRICLOG_MEMORY_LIMIT", "40MB")
    with fabriclog.open(tmp_path / "home") as recorder, recorder.at() as state:
        state.snapshot.keep("large", "SELECT hash(range) FROM range(8e6::INT)")
        assert [path for path in temporary.rglob("*") if path.is_file()]
        assert {mode(folder) for folder in temporary.iterdir()} == {0o700}
    assert list(temporary.iterdir()) == []


def test_sql_changes_no_file(tmp_path):
    cli = Cli(tmp_path)
    cli.append(gpu("s#1@1", "g"))
    cli.ok("project")
    log, catalog = tmp_path / "log.sqlite", tmp_path / "state.duckdb"
    copy = f"COPY (SELECT 1) TO '{log}' (FORMAT csv)"

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    for query in (
        copy,
        f"SELECT 1; {copy}",
        f"EXPLAIN ANALYZE {copy}",
        f"EXPLAIN (ANALYZE) {copy}",
        f"PIVOT resources ON kind; {copy}",
        f"WITH done AS ({copy}) SELECT 1",
        f"FROM (WITH done AS MATERIALIZED (\u00a0/* */ {copy}) PIVOT resources ON kind)",
        f"WITH a AS (SELECT $é$'$é$), b AS (WITH c AS (SELECT 1) {copy}) SELECT 1",
        f"WITH done AS (COPY \"events\" TO '{log}') SELECT 1",
        "WITH done AS (DELETE FROM store.topology_events) SELECT 1",
        f"FROM query($${copy}$$)",
        f"ATTACH '{catalog}'",
        f"EXPORT DATABASE '{tmp_path}/store/data'",
        f"FROM enable_logging(storage = 'file', storage_path = '{log}.csv')",
        f"FROM \"ENABLE_PROFILING\" /**/ (save_location = '{catalog}')",
        f"SET profiling_output = '{log}'",
        f"PRAGMA profiling_output = '{log}'",
        "DELETE FROM store.topology_events",
        "CREATE TABLE mine AS FROM events",
        "INSTALL sqlite",
    ):
        assert cli.run("sql", query).exit_code == 2, query
        assert files() == before, query
    named_so = "WITH t AS (SELECT 1 AS copy, '(copy x' AS load) SELECT max(copy), min(load) FROM t"
    assert cli.rows(named_so) == [(1, "(copy x")]


def test_duckdb_has_no_new_table_function_that_may_act():
    """If this fails after an upgrade, see whether the function writes, then list it or refuse it."""
    only_read = (
        *("duckdb_", "pragma_", "parquet_", "read_", "json_each", "json_tree", "test_", "icu_"),
        *("generate_series", "range", "repeat", "glob", "unnest", "sniff_csv", "summary", "pg_"),
        *("seq_scan", "query_table", "sql_auto_complete", "which_secret"),
    )
    query = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type = 'table'"
    with duckdb.connect() as connection:
        names = [name for (name,) in connection.sql(query).fetchall()]
    assert [
        name
        for name in names
        if not ACTING_FUNCTIONS.fullmatch(name) and not name.startswith(only_read)
    ] == []
