"""What the answers make of times that are not believed."""

from datetime import datetime, timedelta

import pytest

import fabriclog
from fabriclog.replay.cuts.wall_time import last_recorded_time
from support.cli import Cli
from support.clocks import TO_1970, YEAR, Clocks
from support.reporting import needs_old_duckdb, plain_client

MIDNIGHT = datetime(2026, 3, 12)


def hours_in(time):
    return (time.replace(tzinfo=None) - MIDNIGHT) / timedelta(hours=1)


def figures(made, name):
    topic, part = name.split(".")
    return made.topics[topic][part].rows.to_pylist()[0]


def one_gpu(rounds=False):
    clocks = Clocks(rounds=rounds)
    clocks.add(0, "resource.declared", resource="n", kind="node")
    clocks.add(0, "resource.declared", resource="n/g0", kind="gpu", parent="n", gpu_milli=1000)
    return clocks


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("errors", [{"releases": {4: YEAR}}, {"grants": {4: TO_1970}}])
def test_one_wrong_time_costs_a_report_one_allocation(tmp_path, rounds, errors):
    clocks = one_gpu(rounds)
    clocks.jobs(**errors)

    with clocks.opened(tmp_path) as state:
        made = state.report("capacity", "reliability")
        [finding] = state.findings()

    assert figures(made, "capacity.gpu_hours")["held"] == 9
    assert figures(made, "capacity.gpu_hours")["capacity"] == 10
    assert figures(made, "reliability.mttf")["node_days"] == pytest.approx(10 / 24)
    notes = " ".join(made.notes["capacity"])
    assert "1 of 10 allocations have a time that is not believed" in notes
    assert "lack a time" not in notes
    assert "1 time of sched" in notes
    assert (finding.kind, finding.subject, finding.evidence) == ("wrong_time", "sched", "inferred")


def test_a_wrong_last_time_does_not_end_the_log(tmp_path):
    clocks = one_gpu()
    clocks.jobs(releases={9: YEAR})

    with clocks.opened(tmp_path) as state:
        assert hours_in(last_recorded_time(state.head)) == 9
        assert hours_in(state.incidents(start="time:-2h").from_time) == 7
        assert hours_in(state.incidents().to_time) == 9


def test_waits_repairs_and_cached_blocks_leave_wrong_times_out(tmp_path):
    clocks = one_gpu()
    for hour in range(0, 8, 2):
        told = YEAR if hour == 2 else None
        clocks.add(hour, "allocation.requested", allocation=f"j{hour}")
        clocks.grant(f"j{hour}", hour + 1, told)
        clocks.add(hour, "fault.raised", "agent", fault=f"f{hour}", resource="n")
        clocks.add(hour + 1, "fault.cleared", "agent", told, fault=f"f{hour}")
        clocks.add(hour, "kv.written", "cache", holder="h", blocks=[hour])
        clocks.add(hour + 1, "kv.evicted", "cache", told and 2 * YEAR, holder="h", blocks=[hour])

    with clocks.opened(tmp_path) as state:
        made = state.report()
        end = last_recorded_time(state.head)

    assert hours_in(made.to_time) == hours_in(end) == 7
    assert figures(made, "capacity.queue")["max_seconds"] == 3600
    assert figures(made, "reliability.repair")["mean_hours"] == 1
    assert figures(made, "reliability.causes")["mean_repair_hours"] == 1
    assert figures(made, "kv.residency")["block_hours"] == 3
    assert "1 of 4 cached blocks have a time that is not believed" in " ".join(made.notes["kv"])


@needs_old_duckdb
def test_the_query_of_a_report_leaves_them_out_in_any_client(tmp_path):
    clocks = one_gpu()
    clocks.jobs(releases={4: YEAR})

    with clocks.opened(tmp_path) as state:
        query = state.report("capacity.tenants").topics["capacity"]["tenants"].sql

    recorded = "SELECT year(to_time) AS year FROM job_attempts WHERE job = 'j4'"
    [tenant], [attempt] = plain_client(tmp_path, [query, recorded], old=True)
    assert tenant["gpu_hours"] == 9
    assert attempt["year"] == 2027


def failure(**told):
    """A job saves at hour 2, loses its GPU at 3, is ended at 3.05 and runs again at 3.5."""
    clocks = one_gpu(rounds=True)
    clocks.heartbeats("sched", "agent", "trainer", hours=5)
    clocks.grant("a1", 0, told.get("grant"), job="train")
    shard = {"job": "train", "save": "s", "rank": 0, "ranks": 1, "step": 1}
    clocks.add(2, "job.saved", "trainer", told.get("save"), **shard)
    clocks.add(3, "fault.raised", "agent", told.get("fault"), fault="f", resource="n/g0")
    clocks.release("a1", 3.05, told.get("release"), reason="FAILED")
    clocks.add(3.4, "fault.cleared", "agent", fault="f")
    clocks.grant("a2", 3.5, told.get("restart"), job="train")
    return clocks


@pytest.mark.parametrize(
    ("wrong", "lost"),
    [
        (None, 1.5),
        ("grant", 1.5),
        ("fault", 1.5),
        ("save", 0.5),
        ("restart", 1.05),
        ("release", None),
    ],
)
def test_lost_work_is_what_the_believed_times_show(tmp_path, wrong, lost):
    with failure(**{wrong: YEAR} if wrong else {}).opened(tmp_path) as state:
        incident, listed, why = state.incident(), state.incidents(), state.why("train")

    assert incident.gpu_hours_lost == pytest.approx(lost)
    assert listed.gpu_hours_lost == pytest.approx(lost or 0)
    assert (why.verdict, why.causes[0].resource) == ("hardware", "n/g0")
    # With a save to resume from, the grant's time is in no figure.
    assert any("not believed" in note for note in incident.notes) == (wrong not in (None, "grant"))
    assert any("not believed" in note.lower() for note in listed.notes) == bool(wrong)


def test_the_screens_say_which_time_is_not_believed(tmp_path):
    with failure(release=YEAR).recorded(tmp_path):
        cli = Cli(tmp_path)

    def screen(*command):
        return " ".join(cli.ok(*command).split())

    assert "FAILED (time not believed)" in screen("history", "train")
    assert "is not believed, and left out of all durations" in screen("history", "train")
    assert "is not believed, and left out of all durations" in screen("why", "train")
    assert "the cost of 1 failed attempt is left out" in screen("incidents")
    assert "1 of 1 losses of work have a time" in screen("report", "reliability.work_lost")
    assert "days ahead of the source's own" in screen("findings", "--format", "csv")


def test_a_clock_that_leaps_is_no_silence(tmp_path):
    clocks = one_gpu(rounds=True)
    clocks.heartbeats("sched", "n", hours=4)
    clocks.set_wrong("n", 1, 2, 2.5)

    with clocks.opened(tmp_path) as state:
        assert {(each.kind, each.subject) for each in state.findings()} == {("wrong_time", "n")}
        assert figures(state.report("capacity"), "capacity.gpu_hours")["unknown"] == 0


def test_wrong_times_change_no_digest(tmp_path):
    digests = set()
    for name, errors in {"right": {}, "wrong": {4: YEAR}}.items():
        clocks = one_gpu()
        clocks.jobs(releases=errors)
        clocks.grant("held", 11)
        with clocks.opened(tmp_path / name) as state:
            digests.add(state.digest)

    assert len(digests) == 1


@pytest.mark.parametrize("scenario", ["torn-save", "outage"])
def test_a_simulated_cluster_has_no_wrong_time(tmp_path, scenario):
    with fabriclog.open(tmp_path, create=True) as recorder:
        fabriclog.simulate(recorder, scenario)
        with recorder.at() as state:
            assert state.findings(kinds="wrong_time") == []
