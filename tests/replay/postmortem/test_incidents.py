"""`incidents`, `incident` and `hosts`, and the losses that they share with `report`."""

import json
import shlex

import pytest

from fabriclog import InvalidInput
from support.cli import Cli
from support.nights import END, HOUR, LINK, MINUTE, XID_79, Night

DRAIN = {"kind": "drain", "severity": "degraded", "message": "NHC: 7 GPUs"}
EVICTED = {"kind": "filesystem", "code": "lustre_evicted", "severity": "degraded"}


def owner(name, user, tenant="lab"):
    return {"tenant": tenant, "attrs": {"name": name, "user": user}}


@pytest.fixture
def night():
    """An Xid 79 with its drain, an OOM kill, a bug, a time limit, a preemption and a dead idle GPU."""
    night = Night(8)
    night.job("1", "n0 n1", end=5 * HOUR, owner=owner("llm", "ana", "research"))
    night.trouble(5 * HOUR + 10 * MINUTE, "n1/g2", **XID_79)
    night.trouble(5 * HOUR, "n1", **DRAIN)
    night.job("2", "n0 n2", None, start=5.5 * HOUR, owner=owner("llm", "ana", "research"))
    night.job("3", "n3", "OUT_OF_MEMORY", end=8 * HOUR, owner=owner("fold", "bo"))
    night.trouble(2 * HOUR + 5, "n3", 0, kind="oom", severity="app", attrs={"job": "3"})
    night.job("4", "n4", end=HOUR, gpus=2)
    night.job("5", "n5", "TIMEOUT")
    night.job("6", "n6", "PREEMPTED", end=HOUR, gpus=4)
    night.trouble(HOUR, "n7/g0", kind="xid", code="95")
    night.trouble(HOUR, "n0/ib0", 2, **LINK)
    return night


@pytest.fixture
def cli(night, tmp_path):
    with night.opened(tmp_path):
        return Cli(tmp_path)


def test_the_list_is_costliest_first_and_counts_the_rest(night, tmp_path):
    with night.opened(tmp_path) as state:
        listed, opened = state.incidents(), state.incident()

    assert [(i.first_cause.resource, i.verdict, i.is_open) for i in listed.incidents] == [
        ("n1/g2", "hardware", True),
        ("n3", "software", False),
        ("n7/g0", "hardware", True),
    ]
    [loss] = listed.incidents[0].losses
    assert (loss.job, loss.name, loss.user, loss.continued_by) == ("1", "llm", "ana", "2")
    parts = loss.redone_gpu_hours, loss.undetected_gpu_hours, loss.restart_gpu_hours
    assert parts == pytest.approx((8, 16 / 6, 8))
    assert (listed.unexplained.failed_attempts, listed.unexplained.gpu_hours_lost) == (1, 1)
    assert (listed.preempted.gpu_hours_lost, listed.failed_attempts) == (2, 4)
    assert [each.name for each in listed.by_verdict] == [
        "hardware",
        "software",
        "preempted",
        "unknown",
    ]
    assert opened.first_cause.resource == "n3", "the latest that cost something"


def test_a_window_and_a_limit(cli):
    def causes(*options):
        return [
            each["first_cause"]["resource"] for each in cli.json("incidents", *options)["incidents"]
        ]

    assert causes("--since", "3h") == ["n3", "n7/g0"]
    assert causes("--from", "time:04:00", "--to", "time:06:00") == ["n1/g2"]
    assert (causes("--limit", 1), cli.json("incidents", "--limit", 1)["left_out"]) == (["n1/g2"], 2)
    assert (
        cli.json("incidents")["incidents"][0].keys() | {"json_version"}
        == cli.json("incident").keys()
    )


def test_the_screen_has_a_row_for_each_and_its_next_command_opens_the_first(cli):
    screen = cli.ok("incidents", "--tz", "+02:00")

    assert "01-01 06:50 n1 xid 79 1 (llm, ana) 18.7 yes" in " ".join(screen.split())
    assert "1 attempt failed with no cause on record" in screen
    [command] = [line for line in screen.splitlines() if "--around" in line]
    assert cli.json(*shlex.split(command)[2:])["first_cause"]["resource"] == "n1/g2"
    assert cli.ok("incidents", "--format", "csv").count("\n") == 4


def test_around_says_when_nothing_is_near(cli):
    near, far = (cli.json("incident", "--around", f"time:{time}") for time in ("04:55", "01:30"))

    assert (near["first_cause"]["resource"], near["notes"]) == ("n1/g2", [])
    assert "nothing happened near" in far["notes"][0]


def test_a_job_is_asked_about_by_its_name(cli):
    answer = cli.json("why", "llm")

    assert (answer["job"], answer["verdict"], answer["causes"][0]["host"]) == (
        "1",
        "hardware",
        "n1",
    )
    assert answer["advice"].endswith("it was started again as 2.")
    assert cli.json("why", "2")["verdict"] is None


def test_markdown_tells_who_was_hit(cli):
    document = cli.ok("incident", "--around", "time:04:50", "--format", "markdown")

    assert document.startswith("# Incident at n1/g2\n")
    assert "1 (llm, ana), with 16 GPUs" in document


def test_the_report_has_the_same_losses(cli):
    listed, report = cli.json("incidents"), cli.json("report", "reliability")["reliability"]

    assert report["work_lost"]["gpu_hours_lost"] == pytest.approx(listed["gpu_hours_lost"])
    assert report["work_lost"]["failed_attempts"] == listed["failed_attempts"]
    for split in ("verdict", "cause", "tenant"):
        assert {
            row[split]: row["gpu_hours_lost"] for row in report[f"lost_by_{split}"]
        } == pytest.approx({row["name"]: row["gpu_hours_lost"] for row in listed[f"by_{split}"]})
    assert report["mttf"]["failures"] == 2, (
        "the drain is of the Xid's incident, and an OOM kill is none"
    )


def test_hosts_come_in_order_of_urgency_with_a_command(night, tmp_path):
    for hours in (9, 7, 4):
        night.trouble(hours * HOUR, "n4/ib0", 10 * MINUTE, **LINK)
    night.trouble(3 * HOUR, "n6/g1", 20 * MINUTE, **XID_79)
    for host in ("n0", "n2"):
        night.trouble(HOUR, host, 0, attrs={"server": "fs-OST0001"}, **EVICTED)
    night.trouble(HOUR, "n5", kind="drain", severity="degraded", message="firmware update")
    with night.opened(tmp_path) as state:
        hosts, cordoning = state.hosts().hosts, state.hosts(scheduler="kubernetes").hosts
        with pytest.raises(InvalidInput, match="'pbs' is not a scheduler"):
            state.hosts(scheduler="pbs")

    assert [(each.host, each.action) for each in hosts] == [
        ("n7", "drain"),
        ("n4", "repair"),
        ("n1", "repair"),
        ("n6", "watch"),
    ]
    assert hosts[0].command == "scontrol update NodeName=n7 State=DRAIN Reason='fabriclog: xid 95'"
    assert cordoning[0].command == "kubectl cordon n7"
    assert "3 incidents" in hosts[1].reason


def test_a_hosts_name_stays_text_in_its_command(tmp_path):
    night = Night(0)
    night.node("a; reboot")
    night.trouble(0, "a; reboot", kind="$(id)")
    with night.opened(tmp_path) as state:
        [host] = state.hosts().hosts

    assert shlex.split(host.command)[2:] == [
        "NodeName=a; reboot",
        "State=DRAIN",
        "Reason=fabriclog: $(id)",
    ]


def test_clients_that_lose_one_server_are_one_incident_of_that_server(tmp_path):
    night = Night()
    night.job("a", "n0 n1")
    night.job("b", "n2")
    night.job("survivor", "n3", "COMPLETED")
    for number in range(4):
        night.trouble(50 - number, f"n{number}", 0, attrs={"server": "fs-OST0001"}, **EVICTED)
    with night.opened(tmp_path) as state:
        [incident] = state.incidents().incidents
        assert state.hosts().hosts == ()

    assert (incident.first_cause.resource, incident.verdict) == ("fs-OST0001", "hardware")
    assert ([loss.job for loss in incident.losses], incident.is_open) == (["a", "b"], False)


@pytest.mark.parametrize(
    ("fault", "failing", "apart", "is_blamed"),
    [
        (LINK, 4, 1, True),
        (LINK, 3, 1, False),
        (LINK, 8, 20 * MINUTE, False),
        ({"kind": "not_responding"}, 5, 20, True),
        ({"kind": "panic"}, 8, 1, False),
        ({"kind": "down", "message": "RMA"}, 8, 1, False),
        (DRAIN, 8, 1, False),
    ],
)
def test_a_switch_is_blamed_only_for_what_it_can_cause_in_half_of_its_hosts_at_once(
    tmp_path, fault, failing, apart, is_blamed
):
    night = Night(8, domains=["leaf"])
    night.declare("switch", "leaf")
    night.job("j", "n0 n7")
    for number in range(failing):
        night.trouble(MINUTE + number * apart, f"n{number}" + "/ib0" * (fault is LINK), **fault)
    with night.opened(tmp_path) as state:
        found = [each.subject for each in state.findings(kinds=["shared_domain_failure"])]
        assert (state.why("j").causes[0].resource == "leaf") == is_blamed

    assert found == ["leaf"] * is_blamed


def test_gpus_that_vanish_blame_their_pdu_and_never_their_switch(tmp_path):
    night = Night(4, domains=["leaf", "pdu"])
    night.declare("switch", "leaf")
    night.declare("pdu", "pdu")
    for number in range(3):
        night.trouble(number, f"n{number}/g0", **XID_79)
    with night.opened(tmp_path) as state:
        assert [each.first_cause.resource for each in state.incidents().incidents] == ["pdu"]


def test_one_replica_costs_its_own_gpus_and_attempts_are_not_added_up(tmp_path):
    night = Night()
    for number in range(3):
        night.at(0, night.grant, f"pod{number}", f"n{number}/g0", job="serve")
    night.trouble(HOUR + MINUTE, "n0/g0", **XID_79)
    night.at(END - HOUR, night.release, "pod0")
    night.at(END - HOUR + 2 * MINUTE, night.grant, "pod3", "n3/g0", job="serve")
    with night.opened(tmp_path) as state:
        [loss] = state.incident().losses

    assert (loss.gpu_milli, loss.redone_gpu_hours, loss.gpu_hours) == (1000, 0, pytest.approx(0.05))


def test_an_imported_fault_is_over_once_its_host_is_back_in_service(tmp_path):
    def event(hour, type_name, **fields):
        return json.dumps({"type": type_name, "time": f"2026-05-01T{hour:02}:00:00Z", **fields})

    lines = [
        *(event(1, "fault.raised", fault=h, resource=f"{h}/gpu0", **XID_79) for h in ("n0", "n1")),
        event(2, "operator.acted", action="drain", resource="n0"),
        event(3, "operator.acted", action="resume", resource="n0"),
    ]
    (file := tmp_path / "events.jsonl").write_text("\n".join(lines))
    cli = Cli(tmp_path / "home")
    cli.ok("import", file)

    assert [(each["host"], each["action"]) for each in cli.json("hosts")["hosts"]] == [
        ("n1", "drain"),
        ("n0", "watch"),
    ]
    assert {i["first_cause"]["host"]: i["is_open"] for i in cli.json("incidents")["incidents"]} == {
        "n0": False,
        "n1": True,
    }


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("completed with no errors", "succeeded"),
        ("done: bloom-176b", "succeeded"),
        ("headroom", "ended"),
        ("moved to shanghai", "ended"),
        ("unsuccessful", "failed"),
        ("incomplete", "failed"),
        ("abandoned", "cancelled"),
        ("TIMEOUT", "time_limit"),
        ("NCCL timeout", "failed"),
        ("OOMKilled", "out_of_memory"),
        ("NODE_FAIL", "node_failed"),
        ("CANCELLED by 1001", "cancelled"),
    ],
)
def test_a_reason_is_read_by_whole_words(tmp_path, reason, outcome):
    night = Night(1)
    night.job("j", "n0", reason)
    with night.opened(tmp_path) as state:
        assert state.sql("SELECT outcome FROM job_attempts").to_pylist() == [{"outcome": outcome}]
        is_failure = outcome in ("failed", "out_of_memory", "node_failed")
        assert state.incidents().failed_attempts == is_failure


def import_slurm(tmp_path, jobs, states=(), kernel=()):
    """Imports one host's days. Times are given as DAY'T'HH:MM of May 2026."""

    def time(text):
        return f"2026-05-{text}:00" if text else "Unknown"

    files = {
        "sacct.txt": ["JobID|User|JobName|State|Submit|Start|End|NodeList|AllocTRES"]
        + [
            f"{number}|ana|{name}|{state}|{time(start)}|{time(start)}|{time(end)}|n0|gres/gpu=8,node=1"
            for number, (name, state, start, end) in enumerate(jobs, 1)
        ],
        "events.txt": ["NodeName|Start|End|State|User|Reason"]
        + [f"n0|{time(a)}|{time(b)}|{state}|root(0)|{reason}" for a, b, state, reason in states],
        "kern.log": [f"{time(moment)}+00:00 n0 kernel: {line}" for moment, line in kernel],
    }
    paths = [
        tmp_path / name for name, lines in files.items() if lines[1:] or "kernel:" in "".join(lines)
    ]
    for path in paths:
        path.write_text("\n".join(files[path.name]) + "\n")
    cli = Cli(tmp_path / "home")
    cli.ok("import", *paths, "--tz", "UTC")
    return cli


FELL_OFF = "NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus."


def test_one_gpu_that_fails_again_after_each_return_is_three_incidents(tmp_path):
    days = ("01", "02", "03")
    cli = import_slurm(
        tmp_path,
        [(f"run{day}", "FAILED", f"{day}T01:00", f"{day}T03:01") for day in days],
        [(f"{day}T03:05", f"{day}T04:00", "DRAIN", "NHC: 7 GPUs") for day in days],
        [(f"{day}T03:00", FELL_OFF) for day in days],
    )

    costs = [each["gpu_hours_lost"] for each in cli.json("incidents")["incidents"]]
    assert costs == pytest.approx([8 * 31 / 60] * 3)
    assert [(each["action"], each["incidents"]) for each in cli.json("hosts")["hosts"]] == [
        ("repair", 3)
    ]
    assert cli.json("report", "reliability.repair")["reliability"]["repair"]["mean_hours"] == 1


def test_a_users_wait_to_resubmit_is_not_charged_in_full_and_a_default_name_is_no_run(tmp_path):
    cli = import_slurm(
        tmp_path,
        [
            ("train", "FAILED", "01T01:00", "01T01:06"),
            ("wrap", "FAILED", "01T02:00", "01T02:06"),
            ("wrap", "COMPLETED", "01T03:00", "01T04:00"),
            ("train", "COMPLETED", "01T21:00", "01T22:00"),
        ],
    )

    assert cli.rows("SELECT job, run FROM job_runs WHERE job <> run") == [("4", "1")]
    assert cli.json("incidents")["gpu_hours_lost"] == pytest.approx(8 * 3 * 0.1)


@pytest.mark.parametrize(
    ("state", "reason", "is_planned"),
    [
        ("DOWN", "Node unexpectedly rebooted", False),
        ("DRAIN", "NHC: GPU fell off bus, needs reboot", False),
        ("DRAIN", "GPU failed burn-in test", False),
        ("DRAIN", "bad DIMM, needs maintenance", False),
        ("DRAIN", "nvidia driver rollout", True),
        ("DOWN", "kernel upgrade", True),
    ],
)
def test_planned_work_is_no_incident_and_nor_are_the_links_that_it_takes_down(
    tmp_path, state, reason, is_planned
):
    down = ("01T03:10", "mlx5_core 0000:1a:00.0 ibp26s0: Link down")
    cli = import_slurm(tmp_path, [], [("01T03:00", None, state, reason)], [down] * is_planned)

    assert len(cli.json("incidents")["incidents"]) == (not is_planned)
    assert [each["action"] for each in cli.json("hosts")["hosts"]] == ["repair"] * (not is_planned)


def test_each_try_of_a_buggy_job_has_its_own_xid(tmp_path):
    minutes = [(f"01T01:{start:02}", f"01T01:{start + 2:02}") for start in (0, 3, 6)]
    cli = import_slurm(
        tmp_path,
        [("dev", "FAILED", *span) for span in minutes],
        kernel=[
            (end, "NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=python, MMU Fault")
            for _, end in minutes
        ],
    )

    assert [cli.json("why", job)["verdict"] for job in "123"] == ["software"] * 3


def test_a_panic_is_over_once_its_host_has_run_a_job(tmp_path):
    cli = import_slurm(
        tmp_path,
        [("long", "TIMEOUT", "01T04:00", "01T05:00"), ("bug", "FAILED", "01T06:00", "01T06:01")],
        kernel=[("01T03:00", "Kernel panic - not syncing: Fatal exception")],
    )

    assert cli.json("why", "bug")["causes"] == []
    assert [each["action"] for each in cli.json("hosts")["hosts"]] == ["watch"]
