"""Folds KV steps into spans, with array operations alone.

A *residency* is one block in one cache (a holder's tier and group), until the holder or that
tier is next cleared. Each step of a residency that leaves copies begins a span, which the next step
ends, or the clear. A span points at its steps, and so has six numbers however wide their events are.

Holders are independent, so they are folded a few at a time, in groups whose arrays fit in the
processor's cache. In a group:

1. The steps are put in replay order, and each learns which clear comes next.
2. They are expanded to a row for each block, and one sort brings each residency's rows together.
3. Copies are a running sum that never goes below zero. That equals the plain running sum less its
   lowest earlier value. To start a count afresh, the sum drops by more than any count can reach.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.store.block_index import Ints, expand_ranges

Blocks = npt.NDArray[np.uint64]
Positions = npt.NDArray[np.int32]

_GROUP_BLOCKS = 1 << 15
_NO_STEP = -1
_FRESH_START = 1 << 32
_SCATTER, _SALT = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x9E3779B97F4A7C15)


class Spans(NamedTuple):
    """Spans in columns. All but the first two are positions among the steps."""

    block: Blocks
    copies: Positions
    start: Positions
    written: Positions
    """The last write, which gives the size and the model."""
    set_by: Positions
    """The write that set the version: a versioned one, or one that found no copy."""
    end: Positions | None = None


def fold_kv(steps: pa.RecordBatch) -> dict[str, Spans]:
    """The `open` and `closed` spans and the `unmatched` evictions, as far as there are any."""
    folder = _Folder(steps)
    found: dict[str, list[Spans]] = {"open": [], "closed": [], "unmatched": []}
    for group in folder.groups():
        for table, spans in folder.fold(group):
            found[table].append(spans)
    return {table: _concatenated(pieces) for table, pieces in found.items() if pieces}


def _stable_order(codes: npt.NDArray[Any], highest: int) -> Ints:
    """The order that sorts small numbers and keeps ties as they are. Narrow ones sort by radix."""
    return np.argsort(codes.astype(np.min_scalar_type(highest)), kind="stable")


def block_counts(steps: pa.RecordBatch) -> Ints:
    """How many blocks each step names. A clear names none."""
    lists = steps["blocks"]
    has_blocks = (np.asarray(steps["delta"]) != 0) & np.asarray(lists.is_valid())
    return np.asarray(np.diff(lists.offsets) * has_blocks, np.int64)


class _Folder:
    def __init__(self, steps: pa.RecordBatch) -> None:
        self._steps = steps
        self._holder, tier, group = (_codes(steps[name]) for name in ("holder", "tier", "group"))
        self._tier, self._no_tier = tier, steps["tier"].dictionary.index("").as_py()
        self._cache = self._holder
        for name, codes in (("tier", tier), ("group", group)):
            self._cache = self._cache * len(steps[name].dictionary) + codes
        self._delta = np.asarray(steps["delta"])
        self._is_versioned = np.asarray(steps["version"].is_valid()) & (self._delta > 0)
        # Seeds lie before all events, and no two are of one residency, so any order will do.
        before_all = np.arange(-steps.num_rows, 0)
        self._clock = np.where(np.asarray(steps["is_seed"]), before_all, np.asarray(steps["clock"]))
        self._blocks = np.asarray(steps["blocks"].values)
        self._first_block = np.asarray(steps["blocks"].offsets)
        self._block_count = block_counts(steps)

    def groups(self) -> Iterator[Ints]:
        """The steps of a few holders at a time, each holder's together."""
        order = _stable_order(self._holder, len(self._steps["holder"].dictionary))
        ends = np.cumsum(np.bincount(self._holder))
        sizes = np.cumsum(np.bincount(self._holder, self._block_count + 1))
        cuts = ends[np.flatnonzero(np.diff(sizes // _GROUP_BLOCKS))]
        for start, end in pairwise([0, *cuts.tolist(), len(order)]):
            if start < end:
                yield order[start:end]

    def fold(self, group: Ints) -> Iterator[tuple[str, Spans]]:
        group = self._in_replay_order(group)
        clear = self._next_clears(group)
        counts = self._block_count[group]
        blocks = self._blocks[expand_ranges(self._first_block[group], counts)]
        steps, clears = np.repeat(group, counts), np.repeat(clear, counts)
        for share in _shares(blocks):
            yield from self._fold_blocks(blocks[share], steps[share], clears[share])

    def _in_replay_order(self, group: Ints) -> Ints:
        """A holder with one writer has usually arrived in order."""
        holder, clock = self._holder[group], self._clock[group]
        if ((clock[1:] > clock[:-1]) | (holder[1:] != holder[:-1])).all():
            return group
        stamps = self._steps.select(["source", "epoch", "seq"]).take(group)
        source = np.asarray(pc.rank(stamps["source"].dictionary))[_codes(stamps["source"])]
        return group[np.lexsort((stamps["seq"], stamps["epoch"], source, clock, holder))]

    def _next_clears(self, group: Ints) -> Ints:
        """For each step, the first later clear of its holder or of its tier there."""
        clears, none = np.flatnonzero(self._delta[group] == 0), len(group)
        if not len(clears):
            return np.full(len(group), _NO_STEP)
        holder, tier, nearest = self._holder[group], self._tier[group], np.full(len(group), none)
        for cleared in np.unique(tier[clears]):
            its = clears[tier[clears] == cleared]
            following = np.append(its, none)[np.searchsorted(its, np.arange(len(group)))]
            applies = holder.take(following, mode="clip") == holder
            if cleared != self._no_tier:
                applies &= tier == cleared
            nearest = np.where(applies, np.minimum(nearest, following), nearest)
        return np.append(group, _NO_STEP).take(nearest)

    def _fold_blocks(self, block: Blocks, step: Ints, clear: Ints) -> Iterator[tuple[str, Spans]]:
        """Fold rows of one block each, which are in replay order."""
        order, is_same = _by_block(block, self._cache[step])
        rows, sorted_step, clear = np.arange(len(order)), step[order], clear[order]
        continues = is_same & (clear[1:] == clear[:-1])
        delta = self._delta[sorted_step]
        starts_afresh = self._is_versioned[sorted_step]
        starts_afresh[0] = True
        starts_afresh[1:] |= ~continues
        total = np.cumsum(delta - starts_afresh * _FRESH_START)
        copies = total - np.minimum.accumulate(total - delta)
        end = clear
        end[:-1] += continues * (sorted_step[1:] - end[:-1])
        written = sorted_step[np.maximum.accumulate(rows * (delta > 0))]
        set_by = sorted_step[np.maximum.accumulate(rows * (copies == delta))]

        # Back in replay order, neighbours share their steps, and so the files are small.
        place = np.empty_like(order)
        place[order] = rows
        is_held, is_ended = copies > 0, end != _NO_STEP
        for table, chosen in (
            ("open", is_held & ~is_ended),
            # An event that names a block twice makes one span.
            ("closed", is_held & is_ended & (end != sorted_step)),
            ("unmatched", copies < 0),
        ):
            if len(picked := np.flatnonzero(chosen[place])):
                at = place[picked]
                numbers = [copies[at], step[picked], written[at], set_by[at]]
                numbers += [end[at]] if table == "closed" else []
                yield table, Spans(block[picked], *(each.astype(np.int32) for each in numbers))


def _by_block(block: Blocks, cache: Ints) -> tuple[Ints, npt.NDArray[np.bool_]]:
    """A stable order that brings equal pairs together, and which rows equal the one before.

    Sorting one word of a hash and a position is several times faster than sorting by three keys.
    """
    low_bits = np.uint64((1 << len(block).bit_length()) - 1)
    keys = (block ^ cache.view(np.uint64) * _SALT) * _SCATTER & ~low_bits
    keys |= np.arange(len(block), dtype=np.uint64)
    keys.sort()
    order = (keys & low_bits).view(np.int64)
    is_same = _equals_previous(block[order], cache[order])
    has_collision = (((keys[1:] ^ keys[:-1]) <= low_bits) != is_same).any()
    if has_collision:
        order = np.lexsort((cache, block))
        is_same = _equals_previous(block[order], cache[order])
    return order, is_same


def _equals_previous(block: Blocks, cache: Ints) -> npt.NDArray[np.bool_]:
    same: npt.NDArray[np.bool_] = (block[1:] == block[:-1]) & (cache[1:] == cache[:-1])
    return same


def _shares(blocks: Blocks) -> list[slice] | list[Ints]:
    """Part a group's rows by block, if one holder has made it much too large for the cache."""
    count = len(blocks) // _GROUP_BLOCKS
    if count < 4:
        return [slice(None)] if len(blocks) else []
    share = (blocks * _SALT >> np.uint64(32)).view(np.int64) * count >> 32
    pieces = np.split(_stable_order(share, count), np.cumsum(np.bincount(share)))
    return [piece for piece in pieces if len(piece)]


def _codes(texts: pa.Array) -> Ints:
    return np.asarray(texts.indices, np.int64)


def _concatenated(pieces: list[Spans]) -> Spans:
    columns = zip(*pieces, strict=True)
    return Spans(*(np.concatenate(column) for column in columns if column[0] is not None))
