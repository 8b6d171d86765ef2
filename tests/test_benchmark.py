"""The rebuild benchmark, at a size that says nothing about speed."""

import re
import subprocess
import sys
from pathlib import Path

import fabriclog

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "rebuild.py"


def run_benchmark(*arguments):
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_both_sides_rebuild_the_same_state_from_a_sound_workload(tmp_path):
    sizes = ("--events", 36_000, "--peer-events", 33_000, "--blocks-per-event", 2)
    result = run_benchmark(*sizes, "--keep", tmp_path)

    assert result.returncode == 0, result.stderr
    (agreed,) = re.findall(r"The states agree after 33,000 events: (.*)", result.stdout)
    views = re.findall(r"\b[1-9][0-9,]* (\w+)", agreed)
    assert views == ["resources", "links", "allocations", "faults", "kv_blocks"]
    with fabriclog.open(tmp_path) as recorder, recorder.at("head") as state:
        assert state.sql("SELECT * FROM findings").to_pylist() == []
        assert len(state.sql("SELECT DISTINCT source FROM events")) == 1000
        assert len(state.sql("SELECT DISTINCT type FROM kv_events")) == 4
        assert len(state.sql("SELECT block FROM kv_blocks WHERE copies > 1")) > 0


def test_a_kept_folder_with_other_contents_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    result = run_benchmark("--events", 100, "--keep", tmp_path)

    assert result.returncode != 0
    assert "give --keep a new folder" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
