"""The simulated night: its files, the truth about them, and how answers to it are scored."""

import csv
import json
import os
import re
import shlex
import subprocess
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from functools import cache
from types import SimpleNamespace

import accuracy
import outage_width
import pytest

import fabriclog
from fabriclog.operations.simulate import write_night
from fabriclog.producers.simulator.simulation import simulate_night
from fabriclog.schemas.hostlists import expand_hostlist
from support.cli import COMMAND, Cli, run

SEEDS = range(1, 7)
LOGS = ["sacct.txt", "events.txt", "kern.log", "topology.conf", "saves.jsonl"]
FIRST_LINES = {
    **{f"xid_{code}": f"): {code}, " for code in (48, 74, 79, 95, 119)},
    "app_xid": "NVRM: Xid",
    "oom_kill": "oom-kill:",
    "panic": "Kernel panic",
    "lock_up": "soft lockup",
    "ib_link": "Link ",
}


@cache
def night_of(seed):
    return simulate_night(seed=seed)


def rows_of(night, name):
    return list(csv.DictReader(night.logs[name].splitlines(), delimiter="|"))


def runs_of(night):
    """Gives sacct's rows of jobs that started, by their allocations."""
    return {
        f"prod/{row['JobID']}@{row['Submit']}Z": row
        for row in rows_of(night, "sacct.txt")
        if row["User"] and row["AllocTRES"]
    }


def kernel_lines_of(night):
    lines = defaultdict(list)
    for line in night.logs["kern.log"].splitlines():
        time, host, message = line.split(" ", 2)
        lines[host].append((datetime.fromisoformat(time), message))
    return lines


def test_a_seed_gives_the_same_bytes_in_another_process(tmp_path):
    write_night(tmp_path / "here", seed=5, nodes=64)
    write_night(tmp_path / "other", seed=6, nodes=64)
    command = [*COMMAND, "simulate", "night", "--seed", "5", "--nodes", "64", "--output", "there"]
    environment = os.environ | {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)

    for name in [*LOGS, "truth.json"]:
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes()
    assert (tmp_path / "here/sacct.txt").read_text() != (tmp_path / "other/sacct.txt").read_text()


@pytest.mark.parametrize("seed", [1, 3])
def test_an_import_of_the_folder_understands_every_line_and_skips_the_truth(tmp_path, seed):
    night = write_night(tmp_path / "files", seed=seed)
    with fabriclog.open(tmp_path / "home", create=True) as recorder:
        report = fabriclog.import_files(recorder, tmp_path / "files", tz="UTC")
        with recorder.at() as state:
            findings = state.sql("FROM findings").to_pylist()
            released = state.sql("FROM allocation_events WHERE type = 'allocation.released'")

    assert (report.not_understood, report.warnings) == (0, [])
    assert report.skipped == [str(night.truth_file)]
    assert findings == []
    assert {each.allocation for each in night.truth.endings} <= set(
        released["allocation"].to_pylist()
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_host_is_ever_given_more_than_its_gpus(seed):
    changes = []
    for row in runs_of(night_of(seed)).values():
        hosts = expand_hostlist(row["NodeList"])
        gpus = int(re.search(r"gres/gpu=(\d+)", row["AllocTRES"])[1]) // len(hosts)
        changes += [(row["Start"], gpus, host) for host in hosts]
        changes += [(row["End"], -gpus, host) for host in hosts]

    held = Counter()
    most = 0
    for _, change, host in sorted(changes):
        held[host] += change
        most = max(most, held[host])
    assert most == 8


@pytest.mark.parametrize("seed", SEEDS)
def test_no_job_starts_on_a_host_that_is_out_of_service(seed):
    night = night_of(seed)
    starts = defaultdict(list)
    for row in runs_of(night).values():
        for host in expand_hostlist(row["NodeList"]):
            starts[host].append(row["Start"])

    events = rows_of(night, "events.txt")
    assert events
    for event in events:
        during = [
            at for at in starts[event["NodeName"]] if event["TimeStart"] < at < event["TimeEnd"]
        ]
        assert during == [], event


@pytest.mark.parametrize("seed", SEEDS)
def test_the_truth_has_every_run_that_ended_badly_and_ties_it_to_its_hosts(seed):
    night = night_of(seed)
    runs = runs_of(night)
    endings = {each.allocation: each for each in night.truth.endings}
    troubles = {each.name: each for each in night.truth.troubles}

    for allocation, row in runs.items():
        state = row["State"].split()[0]
        assert (allocation in endings) == (state not in ("COMPLETED", "RUNNING", "REQUEUED"))
        if ending := endings.get(allocation):
            assert (ending.state, ending.end[:19]) == (state, row["End"])
            for name in ending.troubles:
                assert set(troubles[name].hosts) & set(expand_hostlist(row["NodeList"]))
                assert troubles[name].time <= ending.end


@pytest.mark.parametrize("seed", SEEDS)
def test_a_logged_trouble_has_its_line_at_the_time_of_its_hosts_clock(seed):
    night = night_of(seed)
    lines = kernel_lines_of(night)
    troubles = [each for each in night.truth.troubles if each.kind in FIRST_LINES]

    assert troubles
    assert not set(night.truth.hosts_without_logs) & set(lines)
    for trouble in troubles:
        error = timedelta(seconds=night.truth.clock_errors.get(trouble.culprit, 0))
        shown_at = datetime.fromisoformat(trouble.time) + error
        near = [
            text for at, text in lines[trouble.culprit] if abs(at - shown_at).total_seconds() < 3
        ]
        assert any(FIRST_LINES[trouble.kind] in text for text in near) == trouble.is_in_kernel_log


@pytest.mark.parametrize("seed", SEEDS)
def test_a_node_fail_has_the_second_in_which_one_of_its_hosts_went_down(seed):
    night = night_of(seed)
    events = rows_of(night, "events.txt")
    downs = {(row["NodeName"], row["TimeStart"]) for row in events if row["State"] == "DOWN*"}
    failed = [row for row in runs_of(night).values() if row["State"] == "NODE_FAIL"]

    assert failed
    for row in failed:
        assert downs & {(host, row["End"]) for host in expand_hostlist(row["NodeList"])}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_save_falls_within_a_run_of_its_job(seed):
    night = night_of(seed)
    saves = [json.loads(line) for line in night.logs["saves.jsonl"].splitlines()]
    spans = defaultdict(list)
    for row in runs_of(night).values():
        spans[row["JobID"]].append((row["Start"], row["End"]))

    assert saves
    for save in saves:
        assert any(start < save["time"][:19] <= end for start, end in spans[save["job"]])


def test_a_few_nights_have_every_kind_of_ending_and_of_noise():
    nights = [night_of(seed) for seed in SEEDS]
    endings = [ending for night in nights for ending in night.truth.endings]
    text = "".join(text for night in nights for text in night.logs.values())

    on_record = {*FIRST_LINES, "leaf_reboot", "silent_death", "lustre", "nfs", "given_a_broken_gpu"}
    assert {each.kind for each in endings if each.is_on_record} == on_record
    without_trace = {each.kind for each in endings if not each.is_on_record}
    assert without_trace >= {"bug", "cancelled", "preempted", "time_limit", "app_xid"}
    assert any("@" in each.asked_as for each in endings)
    for sign in ("): 45, ", "): 63, ", "): 94, ", "SXid", " CE ", "=Corrected", "np1: Link down"):
        assert sign in text
    for sign in ("Linux version", "rolling", "|2026-02-", "|REQUEUED|", "|PENDING|", "_["):
        assert sign in text


def test_the_command_that_simulate_prints_imports_the_files(tmp_path):
    cli = Cli(tmp_path / "home")
    folder = tmp_path / "a night"
    said = cli.ok("simulate", "night", "--nodes", 64, "--output", folder)
    record = cli.json("simulate", "night", "--nodes", 64, "--output", folder)

    assert not cli.home.exists()
    assert record["files"] == [str(folder / name) for name in LOGS]
    assert said.splitlines()[-1].strip() == record["import"]
    cli.ok(*shlex.split(record["import"])[1:])
    assert cli.value("SELECT count(*) FROM job_events WHERE type = 'job.saved'") > 0


def test_a_night_goes_into_an_empty_home_once_and_into_no_other(tmp_path):
    cli = Cli(tmp_path)
    first = cli.json("simulate", "night", "--nodes", 64)
    again = cli.json("simulate", "night", "--nodes", 64)
    other_night = cli.run("simulate", "night", "--nodes", 64, "--seed", 2)
    other_scenario = cli.run("simulate", "leak")

    assert first == again
    assert (first["gpus"], first["events"]) == (512, cli.value("SELECT count(*) FROM events"))
    troubles = simulate_night(nodes=64).truth.troubles
    assert first["planted"]["cause"] == max(troubles, key=lambda each: each.gpu_hours_lost).culprit
    for refused in (other_night, other_scenario):
        assert refused.exit_code == 2
        assert "holds other events" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["pdu", "--output", "new"], "--output is for the scenario night"),
        (["night", "--events", 5], "--events does not apply"),
        (["night", "--events", 5, "--output", "new"], "--events does not apply"),
        (["night", "--nodes", 8, "--output", "new"], "--nodes must be from 64"),
        (["night", "--seed", -1, "--output", "new"], "--seed must be from 0"),
        (["night", "--output", "real"], "is not of a simulated night"),
        (["night", "--output", "real/sacct.txt"], "cannot be written"),
    ],
)
def test_simulate_refuses_and_writes_nothing(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real").mkdir()
    (tmp_path / "real/sacct.txt").write_text("a real dump")

    refused = run("simulate", *arguments)

    assert refused.exit_code == 2
    assert complaint in refused.stderr
    assert not (tmp_path / "new").exists()
    assert [path.read_text() for path in (tmp_path / "real").iterdir()] == ["a real dump"]


class Oracle:
    """Stands in for a state, with answers taken from the truth. A test then spoils one."""

    def __init__(self, truth):
        self.troubles = {each.name: each for each in truth.troubles}
        self.whys = {job: SimpleNamespace(verdict=None, causes=[]) for job in truth.survivors}
        self.listed = {}
        self.actions = []
        for ending in truth.endings:
            causes = []
            if ending.is_on_record:
                trouble = self.troubles[ending.troubles[0]]
                causes = [cause_at(trouble.culprit, trouble.kind.replace("_", " "), trouble.time)]
                new = SimpleNamespace(first_cause=causes[0], verdict=ending.verdict, losses=[])
                losses = self.listed.setdefault(trouble.name, new).losses
                losses.append(SimpleNamespace(job=ending.job))
            self.whys[ending.asked_as] = SimpleNamespace(verdict=ending.verdict, causes=causes)

    def why(self, job):
        return self.whys[job]

    def incidents(self):
        return SimpleNamespace(incidents=list(self.listed.values()))

    def hosts(self):
        return SimpleNamespace(hosts=self.actions)


def cause_at(resource, summary, time="2026-03-12T00:00:00+00:00"):
    return SimpleNamespace(
        resource=resource,
        host=resource if resource.startswith("gpu") else None,
        kind="fault",
        summary=summary.replace("app xid", "xid 13"),
        symptom_of=None,
        # Answers hold their times as the views do, in UTC with no zone.
        time=datetime.fromisoformat(time).replace(tzinfo=None),
    )


def missed(result):
    return [(mark.group, mark.outcome) for mark in result.marks if mark.outcome != "right"]


def first_ending(truth, kind):
    return next(each for each in truth.endings if each.kind == kind)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_truth_itself_scores_full_marks(seed):
    truth = night_of(seed).truth

    result = accuracy.score(Oracle(truth), truth)

    assert list(accuracy.misses(result)) == []
    assert result.outcomes(*accuracy.CAUSES) == {"right": len(truth.endings)}
    assert list(accuracy.report(result))[-1] == "The targets are met."


def test_saying_nothing_is_right_for_most_jobs_and_still_misses_the_target():
    truth = night_of(1).truth
    oracle = Oracle(truth)
    for why in oracle.whys.values():
        why.causes = []

    result = accuracy.score(oracle, truth)

    assert result.share_right(*accuracy.CAUSES) > 0.7
    assert set(result.outcomes(accuracy.HARDWARE, accuracy.SOFTWARE)) == {"unanswered"}
    assert not result.is_met


def test_a_score_of_no_questions_misses_the_target():
    assert not accuracy.Score().is_met


def test_a_symptom_on_the_right_host_is_wrong_and_blames_no_healthy_part():
    truth = night_of(1).truth
    oracle = Oracle(truth)
    why = oracle.whys[first_ending(truth, "xid_79").asked_as]
    why.causes = [cause_at(why.causes[0].host, "SXid 20034: LTSSM Fault Up")]

    result = accuracy.score(oracle, truth)

    assert missed(result) == [("hardware on record", "wrong")]
    assert result.blames == []


def test_each_command_is_caught_blaming_a_healthy_part():
    truth = night_of(1).truth
    oracle = Oracle(truth)
    spine = cause_at("spine", "members failed")
    oracle.whys[first_ending(truth, "bug").asked_as] = SimpleNamespace(
        verdict="hardware", causes=[spine]
    )
    oracle.listed["spine"] = SimpleNamespace(first_cause=spine, verdict="hardware", losses=[])
    healthy = next(f"gpu{n:03}" for n in range(1, 99) if f"gpu{n:03}" not in truth.broken_hosts)
    for host in (healthy, truth.broken_hosts[0]):
        oracle.actions.append(SimpleNamespace(host=host, action="drain", reason="Xid 63"))

    result = accuracy.score(oracle, truth)

    assert [blame.command for blame in result.blames] == ["why", "incidents", "hosts"]
    assert missed(result) == [("nothing on record", "wrong"), ("verdicts", "wrong")]
    assert not result.is_met


def test_a_drain_that_is_an_incident_of_its_own_splits_its_trouble():
    truth = night_of(1).truth
    oracle = Oracle(truth)
    trouble = oracle.troubles[first_ending(truth, "xid_79").troubles[0]]
    drain = cause_at(trouble.culprit, "drain", trouble.time)
    oracle.listed["drain"] = SimpleNamespace(first_cause=drain, verdict="hardware", losses=[])

    result = accuracy.score(oracle, truth)

    assert missed(result) == [("one incident a trouble", "wrong")]


def test_a_wide_outage_has_one_job_on_all_hosts_and_a_fifth_of_them_down(tmp_path):
    failed = outage_width.record_outage(tmp_path, 80)
    cli = Cli(tmp_path)

    assert len(failed) == 16
    assert [row["resource"] for row in cli.sql("SELECT resource FROM faults ORDER BY 1")] == failed
    assert cli.json("impact", f"{failed[-1]}/down")["jobs"] == ["train"]


def test_time_that_grows_faster_than_the_hosts_misses_the_target():
    widths = [1250, 5000]
    timings = [{"why": [3.6], "incidents": [1.0]}, {"why": [52.0], "incidents": [4.2]}]

    assert outage_width.too_slow(widths, timings) == ["why"]
    *_, why, incidents = outage_width.table(widths, timings)
    assert why.endswith("| 14.4 x | 5.0 x: **missed** |")
    assert incidents.endswith("| 4.2 x | 5.0 x: met |")
