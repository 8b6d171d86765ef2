"""Grants that are too large for one record, and small ones that are written as if they were."""

import random
import uuid

from support.events import event


def gpu_claims(count):
    """One claim for each of so many GPUs, named by UUID."""
    rng = random.Random(count)
    names = (f"GPU-{uuid.UUID(int=rng.getrandbits(128))}" for _ in range(count))
    return [{"resource": name, "gpu_milli": 1000} for name in names]


def wide_claims(count=1000):
    """Few claims that take a megabyte for each thousand, and so are quick to check and fold."""
    return [{"resource": f"{n:05}" + "é" * 500, "gpu_milli": 1000} for n in range(count)]


def in_parts(source="s", clock=11, type_name="allocation.granted_in_parts", **fields):
    """Two parts and their closing event, as the first three events of a source."""
    shared = {"allocation": "big", "parts": 2}
    parts = [
        event(f"{source}#{n}@{clock + n - 1}", "allocation.part", part=n, **shared)
        | {"claims": [{"resource": f"g{n}", "gpu_milli": 1000}]}
        for n in (1, 2)
    ]
    return [*parts, event(f"{source}#3@{clock + 2}", type_name, **shared, **fields)]
