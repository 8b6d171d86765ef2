"""The memory of large imports, as whole processes."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta

from bench import FABRICLOG, Bench, Row, gigabytes
from measure import run_command

TARGET_BYTES = 700_000_000

_START = datetime(2026, 1, 1)


def measure(bench: Bench) -> Iterator[Row]:
    for name, lines, count in (
        ("sacct rows", sacct_lines, 150_000),
        ("sacct rows", sacct_lines, 600_000),
        ("flaps of one link", flap_lines, 150_000),
    ):
        count, folder = max(count // bench.shrink, 1), bench.folder()
        with (folder / "input").open("w") as file:
            file.writelines(lines(count))
        ran = run_command(*FABRICLOG, "import", folder / "input", "--home", folder / "home")
        measured = f"{gigabytes([ran.peak_bytes])} and {ran.seconds:.0f} s, one run"
        yield Row(
            f"`import`, {count:,} {name}", measured, "", "0.7 GB", ran.peak_bytes < TARGET_BYTES
        )


def sacct_lines(count: int) -> Iterator[str]:
    """Jobs of one to eight hosts, a new one every 20 seconds."""
    rng = random.Random(1)
    yield "Cluster|JobID|User|Account|State|Submit|Start|End|NodeList|AllocTRES|ReqTRES|JobName\n"
    for job in range(count):
        hosts, first = rng.choice([1, 1, 2, 4, 8]), rng.randrange(2000)
        seconds = (
            20 * job,
            20 * job + (wait := rng.randrange(900)),
            20 * job + wait + rng.randrange(9000),
        )
        times = "|".join((_START + timedelta(seconds=each)).isoformat() for each in seconds)
        tres = f"billing=8,cpu={64 * hosts},gres/gpu={8 * hosts},mem={hosts}T,node={hosts}"
        nodes = f"gpu[{first:04}-{first + hosts - 1:04}]"
        owner = f"user{job % 300}|team{job % 20}"
        yield f"main|{job + 1}|{owner}|COMPLETED|{times}|{nodes}|{tres}|{tres}|train-{job}\n"


def flap_lines(count: int) -> Iterator[str]:
    for second in range(2 * count):
        time, state = (
            (_START + timedelta(seconds=second)).isoformat(),
            "up" if second % 2 else "down",
        )
        yield f"{time}Z gpu0001 kernel: mlx5_core 0000:18:00.0 ib0: Link {state}\n"
