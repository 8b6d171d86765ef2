"""Tables of events in a file, as one Arrow IPC stream after another."""

from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa

from fabriclog.schemas.tables import arrow_schema, default_column

TopicTable = tuple[str, pa.Table]


def write_tables(file: IO[bytes], tables: Iterable[TopicTable]) -> None:
    for topic, table in tables:
        used = [name for name in table.column_names if table[name].null_count < table.num_rows]
        slim = table.select(used).replace_schema_metadata({"topic": topic})
        with pa.ipc.new_stream(file, slim.schema) as writer:
            writer.write_table(slim)


def read_tables(file: IO[bytes]) -> Iterator[TopicTable]:
    """From the file's start. Columns that the writer left out or did not know get defaults."""
    size = file.seek(0, 2)
    file.seek(0)
    while file.tell() < size:
        slim = pa.ipc.open_stream(file).read_all()
        topic = slim.schema.metadata[b"topic"].decode()
        schema, given = arrow_schema(topic), slim.column_names
        columns = [
            slim[field.name] if field.name in given else default_column(field, slim.num_rows)
            for field in schema
        ]
        yield topic, pa.Table.from_arrays(columns, schema=schema)


def join_tables(tables: Iterable[TopicTable]) -> list[TopicTable]:
    """One table for each topic."""
    by_topic: dict[str, list[pa.Table]] = {}
    for topic, table in tables:
        by_topic.setdefault(topic, []).append(table)
    return [(topic, pa.concat_tables(parts)) for topic, parts in by_topic.items()]
