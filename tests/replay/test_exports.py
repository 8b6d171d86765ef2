"""Each export, read back as its user would."""

import json
import math

import fastavro
import pyarrow.parquet as pq
import pytest

from support.cli import Cli, empty_home
from support.shared import TRACES, needs_shared
from support.stories import Story


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    story = Story()
    story.emit("note", "long-gone", message="nothing depends on this")
    story.node("n1")
    granted = story.grant("a", "n1/g0", time=900)
    story.write("n1-cache", 2**64 - 1, 7)
    raised = story.fault("n1/g0", after=granted, time=100)
    story.release("a", after=raised, time=50)
    story.grant("b", "n1/g1")
    cli = Cli(tmp_path_factory.mktemp("exports") / "home")
    cli.append(*story.events)
    return cli


@pytest.mark.parametrize("name", ["folder", "one.avro"])
def test_avro_gives_a_colleague_the_same_events_and_state(cli, tmp_path, name):
    cli.ok("export", "avro", "--output", tmp_path / name)
    colleague = Cli(tmp_path / "theirs")
    assert colleague.json("import", tmp_path / name)["added"] == 9
    assert colleague.json("import", tmp_path / name)["added"] == 0
    query = "SELECT id, clock, causes, time, inferred FROM events ORDER BY clock"
    assert colleague.sql(query) == cli.sql(query)
    assert colleague.json("state")["digest"] == cli.json("state")["digest"]


def test_an_avro_window_brings_its_causal_past_and_starting_state(cli, tmp_path):
    file = tmp_path / "window.avro"
    cli.ok("export", "avro", "--from", "clock:7", "--to", "clock:8", "--output", file)
    with file.open("rb") as stream:
        assert {record["clock"] for record in fastavro.reader(stream)} == set(range(2, 9))
    colleague = Cli(tmp_path / "theirs")
    colleague.ok("import", file)
    for at in ("clock:7", "clock:8"):
        theirs = colleague.json("state", "--at", at)
        assert (theirs["digest"], theirs["complete"]) == (
            cli.json("state", "--at", at)["digest"],
            True,
        )


def test_a_cut_off_avro_file_is_refused(cli, tmp_path):
    cli.ok("export", "avro", "--output", file := tmp_path / "one.avro")
    file.write_bytes(file.read_bytes()[:-30])
    result = Cli(tmp_path / "theirs").run("import", file)
    assert (result.exit_code, "damaged or cut off" in result.stderr) == (2, True)


def test_perfetto_arrows_run_forward_though_the_times_run_backward(cli, tmp_path):
    cli.ok("export", "perfetto", "--output", tmp_path / "trace.json")
    entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = {(e["tid"], e["ts"]): e["name"] for e in entries if e["ph"] == "X"}
    starts, ends = ({e["id"]: (e["tid"], e["ts"]) for e in entries if e["ph"] == ph} for ph in "sf")
    assert [(slices[starts[n]], slices[ends[n]]) for n in sorted(starts)] == [
        ("allocation.granted", "fault.raised"),
        ("fault.raised", "allocation.released"),
    ]
    assert all(starts[n][1] < ends[n][1] for n in starts)


def test_parquet_has_the_window_and_keeps_blocks_exact(cli, tmp_path):
    cli.ok("export", "parquet", "--from", "clock:5", "--output", tmp_path / "out")
    assert sorted(pq.read_table(tmp_path / "out/events.parquet")["clock"].to_pylist()) == [
        6,
        7,
        8,
        9,
    ]
    assert set(pq.read_table(tmp_path / "out/kv_blocks.parquet")["block"].to_pylist()) == {
        7,
        2**64 - 1,
    }


@pytest.mark.parametrize("kind", ["html", "perfetto", "shiviz", "parquet", "avro"])
def test_an_empty_log_exports_and_a_bad_path_is_named(cli, tmp_path, kind):
    assert (
        empty_home(tmp_path / "empty").json("export", kind, "--output", tmp_path / "out")["events"]
        == 0
    )
    for path in (tmp_path / "no" / "such" / "folder", cli.home / "state.duckdb"):
        result = cli.run("export", kind, "--output", path)
        assert (result.exit_code, str(path) in result.stderr) == (2, True)


@needs_shared
def test_shiviz_keeps_the_ordered_and_concurrent_pairs_of_chord(tmp_path):
    first, second = Cli(tmp_path / "first"), Cli(tmp_path / "second")
    first.ok("import", TRACES / "shiviz" / "chord.log")
    first.ok("export", "shiviz", "--output", tmp_path / "again.log")
    second.ok("import", tmp_path / "again.log")

    pasts, latest = {}, {}
    for event in second.sql(
        "SELECT id, source, causes FROM events WHERE type = 'note' ORDER BY clock"
    ):
        before = [*event["causes"], *latest.get(event["source"], [])]
        pasts[event["id"]] = set(before).union(*(pasts[each] for each in before))
        latest[event["source"]] = [event["id"]]
    ordered = sum(map(len, pasts.values()))
    assert (ordered, math.comb(len(pasts), 2) - ordered) == (746_099, 15_896)


def test_shiviz_is_spared_names_and_sizes_that_it_cannot_load(tmp_path, monkeypatch):
    monkeypatch.setattr("fabriclog.replay.exports.shiviz.EVENTS_IT_LOADS", 1)
    cli, stamp = Cli(tmp_path / "home"), {"source": "constructor", "type": "note", "message": "hi"}
    cli.append(*(stamp | {"seq": n, "clock": n} for n in (1, 2)))
    result = cli.run("export", "shiviz", "--output", path := tmp_path / "out.log")

    assert "narrow the window" in result.stderr
    assert 'constructor/1 {"constructor/1"' in path.read_text()
