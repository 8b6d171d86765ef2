"""Collectors that a site adds: their command lines, and the checks on their events."""

import subprocess
import sys

import pyarrow as pa
import pytest

from fabriclog import InvalidEvent
from fabriclog.collecting import collect
from fabriclog.producers.importers.format import Draft
from support.cli import run
from support.paths import ROOT

FAN_SPEEDS = (ROOT / "examples/site_plugins/site_plugins/fan_speeds.py").read_text()
NOTE = {"type": "note", "message": "hello"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a module whose `COLLECTOR` is an entry point."""

    def install(code):
        info = tmp_path / "site" / "site_collector-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: site-collector\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[fabriclog.collectors]\nx = site_code:COLLECTOR\n")
        (info.parent / "site_code.py").write_text(code)
        monkeypatch.syspath_prepend(info.parent)

    yield install
    sys.modules.pop("site_code", None)


def test_a_polling_function_becomes_a_subcommand_with_the_shared_options(home, install, tmp_path):
    install(FAN_SPEEDS)
    (tmp_path / "fans").write_text("n1/fan0 8400\n\nn1/fan1 stalled\n")

    arguments = ("--file", tmp_path / "fans", "--once", "--source", "bmc")
    report = home.json("collect", "fan-speeds", *arguments)

    assert (report["read"], report["added"], report["not_understood"]) == (1, 1, 1)
    samples = home.rows("SELECT source, resource, name, value FROM metric_events")
    assert samples == [("bmc", "n1/fan0", "rpm", 8400)]
    assert "BMC script" in run("collect", "--help").stdout
    assert "A fan and its RPM" in run("collect", "fan-speeds", "--help").stdout


def test_a_source_that_cannot_be_read_is_tried_again_and_then_named(home, install, tmp_path):
    install(FAN_SPEEDS)

    arguments = ("--file", tmp_path / "absent", "--duration", 0.2, "--interval", 0.05)
    result = home.run("collect", "fan-speeds", *arguments)

    assert result.exit_code == 2
    assert "still trying" in result.stderr
    assert "error: fan-speeds cannot read its source" in result.stderr


def test_a_class_takes_arguments_and_switches_and_keeps_its_position(home, install):
    install("""
from __future__ import annotations
from fabriclog.extending import CollectorCommand

class Counter:
    kind = source = "counter"

    def __init__(self, word, *, step: int = 1, loud: bool = True):
        self.word, self.step = word.upper() if loud else word, step

    def follow(self, recording):
        position = recording.position("runs")
        position["n"] = position.get("n", 0) + self.step
        recording.add({"type": "note", "message": f"{self.word} {position['n']}"})

COLLECTOR = CollectorCommand("counter", Counter)
""")
    home.ok("collect", "counter", "run")
    home.ok("collect", "counter", "run", "--step", 2, "--no-loud")

    notes = home.rows("SELECT message FROM control_events WHERE type = 'note' ORDER BY clock")
    assert notes == [("RUN 1",), ("run 3",)]


def test_a_parameter_named_as_a_shared_option_is_refused_by_collect_alone(install):
    install("""
from fabriclog.extending import polling_collector
COLLECTOR = polling_collector("clash", lambda recording, *, home: None)
""")
    assert "the collector 'clash' has a parameter 'home'" in run("collect", "--help").stderr
    assert run("--help").exit_code == 0


@pytest.mark.parametrize(
    ("method", "arguments", "field"),
    [
        ("add", [{"type": "metric.sampled", "resource": "r", "name": "n", "value": "x"}], "value"),
        ("add", [{"type": "fault.raised", "fault": "f"}], "resource"),
        ("add", [NOTE | {"seq": 7}], "seq"),
        ("add", [{"type": "source.closed"}], "type"),
        ("add_draft", [Draft(NOTE | {"fact": "f", "time": 1, "colour": "red"})], "colour"),
        ("add_table", [pa.table({"type": ["note"]})], "message"),
        ("add_gap", ["fans", 1], "topic"),
        ("add_gap", ["faults", 0], "count"),
    ],
)
def test_a_malformed_event_is_an_error_and_leaves_no_trace(home, method, arguments, field):
    class Faulty:
        kind = source = "faulty"

        def follow(self, recording):
            position = recording.position("lines")
            assert position.get("line", 1) == 1
            position["line"] = 1
            recording.add(NOTE)
            recording.commit()
            position["line"] = 2
            recording.add(NOTE)
            getattr(recording, method)(*arguments)
            try:
                recording.commit()
            finally:
                recording.commit()

    for _ in range(2):
        with pytest.raises(InvalidEvent, match=f"collector 'faulty'.*field '{field}'"):
            collect(Faulty(), home=home.home)

    assert home.value("SELECT count(*) FROM events WHERE type = 'note'") == 2
    assert home.value("SELECT count(*) FROM events WHERE type = 'source.closed'") == 2
    assert (home.rows("FROM gaps"), home.rows("FROM rejects")) == ([], [])


def test_a_bad_time_is_blamed_on_since(home):
    assert "error: --since: 'soon'" in home.run("collect", "slurm", "--since", "soon").stderr


def test_only_the_kv_collector_loads_zeromq():
    script = "import sys, fabriclog.collecting; sys.exit('zmq' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
