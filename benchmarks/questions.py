"""The post-mortem commands as whole processes, on a simulated outage of 10M events."""

import json
import statistics
from collections.abc import Iterator

from bench import FABRICLOG, Bench, Row, gigabytes
from measure import run_command, spread

import fabriclog

TARGET_SECONDS = 2
TARGET_BYTES = 2_000_000_000

_NODES = 1000


def measure(bench: Bench) -> Iterator[Row]:
    home, events = bench.folder(), 10_000_000 // bench.shrink
    with fabriclog.open(home, create=True) as recorder:
        nodes = max(_NODES // bench.shrink, 32)
        planted = fabriclog.simulate(recorder, "pdu", nodes=nodes, events=events).planted
        with recorder.at() as state:
            size = f"{state.events:,} events of {len(state.sql('FROM sources')):,} sources"
            early = state.snapshot.value("SELECT arg_min(id, clock) FROM allocation_events")
            late = state.snapshot.value("SELECT arg_max(id, clock) FROM kv_events")
    for has_target, *question in (
        (True, "why", planted.victim),
        (True, "impact", planted.cause),
        (True, "order", early, late),
        (False, "incident"),
        (False, "findings"),
        (False, "report"),
    ):
        runs = bench.repeat(run_command, *FABRICLOG, *question, "--home", home, "--format", "json")
        if question[0] == "why":
            assert json.loads(runs[0].output)["causes"][0]["resource"] == planted.cause
        seconds, peak = [ran.seconds for ran in runs], max(ran.peak_bytes for ran in runs)
        is_met = statistics.median(seconds) <= TARGET_SECONDS and peak < TARGET_BYTES
        verdict = (f"{TARGET_SECONDS} s, 2 GB", is_met) if has_target else ()
        yield Row(
            f"`{question[0]}`, {size}", f"{spread(seconds, 1)} s", gigabytes([peak]), *verdict
        )
