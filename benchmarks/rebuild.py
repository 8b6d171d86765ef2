"""A rebuild of all projections from the embedded log, against the release and `eventsourcing`."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import eventsourcing_peer as peer
from bench import Bench, Row, against, gigabytes, rate, require_same, speed, views_at
from measure import in_fresh_process
from rebuilding import rebuild
from workload import Workload

TARGET_RATIO = 30
TARGETS_BY_BLOCKS = {1: 1.6, 16: 2.5}


def measure(bench: Bench) -> Iterator[Row]:
    for events, peer_events, blocks in ((5_000_000, 200_000, 1), (600_000, 100_000, 16)):
        workload = bench.workload(events, blocks)
        yield from _compare(bench, workload, bench.workload(peer_events, blocks))
        bench.discard(workload)


def _compare(bench: Bench, workload: Workload, prefix: Workload) -> Iterator[Row]:
    home, folder = bench.home(workload), bench.folder()
    runs, released = bench.beside_the_release(rebuild, home, twin := bench.twin(home))
    shutil.rmtree(twin)
    seconds = [run.seconds for run in runs]
    memory = gigabytes(run.peak_bytes for run in runs)
    live = f"{views_at(home)['kv_blocks'].total():,} live blocks"
    theirs, target = [run.seconds for run in released], TARGETS_BY_BLOCKS[workload.blocks_per_event]
    work = f"Rebuild, {workload}, {live}, {memory}"
    yield Row(work, rate(workload, seconds), *against("the release", seconds, theirs, target))

    ours = views_at(home, f"clock:{prefix.last_clock}")
    ids = {tuned: _load(folder, prefix, tuned) for tuned in (False, True)}
    for way, (_, tuned) in peer.WAYS.items():
        results = bench.repeat(in_fresh_process, peer.rebuild, folder, ids[tuned], way)
        require_same(ours, results[-1][0].views, f"eventsourcing, {way}")
        # The events that create its aggregates count in its favour.
        times = [each.seconds * prefix.events / each.stored_events for each, _ in results]
        ratio = speed(workload, seconds) / speed(prefix, times)
        row = Row(f"eventsourcing {way}, {prefix}", rate(prefix, times), f"ours {ratio:.1f} x")
        if way == peer.AS_IT_COMES and workload.blocks_per_event == 1:
            row = row._replace(target=f"{TARGET_RATIO} x", is_met=ratio >= TARGET_RATIO)
        yield row


def _load(folder: Path, workload: Workload, tuned: bool) -> list:
    return peer.load(folder, (each.to_pylist() for each in workload.in_replay_order()), tuned=tuned)
