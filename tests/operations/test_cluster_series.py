"""The cluster's series on /metrics, which must say what the commands say."""

import json
import re
import signal
import subprocess
from collections import Counter

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import fabriclog
from fabriclog.operations.service import cluster_series
from fabriclog.operations.service.cluster_series import OTHER, ClusterSeries
from fabriclog.operations.service.metrics import Metrics
from fabriclog.projections.store.home import Home
from support.cli import Cli
from support.events import event, gpu, grant
from support.following import following
from support.kafka import wait_until
from support.paths import ROOT
from support.programs import require_programs


def exposed(home):
    with fabriclog.open(home) as recorder:
        recorder.project()
    registry, series = Metrics().registry, ClusterSeries(Home(home))
    registry.register(series)
    series.measure()
    return generate_latest(registry).decode()


def by_name(text):
    """Each metric's values, by those of its labels in the order of their names."""
    return {
        family.name.removeprefix("fabriclog_"): {
            tuple(name for _, name in sorted(each.labels.items())): each.value
            for each in family.samples
        }
        for family in text_string_to_metric_families(text)
    }


def node(stamp, name):
    return event(stamp, "resource.declared", resource=name, kind="node")


def fault(stamp, resource, severity="fatal", **fields):
    name = f"fault {stamp}"
    return event(stamp, "fault.raised", fault=name, resource=resource, severity=severity, **fields)


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path)
    claims = [{"resource": "pool", "bytes": 96}]
    cli.append(
        node("s#1@1", "n1"),
        gpu("s#2@2", "g1", parent="n1"),
        gpu("s#3@3", "g2", parent="n1"),
        event("s#4@4", "resource.declared", resource="pool", kind="pool", bytes=100),
        grant("s#5@5", "a", "g1", 500),
        event("s#6@6", "allocation.granted", allocation="b", claims=claims),
    )
    return cli


def test_a_dead_gpu_shows_on_a_running_projector_and_goes_when_it_is_mended(cli):
    with following(cli) as service:

        def now(name):
            return by_name(service.get("/metrics")[1]).get(name)

        wait_until(lambda: now("gpus") == {(): 2})
        assert (now("open_faults"), now("gpus_held")) == ({}, {(): 0.5})
        assert (now("pool_held_bytes"), now("pool_bytes")) == ({("pool",): 96}, {("pool",): 100})
        assert cli.run("hosts", "--check").exit_code == 0

        cli.append(fault("s#7@7", "g1", kind="xid"))
        wait_until(lambda: now("open_faults") == {("n1", "xid", "fatal"): 1})
        assert (now("hosts_needing_action"), now("gpus_faulted")) == ({("drain", "n1"): 1}, {(): 1})
        assert now("open_incidents")["hardware",] == 1
        checked = cli.run("hosts", "--check", "--format", "json")
        assert (checked.exit_code, len(json.loads(checked.stdout)["hosts"])) == (1, 1)
        assert cli.run("hosts").exit_code == 0

        cli.append(event("s#8@8", "fault.cleared", fault="fault s#7@7"))
        wait_until(lambda: now("open_faults") == {})
        assert (now("incidents")["hardware",], now("open_incidents")["hardware",]) == (1, 0)
        assert cli.run("hosts", "--check").exit_code == 0
        service.stop(signal.SIGTERM)


def test_the_series_of_a_noisy_night_are_the_commands_answers(tmp_path):
    cli = Cli(tmp_path / "home")
    cli.ok("simulate", "night", "--seed", "3", "--output", tmp_path / "night")
    cli.ok("import", *(p for p in (tmp_path / "night").iterdir() if "truth" not in p.name))

    series = by_name(exposed(cli.home))

    with fabriclog.open(cli.home) as recorder, recorder.at() as state:
        hosts, incidents = state.hosts().hosts, state.incidents().incidents
        assert sum(series["open_faults"].values()) == state.overview().totals["faults"] > 0
    assert series["hosts_needing_action"] == {(each.action, each.host): 1 for each in hosts} != {}
    # No file of the night declares the GPUs, so a count of the failed ones would be a false 0.
    assert series.keys().isdisjoint({"gpus", "gpus_faulted"})
    assert +Counter(series["incidents"]) == Counter((each.verdict,) for each in incidents) != {}


def test_a_source_is_silent_or_blind_only_while_it_still_is(cli):
    def at(minute):
        return f"2026-03-12T03:{minute:02}:00Z"

    def beats(source, number, minutes):
        stamps = (f"{source}#{seq}@{100 + 10 * m + number}" for seq, m in enumerate(minutes, 1))
        pairs = zip(stamps, minutes, strict=True)
        return [event(stamp, "source.heartbeat", time=at(minute)) for stamp, minute in pairs]

    cli.append(
        *beats("steady", 1, range(30)),
        *beats("gone", 2, range(5)),
        *beats("back", 3, [0, 1, 2, 3, 27, 28, 29]),
        event("slurm#1@395", "source.blinded", stream="sacct", time=at(29)),
        event("slurm#2@396", "source.blinded", stream="sacctmgr", time=at(29)),
        event("slurm#3@397", "source.recovered", stream="sacctmgr", time=at(29)),
    )

    series = by_name(exposed(cli.home))

    assert series["silent_sources"] == {("gone",): 1}
    assert series["blind_sources"] == {("slurm", "sacct"): 1}


def test_too_many_series_are_summed_and_the_fatal_keep_their_names(cli, monkeypatch):
    monkeypatch.setattr(cluster_series, "SERIES_MAX", 2)
    odd = 'a "part"\\\n' + "x" * 500
    lesser = (fault(f"t#{n}@{10 + n}", f"n{n}", "degraded", kind="ecc") for n in range(1, 6))
    cli.append(fault("s#7@7", odd), *lesser)

    assert by_name(exposed(cli.home))["open_faults"] == {
        (odd[:128], "", "fatal"): 1,
        ("n5", "ecc", "degraded"): 1,
        (OTHER, OTHER, "degraded"): 4,
    }


def test_promtool_accepts_the_series_and_the_alerts_use_no_others(cli):
    require_programs("promtool")
    cli.append(fault("s#7@7", "g1"))
    text = exposed(cli.home)

    done = subprocess.run(["promtool", "check", "metrics"], input=text, text=True)

    rules = (ROOT / "deploy" / "prometheus" / "alerts.yml").read_text()
    assert done.returncode == 0
    assert set() < set(re.findall(r"fabriclog_(\w+)", rules)) <= by_name(text).keys()


def test_a_store_that_cannot_be_measured_leaves_the_timestamp_behind(cli, caplog):
    exposed(cli.home)
    for path in cli.home.glob("store/data/topology_open-*"):
        path.write_bytes(b"damaged")
    series = ClusterSeries(Home(cli.home))

    with series.measuring():
        wait_until(lambda: "the cluster's series are not up to date" in caplog.text)

    assert [family.samples[0].value for family in series.collect()] == [0]
