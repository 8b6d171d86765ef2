"""Producing to a real broker, a record for each event, against a bare confluent-kafka loop."""

import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
from appending import clocks_known, unstamped
from bench import Bench, Row, rate, speed
from confluent_kafka import Producer
from measure import in_fresh_process, spread
from workload import Workload, batches_of

import fabriclog
from fabriclog.log.kafka.log import KafkaLog
from fabriclog.log.kafka.settings import parse_settings
from fabriclog.log.open_log import open_log
from fabriclog.log.protocol import Batch
from support.kafka import Topics

TARGET_SHARE = 0.8
TARGET_RATE = 200_000
TARGET_MS = 45
_EVENTS_IN_A_CALL = 2000


def measure(bench: Bench) -> Iterator[Row]:
    url = bench.new_url()
    # The broker's compiler warms up on a run that does not count.
    _bare_loop(url, bench.workload(1_000_000))
    for workload in (bench.workload(1_000_000), bench.workload(300_000, 16)):
        ours, bare = [], []
        for _ in range(bench.runs):
            ours.append(in_fresh_process(_batch_calls, url, workload)[0])
            bare.append(in_fresh_process(_bare_loop, url, workload)[0])
        share = speed(workload, ours) / speed(workload, bare)
        verdict = (f"{TARGET_SHARE:.0%}", share >= TARGET_SHARE)
        yield Row(f"Batch call to Kafka, {workload}", rate(workload, ours))
        yield Row(
            "Bare loop over ready bytes",
            rate(workload, bare),
            f"ours {share:.0%}",
            *(verdict if workload.blocks_per_event == 1 else ()),
        )
    for offered in (TARGET_RATE, TARGET_RATE // 2, TARGET_RATE // 4):
        workload = bench.workload(8 * offered)
        runs = bench.repeat(in_fresh_process, _on_schedule, url, workload, offered)
        p99s, medians = zip(*(result for result, _ in runs), strict=True)
        verdict = (f"{TARGET_MS} ms", statistics.median(p99s) <= TARGET_MS)
        yield Row(
            f"{offered:,} events/s on a schedule, to acknowledgement",
            f"p99 {spread(p99s)} ms",
            f"median {statistics.median(medians):,.0f} ms",
            *(verdict if offered == TARGET_RATE else ()),
        )


def _batch_calls(url: str, workload: Workload) -> float:
    tables = unstamped(workload)
    with (
        closing(_TimedLog(url)) as log,
        fabriclog.Producer(log, "bench", clock_of=clocks_known) as producer,
    ):
        _connect(producer)
        started = time.perf_counter()
        for table in tables:
            producer.emit_batch(table)
        producer.flush()
        seconds = time.perf_counter() - started
    if log.counts[-1] != workload.events:
        sys.exit(f"{log.counts[-1]:,} events were acknowledged, of {workload.events:,}")
    return seconds


def _bare_loop(url: str, workload: Workload) -> float:
    """The same records under the same guarantees, with no checks, encoding or delivery reports."""
    topics = Topics(url)
    with closing(open_log(Path(), url, create=True)) as log:
        log.identity()
        batches = [
            (topics.name(batch.topic), batch.values.to_pylist(), batch.keys.to_pylist())
            for tables in workload.rounds()
            for batch in batches_of(log, tables)
        ]
    producer = Producer(topics.settings | {"enable.idempotence": True, "compression.type": "lz4"})
    producer.list_topics(timeout=30)
    topics.produce("metrics", [b""], producer=producer)
    produce, started = producer.produce, time.perf_counter()
    for topic, values, keys in batches:
        for value, key in zip(values, keys, strict=True):
            while True:
                try:
                    produce(topic, value, key)
                    break
                except BufferError:
                    producer.poll(0.01)
        producer.poll(0)
    producer.flush()
    return time.perf_counter() - started


def _on_schedule(url: str, workload: Workload, offered: int) -> tuple[float, float]:
    """Milliseconds count from when a call was due, so that falling behind shows."""
    events = pa.concat_tables(unstamped(workload), promote_options="default")
    size = _EVENTS_IN_A_CALL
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
    waits = np.array(log.times)[np.searchsorted(log.counts, last_events)] - due
    return tuple(np.percentile(waits * 1000, [99, 50]))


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
