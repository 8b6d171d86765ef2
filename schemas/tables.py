"""Events as Arrow tables, one layout for each topic."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.model import (
    EVENT_TYPES,
    RULES,
    STAMP_FIELDS,
    Event,
    Integer,
    Kind,
    ListOf,
    MapOf,
    RecordOf,
    Rule,
    topic_fields,
)
from fabriclog.schemas.times import format_time

# Columns that Avro cannot leave null, with the value that stands for "left out".
DEFAULTS: dict[str, Any] = {"causes": [], "inferred": False, "attrs": []}

_SCALAR_TYPES = {
    Kind.BLOCK: pa.int64(),
    Kind.NUMBER: pa.float64(),
    Kind.FLAG: pa.bool_(),
    Kind.TIME: pa.timestamp("us"),
}
_DEFAULTS_KEPT = 1 << 16
_JSON_FIRST = (*STAMP_FIELDS, "prev", "causes", "time", "inferred", "fact", "type")


def arrow_type(rule: Rule) -> pa.DataType:
    match rule:
        case Integer():
            return pa.int64()
        case ListOf():
            return pa.list_(arrow_type(rule.item))
        case MapOf():
            return pa.map_(pa.string(), arrow_type(rule.value))
        case RecordOf():
            return pa.struct({name: arrow_type(inner) for name, inner in rule.fields.items()})
    return _SCALAR_TYPES.get(rule, pa.string())


@cache
def column_type(field: str) -> pa.DataType:
    return arrow_type(RULES[field])


@cache
def arrow_schema(topic: str) -> pa.Schema:
    """The topic's columns in wire order. Blocks are signed here, as in Avro."""
    return pa.schema({field: column_type(field) for field in topic_fields(topic)})


def default_column(field: pa.Field, rows: int) -> pa.Array:
    if field.name in DEFAULTS:
        return pa.repeat(pa.scalar(DEFAULTS[field.name], field.type), rows)
    return pa.nulls(rows, field.type)


def topic_table(topic: str, given: Mapping[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    """Checked columns, `type` among them, in the topic's layout. What is left out gets defaults."""
    rows, columns = len(given["type"]), []
    for name in topic_fields(topic):
        column, kind = given.get(name), column_type(name)
        if name not in DEFAULTS:
            columns.append(pa.nulls(rows, kind) if column is None else column)
        elif column is None or column.null_count == rows:
            columns.append(_defaults(name, rows))
        else:
            columns.append(
                pc.coalesce(column, _defaults(name, rows)) if column.null_count else column
            )
    return pa.Table.from_arrays(columns, schema=arrow_schema(topic))


def _defaults(name: str, rows: int) -> pa.Array:
    """A column of a field's default. Slicing one that is kept costs much less than making it."""
    if rows > _DEFAULTS_KEPT:
        return default_column(pa.field(name, column_type(name)), rows)
    return _kept_defaults(name)[:rows]


@cache
def _kept_defaults(name: str) -> pa.Array:
    return default_column(pa.field(name, column_type(name)), _DEFAULTS_KEPT)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give a table this schema: drop the fields not in it, and fill in the missing ones."""
    given = set(table.column_names)
    columns = [
        table[field.name] if field.name in given else default_column(field, table.num_rows)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def to_table(topic: str, events: list[Event]) -> pa.Table:
    """Checked events of one topic, as a table."""
    given = set().union(*events)
    names = tuple(name for name in topic_fields(topic) if name in given or name == "type")
    columns = pa.array(events, _struct_of(names)).flatten()
    return topic_table(topic, dict(zip(names, columns, strict=True)))


@lru_cache(maxsize=256)
def _struct_of(names: tuple[str, ...]) -> pa.DataType:
    return pa.struct({name: column_type(name) for name in names})


def to_tables(events: Iterable[Event]) -> dict[str, pa.Table]:
    """Checked events, as a table for each topic that has any."""
    by_topic: dict[str, list[Event]] = {}
    for event in events:
        by_topic.setdefault(EVENT_TYPES[event["type"]].topic, []).append(event)
    return {topic: to_table(topic, rows) for topic, rows in by_topic.items()}


def to_json_events(table: pa.Table) -> Iterator[dict[str, Any]]:
    """The JSON form of each row: what `tail` writes and `append` reads."""
    names = [name for name in table.column_names if name in RULES]
    names = [name for name in _JSON_FIRST if name in names] + [
        name for name in names if name not in _JSON_FIRST
    ]
    used = [name for name in names if table[name].null_count < table.num_rows]
    for batch in table.select(used).to_batches(max_chunksize=8192):
        for row in batch.to_pylist():
            yield {
                field: _json_value(RULES[field], value)
                for field, value in row.items()
                if value is not None and (value or field not in DEFAULTS)
            }


def _json_value(rule: Rule, value: Any) -> Any:
    match rule:
        case Kind.BLOCK:
            return str(value % 2**64)
        case Kind.TIME:
            return format_time(value)
        case ListOf():
            return [_json_value(rule.item, item) for item in value]
        case MapOf():
            return dict(sorted(value))
        case RecordOf():
            return {field: item for field, item in value.items() if item is not None}
    return value


def epoch_names(events: pa.Table) -> pa.Array:
    """Each event's `source/epoch`."""
    source, epoch = (events[name].cast(pa.string()) for name in ("source", "epoch"))
    return pc.binary_join_element_wise(source, epoch, "/").combine_chunks()
