"""Follows a steady workload for 30 windows of retention, and sees whether its costs level off."""

import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bench import Bench, Row
from measure import in_fresh_process, resident_bytes
from workload import ROUND_EVENTS, ROUND_SECONDS, Workload, batches_of

import fabriclog
from fabriclog.operations.service.follower import Follower

WINDOWS = 30
TARGET_RATIO = 1.25

_WINDOW_EVENTS = 200_000
_PASSES_IN_A_WINDOW = 4
# One of these is cleared every five rounds, so that the live blocks level off too.
_SOURCES = 20
_COMPARED = (slice(10, 15), slice(25, 30))


class Window(NamedTuple):
    """The costs at the end of one window. Its passes include the pruning."""

    pruned_topics_bytes: int
    home_bytes: int
    resident_bytes: int
    pass_seconds: float


def measure(bench: Bench) -> Iterator[Row]:
    rounds = max(_WINDOW_EVENTS // bench.shrink // ROUND_EVENTS // _PASSES_IN_A_WINDOW, 1)
    windows, _ = in_fresh_process(_follow, bench.folder(), rounds if bench.shrink < 100 else 0)
    events = rounds * _PASSES_IN_A_WINDOW * ROUND_EVENTS
    for field, name, unit, scale in (
        ("pruned_topics_bytes", "Disk of KV, samples and the base", "MB", 1e-6),
        ("home_bytes", "Disk of the whole home, which keeps all other history", "MB", 1e-6),
        ("resident_bytes", "Memory", "MB", 1e-6),
        ("pass_seconds", "A pass", "ms", 1e3),
    ):
        early, late = (
            scale * statistics.mean(getattr(each, field) for each in windows[some] or windows)
            for some in _COMPARED
        )
        verdict = (
            () if field == "home_bytes" else (f"{TARGET_RATIO} x", late <= TARGET_RATIO * early)
        )
        yield Row(
            f"{name}, in windows 26 to 30 of {events:,} events",
            f"{late:,.0f} {unit}",
            f"{late / early:.2f} x that in 11 to 15",
            *verdict,
        )


def _follow(home: Path, rounds_in_a_pass: int) -> list[Window]:
    """With no rounds in a pass, it only tries the steps out."""
    # The grace period would outlast the whole run.
    os.environ["FABRICLOG_GRACE_SECONDS"] = "0"
    count, rounds_in_a_pass = (WINDOWS, rounds_in_a_pass) if rounds_in_a_pass else (2, 1)
    rounds = replace(Workload(sources=_SOURCES), events=10**12).rounds()
    keep = f"{rounds_in_a_pass * _PASSES_IN_A_WINDOW * ROUND_SECONDS:.1f}s"
    windows = []
    with fabriclog.open(home, create=True) as recorder:
        follower = Follower(recorder, keep={"kv": keep, "metrics": keep})
        for _ in range(count):
            seconds = 0.0
            for _ in range(_PASSES_IN_A_WINDOW):
                for tables in islice(rounds, rounds_in_a_pass):
                    recorder.log.append(batches_of(recorder.log, tables))
                started = time.perf_counter()
                follower.step()
                seconds += (time.perf_counter() - started) / _PASSES_IN_A_WINDOW
            windows.append(
                Window(_pruned_bytes(recorder), _bytes(home, "**/*"), resident_bytes(), seconds)
            )
    return windows


def _pruned_bytes(recorder: fabriclog.Recorder) -> int:
    log = recorder.log
    logged = sum(each.values.nbytes for each in log.read(log.start(), log.end(), ["kv", "metrics"]))
    patterns = ("store/data/kv_*", "store/data/metrics_*", "store/data/pruned*", "base/**/*")
    return logged + sum(_bytes(recorder.home, pattern) for pattern in patterns)


def _bytes(home: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in home.glob(pattern) if path.is_file())
