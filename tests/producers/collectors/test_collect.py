"""The collectors that read programs and exporters, against small stand-ins for those."""

import json
import time

import pytest

from fabriclog.collecting import Kernel, Kubernetes
from support.kernel_logs import EVICTED, LOCKUP, NFS_SILENT, OOM_KILL, RESTORED, journal
from support.kube import listing, node, pod, watch

XID = "NVRM: Xid (PCI:0000:3b:00): {}, pid=7, name=python, went wrong"


def test_the_journal_resumes_at_its_cursor_and_a_boot_clears(home, program, tmp_path):
    def log(message, boot):
        with (tmp_path / "journal").open("a") as file:
            cursor = file.tell()
            entry = {"__CURSOR": str(cursor), "__REALTIME_TIMESTAMP": str(10**15 + 10**4 * cursor)}
            print(
                json.dumps(entry | {"_HOSTNAME": "n1", "_BOOT_ID": boot * 32, "MESSAGE": message}),
                file=file,
            )

    program(
        "journalctl",
        "after = int(args.partition('--cursor=')[2].partition(' ')[0] or 0)\n"
        "print(*(l for l in open('journal') if int(l.split('\"')[3]) >= after), sep='', end='')",
    )
    log(XID.format(79), "a")
    log(XID.format(79), "a")
    home.ok("collect", "kernel", "--once", "--host", "n1")
    log(XID.format(79), "a")
    with home.running(Kernel(host="n1")):
        home.await_rows("SELECT code, attrs['count'] FROM faults", [("79", "3")])
        log("Linux version 6.1", "b")
        home.await_rows("FROM faults", [])

    assert home.rows("FROM findings") == []


def test_a_hosts_failures_are_collected_as_they_are_imported(home, program, tmp_path):
    lines = [*OOM_KILL, LOCKUP, LOCKUP, EVICTED, RESTORED, NFS_SILENT]
    (tmp_path / "journal").write_text("".join(journal(n, line) for n, line in enumerate(lines)))
    program("journalctl", "print(open('journal').read())")
    home.ok("collect", "kernel", "--once", "--host", "n1")

    ends = "SELECT code, max(epoch(to_time)) - 1e6 FROM fault_history GROUP BY 1 ORDER BY 2"
    assert home.rows(ends) == [
        ("cgroup", 1),
        ("soft", 3),
        ("lustre_evicted", 5),
        ("nfs_not_responding", None),
    ]
    assert home.json("import", tmp_path / "journal")["added"] == 0
    assert home.rows("FROM findings") == []


def test_a_momentary_fault_waits_across_runs_for_lines_that_may_still_come(home, tmp_path):
    def collect(*seconds):
        lines = (f"4,{n},{second * 10**6},-;{LOCKUP}\n" for n, second in enumerate(seconds))
        (tmp_path / "kmsg").write_text("".join(lines))
        where = ("--kmsg", tmp_path / "kmsg", "--host", "n1", "--boot-time", booted)
        home.ok("collect", "kernel", *where, "--once")
        return home.rows("SELECT attrs['count'], attrs['process'] FROM faults")

    booted = int(time.time()) - 30
    assert collect(10) == [("1", "python")]
    assert collect(10, 20) == [("2", "python")]


def test_kmsg_skips_what_it_had_and_shows_what_was_overwritten(home, tmp_path):
    def collect(boot_time, *lines):
        (tmp_path / "kmsg").write_text(
            "".join(f"4,{seq},{seq}000,-;{text}\n" for seq, text in lines)
        )
        where = ("--kmsg", tmp_path / "kmsg", "--host", "n1", "--boot-time", boot_time)
        return home.json("collect", "kernel", *where, "--once")

    collect(10**9, (1, XID.format(79)))
    report = collect(10**9, (1, XID.format(79)), (5, XID.format(48)))
    assert (report["already_had"], report["missed"]) == (1, 3)
    assert home.rows("SELECT code FROM faults ORDER BY 1") == [("48",), ("79",)]

    collect(2 * 10**9, (1, XID.format(79)))
    assert home.rows("SELECT code, year(from_time) FROM faults") == [("79", 2033)]


def test_slurm_counts_a_job_once_across_polls_failures_and_an_import(home, program, tmp_path):
    def poll(state, end):
        (tmp_path / "jobs").write_text(
            "Cluster|JobID|State|Submit|Start|End|NodeList|AllocTRES\n"
            f"c|1|{state}|2026-03-09T01:00:00|2026-03-09T02:00:00|{end}|n1|gres/gpu=4\n"
        )
        return home.json("collect", "slurm", "--once", "--since", "2026-03-01")["added"]

    assert "cannot run sacct" in home.run("collect", "slurm", "--once").stderr
    program("sacct", "print('half an answer'); sys.exit('slurmdbd is down')")
    assert "slurmdbd is down" in home.run("collect", "slurm", "--once").stderr
    program("sacct", "assert os.environ['TZ'] == 'UTC'; print(open('jobs').read())")
    program(
        "sacctmgr",
        "print('NodeName|TimeStart|TimeEnd|State\\nn1|2026-03-09T03:00:00|Unknown|DOWN')",
    )

    added = [
        poll("RUNNING", "Unknown"),
        poll("RUNNING", "Unknown"),
        poll("NODE_FAIL", "2026-03-09T03:00:00"),
    ]

    assert added == [3, 0, 1]
    assert home.json("import", tmp_path / "jobs")["added"] == 0
    assert [cause["resource"] for cause in home.json("why", "1")["causes"]] == ["n1"]


@pytest.mark.parametrize(("second", "first"), [(0, "fault.raised"), (1, "allocation.released")])
def test_slurm_merges_the_answers_of_one_poll_by_time(home, program, second, first):
    jobs = "JobID|State|Start|End|NodeList\n1|NODE_FAIL|2026-03-09T02:00|2026-03-09T03:00|n1"
    nodes = f"NodeName|TimeStart|TimeEnd|State\nn1|2026-03-09T03:00:0{second}|Unknown|DOWN*"
    program("sacct", f"print({jobs!r})")
    program("sacctmgr", f"print({nodes!r})")
    home.ok("collect", "slurm", "--once", "--since", "2026-03-01")

    ends = "type IN ('fault.raised', 'allocation.released')"
    assert home.value(f"SELECT arg_min(type, clock) FROM events WHERE {ends}") == first


def test_kubernetes_finds_what_was_deleted_between_two_watches(home, program, tmp_path):
    def serve(name, text):
        (tmp_path / "draft").write_text(text)
        (tmp_path / "draft").replace(tmp_path / name)

    program(
        "kubectl",
        "name = sys.argv[2] + ('.watch' if '--watch' in args else '')\n"
        "print(open(name).read()) if os.path.exists(name) else sys.exit('no such resource type')",
    )
    serve("nodes", listing(node("n1", "True", 0)))
    serve("nodes.watch", "")
    serve("pods", listing(pod("a"), pod("b", "u2")))
    serve("pods.watch", "garbage\n")
    held = "SELECT job FROM allocations ORDER BY 1"
    with home.running(Kubernetes()):
        home.await_rows(held, [("a",), ("b",)])
        serve("pods.watch", watch(("MODIFIED", pod("a", phase="Failed", ended=9))))
        serve("pods", listing(pod("a", phase="Failed", ended=9), pod("b", "u2")))
        home.await_rows(held, [("b",)])
    serve("pods", listing(pod("a", phase="Failed", ended=9)))

    assert home.json("collect", "kubernetes", "--once")["added"] == 1
    assert (home.rows(held), home.rows("FROM findings")) == ([], [])
    assert home.value("SELECT count(*) FROM allocation_events") == 6


def test_prometheus_records_changes_resets_and_saturation(home, exporter):
    arguments = (
        "collect",
        "prometheus",
        f"127.0.0.1:{exporter.server_port}",
        "--host",
        "n1",
        "--once",
    )

    def scrape(symbol_errors, downs=0, state=4):
        values = {
            "symbol_error_total": symbol_errors,
            "link_downed_total": downs,
            "state_id": state,
        }
        exporter.text = "".join(
            f'node_infiniband_{n}{{device="mlx5_0",port="1"}} {v}\n' for n, v in values.items()
        )
        return home.json(*arguments)["added"]

    assert scrape(10) > 0
    assert scrape(10) == 0
    scrape(14, downs=1)
    scrape(3, downs=1)
    scrape(65_535, downs=2, state=1)

    increases = "SELECT list(value ORDER BY clock) FROM metric_events WHERE name = 'symbol_errors'"
    assert home.value(increases) == [4, 3, 65_532]
    assert home.rows(
        "SELECT kind, severity, to_clock IS NULL FROM fault_history ORDER BY from_clock"
    ) == [
        ("link_down", "degraded", False),
        ("counter_saturated", "info", True),
        ("link_down", "fatal", True),
    ]
    exporter.text = ""
    refused = home.run(*arguments)
    assert (refused.exit_code, "status 503" in refused.stderr) == (2, True)
