"""sacct, sacctmgr, topology.conf and plain tables, and how they join a kernel log."""

from itertools import permutations

import pytest

from fabriclog import InvalidInput
from fabriclog.schemas.hostlists import expand_hostlist
from support.importing import Home

HEADER = "JobID|Account|State|Submit|Start|End|NodeList|AllocTRES|JobName\n"
TRES = "cpu=8,gres/gpu:h100=4,gres/gpu=4,mem=64G,node=2"


def row(job, state, submit, start, end, nodes="n[1-2]", name="train"):
    """Times are `DAY:HOUR` of March 2026."""
    times = [
        f"2026-03-{t[:2]}T{t[3:]}:00:00" if t[0].isdigit() else t for t in (submit, start, end)
    ]
    return "|".join((job, "lab", state, *times, nodes, TRES, name)) + "\n"


def test_two_overlapping_dumps_equal_one(tmp_path):
    done = row("1", "COMPLETED", "09:01", "09:02", "10:05")
    ran = row("2", "FAILED", "10:01", "10:06", "11:03") + row(
        "2.0", "FAILED", "10:06", "10:06", "11:04"
    )
    tasks = row("3_1", "RUNNING", "10:07", "11:05", "Unknown", "n3") + row(
        "3_2", "PENDING", "10:07", "Unknown", "Unknown", "None assigned"
    )
    early = (
        done
        + row("2", "RUNNING", "10:01", "10:06", "Unknown")
        + row("3_[1-2%1]", "PENDING", "10:07", "Unknown", "Unknown", "None assigned")
    )
    whole = done + ran + tasks
    query = "SELECT allocation, resource, gpu_milli, from_time, to_time FROM allocation_history ORDER BY ALL"
    results = []
    for number, dumps in enumerate(([whole], [early, whole], [whole, early])):
        home = Home(tmp_path / str(number))
        for dump in dumps:
            home.load(home.file(HEADER + dump))
        results.append(
            (
                home.state()["digest"],
                home.rows(query),
                home.rows("SELECT job FROM queue"),
                home.troubles(),
            )
        )

    assert results[0] == results[1] == results[2]
    assert [held for _, _, held, _, _ in results[0][1]] == [2000, 2000, 2000, 2000, 4000]
    assert results[0][2:] == ([("3_2",)], [])


def test_requeues_stray_text_and_zones(home):
    path = home.file("")
    runs = row("7", "NODE_FAIL", "09:01", "09:02", "09:03", name="a|b\nc") + row(
        "7", "COMPLETED", "09:03", "09:04", "09:05", name="café"
    )
    path.write_bytes((HEADER + runs).encode("latin-1"))
    report = home.load(path, "--tz", "Asia/Tokyo")

    assert report["not_understood"] == 0
    assert home.rows("SELECT attempt, from_time, to_reason FROM job_attempts ORDER BY 1") == [
        (1, "2026-03-08T17:00:00Z", "NODE_FAIL"),
        (2, "2026-03-08T19:00:00Z", "COMPLETED"),
    ]
    assert "leave out --noheader" in home.refusal(home.file(runs))


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_sacct_a_kernel_log_and_a_topology_in_any_order(home, tmp_path_factory, order):
    uuid = "GPU-3d740000-0000-4000-8000-000000000001"
    prefix = "2026-03-09T02:59:5{}.000000+00:00 {} kernel: NVRM: "
    files = [
        HEADER
        + row("1", "NODE_FAIL", "09:01", "09:02", "09:03")
        + row("2", "RUNNING", "09:01", "09:02", "Unknown", "n[3-4]"),
        f"{prefix.format(1, 'n2')}GPU at PCI:0000:3b:00: {uuid}\n"
        f"{prefix.format(2, 'n2')}Xid (PCI:0000:3b:00): 79, pid=1, name=x, GPU has fallen off the bus.\n"
        f"{prefix.format(0, 'n1')}Xid (PCI:0000:3b:00): 13, pid=1, name=x, Graphics Exception\n"
        f"{prefix.format(0, 'n4')}Xid (PCI:0000:3b:00): 48, pid=1, name=x, double bit error\n",
        "SwitchName=s0 Nodes=n[1-4]\nSwitchName=top Switches=s0\n",
    ]
    for index in order:
        home.load(home.file(files[index]))
    together = Home(tmp_path_factory.mktemp("together"))
    together.load(*map(together.file, files))

    assert home.state()["digest"] == together.state()["digest"]
    assert [cause["resource"] for cause in home.json("why", "1")["causes"]] == [
        uuid,
        "n1/0000:3b:00",
    ]


def test_node_events(home):
    home.load(
        home.file(
            "Cluster|NodeName|TimeStart|TimeEnd|State|User|Reason\n"
            "c||2026-03-01T00:00:00|Unknown||| Cluster Registered TRES\n"
            "c|n1|2026-03-09T01:00:00|2026-03-09T02:00:00|DOWN*|slurm(64030)|Not responding\n"
            "c|n2|2026-03-09T01:30:00|Unknown|DRAIN|ada(1000)|bad GPU | ticket 7\n"
        )
    )

    assert home.rows(
        "SELECT resource, severity, message, to_time FROM fault_history ORDER BY 1"
    ) == [
        ("n1", "fatal", "Not responding", "2026-03-09T02:00:00Z"),
        ("n2", "degraded", "bad GPU | ticket 7", None),
    ]


def test_planned_states_are_no_failures_and_slurms_actions_no_operators(home):
    events = [
        ("DOWN^", "Reboot ASAP : reboot issued", "reboot info", False),
        ("BOOT*", "", "reboot info", False),
        ("DRAIN", "Reboot ASAP", "reboot info", True),
        ("DOWN*", "Reboot ASAP : reboot timed out", "down fatal", False),
        ("DOWN", "Node unexpectedly rebooted", "down fatal", False),
        ("MAINT*", "", "maintenance info", False),
        ("DOWN+MAINT", "bad DIMM", "down fatal", True),
        ("DOWN*", "Not responding", "down fatal", False),
        ("DRAIN", "Kill\xa0task failed", "drain degraded", False),
        ("DRAIN", "fan is not responding", "drain degraded", True),
    ]
    rows = [
        f"n{n}|2026-03-09T01:00:00|Unknown|{state}|root(0)|{reason}\n"
        for n, (state, reason, _, _) in enumerate(events)
    ]
    home.load(home.file("NodeName|TimeStart|TimeEnd|State|User|Reason\n" + "".join(rows)))

    assert home.rows(
        "SELECT kind || ' ' || severity, len(causes) > 0 FROM fault_events ORDER BY resource"
    ) == [event[2:] for event in events]


@pytest.mark.parametrize(("second", "first"), [(0, "fault.raised"), (1, "allocation.released")])
def test_a_node_fails_before_the_job_that_ends_in_the_same_second(home, second, first):
    jobs = HEADER + row("1", "NODE_FAIL", "09:01", "09:02", "09:03")
    nodes = f"NodeName|TimeStart|TimeEnd|State\nn2|2026-03-09T03:00:0{second}|Unknown|DOWN*\n"
    home.load(home.file(jobs), home.file(nodes))

    ends = "type IN ('fault.raised', 'allocation.released')"
    assert home.value(f"SELECT arg_min(type, clock) FROM events WHERE {ends}") == first


def test_hostlists():
    assert expand_hostlist("r[1-2]b[08-09],login") == ["r1b08", "r1b09", "r2b08", "r2b09", "login"]
    for text, cause in (
        ("n[0-999][0-999]", "more than 100,000"),
        ("n[5-1]", "rising"),
        ("n[1", "not a hostlist"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            expand_hostlist(text)


def test_any_table(home):
    jobs = home.file("Id;Began;Ended;Cards\na;9 Mar 2026 1:00 PM;;0,5\nb;;10.03.2026 00:00;2\n")
    mapped = ("--as", "allocations", "--map", "allocation=id,start=began,end=ended,gpus=cards")
    assert "--empty-start" in home.refusal(jobs, *mapped)
    assert "The columns are Id, Began" in home.refusal(jobs, "--as", "allocations")
    assert "either way round" in home.refusal(
        home.file("id,began,ended,cards\na,01/02/2026,,1\n"), *mapped
    )
    home.load(jobs, *mapped, "--empty-start", "origin")
    home.load(
        home.file("host,at,until\nn1,5,9\nn2,6,\n"),
        "--as",
        "faults",
        "--map",
        "resource=host,start=at,end=until",
    )

    assert home.rows(
        "SELECT allocation, gpu_milli, from_time, to_time FROM allocation_history ORDER BY 1"
    ) == [
        ("a", 500, "2026-03-09T13:00:00Z", None),
        ("b", 2000, "1970-01-01T00:00:00Z", "2026-03-10T00:00:00Z"),
    ]
    assert home.rows("SELECT resource FROM faults") == [("n2",)]
