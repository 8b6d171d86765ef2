"""Winds back and folds one shard of the KV holders. It only reads files, so it can run anywhere.

The algorithm is that of `folds`, with the holder as the key. A holder is too much to fold again, so
it is narrowed to the blocks that were touched, unless it was cleared. Blocks are told apart by the
keys of `block_index`, where a collision only refolds a block that did not need it.

The steps are loaded once. Then the holders are taken in slabs, by their hash: a slab's open spans
are looked up in the indexes, folded with its steps, and handed over before the next is begun.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.folds.kv_fold import block_counts, fold_kv
from fabriclog.projections.folds.kv_steps import (
    EVENT_COLUMNS,
    joined,
    span_rows,
    steps_of_events,
    steps_of_spans,
    steps_of_table,
)
from fabriclog.projections.folds.shard import SPANS, Refolded
from fabriclog.projections.store.block_index import (
    HOLDER_HASHES,
    HOLDER_WIDTH,
    BlockIndex,
    Ints,
    block_keys,
    expand_ranges,
    holder_hashes,
)
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.manifest import Part
from fabriclog.projections.store.parts import open_index, read_coded
from fabriclog.projections.store.retractions import is_retracted
from fabriclog.schemas.model import KV_DELTAS

CHANGES_STATE = f"type IN {tuple(KV_DELTAS)}"

Steps = list[pa.RecordBatch]

_SLAB_BLOCKS = 1 << 20
_SELECTED = ", ".join(f'e."{column}"' for column in EVENT_COLUMNS)


class KvShard(NamedTuple):
    """The work for one share of the holders. Texts are subqueries, and None stands for no rows."""

    number: int
    of: int
    folder: Path
    new_events: Steps | list[Part] | str | None
    """Events that the spans know nothing of: as steps, as whole files, or as a subquery."""
    changed: str | None
    """Any other events whose effect may have changed."""
    old_events: str | None
    open_parts: list[Part]
    open_retractions: list[Part]
    ended: dict[str, str]
    """The `closed` spans and `unmatched` evictions that winding back may reach."""

    @property
    def hashes(self) -> range:
        """The holders' hashes that it takes."""
        return range(*(HOLDER_HASHES * n // self.of for n in (self.number, self.number + 1)))

    def refold(self, db: Database) -> Iterator[Refolded]:
        """What folding the shard changes in the store, a slab at a time."""
        steps = list(self._new_steps(db))
        if not (self.old_events or self.open_parts or self.ended):
            for _, slab in _slabs(steps, self.hashes):
                yield Refolded({}, _folded(slab), None)
            return
        touched = _Touched([*steps, *self._steps_of(db, self.changed)])
        stale, earlier = self._wind_back(db, touched)
        yield Refolded(stale, {}, None)
        for hashes, slab in _slabs([*earlier, *steps], self.hashes):
            found = list(self._open_spans(touched, hashes))
            stale = {"open": pa.chunked_array([rows["row_id"] for rows in found], pa.int64())}
            yield Refolded(stale, _folded(chain(map(touched.seeds_among, found), slab)), None)

    def _new_steps(self, db: Database) -> Iterator[pa.RecordBatch]:
        if not isinstance(self.new_events, list):
            yield from self._steps_of(db, self.new_events)
            return
        for new in self.new_events:
            if isinstance(new, Part):
                events = read_coded(self.folder, new, "kv_events", EVENT_COLUMNS)
                yield from map(self._own, steps_of_table(events))
            else:
                yield self._own(new)

    def _steps_of(self, db: Database, events: str | None) -> Iterator[pa.RecordBatch]:
        if events:
            for batch in db.batches(f"SELECT {_SELECTED} FROM {events} AS e WHERE {CHANGES_STATE}"):
                yield self._own(steps_of_events(batch))

    def _own(self, steps: pa.RecordBatch) -> pa.RecordBatch:
        if self.of == 1:
            return steps
        hashes = _hashes(steps)
        return steps.filter((hashes >= self.hashes.start) & (hashes < self.hashes.stop))

    def _wind_back(
        self, db: Database, touched: "_Touched"
    ) -> tuple[dict[str, pa.ChunkedArray], list[pa.RecordBatch]]:
        """The ended rows that no longer hold, and the seeds and old steps to fold again."""
        stale = {}
        steps: Steps = []
        if self.ended or self.old_events:
            db.register("touched_holders", touched.holders)
        for table, spans in self.ended.items():
            reached = db.batches(
                f"SELECT s.* FROM {spans} AS s JOIN touched_holders USING (holder)"
                f" WHERE {SPANS[table]} >= wound_to"
            )
            found = [
                rows.filter(touched.has(_hashes(rows), np.asarray(rows["block"])))
                for rows in reached
            ]
            stale[table] = pa.chunked_array([rows["row_id"] for rows in found], pa.int64())
            steps += map(touched.seeds_among, found if table == "closed" else ())
        if self.old_events:
            since = (
                f"(SELECT e.* FROM {self.old_events} AS e JOIN touched_holders USING (holder)"
                " WHERE clock >= wound_to)"
            )
            steps += map(touched.narrowed, self._steps_of(db, since))
        return stale, steps

    def _open_spans(self, touched: "_Touched", hashes: range) -> Iterator[pa.RecordBatch]:
        keys, whole = touched.within(hashes)
        indexes = (open_index(self.folder, part) for part in self.open_parts)
        if (rows := BlockIndex.search(indexes, keys, whole)) is not None:
            gone = is_retracted(self.folder, self.open_retractions, np.asarray(rows["row_id"]))
            yield rows.filter(~gone & np.asarray(touched.wound_to(rows).is_valid()))


class _Touched:
    """The holders and blocks that some steps touch, and the clock that each is wound back to."""

    def __init__(self, batches: Steps) -> None:
        holders, whole, keys = [], [], []
        for steps in batches or [joined([])]:
            names, codes = steps["holder"].dictionary, np.asarray(steps["holder"].indices)
            lowest = np.full(len(names), never := np.iinfo(np.int64).max)
            np.minimum.at(lowest, codes, np.asarray(steps["clock"]))
            holders.append(pa.table({"holder": names, "clock": lowest}).filter(lowest < never))
            hashes, (counts, blocks) = _hashes(steps), _blocks(steps)
            whole.append(hashes[np.asarray(steps["delta"]) == 0])
            keys.append(block_keys(np.repeat(hashes, counts), blocks))
        by_holder = pa.concat_tables(holders).group_by("holder", use_threads=False)
        self.holders = by_holder.aggregate([("clock", "min")]).rename_columns(
            {"clock_min": "wound_to"}
        )
        self._whole, self._keys = np.unique(np.concatenate(whole)), np.concatenate(keys)
        self._keys.sort()

    def within(self, hashes: range) -> tuple[Ints, Ints]:
        """The distinct keys, and the hashes of the holders that are touched whole, in a range."""
        bounds = [hashes.start * HOLDER_WIDTH - 1, hashes.stop * HOLDER_WIDTH - 1]
        keys = self._keys[slice(*np.searchsorted(self._keys, bounds, "right"))]
        whole = self._whole[(self._whole >= hashes.start) & (self._whole < hashes.stop)]
        return keys[np.diff(keys, prepend=-1) != 0], whole

    def has(self, hashes: Ints, blocks: npt.NDArray[np.uint64]) -> npt.NDArray[np.bool_]:
        """For blocks of touched holders, whether each is touched."""
        found, keys = np.isin(hashes, self._whole), block_keys(hashes, blocks)
        if len(self._keys):
            found |= self._keys.take(np.searchsorted(self._keys, keys), mode="clip") == keys
        return found

    def wound_to(self, rows: pa.RecordBatch) -> pa.Array:
        """The clock for each row's holder. Null for one that only shares a touched one's hash."""
        holders = rows["holder"].dictionary_encode()
        places = pc.index_in(holders.dictionary, self.holders["holder"])
        return self.holders["wound_to"].take(places).combine_chunks().take(holders.indices)

    def seeds_among(self, stale: pa.RecordBatch) -> pa.RecordBatch:
        """The steps that stand for those stale spans that began before the change."""
        return steps_of_spans(stale.filter(pc.less(stale["from_clock"], self.wound_to(stale))))

    def narrowed(self, steps: pa.RecordBatch) -> pa.RecordBatch:
        """Steps with their touched blocks alone. Clears stay, and others with none left go."""
        counts, blocks = _blocks(steps)
        kept = self.has(np.repeat(_hashes(steps), counts), blocks)
        offsets = np.append(0, np.cumsum(kept))[np.append(0, np.cumsum(counts))]
        lists = pa.ListArray.from_arrays(offsets.astype(np.int32), blocks[kept])
        steps = steps.set_column(steps.schema.get_field_index("blocks"), "blocks", lists)
        return steps.filter((np.diff(offsets) > 0) | (np.asarray(steps["delta"]) == 0))


def _slabs(batches: Steps, hashes: range) -> Iterator[tuple[range, Iterable[pa.RecordBatch]]]:
    """Ranges that make up `hashes`, each with the steps of its holders, in their order."""
    if sum(len(steps["blocks"].values) for steps in batches) <= _SLAB_BLOCKS:
        yield hashes, batches
        return
    of_names = [holder_hashes(steps["holder"].dictionary) for steps in batches]
    sizes = np.zeros(HOLDER_HASHES)
    for steps, names in zip(batches, of_names, strict=True):
        codes = np.asarray(steps["holder"].indices)
        np.add.at(sizes, names, np.bincount(codes, block_counts(steps), len(names)))
    totals = np.cumsum(sizes)
    shares = np.linspace(0, totals[-1], int(totals[-1] // _SLAB_BLOCKS) + 2)[1:-1]
    cuts = np.unique(np.clip(np.searchsorted(totals, shares), hashes.start, hashes.stop))
    slabs = [
        np.searchsorted(cuts, names, "right").astype(np.min_scalar_type(len(cuts)))[
            np.asarray(steps["holder"].indices)
        ]
        for steps, names in zip(batches, of_names, strict=True)
    ]
    for number, bounds in enumerate(pairwise([hashes.start, *cuts.tolist(), hashes.stop])):
        members = (np.flatnonzero(slab == number) for slab in slabs)
        yield range(*bounds), map(pa.RecordBatch.take, batches, members)


def _folded(batches: Iterable[pa.RecordBatch]) -> dict[str, pa.Table]:
    steps = joined(batches)
    return {table: span_rows(steps, spans) for table, spans in fold_kv(steps).items()}


def _hashes(rows: pa.RecordBatch) -> Ints:
    holders = rows["holder"].dictionary_encode()
    return holder_hashes(holders.dictionary).take(np.asarray(holders.indices))


def _blocks(steps: pa.RecordBatch) -> tuple[Ints, npt.NDArray[np.uint64]]:
    """How many blocks each step names, and all of them."""
    counts, lists = block_counts(steps), steps["blocks"]
    return counts, np.asarray(lists.values)[expand_ranges(np.asarray(lists.offsets)[:-1], counts)]
