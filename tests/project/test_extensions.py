"""A site's own package, really installed: its format, detector and collector work as the built-in ones do."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.paths import ROOT

pytestmark = pytest.mark.xdist_group("extensions")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    source = shutil.copytree(ROOT / "examples" / "site_plugins", folder / "source")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*install, "--target", folder / "packages", source], check=True)
    return folder / "packages"


@pytest.fixture
def fabriclog(installed, tmp_path):
    def run(*arguments, packages=installed, check=True):
        done = subprocess.run(
            [sys.executable, "-m", "fabriclog", *map(str, arguments)],
            env=os.environ
            | {"PYTHONPATH": str(packages), "FABRICLOG_HOME": str(tmp_path / "home")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stderr
        return json.loads(done.stdout) if "json" in arguments else done

    return run


def events_file(folder, *events):
    path = folder / f"events{len(list(folder.iterdir()))}.jsonl"
    path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    return path


GRANT = {
    "type": "allocation.granted",
    "allocation": "j",
    "claims": [{"resource": "n1", "gpu_milli": 8000}],
}
RELEASE = {"type": "allocation.released", "allocation": "j", "reason": "FAILED"}


def test_a_sites_format_is_recognised_takes_its_option_and_explains_a_job(fabriclog, tmp_path):
    (tmp_path / "pdu.log").write_text("2026-03-12 03:14:07 pdu-a ALARM overcurrent: 34 A\n")
    node = {"type": "resource.declared", "resource": "n1", "kind": "node", "domains": ["r12/pdu-a"]}
    times = ("2026-03-12T00:00Z", "2026-03-12T01:00Z", "2026-03-12T03:15Z")
    night = events_file(
        tmp_path, *(e | {"time": t} for e, t in zip((node, GRANT, RELEASE), times, strict=True))
    )

    fabriclog("import", "pdu.log", night, "--rack", "r12", "--tz", "UTC")

    assert fabriclog("why", "j", "--format", "json")["causes"][0]["resource"] == "r12/pdu-a"
    assert "--rack" in fabriclog("import", "--help").stdout


def test_a_sites_collector_feeds_its_detector_and_why_weighs_that(fabriclog, tmp_path):
    (tmp_path / "fans").write_text("n1/fan0 120\nn1/fan1 8400\nn2/fan0 8300\n")
    (tmp_path / "lenient.toml").write_text("[stalled_fan]\nrpm = 100\n")

    fabriclog("append", events_file(tmp_path, GRANT))
    fabriclog("collect", "fan-speeds", "--file", "fans", "--once")
    fabriclog("append", events_file(tmp_path, RELEASE))

    why = fabriclog("why", "j", "--format", "json")
    assert [(c["kind"], c["resource"], c["host"]) for c in why["causes"]] == [
        ("stalled_fan", "n1/fan0", "n1")
    ]
    assert why["verdict"] == "hardware"
    history = fabriclog("history", "n1", "--format", "json")
    assert (history["findings"], history["failed_jobs"]) == (
        ["n1/fan0: a fan slowed to 120 rpm"],
        ["j"],
    )
    assert [each["host"] for each in fabriclog("hosts", "--format", "json")["hosts"]] == ["n1"]
    assert fabriclog("why", "j", "--config", "lenient.toml", "--format", "json")["causes"] == []
    assert "[stalled_fan]" in fabriclog("findings", "--show-config").stdout


def test_a_sites_table_is_read_in_the_given_zone_and_a_bad_cell_is_placed(fabriclog, tmp_path):
    table = tmp_path / "room.csv"
    table.write_text("Rack;Inlet C;Measured\nr12;-2,5;2026-03-12 03:14\n")
    query = "SELECT resource, value, time FROM metric_events"

    imported = fabriclog("import", table, "--tz", "+01:00")

    assert "warning" not in imported.stderr
    assert fabriclog("sql", query, "--format", "json") == [
        {"resource": "r12", "value": -2.5, "time": "2026-03-12T02:14:00Z"}
    ]
    table.write_text("measured,rack,inlet_c\n2026-03-12 03:14,r12,warm\n")
    refused = fabriclog("import", table, check=False)
    assert "room.csv, line 2: field 'inlet_c': must be a number" in refused.stderr


def test_a_finding_at_a_place_that_nothing_depends_on_says_so(fabriclog, tmp_path):
    sample = {"type": "metric.sampled", "resource": "r12", "name": "rpm", "value": 1}
    fabriclog("append", events_file(tmp_path, GRANT, sample, RELEASE))

    [note] = fabriclog("incident", "--format", "json")["notes"]

    assert note.startswith("no host is known to depend on r12")
    assert note in fabriclog("incidents", "--format", "json")["notes"]


@pytest.mark.parametrize(
    ("place", "began", "is_mentioned"),
    [("r12", "03:00", True), ("r12", "01:30", False), ("r13", "03:00", False)],
)
def test_why_mentions_an_undeclared_place_that_failed_near_the_end(
    fabriclog, tmp_path, place, began, is_mentioned
):
    story = {
        "00:00": {"type": "resource.declared", "resource": "n2", "kind": "node", "parent": "r13"},
        "01:00": GRANT,
        began: {"type": "metric.sampled", "resource": place, "name": "rpm", "value": 1},
        "03:05": RELEASE,
    }
    timed = (event | {"time": f"2026-03-12T{time}Z"} for time, event in story.items())
    fabriclog("import", events_file(tmp_path, *timed))

    why = fabriclog("why", "j", "--format", "json")

    assert (why["verdict"], why["causes"]) == ("unknown", [])
    assert (f"no host is known to depend on {place}," in " ".join(why["notes"])) is is_mentioned


@pytest.mark.parametrize(
    ("end", "reason", "verdict"),
    [("03:05", "FAILED", "hardware"), ("04:00", "FAILED", "unknown"), ("03:05", "COMPLETED", None)],
)
def test_a_finding_explains_only_a_failure_near_it(fabriclog, tmp_path, end, reason, verdict):
    sample = {"type": "metric.sampled", "resource": "n1/fan0", "name": "rpm"}
    story = {
        "01:00": GRANT,
        "03:00": sample | {"value": 1},
        "03:04": sample | {"value": 9000},
        end: RELEASE | {"reason": reason},
    }
    timed = (event | {"time": f"2026-03-12T{time}Z"} for time, event in story.items())
    fabriclog("import", events_file(tmp_path, *timed))

    why = fabriclog("why", "j", "--format", "json")

    assert why["verdict"] == verdict
    assert all("it lasted 4 min" in cause["reason"] for cause in why["causes"])


def test_an_import_that_replaces_another_sources_domains_warns(fabriclog, tmp_path):
    node = {"type": "resource.declared", "resource": "n1", "kind": "node", "domains": ["r12"]}
    (tmp_path / "topology.conf").write_text("SwitchName=leaf1 Nodes=n[1-2]\n")
    fabriclog("import", events_file(tmp_path, node | {"time": "2026-03-01T00:00Z"}))

    warned = fabriclog("import", "topology.conf", "--observed-at", "2026-03-02T00:00Z")

    assert "different `domains` for 1 resource" in warned.stderr


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (
            "import Finding",
            "import Fidning",
            "of the package site-plugins in [fabriclog.detectors] cannot be",
        ),
        (
            '    "stalled_fan",',
            '    "link_flap",',
            "gives 'link_flap', which fabriclog has already",
        ),
        ('row["resource"]', 'row["resuorce"]', "stalled_fan.py, line 26"),
        ('(row["id"],)', 'row["id"]', "the detector stalled_fan must give a tuple of event ids"),
    ],
)
def test_a_broken_detector_is_an_error_that_names_it(
    fabriclog, installed, tmp_path, old, new, error
):
    packages = shutil.copytree(
        installed, tmp_path / "packages", ignore=shutil.ignore_patterns("*.pyc")
    )
    module = packages / "site_plugins" / "stalled_fan.py"
    module.write_text(module.read_text().replace(old, new))
    sample = {"type": "metric.sampled", "resource": "n1/fan0", "name": "rpm", "value": 1}
    fabriclog("append", events_file(tmp_path, sample))

    refused = fabriclog("findings", packages=packages, check=False)

    assert (refused.returncode, error in " ".join(refused.stderr.split())) == (2, True), (
        refused.stderr
    )
