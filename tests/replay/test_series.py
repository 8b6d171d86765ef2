"""What an analyst has in plain DuckDB: figures over time, incidents, and a file to mail."""

import json
import os
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pytest
from pytest import approx

import fabriclog
from support.cli import Cli
from support.paths import ROOT
from support.public import sources_of_views
from support.reporting import History, needs_old_duckdb, plain_client
from support.shared import TRACES, needs_shared

NOTEBOOK_TOOLS = Path(sys.prefix) / "notebook"
needs_notebook_tools = pytest.mark.skipif(
    not NOTEBOOK_TOOLS.exists() and not os.environ.get("CI"), reason="`make test` installs Jupyter"
)
either_duckdb = pytest.mark.parametrize("old", [False, pytest.param(True, marks=needs_old_duckdb)])


def three_days():
    """Two nodes of two GPUs. One fails under a job, and another job is still running."""
    history = History()
    history.node("n1", 2)
    history.node("n2", 2)
    history.add(0, "note", message="begin")
    history.hold("a", 12, 30, {"n1/g0": 1000, "n1/g1": 1000}, "NODE_FAIL", job="a", tenant="red")
    history.fault("n1", 29.99, 54, kind="power")
    history.hold("b", 36, None, {"n2/g0": 500}, job="b", tenant="blue")
    for hour, hits in ((1, 10), (2, 30), (50, 0)):
        history.add(hour, "kv.read", holder="n2", blocks=[2**63 + 1], tokens=50, hit_tokens=hits)
    history.add(60, "note", message="end")
    return history


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("days"))
    cli.append(*three_days().events)
    cli.ok("project")
    return cli


SERIES = {
    "gpu_hours": [
        (12, "red", "a", 24),
        (13, "blue", "b", 6),
        (13, "red", "a", 12),
        (14, "blue", "b", 6),
    ],
    "utilisation": [(12, 96, 24, 0, 0.25), (13, 96, 18, 36, 0.1875), (14, 48, 6, 12, 0.125)],
    "failure_rate": [(12, 0, 0, 2, 0), (13, 1, 1, 2, 500), (14, 0, 0, 1, 0)],
    "hit_ratio": [(12, 100, 40, 0.4), (14, 50, 0, 0)],
}


@either_duckdb
def test_spans_are_split_at_midnight_and_open_ones_count(days, old):
    queries = [
        f"SELECT * REPLACE (day(bucket) AS bucket) FROM {name}(INTERVAL 1 DAY)" for name in SERIES
    ]
    answers = plain_client(days.home, queries, old=old)
    assert [[tuple(row.values()) for row in rows] for rows in answers] == list(SERIES.values())


def test_the_report_over_time_has_the_macros_rows_and_a_chart(days):
    made = days.json("report", "--every", "1d")
    parts = made["capacity"] | made["reliability"] | made["kv"]
    assert parts == {name: days.sql(f"FROM {name}(INTERVAL 1 DAY)") for name in SERIES}
    lines = days.ok("report", "capacity.utilisation", "--every", "1d").splitlines()
    assert [line.count("#") for line in lines if "#" in line] == [4, 3, 2]


@pytest.mark.parametrize(("every", "cause"), [("daily", "not a duration"), ("1s", "buckets")])
def test_a_bad_bucket_is_refused(days, every, cause):
    result = days.run("report", "--every", every)
    assert result.exit_code == 2 and cause in result.stderr


@either_duckdb
def test_incidents_are_tables_that_name_their_cut(days, old):
    incidents, losses = plain_client(days.home, ["FROM incidents", "FROM incident_losses"], old=old)
    told = days.json("incidents")
    assert [(row["incident"], row["gpu_hours_lost"]) for row in incidents] == [
        (each["event"], approx(each["gpu_hours_lost"])) for each in told["incidents"]
    ]
    assert [(row["incident"], row["tenant"], row["cause"], row["cut"]) for row in losses] == [
        (incidents[0]["incident"], "red", "power", f"clock:{len(three_days().events)}")
    ]
    assert losses[0]["gpu_hours_lost"] == approx(told["gpu_hours_lost"])
    assert days.rows("FROM incidents", "clock:8") == []


def test_a_saved_query_follows_the_log_or_says_that_it_cannot(tmp_path):
    events, cli = three_days().events, Cli(tmp_path / "home")
    cli.append(*events[:10])
    names = ("capacity.tenants", "reliability.mttf")
    tenants, mttf = (cli.ok("report", name, "--sql") for name in names)
    cli.append(*events[10:])
    now = cli.json("report", *names)

    assert plain_client(cli.home, [tenants]) == [now["capacity"]["tenants"]]
    unsaved = [
        "SELECT incidents_are_current FROM freshness",
        "SELECT max(failures) AS n FROM failure_rate('1 day')",
    ]
    assert plain_client(cli.home, unsaved) == [[{"incidents_are_current": False}], [{"n": None}]]
    with pytest.raises(AssertionError, match="run `fabriclog project`"):
        plain_client(cli.home, [mttf])
    assert cli.sql(mttf) == [now["reliability"]["mttf"]]
    cli.ok("project")
    assert plain_client(cli.home, [mttf]) == [[now["reliability"]["mttf"]]]


def test_an_append_says_that_the_catalog_is_stale_and_a_view_says_how_old(tmp_path):
    cli = Cli(tmp_path)
    result = cli.run("append", stdin='{"type": "note", "message": "hello"}\n')
    assert "`fabriclog project` refreshes it" in result.stderr
    cli.ok("project")
    with duckdb.connect(tmp_path / "state.duckdb", read_only=True) as client:
        ages = [client.execute("SELECT age FROM freshness").fetchone()[0] for _ in range(2)]
    assert timedelta(0) < ages[0] < ages[1]


@needs_old_duckdb
def test_an_exported_file_stands_alone(tmp_path):
    cli, file = Cli(tmp_path / "home"), tmp_path / "mailed.duckdb"
    cli.append(*three_days().events, {"type": "allocation.released", "allocation": "stray"})
    cli.ok("findings", "--save")
    cli.ok("project")
    with fabriclog.open(cli.home) as recorder, recorder.at() as state:
        parts = [each for topic in state.report().topics.values() for each in topic.values()]
    views = (name for name in sources_of_views(12).values() if name != "freshness")
    queries = [f"SELECT to_json(t) AS row FROM {name} AS t ORDER BY 1" for name in views]
    before = plain_client(cli.home, queries)
    cli.ok("export", "duckdb", "--output", file)
    shutil.rmtree(cli.home)

    assert plain_client(file, queries, old=True) == before
    answers = plain_client(file, [each.sql for each in parts])
    assert answers == [[approx(row) for row in each.rows.to_pylist()] for each in parts]
    assert b"stray" in file.read_bytes() and bytes(tmp_path) not in file.read_bytes()


def test_an_export_can_leave_out_kv_history(days, tmp_path):
    days.ok("export", "duckdb", "--no-kv-history", "--output", file := tmp_path / "small.duckdb")
    query = "SELECT has_kv_history, (SELECT count(*) FROM kv_events) AS n FROM freshness"
    series = "FROM utilisation(INTERVAL 1 DAY)"
    assert plain_client(file, [query, series]) == [
        [{"has_kv_history": False, "n": 0}],
        *plain_client(days.home, [series]),
    ]


def test_clock_at_gives_the_state_of_a_time_position(tmp_path):
    cli = Cli(tmp_path / "home")
    cli.ok("simulate", "pdu", "--seed", "3")
    [(first, last)] = cli.rows("SELECT min(time), max(time) FROM allocation_events")
    first, last = (datetime.fromisoformat(str(each)).replace(tzinfo=None) for each in (first, last))
    for share in (0.1, 0.45, 0.8):
        moment = first + (last - first) * share
        held = "SELECT allocation, resource FROM {} ORDER BY ALL"
        at_clock = cli.rows(held.format(f"allocations_at(clock_at(TIMESTAMP '{moment}'))"))
        assert at_clock == cli.rows(held.format("allocations"), f"time:{moment.isoformat()}Z") != []


def test_clock_at_finds_its_way_in_history_that_was_appended_today(tmp_path):
    cli = Cli(tmp_path)
    unstamped = (
        {k: v for k, v in e.items() if k not in ("source", "seq", "clock")}
        for e in three_days().events
    )
    cli.append(*unstamped)
    cli.append({"type": "note", "message": "as I recall", "time": "2026-03-12T13:00:00Z"})
    held = "SELECT DISTINCT job FROM allocations_at(clock_at(TIMESTAMP '2026-03-12 20:00'))"
    assert cli.rows(held) == [("a",)]


@needs_shared
@pytest.mark.parametrize(
    ("files", "query", "figures"),
    [
        (
            ["alibaba-gpu-v2023"],
            "SELECT sum(gpu_hours) * 3.6e6 FROM gpu_hours(INTERVAL 1 DAY)",
            (approx(185_294_426_970, rel=1e-12),),
        ),
        (
            ["infinitehbd/fault_trace.json"],
            "SELECT sum(faults)::INT FROM failure_rate('7 days')",
            (584,),
        ),
        (
            ["mooncake/conversation_trace.jsonl"],
            "SELECT sum(hit_tokens)::INT, sum(tokens)::INT, (SELECT count(*) FROM kv_misses"
            " WHERE reason = 'never_seen') FROM hit_ratio(INTERVAL 1 MINUTE)",
            (54_098_411, 144_793_823, 182_790),
        ),
    ],
)
def test_the_series_sum_to_the_traces_figures(tmp_path, files, query, figures):
    cli = Cli(tmp_path)
    cli.ok("import", *(TRACES / name for name in files))
    assert cli.rows(query) == [figures]


def with_notebook_tools(script, folder, **variables):
    own = {
        name: str(folder / name) for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "MPLCONFIGDIR")
    }
    env = os.environ | own | variables | {"PYTHONPATH": str(NOTEBOOK_TOOLS)}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@needs_notebook_tools
def test_pandas_keeps_large_integers_beside_nulls(tmp_path):
    cli, block = Cli(tmp_path / "home"), 2**63 + 1
    cli.append(
        {
            "type": "kv.written",
            "holder": "h",
            "blocks": [1],
            "parent_block": block,
            "bytes": 2**53 + 1,
        }
    )
    cli.ok("export", "parquet", "--output", tmp_path / "events.parquet")
    script = """import json, pandas
rows = pandas.read_parquet("events.parquet")
assert rows.parent_block.isna().any()
print(json.dumps([int(rows.parent_block.max()), int(rows.bytes.max())]))"""
    assert with_notebook_tools(script, tmp_path) == [block, 2**53 + 1]


@needs_notebook_tools
def test_the_notebook_runs_and_plots(days, tmp_path):
    script = f"""import json, nbclient, nbformat
notebook = nbformat.read({str(ROOT / "examples" / "cluster_over_time.ipynb")!r}, 4)
nbclient.execute(notebook)
print(json.dumps([out.get("data", {{}}) for cell in notebook.cells for out in cell.get("outputs", [])]))"""
    outputs = with_notebook_tools(script, tmp_path, FABRICLOG_HOME=str(days.home))
    assert sum("image/png" in each for each in outputs) == 2
    assert "power" in outputs[-1]["text/plain"]


@pytest.mark.parametrize(
    "later",
    [
        {"type": "allocation.released", "allocation": "b", "reason": "FAILED"},
        {"type": "kv.read", "holder": "n2"},
    ],
)
def test_any_event_that_can_change_incidents_outdates_them(tmp_path, later):
    cli = Cli(tmp_path)
    cli.append(*three_days().events)
    cli.ok("project")
    cli.append(later)
    cli.ok("project", "--no-analysis")
    current = "SELECT bool_and(incidents_are_current) AS is_so FROM freshness"

    assert plain_client(cli.home, [current]) == [[{"is_so": False}]]
