"""What ten times the events cost in a rebuild's time and memory."""

import statistics
from collections.abc import Iterator

from bench import Bench, Row, gigabytes, rate
from rebuilding import rebuild

TARGET_RATIO = 12
TARGET_BYTES = 2_000_000_000


def measure(bench: Bench) -> Iterator[Row]:
    medians = []
    for workload in (bench.workload(10_000_000), large := bench.workload(100_000_000)):
        home = bench.home(workload)
        runs = bench.repeat(rebuild, home)
        seconds, peak = [run.seconds for run in runs], max(run.peak_bytes for run in runs)
        medians.append(statistics.median(seconds))
        log, store = (
            sum(file.stat().st_size for file in home.glob(pattern)) / workload.events
            for pattern in ("log.sqlite", "store/data/*")
        )
        costs = f"{gigabytes([peak])}; an event has {log:.0f} B of log and {store:.0f} B of store"
        work = f"Rebuild, {workload}"
        yield Row(work, rate(workload, seconds), costs, "2 GB", peak < TARGET_BYTES)
    bench.discard(large)
    ratio = medians[1] / medians[0]
    verdict = f"{TARGET_RATIO} x", ratio <= TARGET_RATIO
    yield Row("Ten times the events", f"{ratio:.1f} x the time", "", *verdict)
