"""A rebuild from Kafka, against Quix Streams and Kafka Streams on the same topics."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bench import Bench, Row, Views, gigabytes, rate, require_same, speed, views_at
from measure import run_command
from rebuilding import rebuild
from workload import Workload

from support.kafka import Topics

TARGET_RATIO = 5

_HERE = Path(__file__).resolve().parent
_BUILD = _HERE.parent / "build"


def measure(bench: Bench) -> Iterator[Row]:
    for events, quix_events, blocks in ((5_000_000, 400_000, 1), (600_000, 100_000, 16)):
        workload, prefix = bench.workload(events, blocks), bench.workload(quix_events, blocks)
        home, url = bench.folder(), bench.url(workload)
        runs = bench.repeat(rebuild, home, url)
        seconds = [run.seconds for run in runs]
        cpu = sum(run.cpu_seconds for run in runs) / len(runs) / workload.events * 1e6
        cost = f"{cpu:.1f} µs of CPU an event, {gigabytes(run.peak_bytes for run in runs)}"
        yield Row(f"Rebuild from Kafka, {workload}", rate(workload, seconds), cost)
        for name, command, size in (
            ("Quix Streams", _quix(), prefix),
            ("Kafka Streams", _kafka_streams(), workload),
        ):
            ours = views_at(home, f"clock:{size.last_clock}", url)
            times = bench.repeat(_run_peer, bench, name, command, size, ours)
            ratio = speed(workload, seconds) / speed(size, times)
            row = Row(f"{name}, {size}", rate(size, times), f"ours {ratio:.1f} x")
            if size is prefix and blocks == 1:
                row = row._replace(target=f"{TARGET_RATIO} x", is_met=ratio >= TARGET_RATIO)
            yield row


def _run_peer(bench: Bench, name: str, command: list, workload: Workload, ours: Views) -> float:
    """A peer prints its seconds from the first record to the last, and leaves its state's rows."""
    topics, folder = Topics(bench.url(workload)), bench.folder()
    # The workload uses no newer field, so it is written with the first schemas.
    schemas = _HERE.parent / "schemas" / "avro" / "released"
    ran = run_command(*command, topics.brokers, topics.prefix, schemas, folder, workload.events)
    views = defaultdict(list)
    with (folder / "rows.jsonl").open() as lines:
        for view, *row in map(json.loads, lines):
            views[view].append(row)
    require_same(ours, views, name)
    return float(ran.output.split()[-1])


@cache
def _quix() -> list:
    """It pins an older confluent-kafka, and so gets an environment of its own."""
    environment = _BUILD / "quix"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pins = _HERE / "quix" / "requirements.txt"
    subprocess.run([environment / "bin" / "pip", "install", "-qq", "-r", pins], check=True)
    return [environment / "bin" / "python", _HERE / "quix" / "cluster_state.py"]


@cache
def _kafka_streams() -> list:
    source, listing = _HERE / "kafka-streams", _BUILD / "kafka-streams.classpath"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
    run_command("mvn", "-B", "-q", "-f", source, goal, f"-Dmdep.outputFile={listing}")
    options = ["-Xmx4g", "-XX:+UseParallelGC", "-cp", listing.read_text()]
    return ["java", *options, source / "ClusterState.java"]
