"""Parquet: a window's events in one table, and in a folder the views beside them."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fabriclog.projections.query.views import EVENT_VIEWS
from fabriclog.projections.store.canonical import STATE_COLUMNS
from fabriclog.replay.context import Context
from fabriclog.replay.window import Window

_HISTORIES = ("resource", "link", "allocation", "queue", "fault", "kv")
_PANDAS_INTEGERS = {pa.int64(): "Int64", pa.uint64(): "UInt64"}
_ROW_GROUP_ROWS = 1 << 17


def parquet_queries(window: Window) -> dict[str, str]:
    """By the name of its file. The events come first."""
    events = (f"FROM {view} WHERE clock > {window.start}" for view in EVENT_VIEWS.values())
    touching = f"coalesce(to_clock > {window.start}, true)"
    return {
        "events": " UNION ALL BY NAME ".join(events),
        **{view: f"FROM {view}" for view in (*STATE_COLUMNS, "gaps", "findings")},
        **{f"{name}_history": f"FROM {name}_history WHERE {touching}" for name in _HISTORIES},
    }


def write_parquet(context: Context, query: str, path: Path) -> int:
    batches = context.snapshot.batches(query)
    waiting, rows = [first := next(batches)], first.num_rows
    with pq.ParquetWriter(path, _for_pandas(first.schema), compression="zstd") as writer:
        for batch in batches:
            if sum(map(len, waiting)) >= _ROW_GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(waiting))
                waiting = []
            waiting.append(batch)
            rows += batch.num_rows
        writer.write_table(pa.Table.from_batches(waiting))
    return int(rows)


def _for_pandas(schema: pa.Schema) -> pa.Schema:
    """The schema, with the note by which pandas keeps integers exact in a column that has nulls.

    Without it they become floats, which round clocks, epochs and block hashes.
    """
    columns = [
        {"name": each.name, "field_name": each.name, "metadata": None}
        | {"pandas_type": str(each.type), "numpy_type": _PANDAS_INTEGERS[each.type]}
        for each in schema
        if each.type in _PANDAS_INTEGERS
    ]
    note = {"index_columns": [], "column_indexes": [], "columns": columns}
    return schema.with_metadata({"pandas": json.dumps(note)})
