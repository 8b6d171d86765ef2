"""Durable appends to the embedded log, against the release and `eventsourcing`.

All three flush equally often.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import eventsourcing_peer as peer
import pyarrow as pa
from bench import NO_SLOWER, Bench, Row, against, rate, require_same, speed, views_at
from measure import in_fresh_process
from workload import ROUND_EVENTS, Workload

import fabriclog
from fabriclog.schemas.model import STAMP_FIELDS

_PEER_EVENTS = 20_000

Appender = Callable[[Path, Path, int], float]


def measure(bench: Bench) -> Iterator[Row]:
    compare = partial(_compare, bench)
    yield from compare("A call for each event", _by_call, 1000, 300_000, 1, 2.2, peer_target=8)
    yield from compare("A call for each event", _by_call, 1, 1000, 1)
    yield from compare("Batch call", _by_batch, ROUND_EVENTS, 500_000, 1)
    yield from compare("Batch call", _by_batch, ROUND_EVENTS, 300_000, 16)


def _compare(
    bench: Bench,
    name: str,
    append: Appender,
    every: int,
    events: int,
    blocks: int,
    target: float = NO_SLOWER,
    peer_target: int = 0,
) -> Iterator[Row]:
    workload = bench.workload(events, blocks)
    prefix = bench.workload(min(events, _PEER_EVENTS), blocks)
    given = save_unstamped(bench, workload)
    ours, release, theirs = [], [], []
    for _ in range(bench.runs):
        ours.append(in_fresh_process(append, bench.folder(), given, every)[0])
        with bench.on_the_release():
            release.append(in_fresh_process(append, bench.folder(), given, every)[0])
        elapsed, views = in_fresh_process(_by_peer, bench.folder(), prefix, every)[0]
        theirs.append(elapsed)
    append(home := bench.folder(), save_unstamped(bench, prefix), every)
    require_same(views_at(home), views, "eventsourcing")
    work = f"{name}, flushed every {every:,}, {workload}"
    yield Row(work, rate(workload, ours), *against("the release", ours, release, target))
    ratio = speed(workload, ours) / speed(prefix, theirs)
    verdict = (f"{peer_target} x", ratio >= peer_target) if peer_target else ()
    yield Row(f"eventsourcing, {prefix}", rate(prefix, theirs), f"ours is {ratio:.1f} x", *verdict)


def save_unstamped(bench: Bench, workload: Workload) -> Path:
    """A file with the events as a host would hand them to a producer. All sides read the same."""
    rounds = pa.concat_tables(workload.in_replay_order(), promote_options="default")
    return save_table(bench, rounds.drop_columns([*STAMP_FIELDS, "prev"]))


def save_table(bench: Bench, table: pa.Table) -> Path:
    with pa.ipc.new_file(path := bench.folder() / "events.arrow", table.schema) as file:
        file.write_table(table)
    return path


def load_table(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def clocks_known(ids: list[str]) -> dict[str, int]:
    """The workload cites other sources, whose clocks a host would have from their tokens."""
    return dict.fromkeys(ids, 1)


def _by_call(home: Path, given: Path, every: int) -> float:
    events = [_given(row) for rows in load_table(given).to_batches() for row in rows.to_pylist()]
    with fabriclog.producer("bench", home=home, clock_of=clocks_known) as producer:
        started = time.perf_counter()
        for first in range(0, len(events), every):
            for event in events[first : first + every]:
                producer.emit(event)
            producer.flush()
        return time.perf_counter() - started


def _by_batch(home: Path, given: Path, every: int) -> float:
    events = load_table(given)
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
