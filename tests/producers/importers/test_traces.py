"""Public traces against figures that separate scripts worked out from the same files."""

import json
from pathlib import Path

import pytest

from support.paths import SHARED
from support.shared import needs_shared

TRACES = SHARED / "traces"
DAY = 86_400
MOONCAKE = TRACES / "mooncake" / "conversation_trace.jsonl"

pytestmark = needs_shared


def peak(home, changes):
    """The highest level after all changes of one instant, and when it is first reached."""
    return home.row(
        f"SELECT sum(sum(change)) OVER (ORDER BY time)::BIGINT AS level, epoch(time) AS time"
        f" FROM ({changes}) WHERE time IS NOT NULL GROUP BY time ORDER BY 1 DESC, 2 LIMIT 1"
    )


def test_alibaba(home):
    report = home.load(TRACES / "alibaba-gpu-v2023")
    assert report["read"] == 1523 + 8152
    assert [Path(path).name for path in report["skipped"]] == ["LICENSE"]
    nodes = "SELECT count(*), sum(gpu_milli)::BIGINT FROM resources WHERE kind = 'node'"
    assert home.row(nodes, at="time:0") == (1523, 6_212_000)
    assert home.value("SELECT count(DISTINCT allocation) FROM allocation_events") == 8152
    assert home.row(
        "SELECT count(*), count(*) FILTER (gpu_milli > 0), count(*) FILTER (gpu_milli % 1000 > 0),"
        " sum(gpu_milli * date_diff('second', from_time, to_time))::BIGINT FROM allocation_history"
    ) == (7255, 6203, 2573, 185_294_426_970)
    held = "SELECT coalesce(sum(gpu_milli), 0)::BIGINT FROM allocations"
    figures = {10_000_000: 29_010, 11_500_000: 26_490, 12_500_000: 42_730, 12_523_649: 65_590}
    assert {time: home.value(held, at=f"time:{time}") for time in figures} == figures
    assert home.value(held) == 0
    assert peak(
        home,
        "SELECT from_time AS time, gpu_milli AS change FROM allocation_history"
        " UNION ALL SELECT to_time, -gpu_milli FROM allocation_history",
    ) == (65_590, 12_523_649)
    assert home.troubles() == []


def test_infinitehbd(home):
    report = home.load(TRACES / "infinitehbd")
    assert [Path(path).name for path in report["skipped"]] == ["LICENSE", "fault_statistics.json"]
    assert home.row(
        "SELECT count(*), count(DISTINCT resource), count(*) FILTER (from_time = to_time),"
        " count(*) FILTER (kind IN ('Parameter Plane Cable', 'NIC')),"
        f" round(avg(epoch(to_time) - epoch(from_time)) / {DAY}, 3) FROM fault_history"
    ) == (584, 231, 14, 70, 5.535)
    down = "SELECT count(DISTINCT resource) FROM faults"
    figures = {50: 11, 100: 23, 200: 8, 300: 4}
    assert {day: home.value(down, at=f"time:{day * DAY}") for day in figures} == figures
    assert home.value(down) == 0
    assert home.value(f"{down} WHERE resource LIKE 'd0aff1b6-%'", at=f"time:{260 * DAY}") == 1
    most_down = home.value(
        "SELECT count(DISTINCT span.resource) FROM fault_history AS start, fault_history AS span"
        " WHERE span.from_time <= start.from_time AND start.from_time < span.to_time"
        " GROUP BY start.fault ORDER BY 1 DESC LIMIT 1"
    )
    assert most_down == 35

    statistics = json.loads((TRACES / "infinitehbd" / "fault_statistics.json").read_text())
    published = {
        (level, kind, message, count)
        for level, kinds in statistics.items()
        if isinstance(kinds, dict)
        for kind, messages in kinds.items()
        if isinstance(messages, dict)
        for message, count in messages.items()
        if message != "ClassTotal"
    }
    counted = home.rows(
        "SELECT attrs['level'], kind, message, count(*) FROM fault_events"
        " WHERE type = 'fault.raised' GROUP BY ALL"
    )
    assert set(counted) == published
    assert home.troubles() == []


def block_counts(home):
    """References, hits and evictions."""
    blocks = dict(home.rows("SELECT type, sum(len(blocks))::BIGINT FROM kv_events GROUP BY type"))
    return blocks["kv.read"], blocks["kv.read"] - blocks["kv.written"], blocks.get("kv.evicted", 0)


def test_mooncake(home):
    home.load(MOONCAKE)
    assert home.row(
        "SELECT count(*), sum(hit_tokens)::BIGINT, sum(tokens)::BIGINT FROM kv_reads"
    ) == (12_031, 54_098_411, 144_793_823)
    assert block_counts(home) == (288_500, 105_710, 0)
    resident = "SELECT count(*) FROM kv_blocks"
    figures = {600: 35_010, 1800: 96_569, 3000: 155_447}
    assert {time: home.value(resident, at=f"time:{time}") for time in figures} == figures
    assert home.row("SELECT count(*), max(copies) FROM kv_blocks") == (182_790, 1)
    assert home.troubles() == []


@pytest.mark.parametrize(
    ("size", "hits", "evictions"), [(10_000, 60_921, 217_579), (50_000, 102_290, 136_210)]
)
def test_mooncake_with_a_bounded_cache(home, size, hits, evictions):
    home.load(MOONCAKE, "--cache-blocks", size)
    assert block_counts(home) == (288_500, hits, evictions)
    assert home.value("SELECT sum(ceil(hit_tokens / 512))::BIGINT FROM kv_reads") == hits
    assert home.row("SELECT count(*), max(copies) FROM kv_blocks") == (size, 1)
    assert home.troubles() == []


@pytest.mark.parametrize(
    ("name", "hosts", "events", "highest_clock"),
    [
        ("simple-reliable-broadcast", 3, 39, 17),
        ("voldemort", 20, 864, 792),
        ("chord", 8, 1235, 880),
    ],
)
def test_shiviz(home, name, hosts, events, highest_clock):
    report = home.load(TRACES / "shiviz" / f"{name}.log")
    assert (report["added"], report["not_understood"], report["warnings"]) == (events, 0, [])
    figures = home.row("SELECT count(DISTINCT source), count(*), max(clock) FROM events")
    assert figures == (hosts, events, highest_clock)
    assert home.troubles() == []


@pytest.mark.parametrize("half", [0, 1])
def test_half_of_a_vector_clock_log_and_then_all_of_it(home, half):
    path = TRACES / "shiviz" / "chord.log"
    lines = path.read_text().splitlines(keepends=True)
    home.load(home.file("".join([lines[:1235], lines[1235:]][half])))
    assert home.value("SELECT count(*) FROM gaps") > 0
    home.load(path)
    assert home.value("SELECT count(*) FROM events") == 1235
    assert home.troubles() == []
