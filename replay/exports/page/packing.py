"""Packs a table as small JSON, a column at a time. `unpack` in assets/data.js reverses it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Json = dict[str, Any]


def table_of(rows: Iterable[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    """A table of some rows, whose values are in the order of the schema."""
    columns = list(zip(*rows, strict=True)) or [()] * len(schema)
    return pa.table([list(column) for column in columns], schema=schema)


def pack(table: pa.Table) -> Json:
    columns = {name: _pack_column(table[name].combine_chunks()) for name in table.column_names}
    return {"rows": table.num_rows, "columns": columns}


def _pack_column(column: pa.Array) -> Json:
    """Pack one column, with its texts listed once and its runs counted.

    `words` are what the values index, and `runs` how often each value repeats. With `is_stepped`
    each value is how far it lies from the one before. The claims of a large job are on neighbours,
    so they then take a few bytes however many they are.
    """
    packed: Json = {}
    if pa.types.is_string(column.type):
        coded = column.dictionary_encode()
        if 2 * len(coded.dictionary) < len(column):
            packed["words"], column = coded.dictionary.to_pylist(), coded.indices
    elif pa.types.is_int32(column.type) and not column.null_count:
        steps = pa.array(np.diff(column, prepend=0))
        if _count_runs(steps) < _count_runs(column):
            packed["is_stepped"], column = True, steps
    if not pa.types.is_nested(column.type):
        runs = pc.run_end_encode(column)
        if 2 * len(runs.values) < len(column):
            packed["runs"], column = np.diff(runs.run_ends, prepend=0).tolist(), runs.values
    elif column.null_count == len(column):
        return {"values": [None], "runs": [len(column)]}
    return packed | {"values": column.to_pylist()}


def _count_runs(column: pa.Array) -> int:
    return len(pc.run_end_encode(column).values)
