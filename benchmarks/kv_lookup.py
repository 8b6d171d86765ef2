"""A router's lookup in the KV index: a prompt of 100 blocks, among a million."""

import statistics
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from bench import Bench, Row

import fabriclog

_BLOCKS, _HOLDERS, _PROMPT, _SHARED, _LOOKUPS = 1_000_000, 64, 100, 10, 5000
_TARGET_MICROS = 100


def measure(bench: Bench) -> Iterator[Row]:
    rng, count = np.random.default_rng(1), max(_BLOCKS // bench.shrink // _PROMPT, _HOLDERS)
    prompts = rng.integers(0, 2**63, (count, _PROMPT))
    holders = [f"engine-{number % _HOLDERS}" for number in range(count)]
    system = list(range(_SHARED))
    with fabriclog.producer("engines", home=(home := bench.folder())) as engines:
        writes = {"type": ["kv.written"] * count, "holder": holders, "blocks": list(prompts)}
        engines.emit_batch(pa.table(writes))
        for holder in holders[:_HOLDERS]:
            engines.kv_written(holder, system)
    began = time.perf_counter()
    with fabriclog.kv_index(home) as index:
        yield Row(
            f"Entering a KV index of {prompts.size:,} blocks",
            f"{time.perf_counter() - began:.1f} s",
        )
        for what, lead, matches in (
            ("one holder has", [], 1),
            (f"all {_HOLDERS} holders have the first {_SHARED} of", system, _HOLDERS),
        ):
            micros = []
            for row in rng.integers(0, count, _LOOKUPS):
                prompt = [*lead, *prompts[row].tolist()][:_PROMPT]
                began = time.perf_counter()
                found = index.longest_prefix(prompt)
                micros.append((time.perf_counter() - began) * 1e6)
                assert len(found) == matches
            median, p99 = statistics.median(micros), np.quantile(micros, 0.99)
            work = f"A lookup of {_PROMPT} blocks that {what}"
            target = f"{_TARGET_MICROS} us"
            yield Row(
                work, f"{median:.0f} us", f"p99 {p99:.0f} us", target, median <= _TARGET_MICROS
            )
