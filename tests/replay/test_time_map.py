"""Imports and `time:` positions go by one map between recorded times and clocks."""

import json

import pytest

import fabriclog
from fabriclog.producers.append.append_lines import append_lines
from fabriclog.replay.cuts.read_time_map import read_time_map
from fabriclog.schemas.times import HOUR, MINUTE
from support.clocks import TO_1970, YEAR, Clocks
from support.reporting import ORIGIN, at_hour

FAULTS = "SELECT fault FROM fault_history ORDER BY from_clock"


def raise_hourly(clocks, source):
    for hour in range(4):
        clocks.add(hour + 0.3, "fault.raised", source, fault=f"{source}{hour}", resource="n")


def import_fault(recorder, folder, hour):
    line = {"type": "fault.raised", "fault": f"at {hour}", "resource": "n"}
    path = folder / f"{hour}.jsonl"
    path.write_text(json.dumps(line | {"time": ORIGIN + hour * 3600}) + "\n")
    fabriclog.import_files(recorder, path)


def faults(recorder, position="head"):
    with recorder.at(position) as state:
        return state.sql(FAULTS)["fault"].to_pylist()


@pytest.mark.parametrize("error", [0, 1, -1, YEAR, TO_1970])
@pytest.mark.parametrize("start", [float("-inf"), 1], ids=["always", "from a jump"])
def test_an_import_and_its_time_agree_whatever_one_clock_says(tmp_path, error, start):
    clocks = Clocks(rounds=True)
    clocks.heartbeats("a", "b", "w", hours=4)
    raise_hourly(clocks, "w")
    clocks.set_wrong("w", error, start)

    with clocks.recorded(tmp_path / "home") as recorder:
        import_fault(recorder, tmp_path, 2.32)

        assert faults(recorder) == ["w0", "w1", "w2", "at 2.32", "w3"]
        assert faults(recorder, at_hour(2.32)) == ["w0", "w1", "w2", "at 2.32"]
        assert faults(recorder, f"time:{ORIGIN + 2.32 * 3600 - 0.001}") == ["w0", "w1", "w2"]


def test_a_voided_source_has_no_say(tmp_path):
    clocks = Clocks(rounds=True)
    clocks.heartbeats("w", hours=4)
    raise_hourly(clocks, "a")
    clocks.set_wrong("w", -2)

    with clocks.recorded(tmp_path / "home") as recorder:
        recorder.void("w")
        import_fault(recorder, tmp_path, 1.5)

        assert faults(recorder) == ["a0", "a1", "at 1.5", "a2", "a3"]


def test_a_note_from_a_clock_that_is_behind_does_not_part_two_imports(tmp_path):
    note = json.dumps({"type": "note", "message": ""})

    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        import_fault(recorder, tmp_path, 2)
        append_lines(recorder.log, [note], name="test", wall_clock=lambda: ORIGIN - YEAR * 3600)
        import_fault(recorder, tmp_path, 1)
        import_fault(recorder, tmp_path, 3)

        assert faults(recorder) == ["at 1", "at 2", "at 3"]


@pytest.mark.parametrize(
    ("others", "error", "start", "disputed"),
    [
        ("ab", 0.01, 0, []),
        ("ab", 1, 0, ["w"]),
        ("a", -1, 0, ["w"]),
        ("ab", YEAR, 2, ["w"]),
    ],
)
def test_the_map_says_where_sources_disagree(tmp_path, others, error, start, disputed):
    clocks = Clocks(rounds=True)
    clocks.heartbeats(*others, hours=5)
    clocks.heartbeats("w", hours=4)
    clocks.set_wrong("w", error, start)

    with clocks.opened(tmp_path) as state:
        times = read_time_map(state.head)

    disputes = times.disputes(MINUTE)
    assert [each.source for each in disputes] == disputed
    for each in disputes:
        assert each.error == pytest.approx(error * HOUR, rel=0.2)
        assert times.disputes(MINUTE, after_clock=each.last_clock) == []
