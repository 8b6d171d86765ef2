"""Writing and reading the store's Parquet files."""

import errno
import re
import uuid
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from fabriclog.projections.store.block_index import BlockIndex
from fabriclog.projections.store.manifest import Part, StoreDamaged
from fabriclog.projections.store.tables import INDEXED_TABLE, TABLES
from fabriclog.schemas.durable import write_file
from fabriclog.schemas.errors import StoreError
from fabriclog.schemas.tables import conform

_ROW_GROUP_ROWS, _ROWS_PER_WRITE = 1 << 17, 1 << 13
# A smaller part is read whole, and indexed in memory, about as fast as an index is opened.
_INDEXED_ROWS_MIN = 1 << 12
_RISING = ("row_id", "seq", "prev", "clock", "time")
_MOSTLY_UNIQUE = ("block", "blocks", "parent_block", "fact", "request", "value", "record")


def numbered(name: str, rows: pa.Table, first_row: int) -> pa.Table:
    """The rows in their table's layout, under consecutive ids."""
    schema = TABLES[name].schema
    columns = (_as_type(rows[field.name], field.type) for field in schema.remove(0))
    return pa.table([np.arange(rows.num_rows) + first_row, *columns], names=schema.names)


def write_part(folder: Path, name: str, table: pa.Table, *, durable: bool) -> Part:
    """Write a new file. `table` has at least one row, and ascending row ids."""
    clock_column = TABLES[name].clock_column if name in TABLES else None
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
        write_batch_size=_ROWS_PER_WRITE,
        use_dictionary=repeating,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=[c for c in columns if c.endswith(("row_id", "clock", "fact"))],
        store_schema=False,
    )
    path, checksum = _write_new(folder, name, "parquet", memoryview(sink.getvalue()), durable)
    part = Part(
        # A store's own files go by name, so that its folder can move.
        file=path.name if durable else str(path),
        rows=table.num_rows,
        first_row=table["row_id"][0].as_py(),
        last_row=table["row_id"][-1].as_py(),
        max_clock=pc.max(table[clock_column]).as_py() if clock_column else None,
        checksum=checksum,
    )
    return with_index(folder, part, table) if durable and lacks_index(name, part) else part


def lacks_index(name: str, part: Part) -> bool:
    """Whether a part of this table should have an index, and has none. Format 1 wrote none."""
    return name == INDEXED_TABLE and part.rows >= _INDEXED_ROWS_MIN and part.index is None


def with_index(folder: Path, part: Part, rows: pa.Table) -> Part:
    """Write the index of a part that has these rows."""
    content = BlockIndex.of(rows).to_bytes()
    path, checksum = _write_new(folder, f"{INDEXED_TABLE}_index", "arrow", content, True)
    return replace(part, index=replace(part, file=path.name, checksum=checksum))


def open_index(folder: Path, part: Part) -> BlockIndex:
    """A part's index, from its file or else from its rows."""
    if part.index is None:
        return BlockIndex.of(read_coded(folder, part, INDEXED_TABLE))
    try:
        return BlockIndex.open(folder / part.index.file)
    except (OSError, pa.ArrowException):
        # Reading all of it says what is wrong.
        checked_content(folder, part.index)
        raise


def _write_new(
    folder: Path, name: str, suffix: str, content: memoryview, durable: bool
) -> tuple[Path, int]:
    checksum = crc32(content)
    path = folder / f"{name}-{uuid.uuid4().hex[:16]}-{checksum:08x}.{suffix}"
    write_file(path, content, durable=durable)
    return path, checksum


def checksum_in_name(file: str) -> int | None:
    """The checksum that lets a file be tested without a manifest. Format 1 has none."""
    match = re.fullmatch(r"\w+-[0-9a-f]{16}-([0-9a-f]{8})\.parquet", file)
    return int(match[1], 16) if match else None


def read_part(folder: Path, part: Part, columns: list[str] | None = None) -> pa.Table:
    """Read a file as it was written, or raise `StoreDamaged`.

    Its checksum is tested first, or a merge would give damaged rows a valid one.
    """
    with pq.ParquetFile(pa.BufferReader(checked_content(folder, part))) as file:
        return file.read(columns)


def read_coded(folder: Path, part: Part, name: str, columns: list[str] | None = None) -> pa.Table:
    """Read a part of a table in its declared columns, with the texts that repeat as dictionaries.

    Parquet keeps them so, and neither reads nor writes them as fast in any other form.
    """
    declared = TABLES[name].schema
    if columns is not None:
        declared = pa.schema(map(declared.field, columns))
    texts = _repeating_texts(declared)
    if written_schema(folder, part) == TABLES[name].schema:
        content = pa.BufferReader(checked_content(folder, part))
        with pq.ParquetFile(content, read_dictionary=texts) as file:
            return file.read(declared.names, use_threads=False)
    return coded(conform(read_part(folder, part), declared))


def coded(table: pa.Table) -> pa.Table:
    """A table with the texts that repeat as dictionaries, so that they are hashed only once."""
    texts, names = _repeating_texts(table.schema), table.column_names
    return pa.table(
        [table[n].dictionary_encode() if n in texts else table[n] for n in names], names
    )


def _repeating_texts(schema: pa.Schema) -> list[str]:
    return [f.name for f in schema if f.type == pa.string() and f.name not in _MOSTLY_UNIQUE]


@lru_cache(maxsize=1 << 16)
def written_schema(folder: Path, part: Part) -> pa.Schema:
    """The columns that a file was written with, from its footer. A file never changes."""
    try:
        with (folder / part.file).open("rb") as file:
            return pq.read_schema(file)
    except (OSError, ValueError, pa.ArrowException):
        # Reading all of it says what is wrong.
        return read_part(folder, part).schema


def lowest_clock(folder: Path, part: Part, column: str) -> int:
    """A clock that none of a file's rows lies below, from its footer."""
    with (folder / part.file).open("rb") as file:
        footer = pq.read_metadata(file)
    number = [each.path for each in footer.schema].index(column)
    groups = (footer.row_group(n).column(number).statistics for n in range(footer.num_row_groups))
    return min(int(each.min) if each and each.has_min_max else 0 for each in groups)


def find_damage(folder: Path, part: Part) -> str | None:
    """What is wrong with a file, if anything."""
    try:
        checked_content(folder, part)
    except StoreDamaged as error:
        return error.damage
    return None


def require_undamaged(folder: Path, parts: list[Part]) -> None:
    """Raise `StoreDamaged` unless these files pass their checksums."""
    for part in parts:
        checked_content(folder, part)


def checked_content(folder: Path, part: Part) -> bytes:
    """A file's bytes, or `StoreDamaged` if they fail their checksum."""
    path = folder / part.file
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise StoreDamaged(f"{path} is missing") from None
    except OSError as error:
        if error.errno != errno.EIO:
            raise StoreError(f"{path} cannot be read: {error.strerror}") from error
        raise StoreDamaged(f"{path} cannot be read: {error.strerror}") from error
    if crc32(content) != part.checksum:
        raise StoreDamaged(f"{path} fails its checksum")
    return content


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    # Parquet keeps repeated texts as a dictionary too, and takes one that is ready made.
    return column if pa.types.is_dictionary(column.type) else column.cast(kind)
