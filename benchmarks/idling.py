"""What `project --follow` costs while the cluster writes nothing but heartbeats."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench import FABRICLOG, Bench, Row
from measure import cpu_seconds, in_fresh_process, run_command

import fabriclog

HEARTBEATS_A_MINUTE = 40
_SECONDS = 60


def measure(bench: Bench) -> Iterator[Row]:
    workload, seconds = bench.workload(1_000_000), max(_SECONDS / bench.shrink, 3)
    for log, new_url in (("the embedded log", lambda: None), ("Kafka", bench.new_url)):
        sides = []
        for side in (ExitStack, bench.on_the_release):
            home, url = bench.folder(), new_url()
            with fabriclog.open(home, url, create=True) as recorder:
                workload.append_to(recorder.log)
            with side():
                (share, growth), _ = in_fresh_process(_idle, home, url, seconds)
            sides.append(f"{share:.1%} of a core, {growth / 1e6:.1f} MB a minute")
        work = f"Following {HEARTBEATS_A_MINUTE} heartbeats a minute on {log}, after {workload}"
        yield Row(work, sides[0], f"the release {sides[1]}")


def _idle(home: Path, url: str | None, seconds: float) -> tuple[float, float]:
    """The follower's share of a core, and how many bytes a minute its store grows by."""
    command = [
        *FABRICLOG,
        "project",
        "--no-analysis",
        "--home",
        home,
        *(("--log", url) if url else ()),
    ]
    run_command(*command)
    pause = 60 / HEARTBEATS_A_MINUTE
    with (
        fabriclog.producer("idle", home=home, log=url, heartbeat_seconds=pause) as producer,
        subprocess.Popen([*command, "--follow"], stderr=subprocess.PIPE) as follower,
    ):
        try:
            producer.note("hello")
            follower.stderr.readline()
            time.sleep(3)
            cpu, size = cpu_seconds(follower.pid), _store_bytes(home)
            time.sleep(seconds)
            return (cpu_seconds(follower.pid) - cpu) / seconds, (
                _store_bytes(home) - size
            ) * 60 / seconds
        finally:
            follower.terminate()


def _store_bytes(home: Path) -> int:
    return sum(path.stat().st_size for path in home.glob("store/*/[!d]*"))
