"""Slurm's other dumps, how they join sacct's, and what tells one job from another."""

import json
from itertools import permutations

import pytest

from support.importing import CORPUS

UTC = ("--tz", "UTC")
HEADER = "JobID|User|State|Submit|Start|End|NodeList|AllocTRES\n"
EVENTS = (
    "NodeName|TimeStart|TimeEnd|State|User|Reason\n"
    "n1|2026-03-09T01:20:00|2026-03-09T02:00:00|DRAIN|ada(1)|ticket 7\n"
    "n2|2026-03-09T01:30:01|Unknown|DOWN*|slurm(2)|Not responding\n"
)
OUTAGES = "SELECT resource, state, strftime(from_time, '%H:%M'), strftime(to_time, '%H:%M') FROM cordons ORDER BY 1"  # noqa: E501


def run(job, user, state, day, hours=(1, 2), nodes="n1", tres="gres/gpu=4"):
    start, end = (f"{day}T{hour:02}:00:00" for hour in hours)
    return f"{job}|{user}|{state}|{start}|{start}|{end}|{nodes}|{tres}\n"


@pytest.mark.parametrize("order", [(), *permutations(range(3))], ids=str)
def test_an_outage_counts_once_and_begins_when_the_controller_says(home, order):
    files = [home.file(EVENTS), CORPUS / "slurmctld.log", CORPUS / "scontrol-nodes.txt"]
    for some in [[files[index]] for index in order] or [files]:
        home.load(*some, *UTC)

    assert home.rows(OUTAGES) == [
        ("n1", "drain", "01:10", "02:00"),
        ("n2", "down", "01:30", None),
        ("n3", "down", "01:30", "01:40"),
    ]
    assert home.value("SELECT sum(gpu_milli) FROM resources") == 16_000
    assert (home.load(*files, *UTC)["added"], home.troubles()) == (0, [])


def test_a_node_that_is_in_service_again_ends_its_outage_until_accounting_knows_better(home):
    nodes = (CORPUS / "scontrol-nodes.txt").read_text()
    home.load(home.file(nodes), *UTC)
    home.load(
        home.file(nodes.replace("DOWN+NOT_RESPONDING", "IDLE")),
        *UTC,
        "--observed-at",
        "2026-03-09T09:00",
    )
    assert home.rows(OUTAGES) == [("n2", "down", "01:30", "09:00")]

    home.load(home.file(EVENTS.replace("Unknown", "2026-03-09T04:00:00")), *UTC)
    assert home.rows(OUTAGES)[1] == ("n2", "down", "01:30", "04:00")


def test_why_says_for_whom_a_job_was_preempted_though_it_has_succeeded_since(home):
    first = run(7, "ada", "PREEMPTED", "2026-03-09").replace("T02:00", "T01:20")
    home.load(CORPUS / "slurmctld.log", *UTC)
    home.load(home.file(HEADER + first + run(7, "ada", "COMPLETED", "2026-03-09", (3, 4))), *UTC)
    answer = home.json("why", "7")

    assert answer["verdict"] == "preempted"
    assert answer["causes"][0]["summary"] == "job 7 was preempted to make room for job 9_2"
    assert "succeeded" in answer["notes"][0]


def test_a_drain_for_the_network_explains_no_job_on_one_host(home):
    jobs = run(1, "ada", "FAILED", "2026-03-09") + run(
        2, "ben", "FAILED", "2026-03-09", nodes="n[1-2]"
    )
    drain = (
        EVENTS.splitlines()[0]
        + "\nn1|2026-03-09T02:01:00|Unknown|DRAIN|root(0)|NHC: ib0 rate 100\n"
    )
    home.load(home.file(HEADER + jobs), home.file(drain), *UTC)

    assert [home.json("why", job)["verdict"] for job in "12"] == ["unknown", "hardware"]


@pytest.mark.parametrize("on_one_line", [False, True])
def test_scontrol_gives_the_true_split_and_the_held_jobs(home, on_one_line):
    text = (CORPUS / "scontrol-jobs.txt").read_text()
    if on_one_line:
        text = "".join(
            " ".join(job.split()) + "\n" for job in text.replace(" Account=x", "").split("\n\n")
        )
    running = "12|ada|RUNNING|2026-03-09T01:00:00|2026-03-09T01:05:00|Unknown|n[1-2]|gres/gpu=5\n"
    home.load(home.file(HEADER + running), home.file(text), *UTC)

    assert home.rows(
        "SELECT job, resource, gpu_milli, attrs['gpus'] FROM allocations ORDER BY 2"
    ) == [
        ("12", "n1", 1000, "n1:6 n2:0-1,4-5"),
        ("12", "n2", 4000, "n1:6 n2:0-1,4-5"),
    ]
    assert home.rows("SELECT job FROM queue ORDER BY 1") == [("13_0",), ("13_1",)]


@pytest.mark.parametrize("is_old", [False, True])
def test_sacct_json_is_the_table(home, is_old):
    document = json.loads((CORPUS / "sacct-json.json").read_text())
    if is_old:
        document["jobs"][0] |= {
            "state": {"current": "FAILED"},
            "array": {"job_id": 20, "task_id": 3},
        }
    report = home.load(home.file(json.dumps(document)))
    table = "20_3|ada|FAILED|2026-03-09T01:00:00|2026-03-09T01:05:00|2026-03-09T02:05:00|n[1-2]|gres/gpu=4\n"

    assert report["not_used"] == {"job steps, which hold nothing of their own": 1}
    assert home.rows("SELECT job, gpu_milli, to_reason FROM job_attempts") == [
        ("20_3", 4000, "FAILED")
    ]
    assert home.load(home.file(HEADER + table), *UTC)["added"] == 0


@pytest.mark.parametrize("is_apart", [False, True])
@pytest.mark.parametrize(("user", "day"), [("ben", "2026-03-10"), ("ada", "2027-01-01")])
def test_a_reused_id_is_another_job_and_a_requeue_is_not(home, is_apart, user, day):
    old = run(7, "ada", "FAILED", "2026-03-09")
    new = run(7, user, "NODE_FAIL", day) + run(7, user, "FAILED", day, (2, 3))
    for dump in [old, new] if is_apart else [old + new]:
        home.load(home.file(HEADER + dump), *UTC)
    names = ["7", f"7@{day}"] if is_apart else ["7@2026-03-09", "7"]

    assert home.rows("SELECT job, max(attempt) FROM job_attempts GROUP BY job ORDER BY 2") == [
        (names[0], 1),
        (names[1], 2),
    ]
    assert "7@" in home.json("why", "7")["notes"][0]
    assert home.load(home.file(HEADER + old + new), *UTC)["added"] == 0


def test_two_clusters_count_alike(home):
    for cluster in "ab":
        home.load(
            home.file(HEADER + run(7, "ada", "FAILED", "2026-03-09")), *UTC, "--cluster", cluster
        )

    assert home.rows("SELECT job, attempt FROM job_attempts ORDER BY 1") == [("7", 1), ("b/7", 1)]


def test_a_resized_job_has_one_attempt(home):
    wide = run(7, "ada", "RESIZING", "2026-03-09", nodes="n[1-2]", tres="gres/gpu=8")
    home.load(home.file(HEADER + wide + run(7, "ada", "COMPLETED", "2026-03-09", (2, 3))), *UTC)

    assert home.rows("SELECT attempt, outcome, gpu_milli FROM job_attempts") == [
        (1, "succeeded", 8000)
    ]
    assert home.json("why", "7")["outcome"] == "7 ended (COMPLETED)"


@pytest.mark.parametrize(
    ("tres", "milli"),
    [
        ("gres/gpu:nvidia_h100_80gb_hbm3_1g.10gb=2,gres/gpu=2", 284),
        ("gres/gpu:a100=1,gres/gpu:3g.20gb=1,gres/gpu=2", 1428),
        ("gres/gpu:a30_2g.12gb=1", 500),
        ("gres/gpu:a100_80gb=1", 1000),
        ("gres/mps=30", 300),
        ("gres/shard=2", 500),
    ],
)
def test_a_share_of_a_gpu_is_a_share(home, tres, milli):
    home.load(CORPUS / "scontrol-nodes.txt", *UTC)
    home.load(home.file(HEADER + run(7, "ada", "FAILED", "2026-03-09", tres=tres)), *UTC)

    assert home.value("SELECT gpu_milli FROM allocation_history") == milli


def test_a_shard_of_unknown_size_is_warned_of(home):
    dump = home.file(HEADER + run(7, "ada", "FAILED", "2026-03-09", tres="gres/shard=2"))
    assert "scontrol show node" in home.load(dump, *UTC)["warnings"][0]


def test_topology_yaml(home):
    report = home.load(CORPUS / "slurm-topology.yaml")

    assert home.rows(
        "SELECT resource, parent, domains FROM resources WHERE kind = 'node' ORDER BY 1"
    ) == [
        ("n1", "b0", ["s0"]),
        ("n2", "b0", ["s0"]),
        ("n3", None, ["s1"]),
    ]
    assert sum(report["not_used"].values()) == 1


RUNS = "JobID|User|State|Submit|Start|End|Elapsed|NodeList|AllocTRES\n"


def run_row(state, submit, start, end, elapsed="", day="2026-03-15"):
    times = "|".join(f"{day}T{time}" if time else "Unknown" for time in (submit, start, end))
    return f"7|ana|{state}|{times}|{elapsed}|g1|gres/gpu=8\n"


@pytest.mark.parametrize("is_one_import", [True, False])
@pytest.mark.parametrize(
    ("rows", "hours"),
    [
        # A table that was edited, so that the requeue has the first Submit.
        (
            [
                run_row("NODE_FAIL", "08:00:00", "08:00:00", "09:00:00"),
                run_row("COMPLETED", "08:00:00", "09:10:00", "19:10:00"),
            ],
            [1, 10],
        ),
        # The same run, as a spreadsheet saves it.
        (
            [
                run_row("COMPLETED", "08:00:17", "08:00:19", "09:00:19"),
                run_row("COMPLETED", "08:00", "08:00", "09:00"),
            ],
            [1],
        ),
        (
            [
                run_row("RESIZING", "08:00:00", "08:00:00", "08:00:36"),
                run_row("RUNNING", "08:00:36", "08:00:36", None),
            ],
            [0.01, None],
        ),
    ],
)
def test_which_rows_are_one_run(home, rows, hours, is_one_import):
    files = [home.file(RUNS + row) for row in rows]
    for some in [files] if is_one_import else [[one] for one in files]:
        home.load(*some, "--tz", "UTC")

    lengths = "SELECT epoch(to_time - from_time) / 3600 FROM allocation_history ORDER BY from_time"
    assert home.rows(lengths) == [(one,) for one in hours]
    assert home.load(*files, "--tz", "UTC")["added"] == 0


def test_a_finished_row_settles_the_repeated_hour_for_its_submit_and_a_running_row(home):
    rows = (
        run_row("RUNNING", "02:20:00", "02:25:00", None, "00:10:00", "2026-10-25"),
        run_row("COMPLETED", "02:20:00", "02:25:00", "03:25:00", "01:00:00", "2026-10-25"),
    )
    home.load(home.file(RUNS + rows[1]), "--tz", "Europe/Berlin")
    home.load(home.file(RUNS + rows[0]), "--tz", "Europe/Berlin")

    waits = "SELECT strftime(from_time, '%H:%M'), strftime(to_time, '%H:%M') FROM queue_history"
    assert home.rows(waits) == [("01:20", "01:25")]


@pytest.mark.parametrize(
    ("name", "milli"),
    [
        ("a100_1g_10gb", 142),
        ("a100_3g", 428),
        ("mig-1g-5gb", 142),
        ("1g.6gb", 250),
        ("gtx_6g", 1000),
    ],
)
def test_a_sites_name_for_a_mig_slice(home, name, milli):
    row = run_row("RUNNING", "08:00:00", "08:00:00", None).replace("gpu=8", f"gpu:{name}=1")
    home.load(home.file(RUNS + row), "--tz", "UTC")

    assert home.value("SELECT gpu_milli FROM allocation_history") == milli
