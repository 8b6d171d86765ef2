"""Series as a Prometheus server relabels them, and as it answers a query."""

import json

import pytest

from support.importing import CORPUS

UUID = "GPU-3d740000-0000-4000-8000-000000000000"
GPU = f'gpu="0",UUID="{UUID}"'


def scrapes(home, series, *values):
    lines = (f"{series} {value} {1773018000000 + 60_000 * n}\n" for n, value in enumerate(values))
    return home.load(home.file("".join(lines)))


@pytest.mark.parametrize(
    ("labels", "host"),
    [
        ('Hostname="nvidia-dcgm-exporter-q8w2z",kubernetes_node="n1"', "n1"),
        ('Hostname="agent-x7",node="n1",instance="10.0.0.7:9400"', "n1"),
        ('Hostname="0a1b2c3d4e5f",instance="n1:9400"', "n1"),
        ('Hostname="n1",node="n1.example.org"', "n1"),
        ('Hostname="n1",node="10.0.0.7"', "n1"),
        ('Hostname="n1",host="telegraf-7d9f"', "n1"),
        ('Hostname="nvidia-dcgm-exporter-q8w2z"', None),
        ('Hostname="nvidia-dcgm-exporter-q8w2z",instance="metrics.gpu.svc:9400"', None),
    ],
)
def test_a_gpus_machine_is_told_by_all_its_labels(home, labels, host):
    report = scrapes(home, f"DCGM_FI_DEV_GPU_TEMP{{{GPU},{labels}}}", 40)

    assert home.value("SELECT parent FROM resources WHERE kind = 'gpu'") == host
    assert ["--host" in warning for warning in report["warnings"]] == [True] * (host is None)


@pytest.mark.parametrize(
    ("series", "value", "resource"),
    [
        (f'DCGM_FI_DEV_XID_ERRORS{{Hostname="n1",gpuuuid="{UUID}"}}', 79, UUID),
        ('DCGM_FI_DEV_XID_ERRORS{Hostname="n1",gpu="2"}', 79, "n1/gpu2"),
        ('DCGM_FI_DEV_XID_ERRORS{instance="n1:9400",device="nvidia2"}', 79, "n1/gpu2"),
        (f'DCGM_EXP_XID_ERRORS_COUNT{{Hostname="n1",{GPU},xid="79"}}', 3, UUID),
    ],
)
def test_an_xid_in_any_series_is_a_fault_while_it_shows(home, series, value, resource):
    scrapes(home, series, 0, value, value, 0)

    assert home.rows(
        "SELECT resource, code, severity, epoch(to_time - from_time) FROM fault_history"
    ) == [(resource, "79", "fatal", 120)]


@pytest.mark.parametrize(
    ("labels", "users"),
    [
        (
            'pod="dcgm-exporter-x",namespace="ops",exported_pod="train-0",exported_namespace="lab"',
            [("train-0", "lab")],
        ),
        ('pod="nvidia-dcgm-exporter-x",namespace="ops"', []),
        ('pod="train-0",namespace="lab"', [("train-0", "lab")]),
    ],
)
def test_the_exporters_own_pod_uses_no_gpu(home, labels, users):
    scrapes(home, f'DCGM_FI_DEV_GPU_UTIL{{Hostname="n1",{GPU},{labels}}}', 99)
    assert home.rows("SELECT job, tenant FROM allocations") == users


@pytest.mark.parametrize(
    ("series", "resource"),
    [
        (f"DCGM_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS{{{GPU}}}", UUID),
        (f"DCGM_FI_DEV_NVLINK_COUNT_RX_SYMBOL_ERRORS{{{GPU}}}", UUID),
        (
            'node_infiniband_roce_adp_retrans_total{device="mlx5_1",port="1",instance="n1:9100"}',
            "n1/mlx5_1",
        ),
        (
            'node_infiniband_out_of_sequence_total{device="mlx5_1",port="1",node="n1",instance="10.0.0.7:9100"}',
            "n1/mlx5_1",
        ),
    ],
)
def test_any_error_counters_increase_is_recorded(home, series, resource):
    scrapes(home, series, 2, 9)
    assert home.rows("SELECT resource FROM metric_events WHERE value = 7") == [(resource,)]


def test_an_error_counter_that_is_not_recorded_is_warned_of(home):
    text = (
        f"DCGM_FI_DEV_MEM_CLOCK{{{GPU}}} 1\ngo_threads 9\nnode_edac_uncorrectable_errors_total 2\n"
    )
    report = home.load(home.file(text), "--observed-at", "2026-03-09")

    assert report["not_used"] == {
        "samples of other exporters": 2,
        "samples of series that are not recorded": 1,
    }
    assert [
        "node_edac_uncorrectable_errors_total" in warning for warning in report["warnings"]
    ] == [True]


def test_a_query_for_another_series_does_not_clear_an_xid(home):
    answer = json.loads((CORPUS / "prometheus-query.json").read_text())
    [series] = answer["data"]["result"]
    series["metric"]["__name__"], series["values"] = "DCGM_FI_DEV_GPU_TEMP", [[1773018090, "88"]]
    home.load(CORPUS / "prometheus-query.json", home.file(json.dumps(answer)))

    assert home.rows("SELECT code, epoch(to_time - from_time) FROM fault_history") == [
        ("48", 119.5)
    ]
    assert home.rows("SELECT name, value FROM metric_events") == [("temperature_c", 88)]


def test_a_query_that_failed_is_refused_with_the_servers_words(home):
    answer = {"status": "error", "errorType": "bad_data", "error": "exceeded maximum resolution"}
    assert "exceeded maximum resolution" in home.refusal(home.file(json.dumps(answer)))
