"""An import that is worked on a few records at a time gives what one in a single piece does."""

import sqlite3

import pytest

import fabriclog
from fabriclog.producers.importers import scratch
from support.events import rows
from support.paths import TESTS

EVENTS = """
SELECT e.fact, e.type, e.time, list_sort(list(c.fact)) AS causes, bool_and(c.clock < e.clock)
FROM events AS e LEFT JOIN events AS c ON list_contains(e.causes, c.id)
WHERE e.fact IS NOT NULL GROUP BY ALL ORDER BY ALL
"""
HEADER = "JobID|State|Submit|Start|End|NodeList|AllocTRES\n"


def sacct_row(job, submit, start, end, state="COMPLETED"):
    times = "|".join(
        f"2026-03-12T{hour:02}:00:00" if hour else "Unknown" for hour in (submit, start, end)
    )
    return f"{job}|{state}|{times}|n{job % 3}.example|cpu=1,gres/gpu=1\n"


def imported(home, files, **options):
    with fabriclog.open(home, create=True) as recorder:
        report = fabriclog.import_files(recorder, files, **options)
        assert fabriclog.import_files(recorder, files, **options).added == 0
        with recorder.at() as state:
            assert state.complete
            return report.added, report.already_had, state.digest, rows(recorder, EVENTS)


@pytest.mark.parametrize("size", [1, 7])
def test_dumps_whose_rows_of_one_job_lie_far_apart(tmp_path, monkeypatch, size):
    early = [sacct_row(job, 1 + job % 4, 5, None, "RUNNING") for job in range(20)]
    late = [sacct_row(job, *((1 + job % 4, 5, 6) if job % 2 else (7, 8, 9))) for job in range(20)]
    for name, lines in (("early", early), ("late", late[::-1])):
        (tmp_path / name).write_text(HEADER + "".join(lines))
    files = [tmp_path / "early", tmp_path / "late"]
    whole = imported(tmp_path / "whole", files)
    monkeypatch.setattr(scratch, "BATCH_ITEMS", size)
    assert imported(tmp_path / "parted", files) == whole
    assert sum(type_name == "allocation.released" for _, type_name, *_ in whole[3]) == 30


@pytest.mark.parametrize(
    "name", ["kubernetes.jsonl", "mooncake.jsonl", "alibaba.csv", "kernel.jsonl"]
)
def test_other_formats(tmp_path, monkeypatch, name):
    whole = imported(tmp_path / "whole", TESTS / "corpus" / name)
    monkeypatch.setattr(scratch, "BATCH_ITEMS", 1)
    assert imported(tmp_path / "parted", TESTS / "corpus" / name) == whole


def test_a_cause_that_was_recorded_later_than_its_effect_still_goes_first(tmp_path, monkeypatch):
    (tmp_path / "dump").write_text(HEADER + sacct_row(1, 5, 3, 4) + sacct_row(2, 1, 2, 9))
    monkeypatch.setattr(scratch, "BATCH_ITEMS", 1)
    *_, events = imported(tmp_path / "home", tmp_path / "dump")
    assert {is_after_causes for *_, is_after_causes in events} == {None, True}


def test_a_full_temporary_folder_is_named_and_nothing_is_appended(tmp_path, monkeypatch):
    connect = sqlite3.connect

    def cramped(name, **options):
        connection = connect(name, **options)
        if name == "":
            connection.execute("PRAGMA max_page_count = 12")
        return connection

    (tmp_path / "dump").write_text(HEADER + "".join(sacct_row(n, 1, 2, 3) for n in range(2000)))
    monkeypatch.setattr(sqlite3, "connect", cramped)
    with (
        fabriclog.open(tmp_path / "home", create=True) as recorder,
        pytest.raises(fabriclog.StoreError, match="temporary file: database or disk is full"),
    ):
        fabriclog.import_files(recorder, tmp_path / "dump")
    assert not (tmp_path / "home").exists()
