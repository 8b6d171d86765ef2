"""The post-mortem commands as whole processes, on a simulated outage of 10M events."""

import json
from collections.abc import Iterator
from functools import partial

from bench import FABRICLOG, NO_SLOWER, Bench, Row, against, gigabytes
from measure import run_command, spread

import fabriclog

TARGET_RATIO = 3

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
    twin = bench.projected_twin(home)
    for target, *question in (
        (NO_SLOWER, "why", planted.victim),
        (NO_SLOWER, "impact", planted.cause),
        (NO_SLOWER, "order", early, late),
        (TARGET_RATIO, "incident"),
        (TARGET_RATIO, "findings"),
        (TARGET_RATIO, "report"),
    ):
        ask = partial(run_command, *FABRICLOG, *question, "--format", "json", "--home")
        runs, released = bench.beside_the_release(ask, home, twin)
        if question[0] == "why":
            assert json.loads(runs[0].output)["causes"][0]["resource"] == planted.cause
        ours, theirs = ([ran.seconds for ran in side] for side in (runs, released))
        yield Row(
            f"`{question[0]}`, {size}",
            f"{spread(ours, 1)} s, {gigabytes(ran.peak_bytes for ran in runs)}",
            *against("the release", ours, theirs, target),
        )
