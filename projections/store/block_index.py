"""Finds the rows of one part by holder and block, without reading the part.

Block hashes are random, so Parquet's statistics rule out nothing, and it decodes a whole page to
give one row. So a part of open KV spans has an index beside it: an Arrow file that is mapped into
memory, with the same rows in narrow, uncompressed columns, and one more column of sorted *entries*:

    17 bits of the holder's hash | 26 bits of the block's hash | 20 bits of the row's position

The first two make the *key*. A block is thus a short range of entries, and a holder a long one.
Keys can collide, so a search may give rows that were not asked for, and never misses one.
"""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Ints = npt.NDArray[np.int64]

HOLDER_HASHES = 1 << 17
HOLDER_WIDTH, BLOCK_WIDTH = 1 << 46, 1 << 20
"""How many entries a holder's hash spans, and how many a key."""

_SCATTER = np.uint64(0x9E3779B97F4A7C15)


def holder_hashes(names: pa.Array) -> Ints:
    """The hash of each name in a dictionary of holders. Stored indexes depend on it."""
    hashes = [zlib.crc32(name) for name in names.cast(pa.binary()).to_pylist()]
    return np.array(hashes, np.int64) % HOLDER_HASHES


def block_keys(hashes: Ints, blocks: npt.NDArray[np.uint64]) -> Ints:
    """The lowest entry that each block can have, at the holder with that hash."""
    keys = (blocks * _SCATTER >> np.uint64(38)).view(np.int64)
    keys *= BLOCK_WIDTH
    keys += hashes * HOLDER_WIDTH
    return keys


def expand_ranges(starts: Ints, lengths: Ints) -> Ints:
    """All the numbers in these ranges, one range after another."""
    ends = np.cumsum(lengths)
    numbers = np.repeat(starts - (ends - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


class BlockIndex:
    """The index of one part."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._entries = np.asarray(batch["entry"])
        self._batch = batch
        self._rows = batch.remove_column(batch.num_columns - 1)

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        """Index a part's rows, of which there are at most `BLOCK_WIDTH`."""
        packed = [_pack(name, rows[name].combine_chunks()) for name in rows.column_names]
        fields, columns = map(list, zip(*packed, strict=True))
        holders = columns[rows.column_names.index("holder")]
        hashes = holder_hashes(holders.dictionary)[np.asarray(holders.indices)]
        entries = block_keys(hashes, np.asarray(rows["block"])) + np.arange(rows.num_rows)
        entries.sort()
        schema = pa.schema([*fields, ("entry", pa.int64())])
        return cls(pa.record_batch([*columns, pa.array(entries)], schema=schema))

    @classmethod
    def open(cls, path: Path) -> Self:
        with pa.memory_map(str(path)) as file:
            return cls(pa.ipc.open_file(file).get_batch(0))

    def to_bytes(self) -> memoryview:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, self._batch.schema) as writer:
            writer.write_batch(self._batch)
        return memoryview(sink.getvalue())

    @classmethod
    def search(cls, indexes: Iterable[Self], keys: Ints, holders: Ints) -> pa.RecordBatch | None:
        """The rows with any of these keys or holders' hashes, which are both sorted.

        They come in the order of the parts, with texts as dictionaries and times as microseconds.
        """
        found = [rows for index in indexes if (rows := index._find(keys, holders)) is not None]
        return _unpacked(found) if found else None

    def _find(self, keys: Ints, holders: Ints) -> pa.RecordBatch | None:
        found = np.sort(self._between(keys, BLOCK_WIDTH))
        if len(held := self._between(holders * HOLDER_WIDTH, HOLDER_WIDTH)):
            found = np.union1d(found, held)
        return self._rows.take(found) if len(found) else None

    def _between(self, lows: Ints, width: int) -> Ints:
        """The positions of the rows whose entries lie in these ranges."""
        entries = self._entries
        # A part that one large fold wrote has few holders, so that most ranges miss it altogether.
        first, last = np.searchsorted(lows, [entries[0] - width, entries[-1]], "right")
        lows = lows[first:last]
        starts = np.searchsorted(entries, lows)
        hits = np.flatnonzero(entries[starts] - lows < width)
        starts = starts[hits]
        lengths = np.searchsorted(entries, lows[hits] + (width - 1), "right") - starts
        return np.asarray(entries[expand_ranges(starts, lengths)] % BLOCK_WIDTH)


def _pack(name: str, column: pa.Array) -> tuple[pa.Field, pa.Array]:
    """A column in few bytes: texts as codes, and numbers as their distance from the lowest."""
    metadata = None
    if pa.types.is_string(column.type) or pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
        codes = column.indices.cast(_narrowest(len(column.dictionary)), safe=False)
        column = pa.DictionaryArray.from_arrays(codes, column.dictionary, safe=False)
    elif column.type != pa.uint64():
        column = column.cast(pa.int64())
        low, high = (bound.as_py() or 0 for bound in pc.min_max(column).values())
        column = pc.subtract(column, low).cast(_narrowest(high - low), safe=False)
        metadata = {"lowest": str(low)}
    return pa.field(name, column.type, metadata=metadata), column


def _unpacked(found: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Packed rows of several parts as one batch. A call for each column of each would cost more."""
    tables = [pa.Table.from_batches([rows]) for rows in found]
    packed, counts = pa.concat_tables(tables, promote_options="permissive"), list(map(len, found))
    columns = {}
    for number, field in enumerate(found[0].schema):
        column = packed[number]
        if field.metadata:
            lowest = [int(rows.field(number).metadata[b"lowest"]) for rows in found]
            column = pc.add(column.cast(pa.int64(), safe=False), np.repeat(lowest, counts))
        elif pa.types.is_dictionary(field.type):
            column = column.cast(pa.dictionary(pa.int32(), pa.string()))
        columns[field.name] = column.combine_chunks()
    return pa.record_batch(columns)


def _narrowest(highest: int) -> pa.DataType:
    return pa.from_numpy_dtype(np.min_scalar_type(highest))
