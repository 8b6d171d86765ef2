"""A step of `replay -i` on a simulated outage of 10M events: from the key to the drawn screen.

The command runs as a whole process on a pseudo-terminal of 80 by 24. Keys come as fast as a held
key repeats. A step has ended when the terminal has been sent the frame with the next event's id.
`python benchmarks/stepping.py HOME` measures a home that exists.
"""

import fcntl
import math
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import fabriclog
from fabriclog.replay.cuts.lookup import id_shortener

if TYPE_CHECKING:
    from bench import Bench

TARGET_MS = 100

_NODES = 1000
_REPEAT_SECONDS = 1 / 30
_LOOKING_SECONDS = 2
_PATIENCE_SECONDS = 120
_FRAME_END = b"q leave"
# Each way, the events outlast what was read at the start.
_SERIES = {
    "event": "j" * 450 + "k" * 900,
    "fault or grant": ("G" * 30 + "g" * 30 + "F" * 20 + "f" * 20) * 3,
}


def measure(bench: "Bench") -> Iterator[object]:
    from bench import Row

    home = bench.folder()
    with fabriclog.open(home, create=True) as recorder:
        nodes = max(_NODES // bench.shrink, 32)
        fabriclog.simulate(recorder, "pdu", nodes=nodes, events=10_000_000 // bench.shrink)
    yield from (Row(*cells) for cells in rows(home))


def rows(home: Path) -> Iterator[tuple[object, ...]]:
    events, first, series = _plan(home)
    terminal, child = pty.openpty()
    fcntl.ioctl(child, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "fabriclog", "replay", "-i", "--home", str(home)]
    started = time.perf_counter()
    environment = os.environ | {"TERM": "xterm-256color"}
    process = subprocess.Popen(command, stdin=child, stdout=child, stderr=child, env=environment)
    try:
        _await_frame(terminal, first)
        yield (
            f"Opening at the incident, {events:,} events",
            f"{time.perf_counter() - started:.1f} s",
        )
        for name, steps in series.items():
            time.sleep(_LOOKING_SECONDS)
            times = sorted(1000 * _step_seconds(terminal, *step) for step in steps)
            p99 = times[math.ceil(0.99 * len(times)) - 1]
            measured = (
                f"median {statistics.median(times):.0f} ms, p99 {p99:.0f}, most {times[-1]:.0f}"
            )
            work = f"To the next or previous {name}, {len(times):,} keys"
            yield work, measured, "", f"p99 under {TARGET_MS} ms", p99 < TARGET_MS
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(child)


def _plan(home: Path) -> tuple[int, bytes, dict[str, list[tuple[bytes, bytes]]]]:
    """The size of the log, the first event shown, and each key that moves with where it leads."""
    with fabriclog.open(home) as recorder, recorder.at() as state, state.navigator() as navigator:
        shorten = id_shortener(state.head)

        def title() -> bytes:
            step = navigator.point.step
            return f"{shorten(step.id)} {step.event['type']}".encode()

        navigator.to_main_incident()
        first, series = title(), {name: [] for name in _SERIES}
        for name, keys in _SERIES.items():
            for key in keys:
                with suppress(fabriclog.InvalidInput):
                    if key in "jk":
                        navigator.move(1 if key == "j" else -1)
                    else:
                        landmark = "fault" if key in "fF" else "grant"
                        navigator.to_next(landmark, backwards=key.isupper())
                    series[name].append((key.encode(), title()))
        return state.events, first, series


def _step_seconds(terminal: int, key: bytes, title: bytes) -> float:
    started = time.perf_counter()
    os.write(terminal, key)
    _await_frame(terminal, title)
    seconds = time.perf_counter() - started
    time.sleep(max(_REPEAT_SECONDS - seconds, 0))
    return seconds


def _await_frame(terminal: int, title: bytes) -> None:
    sent = b""
    while _FRAME_END not in sent.partition(title)[2]:
        if not select.select([terminal], [], [], _PATIENCE_SECONDS)[0]:
            raise RuntimeError(f"{title!r} was never shown. The end was {sent[-2000:]!r}")
        sent += os.read(terminal, 1 << 16)


if __name__ == "__main__":
    for cells in rows(Path(sys.argv[1])):
        print(*cells, sep=" | ", flush=True)
