"""Reports against figures worked out by hand, and against the public traces' own."""

import random
from collections import OrderedDict

import pytest
from pytest import approx

import fabriclog
from support.cli import Cli, empty_home
from support.importing import Home
from support.reporting import History, at_hour, plain_client
from support.shared import TRACES, needs_shared


def loaded(folder, history):
    cli = Cli(folder)
    cli.append(*history.events)
    return cli


def part(cli, name, *args):
    topic, _, piece = name.partition(".")
    return cli.json("report", name, *args)[topic][piece]


def picked(row, names):
    return [row[name] for name in names.split()]


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """Ten hours of two nodes with two GPUs each."""
    history = History()
    history.node("n1", 2, each={"bytes": 100})
    history.node("n2", 2, each={"bytes": 100})
    history.declare("pool", "pool", bytes=1000)
    history.add(0, "note", message="begin")
    history.add(0.5, "allocation.requested", allocation="a", job="train", tenant="red", claims=[])
    history.hold("a", 1, 5, {"n1/g0": 1000, "n1/g1": 1000}, "NODE_FAIL", job="train", tenant="red")
    history.add(4, "job.saved", job="train", save="s1", rank=0, ranks=1, step=10)
    history.fault("n1", 5, 7, kind="power")
    history.hold("b", 0, 10, [{"resource": "pool", "bytes": 400}], tenant="blue")
    history.hold("c", 8, None, {"n2/g0": 1000}, tenant="blue")
    return loaded(tmp_path_factory.mktemp("day"), history)


def test_every_gpu_hour_is_in_one_state(day):
    hours = part(day, "capacity.gpu_hours")
    assert picked(hours, "capacity allocated out_of_service unknown") == [40, 10, 4, 0]
    # For two hours one GPU of n2 is idle, which the mix's two-GPU half cannot use.
    assert picked(hours, "stranded free") == [1, 25]
    tenants = part(day, "capacity.tenants")
    assert [picked(row, "tenant gpu_hours") for row in tenants] == [["red", 8], ["blue", 2]]


def test_a_window_clips_what_crosses_it(day):
    hours = part(day, "capacity.gpu_hours", "--from", at_hour(3), "--to", at_hour(6))
    assert picked(hours, "capacity allocated out_of_service") == [12, 4, 2]


def test_queue_pool_demand_and_density(day):
    made = day.json("report", "capacity")
    figures = made["capacity"]
    assert picked(figures["queue"], "granted mean_seconds") == [1, 1800]
    assert picked(figures["pools"][0], "pool mean_fill end_fill") == ["pool", 0.4, 0]
    assert picked(figures["demand"], "mean_gpus peak_gpus variation") == approx([1, 2, 0.8**0.5])
    assert figures["memory"]["density"] == 1
    assert "is likely to be worth its cost: GPU use varies by 89%, on 4 GPUs" in made["pooling"]


def test_a_training_cluster_gets_no_advice_on_memory_pools(tmp_path):
    history = History()
    history.node("n1", 2)
    history.hold("a", 1, 2, {"n1/g0": 1000})
    history.hold("b", 9, 10, {"n1/g0": 1000})
    cli = loaded(tmp_path, history)
    assert cli.json("report", "capacity")["pooling"] is None
    assert "memory pool" not in cli.ok("report", "capacity")


def test_mttf_repair_and_ettr(day):
    figures = day.json("report", "reliability")["reliability"]
    assert picked(figures["mttf"], "failures nodes node_days mttf_hours") == approx(
        [1, 2, 20 / 24, 10]
    )
    # The exact 95% interval of a Poisson count of one is 0.0253 to 5.572.
    assert picked(figures["mttf"], "mttf_low_hours mttf_high_hours") == approx(
        [10 / 5.572, 10 / 0.0253], rel=0.01
    )
    assert figures["repair"]["mean_hours"] == 2
    assert picked(figures["ettr"][0], "job saves gpu_hours_lost ettr") == [
        "train",
        "recorded",
        2,
        approx(3 / 4.5),
    ]


def test_the_cli_python_and_any_duckdb_client_agree(day):
    printed = day.json("report", "capacity", "reliability")
    with fabriclog.open(day.home) as recorder, recorder.at() as state:
        made = state.report()
    parts = {
        (topic, name): each for topic, its in made.topics.items() for name, each in its.items()
    }
    answers = plain_client(day.home, [each.sql for each in parts.values()])
    for ((topic, name), each), rows in zip(parts.items(), answers, strict=True):
        assert rows == [approx(row) for row in each.rows.to_pylist()], name
        if topic in printed:
            assert printed[topic][name] == (rows[0] if each.is_one_row else rows), name
    assert day.sql(day.ok("report", "capacity.tenants", "--sql")) == printed["capacity"]["tenants"]


def test_an_assumption_is_printed_beside_its_figure(day):
    screen = " ".join(
        day.ok("report", "reliability.work_lost", "--assume-restart-seconds", 77).split()
    )
    assert "a restart takes 77 s" in screen
    assert "Durations come from recorded times" in screen


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["cost"], "'cost' is not a report: capacity, reliability, kv"),
        (["kv.misses"], "kv.hits"),
        (["--cache-blocks", 0], "cache_blocks must be from 1"),
        (["--from", at_hour(6), "--to", at_hour(2)], "comes after"),
    ],
)
def test_a_wrong_call_names_its_cause(day, args, cause):
    result = day.run("report", *args)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_missing_and_skewed_times_are_owned_up_to(tmp_path):
    history = History()
    history.hold("a", 0, 1, {"g": 1000})
    history.hold("b", 0, 1, {"g": 1000}, time=None)
    history.add(5, "note", source="fast", message="its clock is four hours ahead")
    cli = loaded(tmp_path, history)
    cli.ok("checkpoint", "create", "months-later")

    made = cli.json("report", "capacity")

    assert made["capacity"]["gpu_hours"]["held"] == 1
    assert made["to_time"].startswith("2026-03-12T05:00:00")
    notes = " ".join(made["notes"]["capacity"])
    assert "1 of 2 allocations lack a time" in notes
    assert "ends by the clock of fast, 4.00 h beyond" in notes


def test_an_empty_log_has_an_empty_report(tmp_path):
    assert "no event in this period has a time" in empty_home(tmp_path).ok("report")


def test_a_flapping_link_and_a_lemon(tmp_path):
    history = History()
    for number in range(30):
        history.declare(f"n{number}", "node")
    history.add(
        0, "link.declared", resource="cable", medium="infiniband", **{"from": "n1", "to": "n2"}
    )
    for hour in range(6):
        history.fault("n7", hour, hour + 0.5)
        history.fault("cable", hour, hour + 0.01, severity="degraded")
    figures = loaded(tmp_path, history).json("report", "reliability")["reliability"]
    assert [picked(row, "node failures is_lemon") for row in figures["lemons"]] == [["n7", 6, True]]
    assert [picked(row, "link downs seconds_down") for row in figures["flapping_links"]] == [
        ["cable", 6, 216]
    ]


def test_the_hit_ratio_is_by_token_and_write_back_is_timed(tmp_path):
    history = History()
    history.declare("pool", "pool")
    history.add(0, "kv.written", holder="g", blocks=[1], tier="gpu", model="m", bytes=10)
    history.add(1, "kv.written", holder="pool", blocks=[1], tier="pool", bytes=10)
    history.add(1, "kv.read", holder="g", tokens=10, hit_tokens=0)
    history.add(1, "kv.read", holder="g", tokens=990, hit_tokens=980)
    history.add(2, "kv.evicted", holder="g", blocks=[1], tier="gpu")
    figures = loaded(tmp_path, history).json("report", "kv")["kv"]
    assert figures["hits"]["hit_ratio"] == 0.98
    assert [picked(row, "model hit_ratio") for row in figures["models"]] == [["m", 0.98]]
    assert picked(figures["write_back"], "blocks mean_seconds") == [1, 3600]
    assert {row["tier"]: row["block_hours"] for row in figures["residency"]} == {
        "gpu": 2,
        "pool": 1,
    }
    assert {row["tier"]: row["evicted"] for row in figures["churn"]} == {"gpu": 1, "pool": 0}


def test_other_cache_sizes_match_a_plain_lru_cache(tmp_path):
    chance, history = random.Random(5), History()
    reads = [chance.sample(range(40), chance.randint(1, 5)) for _ in range(300)]
    for blocks in reads:
        history.add(0, "kv.read", holder="g", blocks=blocks, tokens=16 * len(blocks), hit_tokens=0)

    def replayed(size):
        cache, hits, evictions = OrderedDict(), 0, 0
        for blocks in reads:
            is_unbroken = True
            for block in blocks:
                is_unbroken &= cache.pop(block, False)
                hits += is_unbroken
                cache[block] = True
                if len(cache) > size:
                    cache.popitem(last=False)
                    evictions += 1
        return [size, hits, 16 * hits, evictions]

    rows = part(
        loaded(tmp_path, history), "kv.cache_sizes", "--cache-blocks", 7, "--cache-blocks", 25
    )
    assert [picked(row, "cache_blocks hit_blocks hit_tokens evictions") for row in rows[:2]] == [
        replayed(7),
        replayed(25),
    ]


@needs_shared
class TestPublicTraces:
    def test_alibaba(self, tmp_path):
        (home := Home(tmp_path)).load(TRACES / "alibaba-gpu-v2023")
        assert part(home, "capacity.gpu_hours")["held_gpu_seconds"] == approx(
            185_294_426.970, abs=1e-4
        )
        assert part(home, "capacity.demand")["peak_gpus"] == 65.59

    @pytest.mark.parametrize(
        ("name", "seconds"), [("cluster02", 445_494_106), ("cluster04", 2_540_458_386)]
    )
    def test_elasticflow(self, tmp_path, name, seconds):
        columns = "allocation=job_id,start=submission_time,duration=duration,gpus=num_gpu"
        (home := Home(tmp_path)).load(
            TRACES / "elasticflow" / f"{name}.csv", "--as", "allocations", "--map", columns
        )
        assert part(home, "capacity.gpu_hours")["held_gpu_seconds"] == seconds

    def test_infinitehbd(self, tmp_path):
        (home := Home(tmp_path)).load(TRACES / "infinitehbd")
        assert picked(part(home, "reliability.repair"), "repaired mean_days") == [
            584,
            approx(5.535, abs=5e-4),
        ]

    def test_mooncake(self, tmp_path):
        (home := Home(tmp_path)).load(TRACES / "mooncake" / "conversation_trace.jsonl")
        figures = home.json("report", "kv", "--cache-blocks", 10_000, "--cache-blocks", 50_000)[
            "kv"
        ]
        assert picked(figures["hits"], "hit_tokens tokens") == [54_098_411, 144_793_823]
        assert [
            picked(row, "cache_blocks hit_blocks evictions") for row in figures["cache_sizes"]
        ] == [
            [10_000, 60_921, 217_579],
            [50_000, 102_290, 136_210],
            [None, 105_710, 0],
        ]
        assert figures["cache_sizes"][-1]["hit_tokens"] == 54_098_411
