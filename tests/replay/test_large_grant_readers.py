"""Questions that read allocation events give the same answer for a grant in parts as for one."""

import json
import re

import pytest

import fabriclog
from fabriclog.schemas import split_claims, validation
from support.cli import Cli
from support.events import rows
from support.reporting import OLD_DUCKDB, plain_client

CLAIMS = [{"resource": f"GPU-{number:036}", "gpu_milli": 1000} for number in range(200)]
STORY = [
    *({"type": "resource.declared", "kind": "gpu"} | claim for claim in CLAIMS[:2]),
    {"type": "allocation.requested", "allocation": "big", "job": "llm", "claims": CLAIMS},
    {"type": "allocation.granted", "allocation": "big", "claims": CLAIMS, "term": 2},
    {"type": "fault.raised", "fault": "f", "resource": CLAIMS[0]["resource"], "code": "79"},
    {"type": "allocation.released", "allocation": "big", "reason": "NODE_FAIL"},
    {
        "type": "allocation.granted",
        "allocation": "again",
        "job": "llm",
        "claims": CLAIMS,
        "term": 1,
    },
]
SACCT = "JobID|Start|End|State|AllocTRES|NodeList\n{}\n"


def split_early(patch):
    patch.setattr(validation, "EVENT_BYTES_MAX", 10_000)
    patch.setattr(split_claims, "_PART_BYTES_MAX", 4000)


def imported(folder):
    file = folder / "story.jsonl"
    lines = (json.dumps(each | {"time": 600 * number}) for number, each in enumerate(STORY, 1))
    file.write_text("\n".join(lines) + "\n")
    cli = Cli(folder / "home")
    cli.ok("import", file)
    return cli


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    whole = imported(tmp_path_factory.mktemp("whole"))
    with pytest.MonkeyPatch.context() as patch:
        split_early(patch)
        split = imported(tmp_path_factory.mktemp("split"))
    assert split.value("SELECT count(parts) FROM allocation_events") == 12
    return whole, split


@pytest.mark.parametrize(
    "question",
    [
        ["why", "llm"],
        ["history", "big"],
        ["incident"],
        ["incidents"],
        ["findings"],
        ["sql", "SELECT allocation, job, outcome FROM queue_waits"],
    ],
    ids=" ".join,
)
def test_an_answer_differs_only_in_ids_and_clocks(homes, question):
    whole, split = (
        re.sub(r"events/\d+#\d+|\b\d{9,10}\b", "", json.dumps(cli.json(*question))) for cli in homes
    )
    assert split == whole


@pytest.mark.skipif(not OLD_DUCKDB.exists(), reason="DuckDB 1.0 is not installed")
def test_the_oldest_client_can_join_parts(homes):
    query = "SELECT len(claims) AS n FROM store.joined_allocation_events WHERE term = 2"
    assert plain_client(homes[1].home, [query], old=True) == [[{"n": 200}]]


def test_a_later_dump_ends_a_large_job_that_the_log_has(tmp_path, monkeypatch):
    split_early(monkeypatch)
    started, ended = tmp_path / "started", tmp_path / "ended"
    started.write_text(SACCT.format("7|2026-03-12T03:00:00|Unknown|RUNNING|gres/gpu=900|n[1-900]"))
    ended.write_text("JobID|End|State\n7|2026-03-12T04:00:00|FAILED\n")
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        fabriclog.import_files(recorder, started, tz="UTC")
        fabriclog.import_files(recorder, ended, format="sacct", tz="UTC")

        assert rows(recorder, "SELECT count(parts) > 0 FROM allocation_events") == [(True,)]
        assert rows(recorder, "SELECT DISTINCT to_reason FROM allocation_history") == [("FAILED",)]
