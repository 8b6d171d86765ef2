"""How long an appended event takes to show in `state.duckdb`, while `project --follow` runs."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
from bench import FABRICLOG, Bench, Row
from measure import run_command, spread
from workload import ROUND_EVENTS, Round, batches_of

from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Log

RATE = 50_000
TARGET_RATIO = 1.3
_ROUNDS_IN_A_RUN = 100


def measure(bench: Bench) -> Iterator[Row]:
    typical = []
    for events in (1_000_000, 50_000_000):
        before = bench.workload(events)
        rounds = replace(before, events=10**12).rounds()
        home, count = bench.folder(), max(_ROUNDS_IN_A_RUN // bench.shrink, 2)
        with closing(open_log(home, create=True)) as log:
            for tables in islice(rounds, max(before.events // ROUND_EVENTS, 1)):
                log.append(batches_of(log, tables))
            run_command(*FABRICLOG, "project", "--no-analysis", "--home", home)
            runs = [_follow(home, log, list(islice(rounds, count))) for _ in range(bench.runs)]
        p99s, medians = zip(*runs, strict=True)
        yield Row(
            f"Following {RATE:,} events/s after {before}, to visible in SQL",
            f"p99 {spread(p99s, 1)} s",
            f"median {statistics.median(medians):.1f} s",
        )
        typical.append(statistics.median(p99s))
        shutil.rmtree(home)
    ratio = typical[1] / typical[0]
    verdict = f"{TARGET_RATIO} x", ratio <= TARGET_RATIO
    yield Row("Fifty times the history", f"{ratio:.2f} x the p99", "", *verdict)


def _follow(home: Path, log: Log, rounds: list[Round]) -> tuple[float, float]:
    """Seconds count from when an append was due, so that falling behind shows."""
    appends = [batches_of(log, tables) for tables in rounds]
    totals = sum(log.end().values()) + ROUND_EVENTS * np.arange(1, len(rounds) + 1)
    command = [*FABRICLOG, "project", "--follow", "--home", home]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE) as follower,
        ThreadPoolExecutor(1) as thread,
    ):
        try:
            follower.stderr.readline()
            watching = thread.submit(_watch, home / "state.duckdb", totals[-1], follower)
            due = time.monotonic() + np.arange(len(rounds)) * ROUND_EVENTS / RATE
            for moment, batches in zip(due.tolist(), appends, strict=True):
                time.sleep(max(0, moment - time.monotonic()))
                log.append(batches)
            times, counts = zip(*watching.result(), strict=True)
        finally:
            follower.terminate()
    return tuple(np.percentile(np.array(times)[np.searchsorted(counts, totals)] - due, [99, 50]))


def _watch(catalog: Path, total: int, follower: subprocess.Popen) -> list[tuple[float, int]]:
    """When a plain DuckDB client saw how many events."""
    seen, inode = [(0.0, 0)], None
    while seen[-1][1] < total and follower.poll() is None:
        if inode == (inode := catalog.stat().st_ino):
            time.sleep(0.01)
            continue
        with duckdb.connect(catalog, read_only=True) as client:
            [(count,)] = client.sql("SELECT sum(events) FROM store.frontier").fetchall()
        seen.append((time.monotonic(), count))
    return seen
