"""Durable appends to the embedded log, against `eventsourcing`. Both flush equally often."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import eventsourcing_peer as peer
import pyarrow as pa
from bench import Bench, Row, rate, require_same, speed, views_at
from measure import in_fresh_process
from workload import ROUND_EVENTS, Workload

import fabriclog
from fabriclog.producers.clock.stamper import OWN_FIELDS


def measure(bench: Bench) -> Iterator[Row]:
    compare = partial(_compare, bench)
    yield from compare("A call for each event", _by_call, 1000, 300_000, 1, target=8)
    yield from compare("A call for each event", _by_call, 1, 3000, 1)
    yield from compare("Batch call", _by_batch, ROUND_EVENTS, 1_000_000, 1, target=40)
    yield from compare("Batch call", _by_batch, ROUND_EVENTS, 300_000, 16)


def _compare(
    bench: Bench, name: str, ours: Any, every: int, events: int, blocks: int, target: int = 0
) -> Iterator[Row]:
    workload = bench.workload(events, blocks)
    prefix = bench.workload(min(events, 60_000), blocks)
    seconds, theirs = [], []
    for _ in range(bench.runs):
        seconds.append(in_fresh_process(ours, bench.folder(), workload, every)[0])
        elapsed, views = in_fresh_process(_by_peer, bench.folder(), prefix, every)[0]
        theirs.append(elapsed)
    ours(home := bench.folder(), prefix, every)
    require_same(views_at(home), views, "eventsourcing")
    ratio = speed(workload, seconds) / speed(prefix, theirs)
    work = f"{name}, flushed every {every:,}, {workload}"
    yield Row(work, rate(workload, seconds))
    verdict = (f"{target} x", ratio >= target) if target else ()
    yield Row(f"eventsourcing, {prefix}", rate(prefix, theirs), f"ours {ratio:.1f} x", *verdict)


def unstamped(workload: Workload) -> list[pa.Table]:
    """The rounds as a host would hand them to a producer."""
    return [table.drop_columns(list(OWN_FIELDS)) for table in workload.in_replay_order()]


def clocks_known(ids: list[str]) -> dict[str, int]:
    """The workload cites other sources, whose clocks a host would have from their tokens."""
    return dict.fromkeys(ids, 1)


def _by_call(home: Path, workload: Workload, every: int) -> float:
    events = [_given(row) for table in unstamped(workload) for row in table.to_pylist()]
    with fabriclog.producer("bench", home=home, clock_of=clocks_known) as producer:
        started = time.perf_counter()
        for first in range(0, len(events), every):
            for event in events[first : first + every]:
                producer.emit(event)
            producer.flush()
        return time.perf_counter() - started


def _by_batch(home: Path, workload: Workload, every: int) -> float:
    events = pa.concat_tables(unstamped(workload), promote_options="default")
    with fabriclog.producer("bench", home=home, clock_of=clocks_known) as producer:
        started = time.perf_counter()
        for first in range(0, len(events), every):
            producer.emit_batch(events.slice(first, every))
            producer.flush()
        return time.perf_counter() - started


def _by_peer(folder: Path, workload: Workload, every: int) -> tuple[float, dict]:
    events = [row for table in workload.in_replay_order() for row in table.to_pylist()]
    commits = [events[first : first + every] for first in range(0, len(events), every)]
    started = time.perf_counter()
    ids = peer.load(folder, commits, tuned=False)
    return time.perf_counter() - started, peer.rebuild(folder, ids, peer.AS_IT_COMES).views


def _given(row: dict[str, Any]) -> dict[str, Any]:
    defaults = [name for name in ("attrs", "causes", "inferred") if not row[name]]
    return {
        name: value for name, value in row.items() if value is not None and name not in defaults
    }
