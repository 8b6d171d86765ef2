"""Slurm's lists of trackable resources, such as cpu=8,gres/gpu=2,mem=64G."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from fabriclog.producers.importers.gpu_shares import GPU_MILLI, mig_milli

_ENTRY = re.compile(r"([A-Za-z][^\s=,]*)=([0-9]{1,20}(?:\.[0-9]+)?)([KMGTP]?)", re.IGNORECASE)
# gpu:h100:4(IDX:0-3), as a node or a job lists its generic resources. 7696487 is "gpu" as a number.
_GRES = re.compile(
    r"(?:^|,)(?:gres[:/])?(gpu|7696487|shard)(:[^:,(]+)?(?::no_consume)?[:=]([0-9]{1,9})(?![\w.])"
)
_MPS_MILLI = GPU_MILLI // 100


class Tres(NamedTuple):
    """Our quantities, and a count of shards, whose size only their node knows."""

    quantities: dict[str, int]
    shards: int = 0


def is_tres(cell: str) -> bool:
    entries = [_ENTRY.fullmatch(entry) for entry in cell.split(",")] if cell else []
    return len({entry[1] for entry in entries if entry}) == len(entries)


@lru_cache(maxsize=4096)
def read_tres(text: str) -> Tres | None:
    """What a list holds, or None if it is no such list."""
    amounts: dict[str, Decimal] = {}
    for entry in filter(None, text.lower().replace(" ", "").split(",")):
        if not (match := _ENTRY.fullmatch(entry)):
            return None
        unit = match[3] or ("m" if match[1] == "mem" else " ")
        amounts[match[1]] = Decimal(match[2]) * 1024 ** " kmgtp".index(unit)
    return _of_amounts(amounts)


def read_gres(text: str) -> Tres:
    """The GPUs and shards in a list of generic resources."""
    amounts: dict[str, Decimal] = {}
    for name, model, count in _GRES.findall(text.lower()):
        key = f"gres/{'shard' if name == 'shard' else 'gpu'}{model or ':'}"
        amounts[key] = amounts.get(key, Decimal(0)) + int(count)
    return _of_amounts(amounts)


def _of_amounts(amounts: Mapping[str, Decimal]) -> Tres:
    def typed(kind: str) -> dict[str, Decimal]:
        return {name: n for name, n in amounts.items() if name.startswith(f"gres/{kind}:")}

    def count(kind: str) -> Decimal:
        """Typed entries are the same devices again."""
        return amounts.get(f"gres/{kind}") or sum(typed(kind).values(), Decimal(0))

    slices = [(n, milli) for name, n in typed("gpu").items() if (milli := mig_milli(name))]
    whole = max(count("gpu") - sum(n for n, _ in slices), Decimal(0))
    shares = sum(n * milli for n, milli in slices) + count("mps") * _MPS_MILLI
    totals = {
        "gpu_milli": whole * GPU_MILLI + shares,
        "cpu_milli": amounts.get("cpu", 0) * 1000,
        "bytes": amounts.get("mem", 0),
    }
    return Tres({name: round(n) for name, n in totals.items() if n}, int(count("shard")))
