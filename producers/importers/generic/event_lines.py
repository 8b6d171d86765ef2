"""Events in their JSON form, such as saves and notes that are written down afterwards.

A line with no stamp is placed at its `time`, where `append` would put it after all that the log
has. A line with a stamp keeps it.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from fabriclog.producers.append.json_lines import check_stamped, check_unstamped, is_stamped
from fabriclog.producers.importers.format import Draft, Format, Input, fingerprint, natural_key
from fabriclog.producers.importers.generic.kept_stamps import without_known_stamps
from fabriclog.producers.importers.options import OBSERVED_AT, TABLE_TIMES
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.rows import is_json, json_objects
from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.model import EVENT_TYPES

NAME = "events"
_KNOWN_TYPE = re.compile(rf'"type"\s*:\s*"(?:{"|".join(map(re.escape, EVENT_TYPES))})"')


def recognises(head: list[str]) -> bool:
    return is_json(head) and any(map(_KNOWN_TYPE.search, head))


def parse(file: Input) -> Iterator[Draft]:
    seen: Counter[str] = Counter()
    for number, given in json_objects(file):
        try:
            yield _draft(file, number, given, seen)
        except InvalidEvent as error:
            raise error.at(file.where(number)) from None
        except RecursionError:
            raise InvalidEvent(None, "the JSON is nested too deeply", file.where(number)) from None


def _draft(file: Input, number: int, given: dict[str, Any], seen: Counter[str]) -> Draft:
    fields = {name: _with_floats(value) for name, value in given.items() if name != "time"}
    row = Row(file, number, {"time": given.get("time")})
    if not is_stamped(fields):
        return unstamped_draft(NAME, fields, row, seen)
    # Its time does not place it, and so may be missing, or before 1970.
    event = check_stamped(fields | {"time": given.get("time")})
    if file.options.tz and "time" in event:
        event["time"] = row.time("time")
    return Draft(event)


def unstamped_draft(
    format: str, fields: dict[str, Any], row: Row, seen: Counter[str], time: str = "time"
) -> Draft:
    """The event of these fields, at the row's time. `seen` counts the file's events so far."""
    if is_stamped(fields):
        raise InvalidEvent(None, "the import gives the event its seq and clock: leave them out")
    event = check_unstamped(fields)
    # An import is an epoch of its own source, so that one void takes it back.
    if source := event.pop("source", None):
        event["attrs"] = {"source": source} | event.get("attrs", {})
    event["time"] = row.time(time) if row.has(time) else _time_of_file(row.file)
    if "fact" not in event:
        content = fingerprint(json.dumps(event, sort_keys=True))
        # Equal lines in one file are as many events: two writes of a block are two copies.
        seen[content] += 1
        event["fact"] = natural_key(format, event["time"], content, seen[content])
    return Draft(event)


def _time_of_file(file: Input) -> int:
    if file.options.observed_at is None:
        advice = "add one, give --observed-at TIME, or record it as of now with `fabriclog append`"
        raise InvalidEvent("time", f"is needed to place the event: {advice}")
    return int(file.options.observed_at)


def _with_floats(value: Any) -> Any:
    """The value with floats, as events hold them, in place of the parser's exact decimals."""
    if isinstance(value, list):
        return [_with_floats(item) for item in value]
    if isinstance(value, dict):
        return {name: _with_floats(item) for name, item in value.items()}
    return float(value) if isinstance(value, Decimal) else value


FORMAT = Format(
    NAME,
    recognises,
    parse,
    without_known_stamps,
    keeps_order=True,
    options=(*TABLE_TIMES, OBSERVED_AT),
    streams=True,
)
