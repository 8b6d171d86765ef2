"""A year of daily checkpoints in a log that has seen many epochs."""

import json
import time
from collections.abc import Iterator
from itertools import count

from bench import FABRICLOG, Bench, Row, gigabytes
from measure import run_command

import fabriclog

_DAYS, _OLD_EPOCHS, _NEW_EPOCHS_A_DAY, _LASTING_EPOCHS = 365, 16_300, 10, 50


def measure(bench: Bench) -> Iterator[Row]:
    home, days, clocks = bench.folder(), max(_DAYS // bench.shrink, 2), count(1)

    def note(source: str, epoch: int, seq: int) -> str:
        stamp = {"source": source, "epoch": 2**52 + epoch, "seq": seq, "clock": next(clocks)}
        return json.dumps({"type": "note", "message": "", **stamp})

    with fabriclog.open(home, create=True) as recorder:
        recorder.append_lines(note(f"job-{n}", n, 1) for n in range(_OLD_EPOCHS // bench.shrink))
        began = time.perf_counter()
        for day in range(1, days + 1):
            new = (note(f"day-{day}", n, 1) for n in range(_NEW_EPOCHS_A_DAY))
            recorder.append_lines(
                [*new, *(note(f"host-{n}", n, day) for n in range(_LASTING_EPOCHS))]
            )
            epochs = len(recorder.create_checkpoint(f"day-{day}").cut.vector)
        seconds = (time.perf_counter() - began) / days
        with recorder.at() as state:
            size = state.snapshot.value(
                "SELECT sum(strlen(entry) + 1) FROM (SELECT unnest(vector) AS entry FROM control_events)"
            )
    work = f"{days} checkpoints over {epochs:,} epochs"
    yield Row(
        f"Making {work}", f"{seconds:.1f} s each", f"their lists take {size / 1e6:.1f} MB of log"
    )
    name = f"day-{days * 2 // 3}"
    for command in (
        ("checkpoint", "list"),
        ("checkpoint", "verify", name),
        ("state", "--at", f"checkpoint:{name}"),
    ):
        ran = run_command(*FABRICLOG, *command, "--home", home)
        yield Row(
            f"`{' '.join(command)}`, {work}", f"{ran.seconds:.1f} s", gigabytes([ran.peak_bytes])
        )
