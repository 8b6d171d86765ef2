"""Turns rows of an Arrow table into the objects of `events`."""

from collections.abc import Callable, Iterator
from datetime import UTC
from functools import cache
from typing import Any

import pyarrow as pa

from fabriclog.schemas import events
from fabriclog.schemas.events import Claim, CutOff, Dropped, Event, UnknownEvent
from fabriclog.schemas.model import ENVELOPE_FIELDS, EVENT_TYPES, RULES, ListOf, MapOf

_ROWS_AT_A_TIME = 2048
_ENVELOPE = (*ENVELOPE_FIELDS, "topic")
_RECORDS: dict[str, Callable[..., object]] = {
    "claims": Claim,
    "dropped": Dropped,
    "cut_off": CutOff,
}
# `from` is a keyword. These are the names that the `links` view uses.
_RENAMED = {"from": "from_resource", "to": "to_resource"}


@cache
def event_class(type_name: str) -> type[Event]:
    """The class that is named after an event type: `FaultRaised` for `fault.raised`."""
    found: type[Event] = getattr(events, events.CLASS_NAMES[type_name])
    return found


def to_objects(table: pa.Table) -> Iterator[Event]:
    """The table has a `topic` column, and the fields of the topics that occur in it."""
    for batch in table.to_batches(_ROWS_AT_A_TIME):
        rows: list[dict[str, Any]] = [{} for _ in range(batch.num_rows)]
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if column.null_count < len(column) and (name in RULES or name == "topic"):
                convert = _converter(name)
                for row, value in zip(rows, column.to_pylist(), strict=True):
                    if value is not None:
                        row[name] = convert(value) if convert else value
        yield from map(_to_object, rows)


def _to_object(row: dict[str, Any]) -> Event:
    envelope = {name: row.pop(name) for name in _ENVELOPE if name in row}
    if (spec := EVENT_TYPES.get(envelope["type"])) is None:
        return UnknownEvent(**envelope, fields=row)
    fields = {_RENAMED.get(name, name): row[name] for name in spec.fields if name in row}
    return event_class(envelope["type"])(**envelope, **fields)


def _converter(name: str) -> Callable[[Any], object] | None:
    if name == "time":
        return lambda moment: moment.replace(tzinfo=UTC)
    if record := _RECORDS.get(name):
        return lambda items: tuple(
            record(**{key: value for key, value in item.items() if value is not None})
            for item in items
        )
    if isinstance(RULES.get(name), MapOf):
        return dict
    return tuple if isinstance(RULES.get(name), ListOf) else None
