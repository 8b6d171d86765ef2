"""Strict checking of one event. Avro writers alone truncate floats and drop unknown fields."""

import difflib
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.ids import INT64_LIMIT, split_id
from fabriclog.schemas.model import (
    CLOSING_TYPE_OF,
    ENVELOPE_FIELDS,
    EVENT_BYTES_MAX,
    EVENT_TYPES,
    NAME_LENGTH_MAX,
    RULES,
    SEVERITIES,
    Event,
    Integer,
    Kind,
    ListOf,
    MapOf,
    RecordOf,
    Rule,
)
from fabriclog.schemas.split_claims import claim_size, oversize
from fabriclog.schemas.times import to_micros

Validator = Callable[[Any], Any]

_DECIMAL = re.compile(r"\s*[+-]?[0-9]{1,30}\s*")
_EXACT_FLOAT_LIMIT = 2**53
# Above the bytes that the stamp and the unused fields of any topic take, source aside.
_ENVELOPE_BYTES_MAX = 128
_LISTS_OF_TEXT = ("left_out", "voided_epochs")


def check_event(given: Mapping[str, Any]) -> Event:
    """Return the event as Avro holds it, or raise `InvalidEvent`. A null counts as left out.

    The stamp (source, epoch, seq, clock) is checked where present, and may be added afterwards.
    An event with no `seq` may have more claims than one record holds: see `split_claims`.
    """
    type_name = given.get("type")
    checks = _CHECKS_BY_TYPE.get(type_name) if isinstance(type_name, str) else None
    if checks is None:
        raise unknown_type(type_name)
    event: Event = {}
    # A character or a number takes at most ten bytes. Weighing only big events keeps this fast.
    may_be_large = False
    for field, value in given.items():
        if (entry := checks.get(field)) is None:
            if value is None:
                continue
            raise unknown_field(field, str(type_name), checks)
        # Most values are short ASCII or integers in range. A call for each would double the cost.
        plain, low, limit, check = entry
        kind: type = type(value)
        if kind is plain and (
            low <= len(value) < limit and value.isascii() if kind is str else low <= value < limit
        ):
            event[field] = value
        elif value is not None:
            try:
                event[field] = value = check(value)
            except InvalidInput as error:
                raise _within(field, error) from None
            may_be_large = may_be_large or (type(value) is not int and _may_be_large(field, value))
    for field in EVENT_TYPES[event["type"]].required:
        if field not in event:
            raise InvalidEvent(field, f"is required in {type_name}")
    if "prev" in event and "seq" in event and event["prev"] >= event["seq"]:
        raise InvalidEvent("prev", "must be below seq")
    if may_be_large:
        _check_size(event)
    return event


def check_field(field: str, value: Any) -> Any:
    """Check a single value, such as a producer's source name, by its field's rule."""
    try:
        return _CHECKS[field](value)
    except InvalidInput as error:
        raise _within(field, error) from None


def validator_of(field: str) -> Validator:
    """What checks and converts a field's value. Its errors do not name the field."""
    return _CHECKS[field]


def unknown_type(type_name: object) -> InvalidEvent:
    if type_name is None:
        return InvalidEvent("type", "is required")
    return InvalidEvent(
        "type", f"{_show(type_name)} is not an event type{_hint(type_name, EVENT_TYPES)}"
    )


def unknown_field(field: object, owner: str, known: Iterable[str]) -> InvalidEvent:
    return InvalidEvent(str(field), f"is not a field of {owner}{_hint(field, known)}")


def _hint(word: object, known: Iterable[str]) -> str:
    names = list(known)
    close = difflib.get_close_matches(str(word)[:100].lower(), names, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; there are {', '.join(names)}"


def _show(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge number"
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _within(outer: str, error: InvalidInput) -> InvalidEvent:
    if not isinstance(error, InvalidEvent):
        return InvalidEvent(outer, str(error))
    inner = error.field or ""
    return InvalidEvent(outer + (inner if inner.startswith("[") else f".{inner}"), error.cause)


def _may_be_large(field: str, value: object) -> bool:
    if isinstance(value, str):
        return len(value) > NAME_LENGTH_MAX
    if isinstance(value, list):
        return len(value) > (1024 if field == "blocks" else 32) or field in _LISTS_OF_TEXT
    return isinstance(value, dict) and (len(value) > 32 or len(repr(value)) > NAME_LENGTH_MAX)


def _check_size(event: Event) -> None:
    """Refuse an event that is too large, unless splitting its claims mends that."""
    sizes = {
        field: sum(map(claim_size, value)) if field == "claims" else _encoded_size(value)
        for field, value in event.items()
    }
    # With no stamp yet, there must be room for the longest source.
    envelope = _ENVELOPE_BYTES_MAX + (0 if "seq" in event else 4 * NAME_LENGTH_MAX)
    if sum(sizes.values()) + envelope <= EVENT_BYTES_MAX:
        return
    can_split = event["type"] in CLOSING_TYPE_OF and "claims" in event
    if can_split and "seq" not in event:
        event["claims"] = oversize(event["claims"], sizes.pop("claims"))
    if (size := sum(sizes.values()) + envelope) > EVENT_BYTES_MAX:
        field = max(sizes, key=sizes.__getitem__)
        cause = f"makes the event about {size:,} bytes, and the limit is {EVENT_BYTES_MAX:,}"
        if can_split and field == "claims":
            cause += ": leave out its stamp, so that it can be written in parts"
        raise InvalidEvent(field, cause)


def _encoded_size(value: Any) -> int:
    """An upper bound on the Avro size."""
    if isinstance(value, str):
        return len(value.encode()) + 4
    if isinstance(value, list):
        return 5 + sum(map(_encoded_size, value))
    if isinstance(value, dict):
        return 5 + sum(_encoded_size(key) + _encoded_size(item) for key, item in value.items())
    return value.bit_length() // 7 + 1 if isinstance(value, int) else 9


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"must be a string, not {_show(value)}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidInput("is not valid Unicode: it has half of a surrogate pair") from None
    return value


def _name(value: Any) -> str:
    if not 0 < len(text := _text(value)) <= NAME_LENGTH_MAX:
        raise InvalidInput(f"must have 1 to {NAME_LENGTH_MAX} characters, not {len(text)}")
    return text


def _event_id(value: Any) -> str:
    source, _, _ = split_id(_text(value))
    _name(source)
    return str(value)


def _severity(value: Any) -> str:
    if _text(value) not in SEVERITIES:
        raise InvalidInput(f"must be one of {', '.join(SEVERITIES)}, not {_show(value)}")
    return str(value)


def _whole(value: Any) -> int:
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        return int(value)
    if isinstance(value, float) and value.is_integer():
        if abs(value) < _EXACT_FLOAT_LIMIT:
            return int(value)
        raise InvalidInput(f"{value!r} has lost digits as a float: write the integer in full")
    if not isinstance(value, bool) and hasattr(value, "__index__"):
        return operator.index(value)
    raise InvalidInput(f"must be an integer, not {_show(value)}")


def _block(value: Any) -> int:
    block = value if type(value) is int else _whole(value)
    if not -INT64_LIMIT <= block < 2 * INT64_LIMIT:
        raise InvalidInput(f"{_show(block)} does not fit in 64 bits")
    return block - 2 * INT64_LIMIT if block >= INT64_LIMIT else block


def _number(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidInput(f"must be a finite number, not {_show(value)}")
    return number


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"must be true or false, not {_show(value)}")
    return value


def _integer_check(rule: Integer) -> Validator:
    low, limit = rule.low, rule.limit

    def check(value: Any) -> int:
        number = value if type(value) is int else _whole(value)
        if not low <= number < limit:
            raise InvalidInput(f"must be {rule.describe()}, not {_show(number)}")
        return number

    return check


def _list_check(rule: ListOf) -> Validator:
    check_item = _compile(rule.item)

    def check(value: Any) -> list[Any]:
        if type(value) is not list and (
            isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
        ):
            raise InvalidInput(f"must be a list, not {_show(value)}")
        items: list[Any] = []
        try:
            for item in value:
                items.append(check_item(item))
        except InvalidInput as error:
            raise _within(f"[{len(items)}]", error) from None
        return sorted(set(items)) if rule.is_set else items

    return check


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"must be an object, not {_show(value)}")
    return value.items()


def _map_check(rule: MapOf) -> Validator:
    check_value = _compile(rule.value)

    def check(value: Any) -> dict[str, Any]:
        checked = {}
        for key, item in _entries(value):
            try:
                checked[_text(key)] = check_value(item)
            except InvalidInput as error:
                raise _within(f"[{_show(key)}]", error) from None
        return checked

    return check


def _record_check(rule: RecordOf) -> Validator:
    checks = {field: _compile(inner) for field, inner in rule.fields.items()}

    def check(value: Any) -> dict[str, Any]:
        checked = {}
        for field, item in _entries(value):
            if field not in checks:
                raise unknown_field(field, "this object", checks)
            if item is not None:
                try:
                    checked[field] = checks[field](item)
                except InvalidInput as error:
                    raise _within(field, error) from None
        if rule.required and (missing := checks.keys() - checked.keys()):
            raise InvalidEvent(min(missing), "is required")
        return checked

    return check


_SCALAR_CHECKS: dict[Kind, Validator] = {
    Kind.NAME: _name,
    Kind.TEXT: _text,
    Kind.EVENT_ID: _event_id,
    Kind.SEVERITY: _severity,
    Kind.BLOCK: _block,
    Kind.NUMBER: _number,
    Kind.FLAG: _flag,
    Kind.TIME: to_micros,
}


def _compile(rule: Rule) -> Validator:
    match rule:
        case Integer():
            return _integer_check(rule)
        case ListOf():
            return _list_check(rule)
        case MapOf():
            return _map_check(rule)
        case RecordOf():
            return _record_check(rule)
    return _SCALAR_CHECKS[rule]


def _plain_values(rule: Rule) -> tuple[type | None, int, int]:
    """The type, and the range of length or value, that pass the rule's check unchanged."""
    if isinstance(rule, Integer):
        return int, rule.low, rule.limit
    if rule is Kind.BLOCK:
        return int, -INT64_LIMIT, INT64_LIMIT
    if rule is Kind.NAME or rule is Kind.TEXT:
        return str, 1, NAME_LENGTH_MAX + 1
    return None, 0, 0


_CHECKS = {field: _compile(rule) for field, rule in RULES.items()}
_CHECKS_BY_TYPE = {
    name: {
        field: (*_plain_values(RULES[field]), _CHECKS[field])
        for field in (*spec.fields, *ENVELOPE_FIELDS)
    }
    for name, spec in EVENT_TYPES.items()
}
