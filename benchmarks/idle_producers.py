"""What a producer with nothing to write costs on Kafka: its host, and the broker."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import NamedTuple

from bench import Bench, Row
from measure import cpu_seconds, in_fresh_process, seconds_of

import fabriclog

TARGET_RATIO = 10
_PRODUCERS, _SECONDS, _DAY = 10, 60, 86_400


class Idled(NamedTuple):
    """For each producer. The CPU seconds are those of a day."""

    own_cpu: float
    broker_cpu: float
    threads: float
    first_call_ms: float


def measure(bench: Bench) -> Iterator[Row]:
    seconds = max(_SECONDS / bench.shrink, 3)
    broker = int((bench.broker.folder / "node-1" / "pid").read_text())
    for cluster, is_busy in (("a quiet cluster", False), ("one that makes rounds", True)):
        sides = []
        for side in (ExitStack, bench.on_the_release):
            url, home, stop = bench.new_url(), bench.folder(), Event()
            with side(), ThreadPoolExecutor(1) as thread:
                if is_busy:
                    thread.submit(_keep_writing, home, url, stop)
                try:
                    sides.append(in_fresh_process(_idle, home, url, broker, seconds)[0])
                finally:
                    stop.set()
        ours, theirs = sides
        ratio = theirs.own_cpu / ours.own_cpu
        yield Row(
            f"An idle producer in {cluster}",
            _describe(ours),
            f"the release {_describe(theirs)}: {ratio:.1f} x our CPU",
            f"{TARGET_RATIO} x",
            ratio >= TARGET_RATIO,
        )


def _describe(idled: Idled) -> str:
    return (
        f"{idled.own_cpu:,.0f} CPU s a day and {idled.broker_cpu:,.0f} of the broker's, "
        f"{idled.threads:.0f} threads, next call {idled.first_call_ms:.1f} ms"
    )


def _keep_writing(home: Path, url: str, stop: Event) -> None:
    with fabriclog.producer("busy", home=home, log=url) as producer:
        while not stop.wait(0.05):
            producer.note("busy")


def _idle(home: Path, url: str, broker: int, seconds: float) -> Idled:
    def broker_share(length: float) -> float:
        before = cpu_seconds(broker)
        time.sleep(length)
        return (cpu_seconds(broker) - before) / length

    with ExitStack() as stack:
        with fabriclog.producer("first", home=home, log=url) as first:
            first.note("the topics exist, and the libraries have their threads")
        time.sleep(seconds / 4)
        alone, threads = broker_share(seconds / 2), _threads()
        producers = [
            stack.enter_context(fabriclog.producer(f"idle-{number}", home=home, log=url))
            for number in range(_PRODUCERS)
        ]
        for producer in producers:
            producer.note("hello")
        time.sleep(max(seconds / 6, 3))
        cpu, with_them = time.process_time(), broker_share(seconds)
        own, threads = (time.process_time() - cpu) / seconds, _threads() - threads
        calls = sorted(seconds_of(producer.note, "awake") for producer in producers)
    shares = (each * _DAY / _PRODUCERS for each in (own, max(with_them - alone, 0)))
    return Idled(*shares, threads / _PRODUCERS, 1000 * calls[len(calls) // 2])


def _threads() -> int:
    return len(list(Path(f"/proc/{os.getpid()}/task").iterdir()))
