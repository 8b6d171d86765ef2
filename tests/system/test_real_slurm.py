"""One night of a real Slurm, as the collector followed it and as the manual gathers it."""

from types import SimpleNamespace

import pytest

from fabriclog.collecting import Slurm
from support.collecting import Collecting
from support.how_to import gather
from support.slurm import real_slurm

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.timeout(900)]
ENDINGS = "SELECT job, attempt, outcome FROM job_attempts ORDER BY job::INT"


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    collected, job = Collecting(folder / "collected"), SimpleNamespace()
    with real_slurm() as slurm, pytest.MonkeyPatch.context() as patch:
        for name in ("PATH", "SLURM_CONF"):
            patch.setenv(name, slurm.environment[name])
        with collected.running(Slurm(interval=2)):
            job.wide = slurm.submit("--nodelist gpu[001-002] --gres gpu:4")
            job.spare = slurm.submit("--nodelist gpu003 --gres gpu:4 --partition spare")
            job.lost = slurm.submit("--nodelist gpu004 --gres gpu:2")
            job.held = slurm.submit("--hold --gres gpu:1")
            for each in (job.wide, job.spare, job.lost):
                slurm.await_state(each, "RUNNING")
            slurm.stop("gpu004")
            job.urgent = slurm.submit("--nodelist gpu003 --gres gpu:4", "true")
            slurm.await_state(job.urgent, "COMPLETED")
            slurm.run("scontrol update NodeName=gpu002 State=DOWN Reason='Xid 79, off the bus'")
            slurm.await_state(job.wide, "NODE_FAIL")
            slurm.await_state(job.lost, "NODE_FAIL")

            slurm.stop("slurmctld")
            slurm.stop("slurmdbd")
            collected.await_rows("SELECT count(*) > 0 FROM blind_spots", [(True,)])
            slurm.start_accounting()
            slurm.start_controller()

            slurm.run("scontrol update NodeName=gpu002 State=RESUME")
            job.shrunk = slurm.submit("--nodelist gpu[001,003] --gres gpu:1")
            slurm.await_state(job.shrunk, "RUNNING")
            slurm.run(f"sleep 2; scontrol update JobId={job.shrunk} NodeList=gpu001")
            job.filler = slurm.submit("--nodelist gpu002 --gres gpu:3")
            slurm.await_state(job.filler, "RUNNING")
            job.uneven = slurm.submit("--nodelist gpu[002-003] --nodes 2 --gpus 5")
            slurm.await_state(job.uneven, "RUNNING")
            slurm.run("scontrol update NodeName=gpu001 State=DRAIN Reason='firmware upgrade'")
            collected.await_rows("SELECT count(DISTINCT job) FROM allocations", [(3,)])
            collected.await_rows("SELECT resource FROM faults", [("gpu004",)])
        gathered, printed = gather("From Slurm", folder / "gathered", slurm.environment)
        slurm.run("sacct --allusers --duplicates --starttime now-1hour --json > jobs.json")
        as_json = (slurm.folder / "jobs.json").read_bytes()
    return SimpleNamespace(
        job=job, collected=collected, gathered=gathered, printed=printed, as_json=as_json
    )


@pytest.fixture(params=["collected", "gathered"])
def home(request, night):
    return getattr(night, request.param)


def test_each_job_has_one_attempt_which_ended_as_slurm_ended_it(night, home):
    job = night.job
    assert home.rows(ENDINGS) == [
        (job.wide, 1, "node_failed"),
        (job.spare, 1, "preempted"),
        (job.lost, 1, "node_failed"),
        (job.urgent, 1, "succeeded"),
        *((each, 1, "running") for each in (job.shrunk, job.filler, job.uneven)),
    ]
    assert home.rows(f"SELECT resource FROM allocations WHERE job = '{job.shrunk}'") == [
        ("gpu001",)
    ]
    assert home.rows("SELECT kind FROM findings") == []


def test_why_names_the_node_that_failed_under_each_job(night, home):
    for job, node in ((night.job.wide, "gpu002"), (night.job.lost, "gpu004")):
        answer = home.json("why", job)
        assert (answer["verdict"], answer["causes"][0]["resource"]) == ("hardware", node)
    assert home.rows("SELECT resource, to_time IS NULL FROM failures ORDER BY 1") == [
        ("gpu002", False),
        ("gpu004", True),
    ]


def test_the_collector_says_when_it_was_blind_and_catches_up(night):
    assert night.collected.rows("SELECT DISTINCT caught_up FROM blind_spots") == [(True,)]
    assert night.collected.json("state")["coverage"]["complete"]


def test_the_manuals_commands_tell_what_accounting_does_not(night):
    home, job = night.gathered, night.job
    assert "warning" not in night.printed.stderr
    assert "did not understand 0 lines" in night.printed.stdout
    assert home.value("SELECT sum(gpu_milli) FROM resources") == 16_000
    assert f"for job {job.urgent}" in home.json("why", job.spare)["causes"][0]["summary"]
    assert home.rows("SELECT job FROM queue") == [(job.held,)]
    assert home.rows(
        f"SELECT resource, gpu_milli FROM allocations WHERE job = '{job.uneven}' ORDER BY 1"
    ) == [
        ("gpu002", 1000),
        ("gpu003", 4000),
    ]
    assert home.rows("SELECT reason FROM cordons WHERE state = 'drain'") == [("firmware upgrade",)]


def test_all_ways_give_the_same_times_and_count_a_job_once(night):
    times = "SELECT job, from_time, to_time FROM job_attempts ORDER BY ALL"
    assert night.gathered.rows(times) == night.collected.rows(times)
    assert night.gathered.json("import", "-", "--dry-run", stdin=night.as_json)["added"] == 0
