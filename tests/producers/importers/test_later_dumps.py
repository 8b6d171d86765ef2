"""Dumps that show how things stand: what a later one ends, and what it must leave open."""

import json

import pytest

MONDAY, TUESDAY = "2026-03-02T08:00:00Z", "2026-03-03T08:00:00Z"
UUID = "GPU-5261705c-4004-4c3c-9a10-008779d5754"
GPU = f'{{gpu="0",UUID="{UUID}0",Hostname="g1"}}'
WARM = f"DCGM_FI_DEV_GPU_TEMP{GPU} 40"
OPEN = "SELECT kind FROM faults ORDER BY ALL"


def xid(value):
    return f"{WARM}\nDCGM_FI_DEV_XID_ERRORS{GPU} {value}\n"


def load(home, time, *texts, host=()):
    files = [home.file(one if isinstance(one, str) else json.dumps(one)) for one in texts]
    return " ".join(home.load(*files, "--observed-at", time, *host)["warnings"])


@pytest.mark.parametrize(
    ("later", "stays"),
    [
        (xid(0), False),
        (f"{WARM}\n", False),
        (xid(9223372036854775794), True),
        (xid("NaN"), True),
        # A query for temperatures says nothing of Xids, and one for everything does.
        (f"{WARM} 1772524800000\n", True),
        ("".join(f"DCGM_FI_DEV_F{n}{GPU} 1 1772524800000\n" for n in range(8)), False),
    ],
)
def test_what_clears_an_xid(home, later, stays):
    load(home, MONDAY, xid(79))
    load(home, TUESDAY, later)

    assert home.rows(OPEN) == [("xid",)] * stays


def test_series_that_are_stamped_a_little_apart_are_one_scrape(home):
    load(home, MONDAY, f"DCGM_FI_DEV_XID_ERRORS{GPU} 79 1772438400000\n{WARM} 1772438400003\n")

    assert home.rows(OPEN) == [("xid",)]


def test_an_xid_of_a_slot_is_cleared_under_its_gpus_uuid(home):
    load(home, MONDAY, xid(79).replace(f'UUID="{UUID}0",', ""))
    assert home.rows(OPEN) == [("xid",)]
    load(home, TUESDAY, xid(0))

    assert home.rows(OPEN) == []


@pytest.mark.parametrize("values", [(0, 79), (79, 0)])
def test_of_two_scrapes_of_one_time_the_fault_stands(home, values):
    assert "--observed-at" in load(home, MONDAY, *map(xid, values))
    assert home.rows(OPEN) == [("xid",)]


def test_an_older_scrape_that_comes_last_says_how_to_end_its_fault(home):
    load(home, TUESDAY, xid(0))

    assert "import those again" in load(home, MONDAY, xid(79))
    load(home, TUESDAY, xid(0))
    assert home.rows(OPEN) == []
    assert load(home, MONDAY, xid(79)) == ""


def links(number, *speeds, model="H100 80GB HBM3"):
    lines = "".join(f"\t Link {link}: {speed}\n" for link, speed in enumerate(speeds))
    return f"GPU {number}: NVIDIA {model} (UUID: {UUID}{number})\n{lines}"


UP, DOWN, HOST = "26.562 GB/s", "<inactive>", ("--host", "g1")


@pytest.mark.parametrize("place", ["0: 0000:18:00.0", " 0000:18:00.0", "0000:18:00.0"])
def test_a_gpu_that_does_not_answer_is_lost_until_it_does(home, place):
    lost = f"Unable to determine the device handle for GPU{place}: Unknown Error\n"
    load(home, MONDAY, lost + links(1, UP), host=HOST)
    assert home.rows("SELECT kind, severity FROM faults") == [("gpu_lost", "fatal")]
    load(home, TUESDAY, links(0, UP) + links(1, UP), host=HOST)

    assert home.rows(OPEN) == []


def test_a_board_with_no_link_up_is_warned_of_and_a_card_with_no_bridge_is_not(home):
    assert "no GPU has an NVLink up" in load(home, MONDAY, links(0, DOWN), host=HOST)
    cards = links(1, UP, model="H100 PCIe") + links(2, DOWN, model="H100 PCIe")
    assert load(home, TUESDAY, cards, host=("--host", "g2")) == ""
    assert home.rows(OPEN) == []


def test_unlike_matrices_with_no_time_are_warned_of(home):
    matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-31\nGPU1\tNV4\t X \t0-31\n"
    assert [load(home, MONDAY, matrix, host=HOST) for _ in range(2)] == ["", ""]

    assert "--observed-at" in load(home, MONDAY, matrix.replace("NV4", "NV3"), host=HOST)


def test_a_partial_dump_still_shows_a_slow_link(home):
    load(
        home,
        MONDAY,
        '0x10 "leaf" 2 1[  ] ==( 1X 53.125 Gbps Active/ LinkUp)==> 0x20 3 7[  ] "spine" '
        "( Could be 4X )\n",
    )

    assert home.rows(OPEN) == [("link_slow",)]


@pytest.mark.parametrize("step", [1, -1])
def test_an_adapter_is_one_by_its_own_guid_and_by_its_ports(home, step):
    dumps = [
        'Switch\t36 "S-10"\t\t# "leaf"\n[1]\t"H-c100"[1](c101) \t\t# "gn01 mlx4_0" lid 11 4xHDR\n',
        "CA: gn01 mlx4_0:\n"
        '  0xc101 11 1[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 2 1[  ] "leaf" ( )\n'
        "Switch: 0x10 leaf:\n"
        '  2 1[  ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 11 1[  ] "gn01 mlx4_0" ( )\n',
    ]
    for time, dump in zip((MONDAY, TUESDAY), dumps[::step], strict=True):
        load(home, time, dump)

    assert (home.value("SELECT count(*) FROM links"), home.rows(OPEN)) == (1, [])


def test_a_port_that_a_switch_had_not_listed_was_at_zero(home):
    def errors(switch, port, count):
        counter = f"[SymbolErrorCounter == {count}]"
        return f'Errors for {switch} "leaf"\n   GUID {switch} port {port}: {counter}\n'

    load(home, MONDAY, errors("0x10", 4, 10))
    load(home, TUESDAY, errors("0x10", 9, 5000) + errors("0x20", 1, 7))

    assert home.rows("SELECT value FROM metric_events WHERE name = 'symbol_errors'") == [(5000,)]


def listing(*items):
    return {"apiVersion": "v1", "kind": "List", "items": items, "metadata": {}}


def node(label, status, message=""):
    condition = {"type": label, "status": status, "message": message}
    return {"kind": "Node", "metadata": {"name": "g1"}, "status": {"conditions": [condition]}}


def pod(namespace="a", limits=None, notes=None, **status):
    return {
        "kind": "Pod",
        "metadata": {"name": "p", "namespace": namespace, "uid": "u", "annotations": notes},
        "spec": {"nodeName": "g1", "containers": [{"name": "c", "resources": {"limits": limits}}]},
        "status": {"phase": "Running", "startTime": MONDAY, **status},
    }


@pytest.mark.parametrize(
    ("condition", "severity"),
    [
        (("GPUProblem", "True", "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off"), "fatal"),
        (("GpuXidError", "True", "ErrorCode:79 GPU:0 XID error occurred"), "fatal"),
        (("XIDError", "True", "Xid errors detected: [13, 79]"), "fatal"),
        (("GPUHealthCheckPassed", "False", "Xid 13"), "degraded"),
        (("GPUHealth", "False"), "degraded"),
        (("NoGPUErrors", "True"), None),
    ],
)
def test_a_condition_is_judged_and_ends_once_it_is_not_listed(home, condition, severity):
    load(home, MONDAY, listing(node(*condition)))
    assert home.rows("SELECT severity FROM faults") == [(severity,)] * bool(severity)
    load(home, TUESDAY, listing(node("Ready", "True")))

    assert home.rows(OPEN) == []


@pytest.mark.parametrize("later", [listing(), listing(pod("b"))])
def test_a_list_that_may_be_of_another_namespace_says_what_stays_open(home, later):
    load(home, MONDAY, listing(pod()))

    assert "stay open" in load(home, TUESDAY, later)


def test_two_lists_in_one_import_say_how_to_end_a_pod_that_went_between_them(home):
    def named(name, version):
        known = {"name": name, "uid": name, "creationTimestamp": MONDAY}
        return pod() | {"metadata": known | {"resourceVersion": version}}

    earlier, later = listing(named("stays", "1"), named("goes", "2")), listing(named("stays", "3"))

    assert "1 pods are missing from a later list" in load(home, TUESDAY, later, earlier)
    assert "missing" not in load(home, TUESDAY, later)
    assert home.rows("SELECT job FROM allocations") == [("stays",)]


def test_lists_with_no_pod_in_common_may_be_pages_of_one(home):
    pages = [listing(pod() | {"metadata": {"name": name, "uid": name}}) for name in "ab"]

    assert load(home, TUESDAY, *pages) == ""


@pytest.mark.parametrize(
    ("asked", "milli"),
    [
        ({"limits": {"nvidia.com/a100": "4"}}, 4000),
        ({"limits": {"gpu.intel.com/xe": "1"}}, 1000),
        ({"limits": {"nvidia.com/gpucores": "30"}}, 300),
        ({"notes": {"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}}, 1000),
        ({"notes": {"gpu-memory": "20000"}}, None),
        ({"limits": {"aliyun.com/gpu-mem": "8"}}, None),
    ],
)
def test_a_pods_share_is_counted_or_said_to_be_unknown(home, asked, milli):
    assert ("not on record" in load(home, MONDAY, listing(pod(**asked)))) == (milli is None)
    assert home.value("SELECT gpu_milli FROM allocation_history") == (milli or 0)


def test_a_container_that_has_died_and_is_not_yet_restarted_is_a_fault(home):
    death = {"exitCode": 137, "reason": "OOMKilled", "startedAt": MONDAY, "finishedAt": TUESDAY}
    statuses = [{"name": "c", "state": {"terminated": death}}]
    load(home, TUESDAY, listing(pod(containerStatuses=statuses)))

    assert home.rows(OPEN) == [("oom",)]
