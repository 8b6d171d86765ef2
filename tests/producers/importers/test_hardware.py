"""Kernel logs, fabric dumps, scrapes and flight-recorder dumps, and one identity across them."""

import json
import os
import pickle
from itertools import permutations

import pytest

from support.kernel_logs import journal

OLD, NEW = (f"GPU-{digit * 8}-0000-4000-8000-000000000000" for digit in "ab")
XID = "NVRM: Xid (PCI:0000:3b:00): {}, pid=7, name=python, went wrong"


def scrape(uuid, xid=0, temp=30):
    labels = f'gpu="0",UUID="{uuid}",pci_bus_id="00000000:3B:00.0",Hostname="N1"'
    return f"DCGM_FI_DEV_GPU_TEMP{{{labels}}} {temp}\nDCGM_FI_DEV_XID_ERRORS{{{labels}}} {xid}\n"


@pytest.mark.parametrize(
    "line",
    [
        "[  100.000000] {}",
        "[Mon Jan 12 13:48:20 1970] {}",
        "kern  :warn  : 1970-01-12T13:48:20,000000+00:00 {}",
        '{{"dmesg":[{{"pri":4,"time":100.0,"msg":"{}"}}]}}',
        "4,3964,100000000,-;{}",
        "Jan 12 13:48:20 n1 kernel: [100.000000] {}",
        "1970-01-12T14:48:20+01:00 n1 kernel: {}",
    ],
)
def test_every_form_of_a_kernel_line(home, line):
    home.load(
        home.file(line.format(XID.format(79)) + "\n"), "--host", "n1", "--boot-time", "1000000"
    )

    assert home.rows("SELECT resource, code, from_time FROM faults") == [
        ("n1/0000:3b:00", "79", "1970-01-12T13:48:20Z")
    ]


def test_what_a_kernel_log_does_not_say_is_asked_for(home):
    message = home.refusal(home.file(f"[  100.000000] {XID.format(79)}\n"))
    assert "--host" in message and "--boot-time" in message


def test_bursts_recoveries_and_a_new_boot(home):
    messages = [
        *[XID.format(95)] * 5000,
        XID.format(64),
        XID.format(13),
        "mlx5_core 0000:0c:00.0 eth0: Link down",
        "mlx5_core 0000:0c:00.0 eth0: Link up",
        "pcieport 0000:00:03.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer",
        "cxl_aer_correctable_error: memdev=mem0 host=0000:0d:00.0 serial=1: status: 'CRC'",
    ]
    home.load(home.file("".join(journal(n // 100, text) for n, text in enumerate(messages))))
    assert home.rows("SELECT kind, code, severity, attrs['count'] FROM faults ORDER BY ALL") == [
        ("cxl", "correctable", "info", "1"),
        ("pcie", "fatal", "fatal", "1"),
        ("xid", "13", "app", "1"),
        ("xid", "64", "fatal", "1"),
        ("xid", "95", "fatal", "5000"),
    ]

    home.load(home.file(journal(900, "Linux version 6.1", boot="b")))
    assert home.rows("SELECT code FROM faults") == [("64",)]


@pytest.mark.parametrize("scrape_first", [True, False])
def test_one_gpu_has_one_identity_and_a_swapped_one_another(home, scrape_first):
    imports = [
        [home.file(scrape(OLD)), "--observed-at", "1000000"],
        [home.file(journal(10, XID.format(79)))],
    ]
    for arguments in imports if scrape_first else reversed(imports):
        home.load(*arguments)
    home.load(home.file(scrape(NEW)), "--observed-at", "1000100")

    for name in (OLD.lower(), "n1/gpu0", "n1/0000:3b:00", "N1/00000000:3B:00.0", "0000:3b:00.0"):
        history = home.json("history", name, "--at", "time:1000050")
        assert (history["subject"], history["faults"]) == (OLD, 1)
    history = home.json("history", "n1/0000:3b:00.0")
    assert (history["subject"], history["faults"]) == (NEW, 0)
    assert home.state()["totals"]["gpu_milli_capacity"] == 1000


@pytest.mark.parametrize(("later", "still_open"), [(OLD, []), (NEW, [("79",)])])
def test_an_xid_ends_when_a_scrape_has_its_gpu_without_the_series(home, later, still_open):
    home.load(home.file(scrape(OLD, xid=79)), "--observed-at", "100")
    without = scrape(later).splitlines(keepends=True)[0]
    without = without if later == OLD else without.replace("N1", "N2")
    home.load(home.file(without), "--observed-at", "200")

    assert home.rows("SELECT code FROM faults") == still_open


def test_a_host_that_three_formats_describe_has_its_gpus_once(home):
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "n1"},
        "status": {"capacity": {"nvidia.com/gpu": "2"}},
    }
    matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n"
    home.load(*map(home.file, (json.dumps(node), matrix, scrape(OLD))), "--host", "n1")

    assert home.state()["totals"]["gpu_milli_capacity"] == 2000


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_link_that_a_later_dump_lacks_is_a_fault_until_it_is_back(home, order):
    rows = [
        f"CA 1 1 0x{n:016x} 4x HDR - SW 9 {n} 0x00000000000000ff ( 'n{n} mlx5_0' - 'leaf' )\n"
        for n in (1, 2)
    ]
    for index in order:
        home.load(
            home.file(rows[0] if index == 1 else "".join(rows)), "--observed-at", 100 * (index + 1)
        )
    other = "CA 1 1 0x0000000000000003 4x HDR - SW 9 1 0x00000000000000ee ( 'm mlx5_0' - 'far' )\n"
    home.load(home.file(other), "--observed-at", 400)

    assert home.rows("SELECT resource, epoch(from_time), epoch(to_time) FROM fault_history") == [
        ("H-0000000000000002:1~S-00000000000000ff:2", 200, 300)
    ]


def dump(issued, finished):
    entries = [
        {"record_id": n, "pg_id": 0, "process_group": ["0", "default_pg"], "collective_seq_id": n}
        | {"profiling_name": "nccl:all_reduce", "time_created_ns": 10**18 + 10**9 * n}
        | {"state": "completed" if n <= finished else "scheduled"}
        for n in range(1, issued + 1)
    ]
    return {"version": "2.10", "pg_config": {"0": {"ranks": "[0, 1, 2, 3]"}}, "entries": entries}


@pytest.mark.parametrize(
    ("issued", "blamed"),
    [((3, 3, 2, 3), ["rank-2"]), ((3, 3, 3), ["rank-3"]), ((3,), []), ((3, 3, 3, 3), [])],
)
def test_who_a_stalled_job_waited_for(home, tmp_path, issued, blamed):
    (folder := tmp_path / "dumps").mkdir()
    for rank, count in enumerate(issued):
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump(count, 2), 2 + rank))
    home.load(folder, "--job", "j")

    assert [cause["resource"] for cause in home.json("why", "j")["causes"]] == blamed


def test_a_pickle_that_would_run_something_or_unfold_is_refused(home, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path, line = tmp_path / "rank_0", "x" * 100_000
    for content, cause in (
        (pickle.dumps({"entries": [Payload()]}), "more than plain containers"),
        (pickle.dumps(dump(3, 2))[:-9], "cut off"),
        (pickle.dumps({"pg_config": [[line] * 100] * 100}), "unfolds to more than"),
    ):
        path.write_bytes(content)
        assert cause in home.refusal(path)
    assert not (tmp_path / "ran").exists()


def test_a_rank_whose_dump_has_no_entry_at_all_never_issued_the_first_collective(home, tmp_path):
    call = {
        "record_id": 0,
        "pg_id": 0,
        "process_group": ["0", "default_pg"],
        "collective_seq_id": 1,
    }
    call |= {"profiling_name": "nccl:broadcast", "time_created_ns": 10**18, "state": "scheduled"}
    (folder := tmp_path / "dumps").mkdir()
    for rank in range(3):
        dump = {
            "version": "2.10",
            "pg_config": {"0": {"name": "0", "ranks": "[0, 1, 2]"}},
            "pg_status": {},
        }
        (folder / f"rank_{rank}").write_text(
            json.dumps(dump | ({} if rank == 1 else {"entries": [call]}))
        )
    home.load(folder, "--job", "train")

    assert home.rows("SELECT resource, code, severity FROM fault_history") == [
        ("rank-1", "never_issued", "fatal")
    ]
    assert (home.json("why", "train")["verdict"], home.rows("FROM failures")) == ("software", [])
