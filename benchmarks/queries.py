"""Questions and small increments on 10M events."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bench import FABRICLOG, NO_SLOWER, Bench, Row, against
from measure import run_command, seconds_of, spread
from workload import ROUND_EVENTS, Round, Workload, batches_of

import fabriclog
from fabriclog.producers.clock.stamper import with_columns

STATE_RATIO = 2.5
INCREMENT_SECONDS = 1
KV_QUERY_RATIO = 0.5
QUERY_RATIO = 1.5

_NEW_EVENTS, _LATE_EVENTS = 900, 100
_QUERIES = {
    "allocations": "SELECT tenant, sum(gpu_milli) FROM allocation_history GROUP BY tenant",
    "faults": "SELECT code, count(*) FROM fault_history GROUP BY code",
}
_KV_QUERIES = {
    "live blocks by holder": "SELECT holder, sum(bytes * copies) FROM kv_blocks GROUP BY holder",
    "lifetimes of blocks": "SELECT tier, avg(to_time - from_time) FROM kv_history GROUP BY tier",
}
# The questions after which a store has all the summaries that they use.
_WARM_UP_RUNS = 3


def measure(bench: Bench) -> Iterator[Row]:
    workload = bench.workload(10_000_000)
    home = bench.home(workload)
    run_command(*FABRICLOG, "project", "--no-analysis", "--home", home)
    twin = bench.projected_twin(home)
    yield from _states(bench, workload, home, twin)
    yield from _kv_queries(bench, workload, home, twin)
    shutil.rmtree(twin)
    yield from _beside_kv(bench, workload, home)
    yield from _increments(bench, workload, home)
    bench.discard(workload)


def _states(bench: Bench, workload: Workload, home: Path, twin: Path) -> Iterator[Row]:
    def clock(share: float) -> int:
        return replace(workload, events=int(workload.events * share)).last_clock

    with fabriclog.open(home) as recorder, recorder.at(f"clock:{clock(0.9)}") as state:
        query = "SELECT arg_max(id, clock), max(time) FROM allocation_events"
        [(event, time)] = state.snapshot.rows(query)
    for name, position, target in (
        ("head", "head", STATE_RATIO),
        *((f"clock: at {at:.0%}", f"clock:{clock(at)}", STATE_RATIO) for at in (0.1, 0.5, 0.9)),
        ("time: at 90%", f"time:{time.isoformat()}Z", NO_SLOWER),
        ("past: at 90%", f"past:{event}", NO_SLOWER),
        ("stable", "stable", NO_SLOWER),
    ):
        ask = partial(run_command, *FABRICLOG, "state", "--at", position, "--home")
        shutil.rmtree(home / "store" / "summaries", ignore_errors=True)
        first, *_ = (ask(home) for _ in range(_WARM_UP_RUNS))
        runs, released = bench.beside_the_release(ask, home, twin)
        if len({ran.output.splitlines()[1] for ran in (first, *runs, *released)}) > 1:
            sys.exit(f"the digests at {position} differ")
        ours, theirs = ([ran.seconds for ran in side] for side in (runs, released))
        yield Row(
            f"`state --at`, {name}, {workload}",
            f"{spread(ours, 2)} s, and {first.seconds:.2f} s with no summaries yet",
            *against("the release", ours, theirs, target),
        )


def _kv_queries(bench: Bench, workload: Workload, home: Path, twin: Path) -> Iterator[Row]:
    def ask(query: str, where: Path) -> float:
        with duckdb.connect(where / "state.duckdb", read_only=True) as analyst:
            return seconds_of(lambda: analyst.sql(query).fetchall())

    for name, query in _KV_QUERIES.items():
        ours, theirs = bench.beside_the_release(partial(ask, query), home, twin)
        compared = against("the release", ours, theirs, KV_QUERY_RATIO)
        yield Row(f"Plain DuckDB, {name}, {workload}", f"{spread(ours, 2)} s", *compared)


def _beside_kv(bench: Bench, workload: Workload, home: Path) -> Iterator[Row]:
    def ask(where: Path, query: str) -> None:
        with fabriclog.open(where) as recorder, recorder.at() as state:
            assert state.complete and state.sql(query).num_rows

    # Metrics and progress share their sources with KV, and would leave gaps without it.
    kept = ("topology", "allocations", "faults")
    with fabriclog.open(without := bench.folder(), create=True) as recorder:
        for tables in workload.rounds():
            rest = {topic: table for topic, table in tables.items() if topic in kept}
            recorder.log.append(batches_of(recorder.log, rest))
        recorder.project()
    for name, query in _QUERIES.items():
        pairs = [
            [1000 * seconds_of(ask, where, query) for where in (home, without)]
            for _ in range(5 * bench.runs)
        ]
        ours, alone = zip(*pairs, strict=True)
        ratio = statistics.median(ours) / statistics.median(alone)
        yield Row(
            f"Open and query {name}, {workload}",
            f"{spread(ours)} ms",
            f"{ratio:.2f} x its time with no KV",
            f"{QUERY_RATIO} x",
            ratio <= QUERY_RATIO,
        )


def _increments(bench: Bench, workload: Workload, home: Path) -> Iterator[Row]:
    count = workload.events // ROUND_EVENTS
    rounds = replace(workload, events=10**12).rounds()
    first = recent = next(rounds)
    for number, tables in enumerate(islice(rounds, count - 1), 1):
        # The first round declares the cluster, and has little else at its start.
        first = tables if number == 1 else first
        recent = tables if number <= count - 10 else recent
    stream = (
        _between(tables, start, start + _NEW_EVENTS)
        for tables in rounds
        for start in range(0, ROUND_EVENTS, _NEW_EVENTS)
    )
    with fabriclog.open(home) as recorder:
        for age, old in (("100,000 events", recent), ("the whole log", first)):
            seconds = []
            for run in range(bench.runs):
                late = _between(old, run * _LATE_EVENTS, (run + 1) * _LATE_EVENTS)
                for tables in (next(stream), _as_source(late, f"{age} {run}")):
                    recorder.log.append(batches_of(recorder.log, tables))
                seconds.append(seconds_of(recorder.project))
            yield Row(
                f"1,000 new events, 100 of them late by {age}, on {workload}",
                f"{spread(seconds, 2)} s",
                "",
                f"{INCREMENT_SECONDS} s",
                statistics.median(seconds) < INCREMENT_SECONDS,
            )


def _between(tables: Round, start: int, stop: int) -> Round:
    """A stretch of a round, in replay order."""
    first = min(pc.min(table["clock"]).as_py() for table in tables.values() if len(table))
    inside = (pc.field("clock") >= first + start) & (pc.field("clock") < first + stop)
    return {topic: table.filter(inside) for topic, table in tables.items()}


def _as_source(tables: Round, source: str) -> Round:
    """The same events again, from a source that was away."""
    clocks = np.sort(np.concatenate([table["clock"] for table in tables.values()]))
    return {
        topic: with_columns(
            table,
            source=pa.repeat(source, len(table)),
            epoch=np.ones(len(table), np.int64),
            seq=np.searchsorted(clocks, table["clock"]) + 1,
            prev=pa.nulls(len(table), pa.int64()),
        )
        for topic, table in tables.items()
    }
