"""Time a rebuild of all projections from the log, against the `eventsourcing` package."""

import argparse
import json
import platform
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from measure import hardware, in_fresh_process, spread
from workload import Workload

import fabriclog
from fabriclog.log.embedded import LOG_FILE

TARGET_RATIO = 15
TARGET_BYTES = 2_000_000_000


def main() -> None:
    options = _parse_arguments()
    workload = Workload(options.events, options.blocks_per_event, seed=options.seed)
    prefix = replace(workload, events=min(options.peer_events, options.events))
    with tempfile.TemporaryDirectory(prefix="fabriclog-bench-") as scratch:
        kept = options.keep or Path(scratch, "generated")
        _generate(workload, kept)
        _compare(workload, prefix, kept, Path(scratch), options.runs)


def _parse_arguments() -> argparse.Namespace:
    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--events", type=count, default=5_000_000, help="in the log (%(default)s)")
    add("--peer-events", type=count, default=500_000, help="for eventsourcing (%(default)s)")
    add("--runs", type=count, default=1, help="of each rebuild, for a median and a range")
    add("--blocks-per-event", type=count, default=1, help="in each KV event (%(default)s)")
    add("--seed", type=count, default=1, help="of the workload (%(default)s)")
    add("--keep", type=Path, metavar="DIR", help="make the log in this home, or reuse it")
    return parser.parse_args()


def _generate(workload: Workload, home: Path) -> None:
    settings = home / "workload.json"
    if settings.exists() and json.loads(settings.read_text()) == asdict(workload):
        return
    if home.exists() and any(home.iterdir()):
        sys.exit(f"{home} holds something other than this workload: give --keep a new folder")
    _progress(f"appending {workload.events:,} events")
    with fabriclog.open(home, create=True) as recorder:
        workload.append_to(recorder.log)
    settings.write_text(json.dumps(asdict(workload)))


def _compare(workload: Workload, prefix: Workload, kept: Path, scratch: Path, runs: int) -> None:
    # Imported here, so that the process that runs our rebuild does not hold it.
    import peer

    _progress(f"storing the first {prefix.events:,} with eventsourcing")
    home = scratch / "home"
    ids = {
        tuned: peer.load(scratch, _in_replay_order(prefix), tuned=tuned) for tuned in (False, True)
    }

    seconds, peaks = [], []
    peer_runs: dict[str, list[tuple[peer.Rebuilt, int]]] = {way: [] for way in peer.WAYS}
    for run in range(runs):
        _progress(f"run {run + 1} of {runs}")
        # Each run starts from the log alone, with no event store left by an earlier one.
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        for file in kept.glob(f"{LOG_FILE}*"):
            shutil.copy(file, home)
        elapsed, peak = in_fresh_process(_rebuild, home)
        seconds.append(elapsed)
        peaks.append(peak)
        for way, results in peer_runs.items():
            results.append(in_fresh_process(peer.rebuild, scratch, ids[peer.WAYS[way].tuned], way))

    _progress("comparing the states")
    with fabriclog.open(home) as recorder:
        with recorder.at("head") as state:
            if state.events != workload.events or not state.complete:
                sys.exit(f"the rebuilt state has {state.events:,} events, or is incomplete")
            live_blocks = len(state.sql("SELECT block FROM kv_blocks"))
        with recorder.at(f"clock:{prefix.last_clock}") as state:
            ours = {
                view: _count_rows(state.sql(f"SELECT {columns} FROM {view}"))
                for view, columns in peer.VIEW_COLUMNS.items()
            }
    for way, results in peer_runs.items():
        for view, rows in results[-1][0].views.items():
            if Counter(rows) != ours[view]:
                sys.exit(f"{view} differs from what eventsourcing rebuilt {way}")

    rates = [workload.events / elapsed for elapsed in seconds]
    packages = ", ".join(f"{name} {version(name)}" for name in ("duckdb", "eventsourcing"))
    print(f"Machine: {hardware()}; Python {platform.python_version()}, {packages}")
    print(
        f"Workload: {workload.events:,} events from {workload.sources:,} sources, "
        f"{workload.blocks_per_event} block(s) in a KV event, {live_blocks:,} live at the end"
    )
    print(f"fabriclog, all projections and their history, on disk, in {spread(seconds, 1)} s")
    print(_figures(rates, peaks))
    ratios = {}
    for way, results in peer_runs.items():
        peer_rates = [result.stored_events / result.seconds for result, _ in results]
        ratios[way] = statistics.median(rates) / statistics.median(peer_rates)
        print(f"eventsourcing, {prefix.events:,} events, current state in memory, {way}")
        print(f"{_figures(peer_rates, [peak for _, peak in results])}; ratio {ratios[way]:.1f}")
    counts = ", ".join(f"{rows.total():,} {view}" for view, rows in ours.items())
    print(f"The states agree after {prefix.events:,} events: {counts}")
    print(f"Ratio to it as it comes: {ratios[peer.AS_IT_COMES]:.1f} (target: {TARGET_RATIO})")
    print(f"Peak memory: {max(peaks) / 1e9:.2f} GB (target: at most {TARGET_BYTES / 1e9:.0f} GB)")


def _rebuild(home: Path) -> float:
    with fabriclog.open(home) as recorder:
        started = time.perf_counter()
        recorder.project(rebuild=True)
        return time.perf_counter() - started


def _in_replay_order(workload: Workload) -> Iterator[list[dict[str, Any]]]:
    for tables in workload.rounds():
        events = [event for table in tables.values() for event in table.to_pylist()]
        yield sorted(events, key=lambda event: event["clock"])


def _count_rows(table: Any) -> Counter[tuple[Any, ...]]:
    return Counter(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _figures(rates: list[float], peaks: list[int]) -> str:
    return f"  {spread(rates)} events/s; peak memory {spread([peak / 1e6 for peak in peaks])} MB"


def _progress(message: str) -> None:
    print(f"{message}...", file=sys.stderr)


if __name__ == "__main__":
    main()
