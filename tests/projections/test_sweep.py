"""How long the files of replaced generations stay."""

import os
import time

import duckdb
import pytest

import fabriclog
from fabriclog.projections.store import home as home_module
from support.events import add, gpu


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path, create=True) as opened:
        add(opened, gpu("s#1@1", "g"))
        opened.project()
        yield opened


def files(recorder, pattern="data/*"):
    return set((recorder.home / "store").glob(pattern))


def let_an_hour_pass(recorder):
    for path in files(recorder, "*/*"):
        os.utime(path, (time.time() - 3600,) * 2)


def test_the_grace_period_begins_when_a_file_is_replaced(recorder, monkeypatch):
    monkeypatch.setattr(home_module, "_CATALOG_GRACE_SECONDS", 0)
    old = files(recorder)
    let_an_hour_pass(recorder)
    recorder.project(rebuild=True)
    assert old < files(recorder)

    let_an_hour_pass(recorder)
    recorder.project(rebuild=True)
    assert not old & files(recorder)


def test_an_open_state_keeps_its_files_past_the_grace_period(recorder, monkeypatch):
    monkeypatch.setattr(home_module, "_CATALOG_GRACE_SECONDS", 0)
    with recorder.at() as state:
        for _ in range(3):
            recorder.project(rebuild=True)
            let_an_hour_pass(recorder)
        assert state.sql("SELECT resource FROM resources").to_pylist() == [{"resource": "g"}]


def test_a_commit_leaves_no_copy_of_a_catalog_that_nobody_has_open(recorder, monkeypatch):
    monkeypatch.setattr(home_module, "_CATALOG_GRACE_SECONDS", 0)
    with duckdb.connect(recorder.home / "state.duckdb", read_only=True):
        for seq in range(2, 6):
            add(recorder, gpu(f"s#{seq}@{seq}", f"g{seq}"))
            recorder.project()
        kept = sorted(int(path.name[:12]) for path in files(recorder, "generations/*.duckdb"))
    assert kept == [1, 5]
