"""Times one rebuild in a process of its own, from the log alone."""

import shutil
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from measure import in_fresh_process

import fabriclog


class Rebuilt(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def rebuild(home: Path, url: str | None = None, **options: Any) -> Rebuilt:
    shutil.rmtree(home / "store", ignore_errors=True)
    times, peak_bytes = in_fresh_process(_rebuild, home, url, options)
    in_fresh_process(_require_whole, home, url)
    return Rebuilt(*times, peak_bytes)


def _require_whole(home: Path, url: str | None) -> None:
    with fabriclog.open(home, url) as recorder, recorder.at() as state:
        if not state.complete or state.events != sum(recorder.log.end().values()):
            sys.exit(f"the rebuilt state has {state.events:,} events: {state.coverage.notes}")


def _rebuild(home: Path, url: str | None, options: dict[str, Any]) -> tuple[float, float]:
    with fabriclog.open(home, url) as recorder:
        started, cpu = time.perf_counter(), time.process_time()
        recorder.project(rebuild=True, **options)
        return time.perf_counter() - started, time.process_time() - cpu
