"""Sets of seqs, kept as ranges and asked about a whole column at a time."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Numbers = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]

NONE: Numbers = np.empty(0, np.int64)


class Ranges(NamedTuple):
    """Ranges of seqs as three columns: a key, and the first and last seq inclusive."""

    key: Numbers = NONE
    first: Numbers = NONE
    last: Numbers = NONE

    def pick(self, rows: Numbers | Mask | slice) -> "Ranges":
        return Ranges(self.key[rows], self.first[rows], self.last[rows])


class RangeSet:
    """The union of some ranges. It never changes."""

    def __init__(self, *parts: Ranges) -> None:
        key, first, last = map(np.concatenate, zip(Ranges(), *parts, strict=True))
        keys, points = np.concatenate([key, key]), np.concatenate([first, last + 1])
        # The sort is stable, so a range opens before its neighbour closes, and the two join.
        order = np.lexsort((points, keys))
        opens = order < len(key)
        depth = np.cumsum(np.where(opens, 1, -1))
        starts, ends = order[opens & (depth == 1)], order[depth == 0]
        self.ranges = Ranges(keys[starts], points[starts], points[ends] - 1)

    def plus(self, *parts: Ranges) -> "RangeSet":
        return RangeSet(self.ranges, *parts)

    def has(self, key: Numbers, seq: Numbers) -> Mask:
        """Whether each seq is in the set. Seq 0 means "before the first event", and always is."""
        return self.reach(key, seq) >= seq

    def reach(self, key: Numbers, seq: Numbers) -> Numbers:
        """The end of the last range that starts at or before each seq, or 0."""
        found = last_at_or_before(self.ranges.key, self.ranges.first, key, seq)
        return np.append(self.ranges.last, 0)[found]


def last_at_or_before(keys: Numbers, seqs: Numbers, key: Numbers, seq: Numbers) -> Numbers:
    """For each (key, seq), the last of the sorted pairs with that key and no higher seq, or -1."""
    # A key and a seq do not fit in one integer, but a key and a seq's rank do.
    ranked = np.sort(seqs)
    width = len(ranked) + 1
    pairs = keys * width + np.searchsorted(ranked, seqs, "right")
    found = np.searchsorted(pairs, key * width + np.searchsorted(ranked, seq, "right"), "right") - 1
    return np.where(np.append(keys, -1)[found] == key, found, -1)
