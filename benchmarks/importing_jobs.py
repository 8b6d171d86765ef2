"""The time and memory of diagnosing a large training job, as whole processes."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench import FABRICLOG, Bench, Row, gigabytes
from measure import run_command

TARGET_BYTES = 1_000_000_000

_LOG_BYTES = 1_000_000_000
_CALLS = 5


def measure(bench: Bench) -> Iterator[Row]:
    for ranks in (4096, 16_384):
        write_dumps(folder := bench.folder(), ranks := max(ranks // bench.shrink, 4))
        yield _row(f"{ranks:,} dumps that each list all members, half of them late", folder)
    write_log(folder := bench.folder(), size := _LOG_BYTES // bench.shrink)
    yield _row(f"a log of {size / 1e9:.2g} GB, in which one line in ten is a step", folder)


def _row(work: str, folder: Path) -> Row:
    ran = run_command(*FABRICLOG, "diagnose", folder)
    measured = f"{gigabytes([ran.peak_bytes])} and {ran.seconds:.0f} s, one run"
    return Row(f"`diagnose`, {work}", measured, "", "1 GB", ran.peak_bytes < TARGET_BYTES)


def write_dumps(folder: Path, ranks: int) -> None:
    """The even ranks wait in a collective that the odd ones never issued."""
    config = json.dumps(
        {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}}
    )
    for rank in range(ranks):
        entries = [
            {
                "record_id": n,
                "pg_id": 0,
                "process_group": ["0", "default_pg"],
                "collective_seq_id": n,
            }
            | {
                "profiling_name": "nccl:all_reduce",
                "time_created_ns": 17 * 10**17 + n * 10**9 + rank,
            }
            | {"state": "completed" if n < _CALLS else "scheduled"}
            for n in range(1, _CALLS + 1 - rank % 2)
        ]
        dump = f'{{"version": "2.10", "pg_config": {config}, "entries": {json.dumps(entries)}}}'
        (folder / f"rank_{rank}.json").write_text(dump)


def write_log(folder: Path, size: int) -> None:
    with (folder / "slurm-1.out").open("w") as file:
        step = 0
        while file.tell() < size:
            step += 1
            file.write(
                f"0: [default0]: [2026-01-01 00:00:00] iteration {step:8}/ 9999999 | consumed samples: "
                f"{step * 512} | elapsed time per iteration (ms): 812.4 | lm loss: 2.01E+00 |\n"
            )
            file.writelines(
                f"{node}: [default{step % 8}]:[2026-01-01 00:00:00] [INFO] [loader.py:88] read shard "
                f"{step} of /data/corpus/part-{node:05}.bin in 0.42 s, with 8 batches in the queue\n"
                for node in range(9)
            )
        file.write("3: [default1]:[rank25]: ValueError: the loss is nan\n")
