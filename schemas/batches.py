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
    RecordOf,
    Rule,
)
from fabriclog.schemas.tables import DEFAULTS, arrow_schema, arrow_type, conform, default_column
from fabriclog.schemas.times import TIME_MAX, TIME_MIN
from fabriclog.schemas.validation import check_field, unknown_field, unknown_type

Rows = npt.NDArray[np.int64]

_NO_ROWS = np.empty(0, np.int64)


class Problem(NamedTuple):
    """The rows of a table that break one rule in one field."""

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
    columns = {name: _convert_column(name, each) for name, each in _used_columns(batch).items()}
    types = _Types(columns["type"])
    for code, type_name in enumerate(types.names):
        if type_name not in EVENT_TYPES:
            raise unknown_type(type_name).at(f"row {types.rows_of(code)[0]}")
    counts = {name: types.count(column) for name, column in columns.items()}
    for code, type_name in enumerate(types.names):
        own = (*EVENT_TYPES[type_name].fields, *ENVELOPE_FIELDS)
        for name in columns.keys() - own:
            if counts[name][code]:
                stray = types.rows_of(code, _validity(columns[name]))
                raise unknown_field(name, type_name, own).at(f"row {stray[0]}")
    for problem in _problems(columns, types):
        raise InvalidEvent(problem.field, problem.cause, f"row {problem.rows[0]}")

    checked = {}
    topics = np.array([TOPICS.index(EVENT_TYPES[name].topic) for name in types.names], int)
    topic_of_row = topics[types.codes]
    for number in sorted(set(topics.tolist())):
        rows = np.flatnonzero(topic_of_row == number)
        checked[TOPICS[number]] = TopicRows(_topic_table(TOPICS[number], columns, rows), rows)
    return checked


def find_problems(topic: str, table: pa.Table) -> Iterator[Problem]:
    """What is malformed in a table that has the topic's layout. An unknown type is no problem."""
    columns = _used_columns(table)
    return _problems(columns, _Types(columns["type"]), topic)


class _Types:
    """A column of event types as small numbers. An Arrow call for each type would cost more."""

    def __init__(self, column: pa.Array) -> None:
        encoded = column.dictionary_encode(null_encoding="encode")
        self.names: list[str] = encoded.dictionary.to_pylist()
        self.codes = np.asarray(encoded.indices, np.intp)
        self.totals: list[int] = np.bincount(self.codes).tolist()

    def count(self, column: pa.Array) -> list[int]:
        """For each type, how many of its rows have a value in the column."""
        if not column.null_count:
            return self.totals
        return list(np.bincount(self.codes[_validity(column)], None, len(self.names)).tolist())

    def rows_of(self, code: int, among: npt.NDArray[np.bool_] | bool = True) -> Rows:
        return np.flatnonzero((self.codes == code) & among)


def _problems(
    columns: dict[str, pa.Array], types: _Types, topic: str | None = None
) -> Iterator[Problem]:
    for name, column in columns.items():
        for rows, cause in _broken(RULES[name], column):
            if len(rows):
                yield Problem(rows, name, cause)
    for code, type_name in enumerate(types.names):
        if (spec := EVENT_TYPES.get(type_name)) is None:
            continue
        if topic not in (None, spec.topic):
            cause = f"{type_name} belongs on the {spec.topic} topic"
            yield Problem(types.rows_of(code), "type", cause)
            continue
        for name in spec.required:
            if name in columns and not columns[name].null_count:
                continue
            lacking = ~_validity(columns[name]) if name in columns else True
            if len(rows := types.rows_of(code, lacking)):
                yield Problem(rows, name, f"is required in {type_name}")
    if "prev" in columns and "seq" in columns:
        rows = _where(pc.greater_equal(columns["prev"], columns["seq"]))
        if len(rows):
            yield Problem(rows, "prev", "must be below seq")


def _used_columns(table: pa.Table) -> dict[str, pa.Array]:
    """The type, and each column that has a value, in one piece."""
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if name == "type" or column.null_count < len(column)
    }


def _validity(column: pa.Array) -> npt.NDArray[np.bool_]:
    if not column.null_count:
        return np.ones(len(column), bool)
    bits = np.frombuffer(column.buffers()[0], np.uint8, offset=column.offset // 8)
    skipped = column.offset % 8
    return np.unpackbits(bits, count=skipped + len(column), bitorder="little")[skipped:].view(bool)


def _where(mask: pa.Array) -> Rows:
    return np.asarray(pc.indices_nonzero(mask), dtype=np.int64) if mask.true_count else _NO_ROWS


def _outside(values: pa.Array, low: int, high: int) -> Rows:
    if values.null_count == len(values):
        return _NO_ROWS
    width = values.type.byte_width
    raw = np.frombuffer(values.buffers()[1], f"i{width}", len(values), width * values.offset)
    if values.null_count:
        raw = raw[_validity(values)]
    if low <= raw.min() <= raw.max() <= high:
        return _NO_ROWS
    return _where(pc.or_(pc.less(values, low), pc.greater(values, high)))


def _broken(rule: Rule, values: pa.Array) -> Iterator[tuple[Rows, str]]:
    match rule:
        case _ if values.null_count == len(values) and not isinstance(rule, RecordOf):
            return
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
        case MapOf() if len(values.keys):
            entries = _entry_lists(values)
            yield from _broken_items(RecordOf({"value": rule.value}, required=True), entries)
            yield _repeated_keys(entries), "has a key twice"
        case RecordOf():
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
    nulls = _where(pc.is_null(items)) if items.null_count else _NO_ROWS
    for rows, cause in [(nulls, "has a null item"), *_broken(rule, items)]:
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
        return _NO_ROWS
    keys = pa.table({"row": _owners(entries), "key": pc.struct_field(flat, "key")})
    counts = keys.group_by(["row", "key"], use_threads=False).aggregate([([], "count_all")])
    return np.asarray(counts.filter(pc.field("count_all") > 1)["row"], dtype=np.int64)


def _malformed_ids(ids: pa.Array) -> Rows:
    parts = pc.extract_regex(ids, ID_PATTERN)
    valid = pc.less_equal(pc.utf8_length(pc.struct_field(parts, "source")), NAME_LENGTH_MAX)
    for name, limit in (("epoch", INT64_LIMIT), ("seq", SEQ_LIMIT)):
        number = pc.struct_field(parts, name).cast(pa.uint64())
        valid = pc.and_(valid, pc.less(number, pa.scalar(limit, pa.uint64())))
    return _where(pc.and_(pc.is_valid(ids), pc.invert(valid.fill_null(False))))


def _topic_table(topic: str, columns: dict[str, pa.Array], rows: Rows) -> pa.Table:
    schema = arrow_schema(topic)
    given = {name: columns[name] for name in schema.names if name in columns}
    for name in DEFAULTS.keys() & given.keys():
        if (column := given[name]).null_count:
            given[name] = pc.coalesce(column, default_column(schema.field(name), len(column)))
    table = pa.table(given)
    return conform(table if len(rows) == len(table) else table.take(rows), schema)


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
        case RecordOf() if pa.types.is_struct(given):
            return _convert_records(rule, values)
        case _ if is_text and target == pa.string():
            return values.cast(target)
    raise InvalidInput(f"has the Arrow type {given}, which does not convert exactly to {target}")


def _blocks_from_text(texts: pa.Array) -> pa.Array:
    negative = pc.starts_with(texts, "-")
    signed = pc.if_else(negative, texts, "0").cast(pa.int64())
    unsigned = pc.if_else(negative, "0", texts).cast(pa.uint64())
    return pc.if_else(negative, signed, unsigned.view(pa.int64()))


def _convert_records(rule: RecordOf, values: pa.Array) -> pa.Array:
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
