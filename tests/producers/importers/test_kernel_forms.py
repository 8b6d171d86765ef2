"""Other prefixes, other drivers, and the lines that no table knows."""

import pytest

from fabriclog.producers.importers.file_hosts import hosts_by_name
from support.kernel_logs import xid

WHEN = ("--tz", "UTC", "--observed-at", "2026-10-03")
FIRST = f"Sep 30 22:00:00 n1 kernel: {xid(31)}\n"
AMD = "amdgpu 0000:3b:00.0: amdgpu: "


def load(home, *messages):
    return home.load(
        home.file("".join(f"Oct  2 11:04:05 n2 kernel: {m}\n" for m in messages)), *WHEN
    )


@pytest.mark.parametrize(
    "prefix",
    [
        "Okt 02 11:04:05 n2 kernel: ",
        "oct. 02 11:04:05 n2 kernel: ",
        "10月 02 11:04:05 n2 kernel: ",
        "окт 02 11:04:05 n2 kernel: ",
        "Oct 02 11:04:05 kernel: ",
        "[ven. oct.  2 11:04:05 2026] ",
        "[五 10月  2 11:04:05 2026] ",
        "n2: kern:     err: [2026-10-02T11:04:05.000000001Z]: ",
    ],
)
def test_a_line_keeps_its_own_time_and_host(home, prefix):
    home.load(home.file(f"{FIRST}{prefix}{xid(79)}\n"), *WHEN, "--host", "n2")

    assert home.row("SELECT resource, from_time FROM faults WHERE code = '79'") == (
        "n2/0000:3b:00",
        "2026-10-02T11:04:05Z",
    )


@pytest.mark.parametrize(
    "prefix", ["loka 02 11:04:05 n2 kernel: ", "[pe loka 2 11.04.05 2026] ", ""]
)
def test_a_line_whose_prefix_is_not_known_borrows_nothing(home, prefix):
    report = home.load(home.file(f"{FIRST}{prefix}{xid(79)}\n"), *WHEN)

    assert home.rows("SELECT code FROM faults") == [("31",)]
    assert report["not_understood"] == 1
    assert "line 2: a line that may tell of a fault was left out" in report["warnings"][0]


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x24:0x72:1568)", "gpu_init failed fatal"),
        (
            AMD + "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
            "amdgpu uncorrectable fatal",
        ),
        (
            AMD + "socket: 0, die: 1, 2 new correctable hardware errors detected in umc block",
            "amdgpu correctable info",
        ),
        (AMD + "ring comp_1.0.0 timeout, signaled seq=1, emitted seq=2", "amdgpu hang degraded"),
        (AMD + "[gfxhub0] no-retry page fault (src_id:0 ring:0 vmid:3)", "amdgpu page_fault app"),
        (AMD + "GPU reset(2) failed", "amdgpu reset_failed fatal"),
        (AMD + "0 uncorrectable hardware errors detected in umc block", None),
        (AMD + "MEM ECC is active.", None),
        ("mlx5_core 0000:3b:00.0: PCI slot is unavailable", "mlx5 health fatal"),
        (
            "pcieport 0000:3b:00.0: DPC: containment event, status:0x1f01 source:0x0000",
            "pcie fatal fatal",
        ),
        (
            "cxl_aer_correctable_error: memdev=mem0 host=0000:3b:00.0 serial=-42: status: 'CRC'",
            "cxl correctable info",
        ),
        (
            "cxl_poison: memdev=mem0 host=0000:3b:00.0 serial=1 trace_type=List dpa=0x40",
            "cxl poison degraded",
        ),
        (xid(46), "xid 46 fatal"),
        (xid(11), "xid 11 app"),
        (xid(108), "xid 108 info"),
    ],
)
def test_what_a_drivers_line_means(home, message, fault):
    report = load(home, message)

    assert home.rows(
        "SELECT resource, concat_ws(' ', kind, code, severity) FROM fault_history"
    ) == ([("n2/0000:3b:00", fault)] if fault else [])
    assert report["warnings"] == []


def test_an_amd_gpu_works_again_after_its_reset(home):
    load(
        home,
        AMD + "uncorrectable hardware error detected!",
        AMD + "GPU reset begin!",
        AMD + "GPU reset(1) succeeded!",
    )
    assert home.row("SELECT count(*), count(to_clock) FROM fault_history") == (2, 2)


def test_every_line_is_accounted_for_and_an_unknown_one_of_a_driver_is_warned_of(home):
    path = home.file(
        "Oct  2 11:04:05 n2 sshd[7]: Accepted publickey\n"
        "Oct  2 11:04:05 n2 kernel: NVRM: loading NVIDIA UNIX Open Kernel Module\n"
        "Oct  2 11:04:05 n2 kernel: NVRM: GPU0 _kgspRpcRecvPoll: GSP RM heartbeat timed out\n"
    )
    printed = home.run("import", path, *WHEN)

    assert "line 3: a line of the GPU driver is not known" in printed.stderr
    assert (
        "Read and not used:\n"
        "  1  lines of programs other than the kernel\n"
        "  1  kernel lines that tell of no fault\n"
        "  1  unknown lines of the GPU driver\n"
    ) in printed.stdout


def test_a_folder_with_a_file_for_each_host_is_one_import(home, tmp_path):
    (folder := tmp_path / "kern").mkdir()
    for number in range(5):
        (folder / f"gpu{number}.dmesg").write_text(f"[Fri Oct  2 11:04:05 2026] {xid(79)}\n")
    [warning] = home.load(folder, "--tz", "UTC")["warnings"]

    assert home.rows("SELECT resource FROM faults ORDER BY 1") == [
        (f"gpu{n}/0000:3b:00",) for n in range(5)
    ]
    assert "from the file's name (likewise in 4 more files)" in warning


@pytest.mark.parametrize(
    ("paths", "hosts"),
    [
        (
            ["k/dmesg-GPU-07.txt", "k/gpu8.example.org.2026-03-09.log.gz"],
            ["gpu-07", "gpu8.example.org"],
        ),
        (["k/n1/dmesg.txt", "k/n2/dmesg.txt"], ["n1", "n2"]),
        (["k/ash.dmesg", "k/elm.dmesg"], ["ash", "elm"]),
        (["k/rack7/dmesg.txt"], []),
        (
            ["k/n1.dmesg.1", "k/n2_dmesg_T.txt", "k/n3-dmesg-after-reboot", "k/n4-1772438400.log"],
            ["n1", "n2", "n3", "n4"],
        ),
        (["k/n1/dmesg_h100.txt", "k/n2/dmesg_h100.txt", "k/dmesg-xid79.txt"], ["n1", "n2"]),
        (
            ["k/n1/var/log/dmesg", "k/n2/var/log/dmesg", "k/slurm-n3.dmesg"],
            ["n1", "n2", "slurm-n3"],
        ),
        (
            [
                "k/job-4431.log",
                "k/dmesg.1",
                "k/before.dmesg",
                "k/after.dmesg",
                "k/notes.txt",
                "k/x.txt",
            ],
            [],
        ),
    ],
)
def test_which_names_of_files_are_hosts(paths, hosts):
    assert list(hosts_by_name(paths).values()) == hosts


@pytest.mark.parametrize(
    ("zone", "tz", "hour", "is_warned_of"),
    [("CEST", "Europe/Berlin", 9, False), ("PDT", "UTC", 11, True), ("+08", "UTC", 3, False)],
)
def test_the_journals_full_dates_keep_their_host(home, zone, tz, hour, is_warned_of):
    line = f"Thu 2025-10-02 11:04:05 {zone} n2 kernel: Kernel panic - not syncing: Fatal\n"
    report = home.load(home.file(line), "--host", "login1", "--tz", tz)

    assert home.rows("SELECT resource, hour(from_time) FROM fault_history") == [("n2", hour)]
    assert bool(report["warnings"]) == is_warned_of


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (
            [
                "amdgpu 0000:83:00.0: amdgpu: RAS records:1000 exceed threshold:900",
                "amdgpu 0000:83:00.0: amdgpu: GPU reset(1) succeeded!",
            ],
            "bad_pages",
        ),
        (
            [
                "BERT: Error records from previous boot:",
                "[Hardware Error]:  Error 0, type: fatal",
                "[Hardware Error]:   device_id: 0000:5e:00.0",
            ],
            "fatal",
        ),
    ],
)
def test_grave_lines_leave_a_fault_open(home, lines, code):
    text = "".join(f"[Mon Mar  2 08:00:00 2026] {line}\n" for line in lines)
    home.load(home.file(text), "--host", "n1", "--tz", "UTC")

    assert home.rows("SELECT code, severity FROM faults") == [(code, "fatal")]


def test_a_tasks_number_is_no_host(home):
    line = "[Mon Mar  2 08:00:00 2026] NVRM: Xid (PCI:0000:3b:00): 79, gone\n"
    report = home.load(home.file(f"{line}0: {line}"), "--host", "n1", "--tz", "UTC")

    assert report["not_understood"] == 1
    assert home.rows("SELECT resource FROM faults") == [("n1/0000:3b:00",)]
