"""Packs a table as small JSON, a column at a time. `unpack` in assets/model.js reverses it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Json = dict[str, Any]


def pack(table: pa.Table) -> Json:
    columns = {name: _pack_column(table[name].combine_chunks()) for name in table.column_names}
    return {"rows": table.num_rows, "columns": columns}


def pack_sharing_names(tables: dict[str, pa.Table]) -> Json:
    """Pack tables that have a column `resource`, and list those `names` once for all of them.

    In its place they get `name_step`: how far the name lies from that of the row before. The claims
    of a large job are neighbours there, so they take a few bytes however many they are.
    """
    columns = [table["resource"].combine_chunks() for table in tables.values()]
    names = pa.concat_arrays(columns).unique().sort()
    packed: Json = {"names": names.to_pylist()}
    for key, table in tables.items():
        steps = np.diff(pc.index_in(table["resource"], names), prepend=0)
        packed[key] = pack(table.drop_columns("resource").append_column("name_step", [steps]))
    return packed


def _pack_column(column: pa.Array) -> Json:
    """Pack one column, with its texts listed once and its runs counted.

    `words` are what the values index, and `runs` how often each value repeats.
    """
    packed: Json = {}
    if pa.types.is_string(column.type):
        coded = column.dictionary_encode()
        if 2 * len(coded.dictionary) < len(column):
            packed["words"], column = coded.dictionary.to_pylist(), coded.indices
    if not pa.types.is_nested(column.type):
        runs = pc.run_end_encode(column)
        if 2 * len(runs.values) < len(column):
            packed["runs"], column = np.diff(runs.run_ends, prepend=0).tolist(), runs.values
    return packed | {"values": column.to_pylist()}
