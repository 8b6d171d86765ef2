"""A rebuild on two Ray nodes. They share this machine, so it shows the cost and not the gain."""

import os
import statistics
from collections.abc import Iterator
from unittest import mock

from bench import Bench, Row, rate
from rebuilding import rebuild

from support.ray_cluster import two_nodes


def measure(bench: Bench) -> Iterator[Row]:
    workload = bench.workload(5_000_000)
    home, url = bench.folder(), bench.url(workload)
    with two_nodes(store_bytes=1 << 30) as nodes, mock.patch.dict(os.environ, nodes.environment):
        options = {"engine": "ray", "ray_address": nodes.address}
        runs = [rebuild(home, url, **options) for _ in range(bench.runs)]
    cpu = statistics.median(run.cpu_seconds for run in runs) / workload.events * 1e6
    yield Row(
        f"On two Ray nodes of one core, {workload}",
        rate(workload, [run.seconds for run in runs]),
        f"{cpu:.1f} µs of CPU an event in the driver",
    )
