"""`state.duckdb`, as an analyst meets it, and the store behind it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import fabriclog
from support.cli import COMMAND, Cli
from support.events import add, evict, gpu, grant, note, release, write
from support.public import sources_of_views

OLD_DUCKDB = Path(sys.prefix) / "old-duckdb"
HELD = "SELECT allocation FROM allocations ORDER BY 1"

CONTRACT = {
    "events": "id source epoch seq clock type causes time inferred",
    "resources": "resource kind parent domains gpu_milli cpu_milli bytes",
    "links": "resource from_resource to_resource medium one_way",
    "allocations": "allocation job tenant resource gpu_milli cpu_milli bytes",
    "faults": "fault resource kind severity code",
    "kv_blocks": "holder tier kv_group block copies version bytes",
    "kv_reads": "id holder reader request tokens hit_tokens",
    "gaps": "source epoch from_seq to_seq",
    "findings": "kind subject message evidence events",
}
SPAN = " from_clock to_clock from_time to_time from_event to_event"
CONTRACT |= {
    "allocation_history": CONTRACT["allocations"] + SPAN,
    "fault_history": CONTRACT["faults"] + SPAN,
    "kv_history": CONTRACT["kv_blocks"] + SPAN,
    "resource_history": CONTRACT["resources"] + SPAN,
}


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path / "home")
    cli.append(gpu("s#1@1", "g"), grant("s#2@2", "a", "g"), write("s#3@3", 7))
    cli.ok("project")
    return cli


def connect(home):
    return duckdb.connect(home / "state.duckdb", read_only=True)


def files_of(home):
    return set((home / "store" / "data").iterdir())


def test_the_views_have_the_promised_columns(cli):
    with connect(cli.home) as analyst:
        for view, columns in CONTRACT.items():
            assert set(columns.split()) <= set(analyst.sql(f"FROM {view}").columns), view


def test_an_open_reader_neither_blocks_the_projector_nor_breaks(cli):
    def project(*flags):
        no_grace = os.environ | {"FABRICLOG_GRACE_SECONDS": "0"}
        subprocess.run([*COMMAND, "project", *flags, *cli.where], check=True, env=no_grace)

    old_files = files_of(cli.home)
    with connect(cli.home) as analyst:
        cli.append(release("s#4@4", "a"), grant("s#5@5", "b", "g"))
        project()
        project("--rebuild")
        assert analyst.sql(HELD).fetchall() == [("a",)]
        assert analyst.sql("SELECT count(*) FROM events").fetchall() == [(3,)]
    with connect(cli.home) as analyst:
        assert analyst.sql(HELD).fetchall() == [("b",)]
    project("--rebuild")
    assert not old_files & files_of(cli.home)


def test_an_open_state_keeps_its_files(cli, monkeypatch):
    monkeypatch.setenv("FABRICLOG_GRACE_SECONDS", "0")
    with fabriclog.open(cli.home) as recorder, recorder.at() as state:
        recorder.project(rebuild=True)
        recorder.project(rebuild=True)
        assert state.sql(HELD).to_pylist() == [{"allocation": "a"}]


@pytest.mark.skipif(
    not OLD_DUCKDB.exists() and not os.environ.get("CI"), reason="`make test` installs DuckDB 1.x"
)
def test_duckdb_1_reads_every_view_as_we_do(cli):
    cli.append(grant("s#4@4", "b", "g"), evict("s#6@6", 7, 8), note("t#1@1", "s/1#2"))
    cli.append(note("t#1@1", "s/1#2", message="other"))
    # Two jobs from sacct that fit on either host alone, and not on both together.
    claims = [{"resource": name, "gpu_milli": 600} for name in "xy"]
    jobs = [
        grant(f"u#{n}@{n}", f"j{n}", "x", fact=f"sacct/{n}") | {"claims": claims} for n in (3, 4)
    ]
    cli.append(gpu("u#1@1", "x"), gpu("u#2@2", "y"), *jobs)
    cli.ok("checkpoint", "create", "c", "--allow-gaps")
    cli.ok("project")
    names = [name for name in sources_of_views(3).values() if name != "freshness"]
    script = f"""
import duckdb
analyst = duckdb.connect({str(cli.home / "state.duckdb")!r}, read_only=True)
analyst.execute("SET enable_progress_bar = false")
print(duckdb.__version__)
for name in {names!r}:
    print(name, sorted(map(repr, analyst.sql(f"SELECT to_json(t) FROM {{name}} AS t").fetchall())))
"""

    def read(**env):
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    old, new = read(PYTHONPATH=str(OLD_DUCKDB)), read()
    assert old[0].startswith("1.")
    assert old[1:] == new[1:]
    findings = next(line for line in old if line.startswith("findings"))
    assert "overcommit" in findings and "on the 2 hosts of j3" in findings


def test_one_project_repairs_a_moved_home_whatever_its_name(cli, tmp_path):
    moved = Cli(cli.home.rename(tmp_path / "it's [a]=b *?"))
    moved.ok("project")
    with connect(moved.home) as analyst:
        assert analyst.sql("SELECT * EXCLUDE (attrs) FROM allocations").columns[0] == "allocation"
        assert analyst.sql(HELD).fetchall() == [("a",)]


@pytest.mark.parametrize("name", ["state.duckdb", "store"])
def test_deleted_projections_come_back_the_same(cli, name):
    digest = cli.json("state")["digest"]
    path = cli.home / name
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert cli.json("state")["digest"] == digest
    with connect(cli.home) as analyst:
        assert analyst.sql(HELD).fetchall() == [("a",)]


def test_verify_finds_projections_that_differ_from_the_log(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fabriclog.projections.folds.folds.Refolder.refold_all", lambda self: None)
        cli.append(release("s#4@4", "a"))
        cli.ok("project")
    result = cli.run("verify")
    assert result.exit_code == 1
    assert "allocation_history differs from a rebuild" in result.stdout


def test_another_log_under_the_same_store_is_refused(cli):
    for path in cli.home.glob("log.sqlite*"):
        path.unlink()
    stale = cli.run("sql", HELD)
    assert (stale.exit_code, stale.stdout.split()) == (0, ["allocation", "a"])
    assert "the log may have more" in stale.stderr
    cli.append(note("x#1@1"))
    for command in (["state"], ["project", "--rebuild"]):
        result = cli.run(*command)
        assert result.exit_code == 3
        assert "another log" in result.stderr


def test_many_small_increments_leave_few_files(tmp_path):
    with fabriclog.open(tmp_path, create=True) as recorder:
        for seq in range(1, 16):
            add(recorder, write(f"s#{seq}@{seq}", seq % 4))
            recorder.project()
        with recorder.at() as state:
            assert max(map(len, state.head.generation.manifest.parts.values())) <= 6
        assert all(check.ok for check in recorder.verify())


def test_a_questions_session_does_not_plan_asof_joins_as_loops(tmp_path):
    cli = Cli(tmp_path)
    cli.append(note("s#1@1"))
    assert cli.value("SELECT current_setting('asof_loop_join_threshold')::INT") == 0
