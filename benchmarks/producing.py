"""Producing to a real broker, a record for each event, against a bare confluent-kafka loop."""

import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from appending import clocks_known, load_table, save_table, save_unstamped
from bench import NO_SLOWER, Bench, Row, against, rate, speed
from confluent_kafka import Producer
from measure import in_fresh_process, spread
from workload import ROUND_EVENTS, Workload

import fabriclog
from fabriclog.log.kafka.log import KafkaLog
from fabriclog.log.kafka.settings import parse_settings
from fabriclog.log.protocol import Batch
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.model import KEY_FIELDS
from support.kafka import Topics

TARGET_SHARE = 0.8
TARGET_RATE = 200_000
TARGET_MS = 45
TARGET_TIMES_BARE = 1.5
_EVENTS_IN_A_CALL = 2000
_SCHEDULE_SECONDS = 5
# One that keeps up has its last event acknowledged this soon after it was due.
_BEHIND_MS = 100

Records = list[tuple[str, list[bytes], list[bytes]]]
"""Each topic with its values and keys."""


class Waits(NamedTuple):
    """Milliseconds from when a call was due to its acknowledgement, so that falling behind shows."""

    p99: float
    median: float
    last: float


def measure(bench: Bench) -> Iterator[Row]:
    url = bench.new_url()
    with closing(_TimedLog(url)) as log:
        log.identity()
    workload = bench.workload(_SCHEDULE_SECONDS * TARGET_RATE)
    given, ready = save_unstamped(bench, workload), save_records(bench, workload)
    # The broker's compiler warms up on runs that do not count.
    in_fresh_process(_bare_loop, url, ready)
    in_fresh_process(_bare_on_schedule, url, ready, TARGET_RATE)
    yield from _batch_rows(bench, url, workload, given, ready)
    wide = bench.workload(300_000, 16)
    yield from _batch_rows(bench, url, wide, save_unstamped(bench, wide), save_records(bench, wide))
    yield from _schedule_rows(bench, url, given, ready)


def _batch_rows(
    bench: Bench, url: str, workload: Workload, given: Path, ready: Path
) -> Iterator[Row]:
    ours, release, bare = [], [], []
    for _ in range(bench.runs):
        ours.append(in_fresh_process(_batch_calls, url, given)[0])
        bare.append(in_fresh_process(_bare_loop, url, ready)[0])
        with bench.on_the_release():
            release.append(in_fresh_process(_batch_calls, url, given)[0])
    compared = against("the release", ours, release, NO_SLOWER)
    yield Row(f"Batch call to Kafka, {workload}", rate(workload, ours), *compared)
    share = speed(workload, ours) / speed(workload, bare)
    verdict = (
        (f"{TARGET_SHARE:.0%}", share >= TARGET_SHARE) if workload.blocks_per_event == 1 else ()
    )
    yield Row("Bare loop over ready bytes", rate(workload, bare), f"ours is {share:.0%}", *verdict)


def _schedule_rows(bench: Bench, url: str, given: Path, ready: Path) -> Iterator[Row]:
    ours, bare = [], []
    for _ in range(bench.runs):
        ours.append(in_fresh_process(_on_schedule, url, given, TARGET_RATE)[0])
        bare.append(in_fresh_process(_bare_on_schedule, url, ready, TARGET_RATE)[0])
    mine, theirs = (Waits(*np.median(runs, axis=0)) for runs in (ours, bare))
    keeps_up = mine.last <= _BEHIND_MS
    yield Row(
        f"{TARGET_RATE:,} events/s offered, to acknowledgement",
        _waits(ours),
        "keeps up" if keeps_up else f"ends {mine.last:,.0f} ms behind",
        f"keeps up, and {TARGET_MS} ms or {TARGET_TIMES_BARE} x the bare loop's",
        keeps_up and mine.p99 <= max(TARGET_MS, TARGET_TIMES_BARE * theirs.p99),
    )
    yield Row("Bare loop at that rate", _waits(bare), f"our p99 is {mine.p99 / theirs.p99:.2f} x")

    offered = TARGET_RATE // 4
    given = save_unstamped(bench, bench.workload(_SCHEDULE_SECONDS * offered))
    ours, release = [], []
    for _ in range(bench.runs):
        ours.append(in_fresh_process(_on_schedule, url, given, offered)[0])
        with bench.on_the_release():
            release.append(in_fresh_process(_on_schedule, url, given, offered)[0])
    work = f"{offered:,} events/s offered, to acknowledgement"
    yield Row(work, _waits(ours), f"the release {_waits(release)}")


def _waits(runs: list[Waits]) -> str:
    median = statistics.median(run.median for run in runs)
    return f"p99 {spread([run.p99 for run in runs])} ms, median {median:,.0f} ms"


def save_records(bench: Bench, workload: Workload) -> Path:
    """A file with the workload's records in replay order, for the bare loop."""
    codec = Codec()
    parts = [
        pa.table(
            {
                "clock": table["clock"],
                "topic": pa.repeat(topic, len(table)),
                "value": codec.encode(topic, table),
                "key": table[KEY_FIELDS[topic]].cast(pa.binary()),
            }
        )
        for tables in workload.rounds()
        for topic, table in tables.items()
    ]
    return save_table(bench, pa.concat_tables(parts).sort_by("clock"))


def _batch_calls(url: str, given: Path) -> float:
    events = load_table(given)
    with (
        closing(_TimedLog(url)) as log,
        fabriclog.Producer(log, "bench", clock_of=clocks_known) as producer,
    ):
        _connect(producer)
        started = time.perf_counter()
        for first in range(0, len(events), ROUND_EVENTS):
            producer.emit_batch(events.slice(first, ROUND_EVENTS))
        producer.flush()
        seconds = time.perf_counter() - started
    if log.counts[-1] != len(events):
        sys.exit(f"{log.counts[-1]:,} events were acknowledged, of {len(events):,}")
    return seconds


def _on_schedule(url: str, given: Path, offered: int) -> Waits:
    events, size = load_table(given), _EVENTS_IN_A_CALL
    firsts = np.arange(0, len(events), size)
    with (
        closing(_TimedLog(url)) as log,
        fabriclog.Producer(log, "bench", clock_of=clocks_known) as producer,
    ):
        _connect(producer)
        due = time.perf_counter() + firsts / offered
        for first, moment in zip(firsts.tolist(), due.tolist(), strict=True):
            time.sleep(max(0, moment - time.perf_counter()))
            producer.emit_batch(events.slice(first, size))
    last_events = np.minimum(firsts + size, len(events))
    return _summary(np.array(log.times)[np.searchsorted(log.counts, last_events)] - due)


def _bare_loop(url: str, ready: Path) -> float:
    """The same records under the same guarantees, with no checks, encoding or delivery reports."""
    producer, calls = _bare_client(url, ready, ROUND_EVENTS)
    started = time.perf_counter()
    for call in calls:
        _produce(producer, call)
    producer.flush()
    return time.perf_counter() - started


def _bare_on_schedule(url: str, ready: Path, offered: int) -> Waits:
    """Sends all calls that are due, and flushes to learn when they are acknowledged."""
    producer, calls = _bare_client(url, ready, _EVENTS_IN_A_CALL)
    due = time.perf_counter() + np.arange(len(calls)) * _EVENTS_IN_A_CALL / offered
    acknowledged: list[float] = []
    while (first := len(acknowledged)) < len(calls):
        time.sleep(max(0, due[first] - time.perf_counter()))
        end = int(np.searchsorted(due, time.perf_counter(), "right"))
        for call in calls[first:end]:
            _produce(producer, call)
        producer.flush()
        acknowledged += [time.perf_counter()] * (end - first)
    return _summary(np.array(acknowledged) - due)


def _bare_client(url: str, ready: Path, size: int) -> tuple[Producer, list[Records]]:
    """A connected client, and the records of each call, topic by topic."""
    topics, records = Topics(url), load_table(ready)
    calls = []
    for first in range(0, len(records), size):
        rows, call = records.slice(first, size), []
        for topic in rows["topic"].unique().to_pylist():
            own = rows.filter(pc.equal(rows["topic"], topic))
            call.append((topics.name(topic), own["value"].to_pylist(), own["key"].to_pylist()))
        calls.append(call)
    producer = Producer(topics.settings | {"enable.idempotence": True, "compression.type": "lz4"})
    producer.list_topics(timeout=30)
    topics.produce("metrics", [b""], producer=producer)
    return producer, calls


def _produce(producer: Producer, call: Records) -> None:
    produce = producer.produce
    for topic, values, keys in call:
        for value, key in zip(values, keys, strict=True):
            while True:
                try:
                    produce(topic, value, key)
                    break
                except BufferError:
                    producer.poll(0.01)
        producer.poll(0)


def _summary(seconds: np.ndarray) -> Waits:
    return Waits(*np.percentile(seconds * 1000, [99, 50]).tolist(), seconds[-1] * 1000)


def _connect(producer: fabriclog.Producer) -> None:
    producer.note("connected")
    producer.flush()


class _TimedLog(KafkaLog):
    """Notes when how many of the workload's events had been acknowledged."""

    def __init__(self, url: str) -> None:
        super().__init__(parse_settings(url), create=True)
        self.times, self.counts = [0.0], [0]

    def append(self, batches: Iterable[Batch]) -> None:
        super().append(batches := list(batches))
        self.times.append(time.perf_counter())
        count = sum(len(batch.values) for batch in batches if batch.topic != "control")
        self.counts.append(self.counts[-1] + count)
