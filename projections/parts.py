"""Writing and reading the store's Parquet files."""

import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fabriclog.projections.manifest import Part, write_durably

_ROW_GROUP_ROWS = 1 << 17
_RISING = ("row_id", "seq", "prev", "clock", "time")
_MOSTLY_UNIQUE = ("block", "blocks", "parent_block", "fact", "request", "value", "record")


def write_part(
    folder: Path, name: str, table: pa.Table, clock_column: str | None, *, durable: bool
) -> Part:
    """`table` has at least one row, and ascending row ids."""
    columns = table.column_names
    rising = [column for column in columns if column.endswith(_RISING)]
    repeating = [
        field.name
        for field in table.schema
        if field.name not in (*rising, *_MOSTLY_UNIQUE) and not pa.types.is_nested(field.type)
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=_ROW_GROUP_ROWS,
        compression="snappy",
        use_dictionary=repeating,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=[c for c in columns if c.endswith(("row_id", "clock", "fact"))],
        store_schema=False,
    )
    content = memoryview(sink.getvalue())
    path = folder / f"{name}-{uuid.uuid4().hex[:16]}.parquet"
    if durable:
        write_durably(path, content)
    else:
        path.write_bytes(content)
    return Part(
        # A store's own files go by name, so that its folder can move.
        file=path.name if durable else str(path),
        rows=table.num_rows,
        first_row=table["row_id"][0].as_py(),
        last_row=table["row_id"][-1].as_py(),
        max_clock=pc.max(table[clock_column]).as_py() if clock_column else None,
        checksum=zlib.crc32(content),
    )


def read_part(folder: Path, part: Part, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(folder / part.file) as file:
        return file.read(columns)


def find_damage(folder: Path, part: Part) -> str | None:
    path = folder / part.file
    try:
        intact = zlib.crc32(path.read_bytes()) == part.checksum
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"
    return None if intact else f"{path} fails its checksum"
