"""Single events as compact rows, checked in C by types that are compiled from the model's rules.

The compiled check only accepts, and only what is plain and small. All else goes to `validation`,
which alone converts odd values and words errors. So this check leaves what it is given untouched.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import Meta
from msgspec.structs import astuple

from fabriclog.schemas.model import (
    ENVELOPE_FIELDS,
    EVENT_TYPES,
    NAME_LENGTH_MAX,
    RULES,
    SEVERITIES,
    STAMP_FIELDS,
    Event,
    Integer,
    Kind,
    ListOf,
    MapOf,
    Rule,
    topic_fields,
)
from fabriclog.schemas.tables import column_type, topic_table
from fabriclog.schemas.validation import Validator, validator_of

# With these, and texts no longer than names, an event cannot reach the limit on its size.
ITEMS_MAX = 32
BLOCKS_MAX = 4096

_TEXT = Annotated[str, Meta(max_length=NAME_LENGTH_MAX)]
_SCALAR_TYPES: dict[Rule, Any] = {
    Kind.NAME: Annotated[str, Meta(min_length=1, max_length=NAME_LENGTH_MAX)],
    Kind.TEXT: _TEXT,
    Kind.SEVERITY: Literal[SEVERITIES],
    Kind.NUMBER: Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)],
    Kind.FLAG: bool,
}


class EventRow(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    """A checked event, with the values of an `Event`. It has all fields of its topic, or None."""

    topic: ClassVar[str]

    type: str
    source: Any = None
    epoch: Any = None
    seq: Any = None
    clock: Any = None
    prev: Any = None
    time: Any = None
    causes: Any = None


class _Compiled(NamedTuple):
    """A type's row, and the validators of those fields that the row's types do not settle."""

    row: type[EventRow]
    validators: tuple[tuple[str, Validator], ...]


# Only half of a surrogate pair makes this fail, and nothing else looks at all texts as quickly.
_require_unicode: Callable[[object], bytes] = msgspec.msgpack.Encoder().encode


def check_row(given: dict[str, Any]) -> EventRow | None:
    """The row of what `check_event` would give, or None if it must be asked. It takes no stamp."""
    try:
        row_type, validators = _compiled(given["type"])
        row = msgspec.convert(given, row_type)
        for field, check in validators:
            if (value := getattr(row, field)) is not None:
                setattr(row, field, check(value))
        _require_unicode(astuple(row))
    except Exception:
        return None
    return row


def to_row(event: Event) -> EventRow:
    """The row of a checked event."""
    return _compiled(event["type"]).row(**event)


def rows_to_table(topic: str, rows: Sequence[EventRow]) -> pa.Table:
    """Rows of one topic, at least one, as a table."""
    columns = zip(*map(astuple, rows), strict=True)
    nulls = (None,) * len(rows)
    used = {
        name: pa.array(values, column_type(name))
        for name, values in zip(rows[0].__struct_fields__, columns, strict=True)
        if values != nulls
    }
    return topic_table(topic, used)


@cache
def _compiled(type_name: str) -> _Compiled:
    spec = EVENT_TYPES[type_name]
    given = {*spec.fields, *ENVELOPE_FIELDS} - {*STAMP_FIELDS, "prev"}
    fields: list[Any] = []
    validators = []
    for name in topic_fields(spec.topic):
        kind, is_settled = _type_of(RULES[name]) if name in given else (None, True)
        if name == "type" or name in spec.required:
            fields.append((name, kind))
        else:
            fields.append((name, None if kind is None else kind | None, None))
        if not is_settled:
            check = validator_of(name)
            is_blocks = RULES[name] == ListOf(Kind.BLOCK)
            validators.append((name, _unless_signed(check) if is_blocks else check))
    namespace = {"topic": spec.topic}
    row: Any = msgspec.defstruct(
        type_name, fields, bases=(EventRow,), namespace=namespace, kw_only=True
    )
    return _Compiled(row, tuple(validators))


def _unless_signed(check: Validator) -> Validator:
    """Skip the check of a list of integers that are blocks as they stand."""

    def check_blocks(blocks: list[int]) -> Any:
        for block in blocks:
            if block.bit_length() > 63:
                return check(blocks)
        return blocks

    return check_blocks


def _type_of(rule: Rule) -> tuple[Any, bool]:
    """A type for the rule's plain and small values, and whether to have it is to pass the rule."""
    match rule:
        case Integer():
            return Annotated[int, Meta(ge=rule.low, le=rule.limit - 1)], True
        case Kind.BLOCK:
            return int, False
        case Kind.EVENT_ID:
            return str, False
        case Kind.TIME:
            return Any, False
        case ListOf():
            item, is_settled = _type_of(rule.item)
            most = BLOCKS_MAX if rule.item is Kind.BLOCK else ITEMS_MAX
            items: Any = GenericAlias(list, item)
            return Annotated[items, Meta(max_length=most)], is_settled and not rule.is_set
        case MapOf():
            value, is_settled = _type_of(rule.value)
            pairs: Any = GenericAlias(dict, (_TEXT, value))
            return Annotated[pairs, Meta(max_length=ITEMS_MAX)], is_settled
        case Kind():
            return _SCALAR_TYPES[rule], True
    return dict, False
