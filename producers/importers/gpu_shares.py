"""How much of a GPU a slice of it is, under every scheduler."""

import re

GPU_MILLI = 1000

# 1g.10gb, also as Kubernetes' DRA driver writes it (1g10gb) and as sites name a Slurm type
# (a100_1g_10gb, a100_3g).
_MIG_PROFILE = re.compile(
    r"(?:(?<![a-z0-9])|(?<=mig))(?:([1-7])c\.)?([1-7])g[._-]?[0-9]+gb"
    r"|(?:[ahb][12]00|a30|mig)[._-]([1-7])g(?![a-z0-9])",
    re.IGNORECASE,
)
_SLICES = 7
# These cards, and the profiles that only the A30 has.
_HAS_FOUR_SLICES = re.compile(
    r"(?<![a-z0-9])a30(?![0-9])|rtx.?pro.?6000|1g.?6gb|2g.?12gb|4g.?24gb", re.IGNORECASE
)


def mig_milli(name: str) -> int | None:
    """The thousandths of a GPU in the MIG profile that a name holds. None if it holds none."""
    if not (found := _MIG_PROFILE.search(name)):
        return None
    slices = 4 if _HAS_FOUR_SLICES.search(name) else _SLICES
    return min(int(found[1] or found[2] or found[3]) * GPU_MILLI // slices, GPU_MILLI)
