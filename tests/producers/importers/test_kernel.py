"""What kernel lines mean: a host's own failures, recoveries short of a boot, and severities."""

import json

import pytest

from fabriclog.producers.importers.kernel.meanings import Symptom
from fabriclog.producers.importers.kernel.messages import meaning_of
from support.kernel_logs import (
    EVICTED,
    LOCKUP,
    NFS_SILENT,
    NIC,
    OOM_KILL,
    RESTORED,
    journal,
    xid,
)

POD = "0a1b2c3d-1111-2222-3333-444455556666"
MCE = "mce: [Hardware Error]: CPU 3: Machine Check{} Bank 7: {}00000001010090"
SXID = "nvidia-nvswitch0: SXid (PCI:0000:07:00.0): {}"
PCIE = "nvidia 0000:3b:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible"
AER = "pcieport 0000:3a:00.0: AER: device recovery {}"
ACTION = "NVRM: Xid (PCI:0000:{}:00): 154, GPU recovery action changed from 0x1 (Reset) to {}"
NVME_RESET = "nvme nvme0: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0x10"
NVME_WORKS = "nvme nvme{}: 64/0/0 default/read/poll queues"
READ_ONLY = "EXT4-fs (md0): Remounting filesystem read-only"
MOUNTED = "EXT4-fs ({}): mounted filesystem with ordered data mode. Quota mode: none."
XFS_DOWN = "XFS (md0): Log I/O Error Detected. Shutting down filesystem"
GPFS_UNMOUNTED = "File System scratch unmounted by the system with return code 301 reason code 0"
SPANS = (
    "SELECT code, epoch(from_time) - 1e6, epoch(to_time) - 1e6 FROM fault_history ORDER BY 2, 1, 3"
)


@pytest.mark.parametrize(
    ("line", "verdict", "attrs"),
    [
        (OOM_KILL[0], "oom cgroup app", {"job": "4440", "process": "python"}),
        (
            "oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),cpuset=/slurm/uid_5/job_1,"
            "mems_allowed=0,global_oom,task_memcg=/slurm/uid_5/job_2/step_0,task=a,pid=9,uid=5",
            "oom host app",
            {"job": "2", "process": "a"},
        ),
        (
            "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=/kubepods.slice/"
            f"kubepods-burstable-pod{POD.replace('-', '_')}.slice,task=vllm,pid=9,uid=0",
            "oom cgroup app",
            {"pod": POD, "process": "vllm"},
        ),
        (
            "Task in /slurm/uid_5/job_3/step_0 killed as a result of limit of /slurm/uid_5/job_3",
            "oom cgroup app",
            {"job": "3"},
        ),
        ("Out of memory: Killed process 9 (a b) total-vm:1kB", "oom host app", {"process": "a b"}),
        ("Kernel panic - not syncing: Fatal exception", "panic panic fatal", {}),
        ("Oops: 0002 [#1] PREEMPT SMP NOPTI", "panic oops degraded", {}),
        ("divide error: 0000 [#1] SMP", "panic oops degraded", {}),
        ("BUG: kernel NULL pointer dereference, address: 0008", "panic oops degraded", {}),
        ("Unable to handle kernel paging request at virtual address ff", "panic oops degraded", {}),
        (MCE.format(" Exception: 5", "be"), "mce uncorrected fatal", {}),
        ("mce: [Hardware Error]: Machine check events logged", "mce corrected info", {}),
        ("[Hardware Error]: System Fatal error.", "mce uncorrected fatal", {}),
        (
            "[Hardware Error]: CPU:2 (19:1:1) MC17_STATUS[Over|CE|MiscV]: 0xdc2040000000011b",
            "mce corrected info",
            {},
        ),
        ("mce: Uncorrected hardware memory error in user-access", "mce uncorrected fatal", {}),
        (
            "Memory failure: 0x3f: Sending SIGBUS to a:9 due to hardware memory corruption",
            "mce uncorrected fatal",
            {},
        ),
        (MCE.format(": 0", "9c"), "mce corrected info", {}),
        ("EDAC MC1: 1 UE memory read error on A1", "memory uncorrected fatal", {"dimm": "A1"}),
        ("EDAC MC0: 4 CE error on B2 (channel:1 slot:0)", "memory corrected info", {"dimm": "B2"}),
        ("NMI watchdog: Watchdog detected hard LOCKUP on cpu 4", "lockup hard fatal", {}),
        (LOCKUP, "lockup soft degraded", {"process": "python"}),
        ("rcu: INFO: rcu_sched self-detected stall on CPU", "lockup rcu_stall degraded", {}),
        (
            "INFO: task python:77 blocked for more than 120 seconds.",
            "hung_task blocked app",
            {"process": "python"},
        ),
        (
            "python[77]: segfault at 0 ip 00007f1c sp 00007ffd error 4 in libc.so.6",
            "segfault segfault app",
            {"process": "python"},
        ),
        (
            "traps: python[77] general protection fault ip:7f1c sp:7ffd error:0 in libc.so.6",
            "segfault general_protection app",
            {"process": "python"},
        ),
        (
            "python[77]: unhandled exception: DABT (lower EL), ESR 0x92000006",
            "segfault unhandled_exception app",
            {"process": "python"},
        ),
        (EVICTED, "filesystem lustre_evicted degraded", {"server": "fs-OST0007"}),
        (NFS_SILENT, "filesystem nfs_not_responding degraded", {"server": "home1"}),
        (
            "[N] This node is being expelled from cluster big.example.",
            "filesystem gpfs_expelled degraded",
            {"server": "big.example"},
        ),
        ("ceph: mds0 reconnect denied", "filesystem ceph_evicted degraded", {"server": "mds0"}),
        ("ceph: mds0 hung", "filesystem ceph_not_responding degraded", {"server": "mds0"}),
        (GPFS_UNMOUNTED, "filesystem gpfs_unmounted degraded", {"server": "scratch"}),
        (
            "[N] Lost membership in cluster big. Unmounting file systems.",
            "filesystem gpfs_expelled degraded",
            {"server": "big"},
        ),
        (
            "nfs: server home1 not responding, timed out",
            "filesystem nfs_timed_out degraded",
            {"server": "home1"},
        ),
        (
            "Lustre: fs-MDT0000-mdc-ffff9a: Connection to fs-MDT0000 (at 10.0.0.2@o2ib) was lost",
            "filesystem lustre_not_responding degraded",
            {"server": "fs-MDT0000"},
        ),
        (
            "nvme nvme1: Disabling device after reset failure: -19",
            "disk offline fatal",
            {"device": "nvme1"},
        ),
        (
            "sd 0:0:1:0: rejecting I/O to offline device",
            "disk offline fatal",
            {"device": "scsi-0:0:1:0"},
        ),
        (
            "md/raid1:md0: Disk failure on sdb1, disabling device.",
            "disk raid_member_failed degraded",
            {"device": "sdb1"},
        ),
        ("BTRFS info (device sda2): forced readonly", "disk read_only fatal", {"device": "sda2"}),
        (XFS_DOWN, "disk shut_down fatal", {"device": "md0"}),
        (
            "XFS (md0): Filesystem has been shut down due to log error (0x2).",
            "disk shut_down fatal",
            {"device": "md0"},
        ),
        (NVME_RESET, "disk reset degraded", {"device": "nvme0"}),
        (READ_ONLY, "disk read_only fatal", {"device": "md0"}),
        (
            "critical medium error, dev nvme0n1, sector 9876 op 0x0:(READ) flags 0x0 phys_seg 1",
            "disk io_error degraded",
            {"device": "nvme0n1"},
        ),
    ],
)
def test_a_hosts_own_failures(line, verdict, attrs):
    found = meaning_of(line)

    assert (found.place, f"{found.kind} {found.code} {found.severity}") == ("host", verdict)
    assert dict(found.attrs) == attrs


@pytest.mark.parametrize(
    "line",
    [
        "python invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        "Command line: BOOT_IMAGE=/vmlinuz panic=10 softlockup_panic=1",
        "audit: type=1400 comm=Kernel panic - not syncing",
        "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
        "mce: CPU0: Thermal monitoring enabled (TM1)",
        "EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0",
        '"echo 0 > /proc/sys/kernel/hung_task_timeout_secs" disables this message.',
        "Lustre: fs-OST0007: haven't heard from client c1 in 227 seconds. I am evicting it.",
        "Lustre: fs-MDT0000-lwp-OST0007: Connection to fs-MDT0000 (at 10.0.0.2@o2ib) was lost",
        "[N] Expelling 10.0.0.9 (n9) from cluster big, as n9 is being expelled from it",
        "ceph: mds0 caps renewed",
        "rcu: Hierarchical RCU implementation. rcu_fanout_leaf=16",
        "oom_reaper: reaped process 55 (python), now anon-rss:0kB",
        "Memory failure: 0x3f: already hardware poisoned",
        "nvme nvme0: I/O 12 QID 3 timeout, aborting",
        "md/raid1:md0: active with 2 out of 2 mirrors",
        "smpboot: CPU 3 is now offline",
        "EXT4-fs (md0): mounted filesystem 0a1b ro with ordered data mode.",
        "EXT4-fs (loop3): Remounting filesystem read-only",
        "XFS (md0): User initiated shutdown received. Shutting down filesystem",
        "I/O error, dev sr0, sector 0 op 0x0:(READ) flags 0x0 phys_seg 1",
        "I/O error, dev sda, sector 0 op 0x3:(DISCARD) flags 0x800 phys_seg 1",
        f"{NIC} mlx5_0: Port: 1 Link INIT",
    ],
)
def test_lines_that_only_look_like_faults(line):
    assert meaning_of(line) is None


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        *((xid(code), "fatal") for code in (46, 110, 151, 155, 156, 167, 169, 173)),
        *((xid(code), "app") for code in (11, 25, 69, 80)),
        *((xid(code), "info") for code in (37, 106, 121, 137, 161)),
        *((xid(code), "degraded") for code in (92, 157, 999)),
        (xid(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 02"), "info"),
        (xid(145, "RLW_RXPIPE Fatal XC0 i0 Link 02"), "fatal"),
        (SXID.format("11012, Non-fatal, Link 4 Single bit ECC errors"), "info"),
        (SXID.format("12028, Non-fatal, Link 4 egress non-posted PRIV error"), "degraded"),
        (SXID.format("10004, NVSWITCH Temperature 110C | TSENSE OVERT Threshold 110C"), "fatal"),
        (f"{NIC}: Health issue observed, firmware internal error, severity(3) ERROR:", "degraded"),
        (f"{NIC}: Health issue observed, unrecoverable error, severity(2) CRITICAL:", "fatal"),
    ],
)
def test_severities_of_device_errors(line, severity):
    found = meaning_of(line)

    assert isinstance(found, Symptom) and found.severity == severity


def test_a_link_fault_names_its_interface_or_rdma_device(home):
    lines = [
        f"{NIC} ib0: Link down",
        "mlx5_core 0000:29:00.1 ens1f1np1: Link down",
        "mlx5_core 0000:2a:00.0 mlx5_2: Port: 1 Link DOWN",
    ]
    home.load(home.file("".join(journal(0, line) for line in lines)))
    home.load(home.file(journal(0, lines[0]) + journal(60, lines[0])))

    assert home.rows("SELECT attrs['port'], attrs['count'] FROM faults ORDER BY resource") == [
        ("ib0", "2"),
        ("ens1f1np1", "1"),
        ("mlx5_2", "1"),
    ]


@pytest.mark.parametrize(
    ("fault", "near_miss", "recovery"),
    [
        (xid(119), ACTION.format("4c", "0x0 (None)"), ACTION.format("3b", "0x0 (None)")),
        (
            f"{NIC} mlx5_0: Port: 1 Link DOWN",
            f"{NIC} mlx5_0: Port: 1 Link ARMED",
            f"{NIC} mlx5_0: Port: 1 Link ACTIVE",
        ),
        (f"{NIC} ib0: Link down", "mlx5_core 0000:18:00.1 ib1: Link up", f"{NIC} ib0: Link up"),
        ("ceph: mds0 hung", "ceph: mds1 came back", "ceph: mds0 came back"),
        (GPFS_UNMOUNTED, "Remount failed for device scratch", "Remounted scratch"),
        (XFS_DOWN, "XFS (md1): Ending clean mount", "XFS (md0): Ending recovery (logdev: a)"),
        (PCIE, "pcieport 0000:80:01.0: AER: device recovery successful", AER.format("successful")),
        (
            SXID.format("10004, NVSWITCH Temperature 102C | TSENSE WARN Threshold 102C"),
            SXID.replace(":07:", ":08:").format("10005, NVSWITCH Temperature 90C"),
            SXID.format("10005, NVSWITCH Temperature 90C | TSENSE WARN Threshold 102C"),
        ),
        (NFS_SILENT, "nfs: server home10 OK", "nfs: server home1 OK"),
        (EVICTED, RESTORED.replace("OST0007", "OST0008"), RESTORED),
        (NVME_RESET, NVME_WORKS.format(1), NVME_WORKS.format(0)),
        (READ_ONLY, MOUNTED.format("md1"), MOUNTED.format("md0")),
    ],
)
def test_a_recovery_clears_its_own_fault(home, fault, near_miss, recovery):
    home.load(home.file(journal(0, fault) + journal(10, near_miss) + journal(20, recovery)))

    assert [span[1:] for span in home.rows(SPANS)] == [(0, 20)]


def test_what_a_recovery_does_not_clear(home):
    lines = [xid(64), ACTION.format("3b", "0x0 (None)"), PCIE, AER.format("failed")]
    lines.append(AER.format("successful"))
    home.load(home.file("".join(journal(n, line) for n, line in enumerate(lines))))

    assert home.rows("SELECT kind, code FROM faults ORDER BY 1") == [
        ("pcie", "fatal"),
        ("xid", "64"),
    ]


def test_momentary_faults_end_at_their_last_line_and_others_at_the_next_boot(home):
    lines = [(0, OOM_KILL[0]), (0, OOM_KILL[1]), (10, LOCKUP), (40, LOCKUP), (50, EVICTED)]
    lines += [(60, NFS_SILENT), (900, LOCKUP), (950, "Kernel panic - not syncing: softlockup")]
    log = home.file("".join(journal(*line) for line in lines))
    home.load(log)
    assert home.rows("SELECT resource, code FROM faults ORDER BY 2") == [
        ("n1", "nfs_not_responding"),
        ("n1", "panic"),
    ]

    home.load(home.file(journal(2000, "Linux version 6.1", boot="b")))
    assert home.rows(SPANS) == [
        ("cgroup", 0, 0),
        ("soft", 10, 40),
        ("lustre_evicted", 50, 50),
        ("nfs_not_responding", 60, 2000),
        ("soft", 900, 900),
        ("panic", 950, 2000),
    ]
    assert home.value("SELECT attrs['job'] FROM fault_history WHERE kind = 'oom'") == "4440"
    assert (home.load(log)["added"], home.troubles()) == (0, [])


def test_a_longer_copy_of_a_log_counts_on_and_leaves_nothing_open(home):
    for length in (1, 2, 4, 4):
        report = home.load(home.file("".join(journal(30 * n, LOCKUP) for n in range(length))))

    assert home.value("SELECT max(attrs['count']) FROM fault_history") == "4"
    assert (report["added"], home.rows("FROM faults"), home.troubles()) == (0, [], [])


@pytest.mark.parametrize(("second", "is_cited"), [(1, True), (3600, False)])
def test_a_panic_cites_the_machine_check_just_before_it(home, second, is_cited):
    check, panic = MCE.format(" Exception: 5", "be"), "Kernel panic - not syncing: machine check"
    home.load(home.file(journal(0, check) + journal(second, panic)))

    causes = home.value("SELECT len(causes) FROM fault_events WHERE kind = 'panic'")
    assert causes == is_cited


def test_gpfs_is_heard_and_other_programs_are_not(home):
    line = "2026-03-09T01:00:00+00:00 n1 {}: {}\n"
    expelled = "[N] This node is being expelled from cluster big."
    senders = [("mmfs", expelled), ("ada", expelled), ("ada", "Kernel panic - not syncing: ha")]
    home.load(home.file("".join(line.format(*sender) for sender in senders)))

    assert home.rows("SELECT code, attrs['count'] FROM fault_history") == [("gpfs_expelled", "1")]


@pytest.mark.parametrize(
    ("severity", "subject", "found"),
    [
        ("fatal", "section_type: memory error", [("n1", "memory uncorrected fatal")]),
        ("corrected", "section_type: general processor error", [("n1", "mce corrected info")]),
        ("recoverable", "device_id: 0000:3b:00.0", [("n1/0000:3b:00", "pcie non-fatal degraded")]),
        ("info", "section_type: memory error", []),
    ],
)
def test_a_firmwares_record_has_the_severity_of_its_section(home, severity, subject, found):
    lines = (f"Error 0, type: {severity}", subject)
    home.load(home.file("".join(journal(0, f"{{1}}[Hardware Error]:  {one}") for one in lines)))

    verdicts = "SELECT resource, concat_ws(' ', kind, code, severity) FROM fault_history"
    assert home.rows(verdicts) == found


def test_lines_that_were_copied_from_a_web_page(home):
    lines = (f"2026-03-09T01:00:00+00:00 n1 kernel: {EVICTED}\n", journal(0, NFS_SILENT))
    home.load(home.file(lines[0].replace(" ", "\xa0")))
    home.load(home.file(lines[1].replace(NFS_SILENT, NFS_SILENT.replace(" ", "\xa0"))))

    assert home.rows("SELECT code FROM fault_history ORDER BY 1") == [
        ("lustre_evicted",),
        ("nfs_not_responding",),
    ]


@pytest.mark.parametrize(
    ("line", "label"),
    [
        (xid(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 02"), "0000:3b:00/xid-145/degraded"),
        (SXID.format("11012, Non-fatal, Single bit ECC errors"), "0000:07:00/sxid-11012/degraded"),
        (f"{NIC}: Health issue observed, severity(3) ERROR:", "0000:18:00/mlx5-health/fatal"),
    ],
)
def test_a_line_that_an_earlier_release_rated_otherwise_is_not_raised_twice(home, line, label):
    place, *_, severity = label.split("/")
    held = {
        "type": "fault.raised",
        "fault": f"n1/{label}",
        "resource": f"n1/{place}",
        "kind": meaning_of(line).kind,
        "severity": severity,
        "time": 1_000_000,
        "fact": f"kernel/n1/{label}@{10**12}",
    }
    home.load(home.file(json.dumps(held) + "\n"))
    raises = "SELECT count(*) FROM fault_events WHERE type = 'fault.raised'"

    home.load(home.file(journal(0, line)))
    assert home.value(raises) == 1
    home.load(home.file(journal(7200, line)))
    assert home.value(raises) == 2
