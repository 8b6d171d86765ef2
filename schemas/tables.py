"""Events as Arrow tables, one layout for each topic."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import pyarrow as pa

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
def arrow_schema(topic: str) -> pa.Schema:
    """The topic's columns in wire order. Blocks are signed here, as in Avro."""
    return pa.schema({field: arrow_type(RULES[field]) for field in topic_fields(topic)})


def default_column(field: pa.Field, rows: int) -> pa.Array:
    if field.name in DEFAULTS:
        return pa.repeat(pa.scalar(DEFAULTS[field.name], field.type), rows)
    return pa.nulls(rows, field.type)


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
    schema, given = arrow_schema(topic), set().union(*events)
    # Arrow takes the dicts apart by itself, but would leave a null where a default belongs.
    plain = [field for field in schema if field.name in given and field.name not in DEFAULTS]
    taken = pa.table(pa.array(events, pa.struct(plain))) if plain else {}
    columns = []
    for field in schema:
        if (name := field.name) not in given:
            columns.append(default_column(field, len(events)))
        elif name in DEFAULTS:
            default = DEFAULTS[name]
            columns.append(pa.array([event.get(name, default) for event in events], field.type))
        else:
            columns.append(taken[name])
    return pa.Table.from_arrays(columns, schema=schema)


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
