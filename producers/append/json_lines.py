"""Reads an event's line of JSON strictly, and says what is wrong with a bad one."""

import json
from collections import Counter
from typing import Any, NoReturn

from fabriclog.producers.clock.stamper import OWN_TYPES, own_type_error
from fabriclog.producers.clock.tokens import read_causes
from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.model import Event
from fabriclog.schemas.split_claims import CLAIMS_BYTES_MAX
from fabriclog.schemas.validation import check_event

# The longest lines are large grants, and JSON spends about twice as much on a claim as Avro does.
LINE_LENGTH_MAX = 2 * CLAIMS_BYTES_MAX

_BLANK = " \t\r\n\f\v\xa0"
_ONE_A_LINE = "events are read as one JSON object a line"


def parse_line(line: str) -> dict[str, Any] | None:
    """The line's object, or None for a blank line."""
    text = line.strip(_BLANK)
    if not text:
        return None
    if text[0] == "[":
        raise InvalidEvent(
            None, f"this is a JSON array, but {_ONE_A_LINE}: convert it with jq -c '.[]'"
        )
    if len(text) > LINE_LENGTH_MAX:
        raise InvalidEvent(None, f"the line is longer than {LINE_LENGTH_MAX:,} characters")
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InvalidEvent(None, _explain(error, line.index(text))) from None
    except InvalidEvent:
        raise
    except RecursionError:
        raise InvalidEvent(None, "the JSON is nested too deeply") from None
    except ValueError:
        raise InvalidEvent(None, "a number has too many digits") from None
    if not isinstance(value, dict):
        raise InvalidEvent(None, f"this is not an object, and {_ONE_A_LINE}")
    return value


def is_stamped(given: dict[str, Any]) -> bool:
    """Whether the line brings its own id and clock. Half a stamp is refused."""
    stamp = [field for field in ("seq", "clock", "epoch", "prev") if given.get(field) is not None]
    if not stamp:
        return False
    for field in ("source", "seq", "clock"):
        if given.get(field) is None:
            raise InvalidEvent(
                field,
                f"is required in a line that has {stamp[0]}: give source, seq and clock, "
                f"or leave out {' and '.join(stamp)} to have the line stamped",
            )
    return True


def check_stamped(given: dict[str, Any]) -> Event:
    """The event of a line that brings its own stamp."""
    return {"epoch": 1} | _checked(given)


def check_unstamped(given: dict[str, Any]) -> Event:
    """The event of a line that is yet to get its stamp."""
    event = _checked(given)
    if event["type"] in OWN_TYPES:
        raise own_type_error(event["type"])
    return event


def _checked(given: dict[str, Any]) -> Event:
    if given.get("causes") is not None:
        given = given | {"causes": read_causes(given["causes"]).ids}
    return check_event(given)


def _explain(error: json.JSONDecodeError, indent: int) -> str:
    if error.pos >= len(error.doc):
        return (
            f"the line ends inside an object, but {_ONE_A_LINE}: "
            "if the file is pretty-printed, convert it with jq -c ."
        )
    column = indent + error.pos + 1
    if error.msg == "Extra data":
        return f"more follows the JSON value at column {column}, but {_ONE_A_LINE}"
    return f"not JSON: {error.msg.removesuffix(' at')} at column {column}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidEvent(key, "is given twice")
    return entries


def _refuse_constant(name: str) -> NoReturn:
    raise InvalidEvent(None, f"{name} is not JSON: a number must be finite")


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_refuse_constant)
