"""What each format's records become."""

import json
import random

import pytest

from support.importing import PODS_HEADER, faults, requests

NOTES = "SELECT id, clock, causes, message FROM control_events ORDER BY clock, id"
PING_PONG = [
    ("a", {"a": 1}, "Sending ping"),
    ("b", {"b": 1, "a": 0}, "Starting"),
    ("b", {"a": 1, "b": 2}, "Received ping"),
    ("c", {"a": 1, "b": 2, "c": 1}, 'Received news {"hops": 2}'),
]
PING_PONG_NOTES = [
    ("a/1#1", 1, [], "Sending ping"),
    ("b/1#1", 1, [], "Starting"),
    ("b/1#2", 2, ["a/1#1"], "Received ping"),
    ("c/1#1", 3, ["b/1#2"], 'Received news {"hops": 2}'),
]


def vector_log(events, layout="{host} {clock}\n{text}\n"):
    return "".join(
        layout.format(host=host, clock=json.dumps(clock), text=text) for host, clock, text in events
    )


def test_alibaba_nodes_and_pods(home):
    nodes = "sn,cpu_milli,memory_mib,gpu,model\nn1,96000,2,8,V100\nn2,32000,1,0,\n"
    pods = (
        "shared,500,1,1,460,,LS,Running,10,90,20\n"
        "big,8000,2,4,1000,V100,LS,Running,15,,15\n"
        "stuck,100,1,8,1000,,BE,Pending,16,30,nan\n"
    )
    home.load(home.file(nodes), home.file(PODS_HEADER + pods))
    assert home.rows(
        "SELECT resource, kind, gpu_milli, cpu_milli, bytes FROM resources ORDER BY 1", at="time:0"
    ) == [("n1", "node", 8000, 96000, 2 << 20), ("n2", "node", 0, 32000, 1 << 20)]
    held = "SELECT allocation, resource, gpu_milli, cpu_milli, bytes FROM allocations ORDER BY 1"
    big, shared = ("big", None, 4000, 8000, 2 << 20), ("shared", None, 460, 500, 1 << 20)
    assert [home.rows(held, at=f"time:{t}") for t in (19, 20, 90)] == [[big], [big, shared], [big]]
    assert home.rows(
        "SELECT type, reason FROM allocation_events WHERE allocation = 'stuck' ORDER BY seq"
    ) == [("allocation.requested", None), ("allocation.released", "Pending")]
    assert home.troubles() == []


def test_pods_with_no_times_only_wait_and_another_list_is_noticed(home):
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"
    report = home.load(home.file(header + "p,1,1,1,500\n"), "--observed-at", 60)
    assert "never granted" in report["warnings"][0]
    assert home.rows("SELECT type, epoch(time) FROM allocation_events") == [
        ("allocation.requested", 60)
    ]
    report = home.load(home.file(PODS_HEADER + "p,9,9,8,1000,,LS,Running,0,5,0\n"))
    assert "have the name of another pod" in report["warnings"][0]


def test_a_fault_end_closes_the_oldest_open_fault_of_its_kind(home):
    trace = faults(
        ("n1", 1, "start", "GPU"),
        ("n1", 2, "start", "GPU"),
        ("n1", 2.5, "start", "NIC"),
        ("n1", 3, "end", "gpu "),
        ("n2", 4, "start", "NIC"),
        ("n2", 4, "end", "NIC"),
        ("n3", 5, "end", "NIC"),
        ("n3", 5, "start", "NIC"),
    )
    home.load(home.file(trace))
    assert home.rows(
        "SELECT resource, kind, epoch(from_time) / 86400, epoch(to_time) / 86400"
        " FROM fault_history ORDER BY from_clock"
    ) == [
        ("n1", "GPU", 1, 3),
        ("n1", "GPU", 2, None),
        ("n1", "NIC", 2.5, None),
        ("n2", "NIC", 4, 4),
        ("n3", "NIC", 5, None),
    ]
    assert home.troubles() == ["unmatched_clear"]


@pytest.mark.parametrize("parts", ["ab", "ba", "bw", "wb", "aw"])
def test_faults_in_parts_are_open_at_the_same_times(home, parts):
    first = [("n", 1, "start", "GPU"), ("m", 2, "start", "NIC")]
    second = [("m", 2, "end", "NIC"), *(("n", *at, "GPU") for at in [(3, "start"), (4, "end")])]
    second.append(("n", 5, "end", "GPU"))
    for part in parts:
        home.load(home.file(faults(*{"a": first, "b": second, "w": first + second}[part])))
    count = "SELECT count(*) FROM faults"
    assert [home.value(count, at=f"time:{day * 86400}") for day in range(1, 6)] == [1, 1, 2, 1, 0]
    cited = home.value(
        "SELECT count(*) FROM fault_events AS cleared JOIN fault_events AS raised USING (fault)"
        " WHERE cleared.causes = [raised.id]"
    )
    assert cited == 3


def test_a_request_hits_its_leading_run_and_writes_what_is_missing(home):
    home.load(home.file(requests((0, [1, 2]), (0, [1, 2]), (5, [1, 3, 2, 3, 2**64 - 1]))))
    assert home.rows(
        "SELECT type, len(blocks), tokens, hit_tokens FROM kv_events ORDER BY seq"
    ) == [
        ("kv.read", 2, 1000, 0),
        ("kv.written", 2, None, None),
        ("kv.read", 2, 1000, 1000),
        ("kv.read", 5, 2536, 512),
        ("kv.written", 2, None, None),
    ]
    assert home.rows("SELECT block::VARCHAR, copies FROM kv_blocks ORDER BY block") == [
        (str(block), 1) for block in (1, 2, 3, 2**64 - 1)
    ]


@pytest.mark.parametrize(("size", "parts"), [(1, "w"), (3, "ab"), (8, "ba"), (4, "bw")])
def test_a_bounded_cache_agrees_with_a_plain_list_in_any_order_of_imports(home, size, parts):
    draw = random.Random(size)
    trace = [(n // 4, draw.choices(range(12), k=draw.randint(1, 7))) for n in range(40)]
    cache, hit_tokens, evictions = [], [], 0
    for _, blocks in trace:
        run = next((i for i, block in enumerate(blocks) if block not in cache), len(blocks))
        hit_tokens.append(min(512 * run, 512 * len(blocks) - 24))
        for block in blocks:
            cache = [*(other for other in cache if other != block), block]
            evictions += len(cache) > size
            cache = cache[-size:]

    # Only a file's own order can say which part of a split instant came first.
    split = 20 if parts == "ba" else 22
    for part in parts:
        chosen = {"a": trace[:split], "b": trace[split:], "w": trace}[part]
        home.load(home.file(requests(*chosen)), "--cache-blocks", size, "--holder", "pool")
    assert home.rows("SELECT block::INT, copies FROM kv_blocks ORDER BY 1") == [
        (block, 1) for block in sorted(cache)
    ]
    assert home.row(
        "SELECT list(hit_tokens ORDER BY clock) FILTER (type = 'kv.read'),"
        " sum(len(blocks)) FILTER (type = 'kv.evicted')::INT FROM kv_events WHERE effective"
    ) == (hit_tokens, evictions)
    assert home.value("SELECT max(copies) FROM kv_history") == 1
    assert home.troubles() == []


def test_earlier_requests_replace_an_import_until_they_are_voided(home):
    [later] = home.load(home.file(requests((5, [1, 2]))))["epochs"]
    report = home.load(home.file(requests((0, [1]))))
    assert f"replaces {later} and voids it" in report["warnings"][0]
    hits = "SELECT hit_tokens FROM kv_reads ORDER BY 1"
    assert home.rows(hits) == [(0,), (512,)]
    home.ok("void", *report["epochs"])
    assert home.rows(hits) == [(0,)]


def test_cache_sizes_and_traces_keep_to_their_own_holders(home):
    one = home.file(requests((0, [0, 1]), (9, [0, 2])))
    other = home.file(requests((1, [0, 1, 2]), (8, [3])))
    home.load(one)
    home.load(one, "--cache-blocks", 2)
    assert "another trace: import it with its own --holder" in home.refusal(other)
    home.load(other, "--holder", "tools")
    assert "without --cache-blocks" in home.refusal(other, "--holder", "tools", "--cache-blocks", 2)
    assert home.rows("SELECT holder, count(*) FROM kv_blocks GROUP BY 1 ORDER BY 1") == [
        ("mooncake", 3),
        ("mooncake-lru-2", 2),
        ("tools", 4),
    ]


@pytest.mark.parametrize(
    "text",
    [
        vector_log(PING_PONG),
        vector_log(PING_PONG[::-1], "{text}\n{host} {clock}  \n\n"),
        vector_log(PING_PONG, "{host} {clock} {text}\n"),
        "$ cat run.log\n" + vector_log(PING_PONG),
        "\n\n" + vector_log(PING_PONG, "{text}\n{host} {clock}\n"),
        "(?<host>\\S*) (?<clock>{.*})\\n(?<event>.*)\n\n" + vector_log(PING_PONG),
        "(?<pid>\\d+) (?<event>.*) @(?<host>\\w+)=(?<clock>{.*})\n\n"
        + vector_log(PING_PONG, "77 {text} @{host}={clock}\n"),
    ],
    ids=["after", "before", "same line", "prompt", "default pattern", "pattern", "own pattern"],
)
def test_vector_clock_logs_in_every_layout(home, text):
    home.load(home.file(text))
    assert home.rows(NOTES) == PING_PONG_NOTES
    assert home.row("SELECT count(*), bool_or(inferred) FROM events") == (4, False)


def test_a_host_may_end_an_actor_path(home):
    home.load(home.file(vector_log(PING_PONG, "[INFO] [akka://Game/user/{host}] {clock} {text}\n")))
    assert [row[:3] for row in home.rows(NOTES)] == [row[:3] for row in PING_PONG_NOTES]


def test_a_missing_past_is_a_gap_until_it_comes(home):
    home.load(home.file(vector_log(PING_PONG[3:])))
    assert home.value("SELECT count(*) FROM gaps") > 0
    report = home.load(*(home.file(vector_log([event])) for event in PING_PONG))
    assert (report["added"], report["already_had"]) == (3, 1)
    assert home.troubles() == []


def test_another_run_or_a_voided_one_needs_another_epoch(home):
    first = home.file(vector_log(PING_PONG))
    second = home.file(vector_log([("a", {"a": 1}, "Crashing")]))
    assert "import each run by itself" in home.refusal(first, second)
    home.load(first)
    assert "same host names: import it with --epoch 2" in home.refusal(second)
    assert home.load(second, "--epoch", 2)["epochs"] == ["a/2"]
    home.ok("void", "b/1")
    assert "b/1 was voided, and is never used again: import it with --epoch 3" in home.refusal(
        first
    )
    assert home.load(first, "--epoch", 3)["added"] == 4


def test_runs_in_one_file_get_an_epoch_each(home):
    run = vector_log(PING_PONG[:3])
    report = home.load(home.file(f"=== one ===\n{run}=== two ===\n{run}"))
    assert (report["epochs"], report["not_understood"]) == (["a/1", "a/2", "b/1", "b/2"], 0)
    assert home.troubles() == []
