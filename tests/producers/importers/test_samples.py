"""Real files of each format. What is expected is counted from the file by other, plainer means."""

import csv
import re

import pytest

from support.shared import SAMPLES, TRACES, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("name", ["sonar-2024.txt", "sonar-2025-gpu.txt"])
def test_sacct_counts_neither_steps_nor_typed_gpus_twice(home, name):
    path = SAMPLES / "sacct" / name
    rows = csv.DictReader(path.read_text().splitlines(), delimiter="|")
    started = [row for row in rows if "." not in row["JobID"] and row["Start"][:1].isdigit()]
    gpus = {r["JobID"]: re.search(r"gres/gpu=(\d+)|$", r["AllocTRES"])[1] or 0 for r in started}

    assert home.load(path)["not_understood"] == 0
    held = home.rows("SELECT job, sum(gpu_milli) FROM allocation_history GROUP BY job")
    assert dict(held) == {job: 1000 * int(count) for job, count in gpus.items()}
    running = {row["JobID"] for row in started if row["State"] == "RUNNING"}
    assert {job for (job,) in home.rows("SELECT job FROM allocations")} == running


def test_sacct_with_other_delimiters_line_breaks_and_lone_steps(home):
    report = home.load(*sorted((SAMPLES / "sacct").glob("gcm-*")))

    assert (report["read"], report["not_understood"]) == (37, 0)
    assert home.rows(
        "SELECT job, sum(gpu_milli), count(*), to_reason FROM allocation_history GROUP BY ALL ORDER BY 1"
    ) == [("201729", 1_024_000, 128, "FAILED"), ("201844", 256_000, 32, "REQUEUED")]


@pytest.mark.parametrize(
    ("name", "nodes"),
    [("azure-block", 72), ("azure-tree", 16), ("topograph-block", 96), ("topograph-tree", 96)],
)
def test_slurm_topologies(home, name, nodes):
    path = SAMPLES / "slurm-topology" / f"{name}.conf"
    groups = len(re.findall(r"(?m)^(Switch|Block)Name=", path.read_text()))
    home.load(path)

    assert home.row("SELECT count_if(kind = 'node'), count_if(kind <> 'node') FROM resources") == (
        nodes,
        groups,
    )


@pytest.mark.parametrize(
    ("name", "gpu_seconds", "held", "peak"),
    [("cluster02", 445_494_106, 167, 346), ("cluster04", 2_540_458_386, 341, 2025)],
)
def test_elasticflow_as_a_table(home, name, gpu_seconds, held, peak):
    columns = "allocation=job_id,start=submission_time,duration=duration,gpus=num_gpu"
    home.load(TRACES / "elasticflow" / f"{name}.csv", "--as", "allocations", "--map", columns)

    assert home.value("SELECT sum(gpu_milli) / 1000 FROM allocations", "time:2500000") == held
    assert home.row(
        """
        SELECT (SELECT sum(gpu_milli * epoch(to_time - from_time)) / 1000 FROM allocation_history), max(held)
        FROM (
            SELECT sum(change) OVER (ORDER BY clock) / 1000 AS held FROM (
                SELECT unnest([from_clock, to_clock]) AS clock, unnest([gpu_milli, -gpu_milli]) AS change
                FROM allocation_history
            )
        )
        """
    ) == (gpu_seconds, peak)


def test_kubernetes(home):
    report = home.load(SAMPLES / "kubernetes")

    assert (len(report["files"]), report["not_understood"]) == (9, 0)
    assert home.rows(
        "SELECT resource, gpu_milli, cpu_milli FROM resources WHERE cpu_milli > 0 ORDER BY 1"
    ) == [
        ("minikube", None, 4000),
        ("test_node_0", 4000, 24_000),
    ]
    # The init container of `sleep` asks for more than its sidecar and its container together.
    assert home.row("SELECT cpu_milli, bytes FROM allocations WHERE job = 'sleep'") == (
        333,
        333 << 20,
    )
    assert home.rows(
        "SELECT resource, gpu_milli FROM resolved_allocation_history WHERE gpu_milli > 0 ORDER BY 1"
    ) == [
        ("GPU-44d2411e-1604-478f-aa96-5a3c00000000", 1000),
        ("test_node_1", 1000),
    ]
    assert home.value("SELECT count(*) FROM resources WHERE kind = 'gpu'") == 4


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("azure-dmesg-xid119.log", [("119", "fatal")]),
        ("gpud-dmesg-T-xid119.log", [("119", "fatal")]),
        ("gpud-dmesg-iso-xid13-43.log", [("13", "app"), ("43", "info")]),
        ("gpud-dmesg-xid79-sxid.log", [*[("20034", "fatal")] * 3, ("79", "fatal")]),
        ("gpud-kmsg.log", []),
        ("lnav-journal.jsonl", []),
    ],
)
def test_kernel_logs(home, name, faults):
    path = SAMPLES / "kernel-log" / name
    home.load(path, "--host", "h", "--boot-time", "2025-01-01")

    rows = home.rows("SELECT code, severity, kind, attrs['count'] FROM faults ORDER BY code")
    assert [row[:2] for row in rows] == faults
    for code, _, kind, lines in rows:
        assert kind != "xid" or int(lines) == len(
            re.findall(rf" Xid \(.*?\): {code},", path.read_text())
        )


@pytest.mark.parametrize("name", ["topograph-ndr.txt", "superbench-hdr-full.txt"])
def test_ibnetdiscover_has_each_link_once(home, name):
    path, links = SAMPLES / "ibnetdiscover" / name, set()
    for stanza in re.split(r"(?m)^(?=Switch|Ca\s)", path.read_text())[1:]:
        own = stanza.split('"')[1]
        for port, peer, peer_port in re.findall(r'(?m)^\[(\d+)\]\S*\s+"(\S+)"\[(\d+)\]', stanza):
            links.add(frozenset(((own, port), (peer, peer_port))))
    home.load(path)

    assert home.value("SELECT count(*) FROM links WHERE medium = 'infiniband'") == len(links)
    assert home.value(
        "SELECT count(*) FROM resources WHERE kind = 'switch'"
    ) == path.read_text().count("\nSwitch")


def test_ibnetdiscover_by_ports(home):
    home.load(*sorted((SAMPLES / "ibnetdiscover").glob("osc-*")))

    assert home.rows("SELECT bandwidth_mbps, count(*) FROM links GROUP BY 1 ORDER BY 1") == [
        (100_000, 4),
        (200_000, 3),
    ]
    assert {"o0001", "o0002"} <= set(home.json("impact", "ib-i1l1s01")["resources"])


@pytest.mark.parametrize(
    ("name", "gpus", "nics", "nvlinks"),
    [
        ("hf-nvlink-pair", 2, 0, 1),
        ("stelline-asus-esc8000a-e12", 4, 4, 0),
        ("stelline-puget-threadripper-pro-wrx90", 2, 2, 0),
    ],
)
def test_nvidia_smi(home, name, gpus, nics, nvlinks):
    path = SAMPLES / "nvidia-smi-topo" / f"{name}.txt"
    assert "--host" in home.refusal(path)
    home.load(path, "--host", "h")

    assert home.row(
        "SELECT count_if(kind = 'gpu'), count_if(resource LIKE 'h/mlx5__'),"
        " (SELECT count(*) FROM links WHERE medium = 'nvlink') FROM resources"
    ) == (gpus, nics, nvlinks)


def test_the_flight_recorder_names_the_ranks_that_were_waited_for(home):
    report = home.load(SAMPLES / "flight-recorder" / "nvrx-gpu_error_1st", "--job", "moe")

    assert [path.rpartition("/")[2] for path in report["skipped"]] == ["fault_injection.log"]
    causes = home.json("why", "moe")["causes"]
    assert [(cause["resource"], cause["evidence"]) for cause in causes] == [
        ("rank-12", "causal"),
        ("rank-14", "causal"),
    ]


def test_a_pickle_is_its_json_and_a_sound_job_blames_nobody(home):
    folder = SAMPLES / "flight-recorder"
    home.load(folder / "nvrx-raw_dump_0.pickle", "--job", "moe")
    assert home.load(folder / "nvrx-gpu_error_1st" / "rank_0.json", "--job", "moe")["added"] == 0

    home.load(folder / "generated-gloo", "--job", "sound")
    assert home.json("why", "sound")["causes"] == []
    assert home.rows(
        "SELECT attrs['group'], attrs['collective'], len(causes) FROM job_events"
        " WHERE job = 'sound' AND rank IS NULL ORDER BY ALL"
    ) == [("0", "1", 3), ("0", "3", 3), ("0", "4", 3), ("1", "1", 2)]


def test_prometheus(home):
    home.load(*SAMPLES.glob("prometheus/dcgm-*"))
    home.load(SAMPLES / "prometheus" / "node-exporter-infiniband.prom", "--host", "h")

    assert home.value("SELECT sum(gpu_milli) FROM resources") == 9000
    assert home.json("impact", "gpu-node-1/0000:53:00.0")["jobs"] == [
        "vllm-agg-0-vllmdecodeworker-s65j5"
    ]
    assert home.rows("SELECT resource, kind FROM faults") == [("h/mlx4_0", "counter_saturated")]


@pytest.mark.parametrize(
    "path", sorted(SAMPLES.glob("kv-events/*.jsonl")), ids=lambda path: path.stem
)
def test_recorded_kv_frames(home, path):
    home.load(path)

    copies = "SELECT list_sort(list(copies)) FROM kv_blocks"
    assert [home.value(copies, f"time:175000000{second}.5") for second in range(4)] == [
        [1, 1],
        [1, 1, 2],
        [1, 1],
        None,
    ]
