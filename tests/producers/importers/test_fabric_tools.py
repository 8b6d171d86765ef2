"""iblinkinfo, ibqueryerrors and nvidia-smi's links, and links that lose lanes."""

import pytest

from support.importing import CORPUS

LINKS = "SELECT from_resource[-2:], to_resource[-2:], bandwidth_mbps FROM links ORDER BY 1"
LINE = '0x{} "{}" {} {}[  ] ==( {}X 106.25 Gbps Active/  LinkUp)==> 0x{} {} {}[  ] "{}" ( )\n'


def day(number):
    return "--observed-at", f"2026-03-{number:02}"


def test_iblinkinfo_gives_each_cable_once_and_one_that_could_be_wider_is_slow(home):
    report = home.load(CORPUS / "iblinkinfo.txt", *day(1))

    assert home.rows(LINKS) == [("a1", "f1", 400_000), ("a2", "f1", 200_000)]
    assert home.rows("SELECT parent FROM resources WHERE kind = 'nic' ORDER BY 1") == [
        ("n1",),
        ("n2",),
    ]
    assert home.rows("SELECT resource[17:18], kind, severity FROM faults") == [
        ("a2", "link_slow", "degraded")
    ]
    assert report["not_used"] == {"ports that are down": 1}


def test_dumps_of_either_tool_are_compared_and_a_partial_one_misses_nothing(home):
    home.load(CORPUS / "iblinkinfo.txt", *day(1))
    only_n1 = LINE.format("a1", "n1 mlx5_0", 7, 1, 4, "f1", 1, 1, "leaf")
    assert "only a part" in home.load(home.file(only_n1), *day(2))["warnings"][0]
    assert home.rows("SELECT kind FROM faults") == [("link_slow",)]

    ports = "CA 7 1 0xa1 2x NDR - SW 1 1 0xf1 ( 'n1 mlx5_0' - 'leaf' )\n"
    home.load(home.file(ports), *day(3))
    assert home.rows("SELECT resource[17:18], kind FROM faults ORDER BY ALL") == [
        ("a1", "link_slow"),
        ("a2", "link_missing"),
        ("a2", "link_slow"),
    ]


@pytest.mark.parametrize("days", [(1, 2, 3), (3, 2, 1), (2, 3, 1)], ids=str)
def test_a_link_with_fewer_lanes_than_it_had_is_a_fault_until_they_are_back(home, days):
    for number in days:
        cell = "NV3" if number == 2 else "NV4"
        matrix = f"\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \t{cell}\t0-3\nGPU1\t{cell}\t X \t0-3\n"
        home.load(home.file(matrix), "--host", "n1", *day(number))

    assert home.rows(
        "SELECT resource, severity, day(from_time), day(to_time) FROM fault_history"
    ) == [("n1/gpu0~gpu1/nvlink", "degraded", 2, 3)]


def test_a_header_whose_names_ran_together(home):
    matrix = "  GPU0  NIC0NIC1CPU Affinity\nGPU0  X  PIX  SYS  0-3\nNIC0  PIX  X  SYS\nNIC1  SYS  SYS  X\n"
    home.load(home.file(matrix), "--host", "n1")
    assert home.rows("SELECT resource FROM resources WHERE kind = 'nic' ORDER BY 1") == [
        ("n1/nic0",),
        ("n1/nic1",),
    ]


def test_ibqueryerrors_gives_each_ports_counters_and_their_increase(home):
    text = (CORPUS / "ibqueryerrors.txt").read_text()
    home.load(home.file(text), *day(1))
    home.load(home.file(text.replace("== 90", "== 97")), *day(2))
    port = "S-00000000000000f1:2"

    assert home.rows("SELECT resource, name, value FROM metric_events ORDER BY ALL") == [
        (port, "symbol_errors", 7),
        (port, "symbol_errors_total", 90),
        (port, "symbol_errors_total", 97),
        (port, "vl15_dropped_total", 2),
        ("n2/mlx5_0", "link_downs_total", 255),
    ]
    assert home.rows("SELECT resource, kind FROM faults") == [("n2/mlx5_0", "counter_saturated")]


def test_a_gpu_with_fewer_nvlinks_than_its_peers_or_than_before_has_a_fault(home):
    text = (CORPUS / "nvlink-status.txt").read_text()
    faulty = "SELECT resource[-1:] FROM faults WHERE severity = 'degraded' ORDER BY 1"
    home.load(home.file(text), "--host", "n1", *day(1))
    assert home.rows(faulty) == [("1",)]

    home.load(
        home.file(text.replace("Link 0: 26.562 GB/s", "Link 0: <inactive>")),
        "--host",
        "n1",
        *day(2),
    )
    assert home.rows(faulty) == [("0",), ("2",)]
