"""The benchmarks' workload and their check of a peer, at sizes that say nothing about speed."""

import subprocess
import sys

import pytest
from bench import require_same, views_at
from workload import Workload

import fabriclog
from support.paths import ROOT

SCRIPT = ROOT / "benchmarks" / "run.py"


def test_the_workload_is_sound_and_a_peer_with_another_state_is_refused(tmp_path):
    with fabriclog.open(tmp_path, create=True) as recorder:
        Workload(36_000, blocks_per_event=2).append_to(recorder.log)
        with recorder.at("head") as state:
            assert state.sql("SELECT * FROM findings").to_pylist() == []
            assert len(state.sql("SELECT DISTINCT source FROM events")) == 1000
            assert len(state.sql("SELECT DISTINCT type FROM kv_events")) == 4
            assert len(state.sql("SELECT block FROM kv_blocks WHERE copies > 1")) > 0

    ours = views_at(tmp_path)
    theirs = {view: list(rows.elements()) for view, rows in ours.items()}
    require_same(ours, theirs, "a peer")
    theirs["kv_blocks"].pop()
    with pytest.raises(SystemExit, match="kv_blocks differs from the state of a peer"):
        require_same(ours, theirs, "a peer")


def test_eventsourcing_rebuilds_the_same_state():
    command = [sys.executable, SCRIPT, "rebuild", "--runs", "1", "--shrink", "100"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stderr
    assert result.stdout.count("| eventsourcing") == 6
