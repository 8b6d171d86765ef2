"""The rules of `validation`, applied to whole Arrow columns with no Python loop over events.

An Arrow call costs as much as checking thousands of values, and hands the GIL to another thread. So
a column is first screened in its buffers, and Arrow only finds the rows of one that looks wrong.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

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
    topic_fields,
)
from fabriclog.schemas.tables import arrow_type, column_type, topic_table
from fabriclog.schemas.times import TIME_MAX, TIME_MIN
from fabriclog.schemas.validation import check_field, unknown_field, unknown_type

Rows = npt.NDArray[np.int64]

_NO_ROWS = np.empty(0, np.int64)
# Arrow compiles its pattern in each call, which takes as long as matching this many ids in Python.
_FEW_IDS = 128


class Problem(NamedTuple):
    """The rows of a table that break one rule in one field."""

    rows: Rows
    field: str
    cause: str


class TopicRows(NamedTuple):
    """The part of a batch that belongs to one topic, and where its rows stood in the batch."""

    table: pa.Table
    rows: Rows


class CheckedRows(NamedTuple):
    """A checked batch of any topics: the columns that it uses, and the rows of each topic."""

    table: pa.Table
    rows: dict[str, Rows]

    def columns_of(self, topic: str) -> dict[str, pa.ChunkedArray]:
        """The topic's rows, in those columns that the topic has."""
        fields, rows = topic_fields(topic), self.rows[topic]
        names = [name for name in self.table.schema.names if name in fields]
        own = self.table.select(names)
        return dict(
            zip(names, (own if len(rows) == len(own) else own.take(rows)).columns, strict=True)
        )


def check_batch(batch: pa.Table) -> dict[str, TopicRows]:
    """Split a caller's table by topic into checked tables, or raise as `check_rows` does."""
    checked = check_rows(batch)
    return {
        topic: TopicRows(topic_table(topic, checked.columns_of(topic)), rows)
        for topic, rows in checked.rows.items()
    }


def check_rows(batch: pa.Table) -> CheckedRows:
    """Check a caller's table and copy it, or raise for its first bad row.

    Columns are named as in the JSON form and may have any Arrow type that converts without loss.
    """
    names = batch.schema.names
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
    for name, column in columns.items():
        if _valid_bits(column) & types.bits_without(name):
            raise _stray_field(columns, types)
    for problem in _problems(columns, types):
        raise InvalidEvent(problem.field, problem.cause, f"row {problem.rows[0]}")

    topics = [TOPICS.index(EVENT_TYPES[name].topic) for name in types.names]
    topic_of_row = np.array(topics, np.int8).take(types.codes)
    rows = {TOPICS[number]: (topic_of_row == number).nonzero()[0] for number in sorted(set(topics))}
    # Arrow shares memory with numpy, and the caller may refill its arrays.
    copy = pa.concat_batches([pa.RecordBatch.from_pydict(columns, _schema_of(tuple(columns)))])
    return CheckedRows(pa.Table.from_batches([copy]), rows)


def find_problems(topic: str, table: pa.Table) -> Iterator[Problem]:
    """What is malformed in a table that has the topic's layout. An unknown type is no problem."""
    columns = _used_columns(table)
    return _problems(columns, _Types(columns["type"]), topic)


class _Types:
    """A column of event types as small numbers, and the rows of each known type as a bit set."""

    def __init__(self, column: pa.Array) -> None:
        encoded = column.dictionary_encode(null_encoding="encode")
        self.names: list[str] = encoded.dictionary.to_pylist()
        self.codes = _numbers(encoded.indices)
        self.bits = {
            name: _bits(self.codes == code)
            for code, name in enumerate(self.names)
            if name in EVENT_TYPES
        }

    def bits_without(self, field: str) -> int:
        """The rows whose type does not have this field."""
        bits = 0
        for name in _types_without(field).intersection(self.bits):
            bits |= self.bits[name]
        return bits

    def rows_of(self, code: int, among: npt.NDArray[np.bool_] | bool = True) -> Rows:
        return np.flatnonzero((self.codes == code) & among)


@cache
def _types_without(field: str) -> frozenset[str]:
    return frozenset(name for name in EVENT_TYPES if field not in _fields_of(name))


def _fields_of(type_name: str) -> tuple[str, ...]:
    return (*EVENT_TYPES[type_name].fields, *ENVELOPE_FIELDS)


@lru_cache(maxsize=256)
def _schema_of(names: tuple[str, ...]) -> pa.Schema:
    return pa.schema({name: column_type(name) for name in names})


def _stray_field(columns: dict[str, pa.Array], types: _Types) -> InvalidEvent:
    """The error for the first type that has a value in another type's field."""
    return next(
        unknown_field(name, type_name, _fields_of(type_name)).at(f"row {stray[0]}")
        for code, type_name in enumerate(types.names)
        for name, column in columns.items()
        if type_name in _types_without(name)
        and len(stray := types.rows_of(code, _validity(column)))
    )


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
            if name not in columns:
                yield Problem(types.rows_of(code), name, f"is required in {type_name}")
            elif types.bits[type_name] & ~_valid_bits(columns[name]):
                rows = types.rows_of(code, ~_validity(columns[name]))
                yield Problem(rows, name, f"is required in {type_name}")
    if "prev" in columns and "seq" in columns:
        rows = _where(pc.greater_equal(columns["prev"], columns["seq"]))
        if len(rows):
            yield Problem(rows, "prev", "must be below seq")


def _used_columns(table: pa.Table) -> dict[str, pa.Array]:
    """The type, and each column that has a value, in one piece."""
    count = len(table)
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.schema.names, table.columns, strict=True)
        if column.null_count < count or name == "type"
    }


def _bits(mask: npt.NDArray[np.bool_]) -> int:
    """A bit for each row, with row 0 the lowest."""
    return int.from_bytes(np.packbits(mask, bitorder="little").data, "little")


def _valid_bits(column: pa.Array) -> int:
    every = (1 << len(column)) - 1
    if not column.null_count:
        return every
    first, skipped = divmod(column.offset, 8)
    bitmap = memoryview(column.buffers()[0])[first : first + len(column) // 8 + 2]
    return int(int.from_bytes(bitmap, "little") >> skipped & every)


def _numbers(values: pa.Array, kind: str = "i") -> npt.NDArray[Any]:
    """The values as they lie in memory. The place of a null may hold anything."""
    if not len(values):
        return _NO_ROWS
    width = values.type.byte_width
    return np.frombuffer(values.buffers()[1], f"{kind}{width}", len(values), width * values.offset)


def item_counts(values: pa.Array) -> npt.NDArray[np.int32]:
    """The bytes of each text, or the items of each list or map. A null may have any number."""
    offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
    return offsets[1:] - offsets[:-1]


def _validity(column: pa.Array) -> npt.NDArray[np.bool_]:
    if not column.null_count:
        return np.ones(len(column), bool)
    bits = np.frombuffer(column.buffers()[0], np.uint8, offset=column.offset // 8)
    skipped = column.offset % 8
    return np.unpackbits(bits, count=skipped + len(column), bitorder="little")[skipped:].view(bool)


def _where(mask: pa.Array) -> Rows:
    return np.asarray(pc.indices_nonzero(mask), dtype=np.int64) if mask.true_count else _NO_ROWS


def _outside(values: pa.Array, low: int, high: int) -> Rows:
    numbers = _numbers(values)
    is_low = low > -INT64_LIMIT and numbers.min() < low
    if not is_low and (high == INT64_LIMIT - 1 or numbers.max() <= high):
        return _NO_ROWS
    return np.flatnonzero(((numbers < low) | (numbers > high)) & _validity(values))


def _misfit_names(names: pa.Array) -> Rows:
    # Counting bytes is much faster than characters, and settles all but very long names.
    sizes = item_counts(names)
    if sizes.max() <= NAME_LENGTH_MAX and not _bits(sizes == 0) & _valid_bits(names):
        return _NO_ROWS
    return _outside(pc.utf8_length(names), 1, NAME_LENGTH_MAX)


def _broken(rule: Rule, values: pa.Array) -> Iterator[tuple[Rows, str]]:
    match rule:
        case _ if values.null_count == len(values) and not isinstance(rule, RecordOf):
            return
        case Integer():
            if len(rows := _outside(values, rule.low, rule.limit - 1)):
                yield rows, f"must be {rule.describe()}"
        case Kind.NAME:
            yield _misfit_names(values), f"must have 1 to {NAME_LENGTH_MAX} characters"
        case Kind.EVENT_ID:
            yield _malformed_ids(values), "is not an event id, which looks like 'sched/1#7'"
        case Kind.SEVERITY:
            known = pc.is_in(values, pa.array([*SEVERITIES, None], pa.string()))
            yield _where(pc.invert(known)), f"must be one of {', '.join(SEVERITIES)}"
        case Kind.NUMBER:
            if not (is_finite := np.isfinite(_numbers(values, "f"))).all():
                yield np.flatnonzero(~is_finite & _validity(values)), "must be a finite number"
        case Kind.TIME:
            yield _outside(values, TIME_MIN, TIME_MAX), "is outside the years 1 to 9999"
        case ListOf():
            yield from _broken_items(rule.item, values)
        case MapOf() if len(values.keys):
            entries = _entry_lists(values)
            yield from _broken_items(RecordOf({"value": rule.value}, required=True), entries)
            yield _repeated_keys(entries), "has a key twice"
        case RecordOf():
            fields = dict(zip(values.type.names, values.flatten(), strict=True))
            for name, inner in rule.fields.items():
                field = fields[name]
                if rule.required and field.null_count:
                    yield _where(pc.is_null(field)), f"lacks a {name}"
                for rows, cause in _broken(inner, field):
                    yield rows, f"{name} {cause}"


def _broken_items(rule: Rule, lists: pa.Array) -> Iterator[tuple[Rows, str]]:
    # `values` may have more items than these lists, but is there at no cost.
    items = lists.values
    if not len(items) or (rule is Kind.BLOCK and not items.null_count):
        return
    if not len(items := lists.flatten()):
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
    if len(ids) <= _FEW_IDS:
        with suppress(InvalidEvent, UnicodeError):
            check_field("causes", [each for each in ids.to_pylist() if each is not None])
            return _NO_ROWS
    parts = pc.extract_regex(ids, ID_PATTERN)
    valid = pc.less_equal(pc.utf8_length(pc.struct_field(parts, "source")), NAME_LENGTH_MAX)
    for name, limit in (("epoch", INT64_LIMIT), ("seq", SEQ_LIMIT)):
        number = pc.struct_field(parts, name).cast(pa.uint64())
        valid = pc.and_(valid, pc.less(number, pa.scalar(limit, pa.uint64())))
    return _where(pc.and_(pc.is_valid(ids), pc.invert(valid.fill_null(False))))


def _convert_column(name: str, values: pa.Array) -> pa.Array:
    if values.type == column_type(name):
        return values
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
