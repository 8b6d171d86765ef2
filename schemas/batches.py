"""The rules of `validation`, applied to whole Arrow columns with no Python loop over events."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.ids import ID_PATTERN, INT64_LIMIT, SEQ_LIMIT
from fabriclog.schemas.model import (
    ENVELOPE_FIELDS,
    EVENT_TYPES,
    NAME_LENGTH_MAX,
    RULES,
    SEVERITIES,
    TOPICS,
    Integer,
    Kind,
    ListOf,
    MapOf,
    Record,
    Rule,
)
from fabriclog.schemas.tables import DEFAULTS, arrow_schema, arrow_type, default_column
from fabriclog.schemas.times import TIME_MAX, TIME_MIN
from fabriclog.schemas.validation import check_field, unknown_field, unknown_type

Rows = npt.NDArray[np.int64]


class Problem(NamedTuple):
    rows: Rows
    field: str
    cause: str


class TopicRows(NamedTuple):
    """The part of a batch that belongs to one topic, and where its rows stood in the batch."""

    table: pa.Table
    rows: Rows


def check_batch(batch: pa.Table) -> dict[str, TopicRows]:
    """Split a caller's table by topic into checked tables, or raise for its first bad row.

    Columns are named as in the JSON form and may have any Arrow type that converts without loss.
    """
    names = batch.column_names
    for name in names:
        if name not in RULES:
            raise unknown_field(name, "any event", RULES)
        if names.count(name) > 1:
            raise InvalidEvent(name, "is given twice")
    if "type" not in names:
        raise unknown_type(None)
    columns = {name: _convert_column(name, batch[name].combine_chunks()) for name in names}
    types = columns["type"]
    present = pc.unique(types).to_pylist()
    for type_name in present:
        rows = pc.is_in(types, pa.array([type_name], pa.string()))
        if type_name not in EVENT_TYPES:
            raise unknown_type(type_name).at(f"row {_where(rows)[0]}")
        own = (*EVENT_TYPES[type_name].fields, *ENVELOPE_FIELDS)
        for name in columns.keys() - own:
            if len(stray := _where(pc.and_(rows, pc.is_valid(columns[name])))):
                raise unknown_field(name, type_name, own).at(f"row {stray[0]}")

    checked = {}
    for topic in TOPICS:
        if topic_types := [name for name in present if EVENT_TYPES[name].topic == topic]:
            rows = _where(pc.is_in(types, pa.array(topic_types)))
            table = _topic_table(topic, columns, rows)
            for problem in find_problems(topic, table):
                raise InvalidEvent(problem.field, problem.cause, f"row {rows[problem.rows[0]]}")
            checked[topic] = TopicRows(table, rows)
    return checked


def find_problems(topic: str, table: pa.Table) -> Iterator[Problem]:
    """What is malformed in a table that has the topic's layout. An unknown type is no problem."""
    for name in table.column_names:
        if table[name].null_count < table.num_rows:
            for rows, cause in _broken(RULES[name], table[name].combine_chunks()):
                if len(rows):
                    yield Problem(rows, name, cause)
    for type_name in pc.unique(table["type"]).to_pylist():
        if (spec := EVENT_TYPES.get(type_name)) is None:
            continue
        if spec.topic != topic:
            rows = _where(pc.equal(table["type"], type_name))
            yield Problem(rows, "type", f"{type_name} belongs on the {spec.topic} topic")
            continue
        for name in spec.required:
            if table[name].null_count:
                lacking = pc.and_(pc.equal(table["type"], type_name), pc.is_null(table[name]))
                if len(rows := _where(lacking)):
                    yield Problem(rows, name, f"is required in {type_name}")
    if len(rows := _where(pc.greater_equal(table["prev"], table["seq"]))):
        yield Problem(rows, "prev", "must be below seq")


def _where(mask: pa.Array | pa.ChunkedArray) -> Rows:
    if len(mask) == 0:
        return np.empty(0, np.int64)
    return np.asarray(pc.indices_nonzero(mask), dtype=np.int64)


def _outside(values: pa.Array, low: int, high: int) -> Rows:
    extremes = pc.min_max(values).as_py()
    if extremes["min"] is None or low <= extremes["min"] <= extremes["max"] <= high:
        return np.empty(0, np.int64)
    return _where(pc.or_(pc.less(values, low), pc.greater(values, high)))


def _broken(rule: Rule, values: pa.Array) -> Iterator[tuple[Rows, str]]:
    match rule:
        case Integer():
            yield _outside(values, rule.low, rule.limit - 1), f"must be {rule.describe()}"
        case Kind.NAME:
            # Counting bytes is much faster, and settles all but very long names.
            if len(_outside(pc.binary_length(values), 1, NAME_LENGTH_MAX)):
                rows = _outside(pc.utf8_length(values), 1, NAME_LENGTH_MAX)
                yield rows, f"must have 1 to {NAME_LENGTH_MAX} characters"
        case Kind.EVENT_ID:
            yield _malformed_ids(values), "is not an event id, which looks like 'sched/1#7'"
        case Kind.SEVERITY:
            known = pc.is_in(values, pa.array([*SEVERITIES, None]))
            yield _where(pc.invert(known)), f"must be one of {', '.join(SEVERITIES)}"
        case Kind.NUMBER:
            yield _where(pc.invert(pc.is_finite(values))), "must be a finite number"
        case Kind.TIME:
            rows = _outside(values.cast(pa.int64()), TIME_MIN, TIME_MAX)
            yield rows, "is outside the years 1 to 9999"
        case ListOf():
            yield from _broken_items(rule.item, values)
        case MapOf():
            entries = _entry_lists(values)
            yield from _broken_items(Record({"value": rule.value}, required=True), entries)
            yield _repeated_keys(entries), "has a key twice"
        case Record():
            for name, inner in rule.fields.items():
                field = pc.struct_field(values, name)
                if rule.required:
                    yield _where(pc.is_null(field)), f"lacks a {name}"
                for rows, cause in _broken(inner, field):
                    yield rows, f"{name} {cause}"


def _broken_items(rule: Rule, lists: pa.Array) -> Iterator[tuple[Rows, str]]:
    items = pc.list_flatten(lists)
    if len(items) == 0:
        return
    for rows, cause in [(_where(pc.is_null(items)), "has a null item"), *_broken(rule, items)]:
        if len(rows):
            yield _owners(lists)[rows], cause


def _owners(lists: pa.Array) -> Rows:
    """The row that each flattened item came from."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    return np.repeat(np.arange(len(lists)), lengths)


def _entry_lists(maps: pa.Array) -> pa.Array:
    entry = pa.struct({"key": maps.type.key_type, "value": maps.type.item_type})
    return maps.cast(pa.list_(entry))


def _repeated_keys(entries: pa.Array) -> Rows:
    flat = pc.list_flatten(entries)
    if len(flat) < 2:
        return np.empty(0, np.int64)
    keys = pa.table({"row": _owners(entries), "key": pc.struct_field(flat, "key")})
    counts = keys.group_by(["row", "key"], use_threads=False).aggregate([([], "count_all")])
    return np.asarray(counts.filter(pc.field("count_all") > 1)["row"], dtype=np.int64)


def _malformed_ids(ids: pa.Array) -> Rows:
    parts = pc.extract_regex(ids, ID_PATTERN)
    sound = pc.less_equal(pc.utf8_length(pc.struct_field(parts, "source")), NAME_LENGTH_MAX)
    for name, limit in (("epoch", INT64_LIMIT), ("seq", SEQ_LIMIT)):
        number = pc.struct_field(parts, name).cast(pa.uint64())
        sound = pc.and_(sound, pc.less(number, pa.scalar(limit, pa.uint64())))
    return _where(pc.and_(pc.is_valid(ids), pc.invert(sound.fill_null(False))))


def _topic_table(topic: str, columns: dict[str, pa.Array], rows: Rows) -> pa.Table:
    arrays = []
    for field in arrow_schema(topic):
        if (column := columns.get(field.name)) is None:
            column = default_column(field, len(rows))
        elif len(rows) < len(column):
            column = column.take(rows)
        if field.name in DEFAULTS and column.null_count:
            column = pc.coalesce(column, default_column(field, len(rows)))
        arrays.append(column)
    return pa.Table.from_arrays(arrays, schema=arrow_schema(topic))


def _convert_column(name: str, values: pa.Array) -> pa.Array:
    try:
        return _convert(RULES[name], values)
    except (pa.ArrowException, InvalidInput) as error:
        # Arrow does not say which row it stopped at, so the slow validator looks for it.
        for row, value in enumerate(values.to_pylist()):
            try:
                if value is not None and not pa.types.is_map(values.type):
                    check_field(name, value)
            except InvalidEvent as found:
                raise found.at(f"row {row}") from None
        raise InvalidEvent(name, str(error)) from None


def _convert(rule: Rule, values: pa.Array) -> pa.Array:
    target = arrow_type(rule)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type == target:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    given = values.type
    is_text = given in (pa.string(), pa.large_string(), pa.string_view())
    is_number = pa.types.is_integer(given) or pa.types.is_decimal(given)
    match rule:
        case Kind.BLOCK if pa.types.is_unsigned_integer(given):
            return values.cast(pa.uint64()).view(target)
        case Kind.BLOCK if is_text or pa.types.is_decimal(given):
            return _blocks_from_text(values.cast(pa.string()))
        case Integer() | Kind.BLOCK if is_text or is_number:
            return values.cast(target)
        case Integer() | Kind.BLOCK if pa.types.is_floating(given):
            if pc.max(pc.abs(values)).as_py() < 2**53:
                return values.cast(target)
        case Kind.NUMBER if is_number or pa.types.is_floating(given):
            return values.cast(target, safe=False)
        case Kind.TIME if pa.types.is_timestamp(given):
            return values.cast(pa.timestamp(given.unit)).cast(target, safe=given.unit != "ns")
        case ListOf() if hasattr(given, "value_type"):
            lengths = np.asarray(pc.list_value_length(values).fill_null(0))
            offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
            items = _convert(rule.item, pc.list_flatten(values))
            return pa.ListArray.from_arrays(offsets, items, mask=pc.is_null(values))
        case MapOf() if pa.types.is_map(given):
            _convert(rule.value, values.items)
            return values.cast(target)
        case MapOf() if pa.types.is_struct(given):
            return _maps_from_structs(rule, values)
        case Record() if pa.types.is_struct(given):
            return _convert_records(rule, values)
        case _ if is_text and target == pa.string():
            return values.cast(target)
    raise InvalidInput(f"has the Arrow type {given}, which does not convert exactly to {target}")


def _blocks_from_text(texts: pa.Array) -> pa.Array:
    negative = pc.starts_with(texts, "-")
    signed = pc.if_else(negative, texts, "0").cast(pa.int64())
    unsigned = pc.if_else(negative, "0", texts).cast(pa.uint64())
    return pc.if_else(negative, signed, unsigned.view(pa.int64()))


def _convert_records(rule: Record, values: pa.Array) -> pa.Array:
    given = {field.name: pc.struct_field(values, field.name) for field in values.type}
    for name in given.keys() - rule.fields.keys():
        raise unknown_field(name, "this object", rule.fields)
    children = [
        _convert(inner, given.get(name, pa.nulls(len(values))))
        for name, inner in rule.fields.items()
    ]
    return pa.StructArray.from_arrays(children, list(rule.fields), mask=pc.is_null(values))


def _maps_from_structs(rule: MapOf, values: pa.Array) -> pa.Array:
    """Arrow turns Python dicts into structs, so that is how `attrs` usually arrives."""
    names = [field.name for field in values.type]
    if not names:
        return pa.nulls(len(values), arrow_type(rule))
    columns = [_convert(rule.value, pc.struct_field(values, name)) for name in names]
    present = np.stack([np.asarray(pc.is_valid(column)) for column in columns], axis=1)
    rows, keys = np.nonzero(present)
    offsets = pa.array(np.concatenate([[0], np.cumsum(present.sum(axis=1))]), pa.int32())
    items = pa.concat_arrays(columns).take(keys * len(values) + rows)
    return pa.MapArray.from_arrays(offsets, pa.array(names).take(keys), items)
