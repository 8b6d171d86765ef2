"""A job's own output and dumps, joined to the cluster's record."""

import json

import pytest
from job_accuracy import INCIDENTS, RIGHT, UNKNOWN, WRONG, is_met, mark, shared_marks
from job_recorder import find_torchrun, record
from typer.testing import CliRunner

import fabriclog
from fabriclog.cli.main import app
from support import job_logs as log
from support.importing import Home
from support.job_logs import all_timed_out, failed, joined, sacct, slurm, steps, uncaught, xid

START = joined(8) + steps(1, 6) + log.saved(6) + steps(7, 10)
HANG = START + all_timed_out(8, but=[5]) + failed(0, -6)


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def load(home, *texts, job="77"):
    """Each text is an import of its own."""
    for text in texts:
        home.load(
            home.file(text),
            *(["--job", job] if "JobID" not in text and "kernel" not in text else []),
        )


def causes(answer):
    return [
        (c["resource"], "symptom" if c["symptom_of"] else c["evidence"]) for c in answer["causes"]
    ]


def hardware_failures(home):
    return (home.json("report", "reliability")["reliability"]["mttf"] or {}).get("failures") or 0


@pytest.mark.parametrize(
    "texts", [(HANG,), (sacct(), HANG), (HANG, sacct())], ids=["alone", "after", "before"]
)
def test_sacct_takes_nothing_from_a_diagnosis_and_a_hang_is_no_failure_of_a_node(home, texts):
    load(home, *texts)

    why, incident = home.json("why", "77"), home.json("incident")

    assert causes(why) == causes(incident) == [("rank-5", "inferred"), ("job-77", "symptom")]
    assert (why["verdict"], why["hosts"], why["causes"][0]["host"]) == (
        "software",
        ["gpu01", "gpu02"],
        "gpu02",
    )
    [loss] = incident["losses"]
    assert (loss["last_safe_step"], loss["steps_since"]) == (6, 4)
    if len(texts) > 1:
        assert incident["impact"]["gpu_milli_held"] == 8000
        # Four minutes from the save to the stall, and ten and a half more until Slurm ended it.
        assert incident["gpu_hours_lost"] == pytest.approx(8 * 14.5 / 60, abs=0.01)
    assert hardware_failures(home) == 0


@pytest.mark.parametrize("accounting", [(), (sacct(),)], ids=["alone", "with sacct"])
def test_an_xid_of_the_culprits_gpu_is_the_cause(home, accounting):
    load(home, HANG, xid("gpu02", 11), *accounting)

    why = home.json("why", "77")

    assert causes(why)[:2] == [("gpu02/0000:11:00", "inferred"), ("rank-5", "symptom")]
    assert causes(home.json("incident"))[:2] == causes(why)[:2]
    assert why["verdict"] == "hardware"


@pytest.mark.parametrize(
    "line",
    [xid("gpu02", 44), xid("gpu09", 11), xid("gpu02", 11, 13, "08:00:00")],
    ids=["a GPU that no rank had", "another host", "hours before"],
)
def test_another_xid_is_not(home, line):
    load(home, HANG, line, sacct())

    assert causes(home.json("why", "77")) == [("rank-5", "inferred"), ("job-77", "symptom")]


def test_a_kernels_oom_kill_explains_a_sigkill(home):
    kill = "Memory cgroup out of memory: Killed process 902 (python) total-vm:1kB, anon-rss:1kB"
    load(home, START + failed(2, -9), f"{log.DAY}T10:20:04+00:00 gpu01 kernel: {kill}\n")

    why = home.json("why", "77")

    assert (causes(why), why["verdict"]) == (
        [("gpu01", "inferred"), ("rank-2", "symptom")],
        "software",
    )


def test_two_jobs_ranks_never_mix(home):
    load(home, START + uncaught(5, "KeyError: 1") + failed(5, 1), job="a")
    load(home, START + failed(2, -11), job="b")
    load(home, START + log.step(30) + "Training completed\n", job="c")

    answers = {job: home.json("why", job) for job in "abc"}

    assert {job: causes(why) for job, why in answers.items()} == {
        "a": [("rank-5", "causal")],
        "b": [("rank-2", "causal")],
        "c": [],
    }
    assert not any(why["also_seen"] for why in answers.values())
    hit = [each["impact"]["jobs"] for each in home.json("incidents")["incidents"]]
    assert sorted(hit) == [["a"], ["b"]]
    assert home.troubles() == []


def test_every_culprit_is_listed_before_the_victims(home):
    broken = (1, 4, 9, 12, 15)
    text = "".join(
        uncaught(r, "KeyError: 1") if r in broken else log.lost_peer(r) for r in range(16)
    )
    load(home, START + text)

    expected = [*((f"rank-{rank}", "causal") for rank in broken), ("job-77", "symptom")]
    assert causes(home.json("why", "77")) == causes(home.json("incident")) == expected


@pytest.mark.parametrize(
    ("reason", "state", "verdict"),
    [(" DUE TO TIME LIMIT", "TIMEOUT", "time_limit"), ("", "CANCELLED by 5", "cancelled")],
)
def test_a_stop_is_the_first_cause_and_no_failure(home, reason, state, verdict):
    load(home, START + slurm(reason, "10:10:30"), sacct(state))

    incident = home.json("incident")

    assert f"CANCELLED AT {log.DAY}T10:10:30{reason}" in incident["first_cause"]["summary"]
    assert home.json("why", "77")["verdict"] == incident["verdict"] == verdict
    assert home.json("incidents")["failed_attempts"] == 0


def test_a_time_limit_long_after_the_last_step_may_hide_a_hang(home):
    load(home, START + slurm(" DUE TO TIME LIMIT", "14:00:00"))

    assert "its last step was 230 minutes before" in home.json("why", "77")["causes"][0]["summary"]


def test_a_gloo_dump_of_a_rank_that_is_behind_counts_once_the_job_is_known_to_have_failed(
    home, tmp_path
):
    calls = [("0", 1, "all_reduce", True), ("0", 2, "all_reduce", False)]
    files = {f"fr_{r}": log.dump(calls[: 1 + (r != 3)], {"0": range(4)}, "gloo") for r in range(4)}
    home.load(log.write(tmp_path / "dumps", files), "--job", "77")

    why = home.json("why", "77")
    assert (why["causes"], [each["resource"] for each in why["also_seen"]]) == ([], ["rank-3"])

    load(home, sacct())
    assert causes(home.json("why", "77")) == [("rank-3", "inferred")]


def test_output_adds_nothing_twice_and_its_later_end_decides(home):
    load(home, START)
    assert home.json("why", "77")["verdict"] is None

    load(home, HANG)
    assert home.load(home.file(HANG), "--job", "77")["added"] == 0
    assert causes(home.json("why", "77"))[0] == ("rank-5", "inferred")
    assert home.value("SELECT count(*) FROM job_events WHERE step IS NOT NULL") == 11


def test_output_with_no_times_still_joins_its_job(home):
    load(home, sacct(), uncaught(3, "KeyError: 1"))

    assert causes(home.json("why", "77")) == [("rank-3", "inferred")]


def test_diagnose_needs_no_home_and_leaves_a_clusters_log_alone(home, tmp_path, monkeypatch):
    text = (
        START + uncaught(6, "ValueError: \x1b]0;title\x07nan") + log.lost_peer(0) + log.lost_peer(1)
    )
    folder = log.write(
        tmp_path / "run", {"slurm-77.out": text, "sacct.txt": sacct(), "train.py": "x = 1\n"}
    )
    monkeypatch.setenv("FABRICLOG_LOG", "no-such-scheme://log")
    monkeypatch.chdir(folder)

    answer = fabriclog.diagnose(".")

    assert (answer.job, answer.culprit_ranks, answer.verdict) == ("77", (6,), "software")
    assert [(line.file, line.line, line.rank) for line in answer.lines] == [("slurm-77.out", 23, 6)]
    assert answer.victims == "ranks 0-1 lost a peer"
    assert (answer.last_step, answer.resume_step, answer.resume_path) == (10, 6, "/ckpt/llm")
    assert sorted(path.name for path in folder.iterdir()) == [
        "sacct.txt",
        "slurm-77.out",
        "train.py",
    ]
    screen = run("diagnose", ".")
    assert "rank-6 on gpu02/0000:12:00" in screen.stdout
    assert "leaves 4 steps to redo" in screen.stdout
    assert "\x1b]" not in screen.stdout
    assert json.loads(run("diagnose", ".", "--format", "json").stdout)["culprit_ranks"] == [6]


def test_diagnose_says_when_there_is_no_job(tmp_path):
    result = run("diagnose", str(log.write(tmp_path, {"sacct.txt": sacct()})))

    assert result.exit_code == 2
    assert "found no job's output" in result.stderr


def run(*args):
    return CliRunner().invoke(app, args)


@pytest.mark.skipif(not INCIDENTS.is_dir(), reason="needs ../shared/incidents")
def test_the_jobs_with_known_causes():
    marks = shared_marks()

    assert is_met(marks)
    assert {each.job: each.outcome for each in marks if each.outcome != RIGHT} == {"g06": UNKNOWN}


def test_the_scoring_marks_a_wrong_rank(tmp_path):
    log.write(tmp_path, {"job.out": START + failed(2, -9)})

    wrong = mark(tmp_path, {"culprit_ranks": [3]})

    assert (wrong.outcome, wrong.is_wrongly_causal, wrong.torchrun) == (WRONG, True, WRONG)
    assert not is_met([wrong])


@pytest.mark.parametrize("kind", ["hang", "segfault"])
def test_a_real_torchrun(tmp_path, kind):
    if (torchrun := find_torchrun()) is None:
        pytest.skip(
            "needs torchrun (conda-forge's pytorch-cpu) on the PATH or in TORCHRUN, unshare and ip"
        )

    found = mark(tmp_path / "job", record(torchrun, tmp_path / "job", kind, seed=1))

    assert (found.outcome, found.is_agreed) == (RIGHT, True), found.answer
