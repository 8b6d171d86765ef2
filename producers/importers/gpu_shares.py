"""How much of a GPU a slice of it is, under every scheduler."""

import re

GPU_MILLI = 1000

# 1g.10gb, also as Kubernetes' DRA driver writes it in a device's name: 1g10gb.
_MIG_PROFILE = re.compile(r"(?<![a-z0-9])(?:([1-7])c\.)?([1-7])g\.?[0-9]+gb", re.IGNORECASE)
_SLICES = 7
_HAS_FOUR_SLICES = re.compile(r"(?<![a-z0-9])a30(?![0-9])|rtx.?pro.?6000", re.IGNORECASE)


def mig_milli(name: str) -> int | None:
    """The thousandths of a GPU in the MIG profile that a name holds. None if it holds none."""
    if not (found := _MIG_PROFILE.search(name)):
        return None
    slices = 4 if _HAS_FOUR_SLICES.search(name) else _SLICES
    return min(int(found[1] or found[2]) * GPU_MILLI // slices, GPU_MILLI)
