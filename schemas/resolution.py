"""Reads Avro bodies of any version of a topic's schema as rows of this release's version.

There are two paths, which tests hold to the same results. The slow one is fastavro's schema
resolution, a record at a time. The fast one is for a writer schema that has only simple types, and
differs from ours only in optional fields. It decodes a whole batch into Arrow, and then drops the
unknown columns and fills in the missing ones.

One bad body fails a whole batch. The batch is then halved until a piece is small enough to try each
of its bodies with fastavro, and the others are decoded again.

Logical types are read as the plain types beneath them, except that `time` is converted from
whichever timestamp its writer declared.

Invariants: each body ends up either as one row or as one reject, whatever its neighbours are. A
schema with which a few bytes could take unbounded time is refused before any body is read.
"""

import io
import json
import math
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import fastavro
import numpy as np
import pyarrow as pa

from fabriclog.schemas.batches import Rows
from fabriclog.schemas.fast_avro import decode_bodies
from fabriclog.schemas.model import schema_text
from fabriclog.schemas.tables import arrow_schema, conform, to_table

MALFORMED = "the Avro body is cut off, too long or malformed"

_FAST_PRIMITIVES = ("boolean", "int", "long", "float", "double", "string")
_TIME = {"type": "long", "logicalType": "timestamp-micros"}
# The microseconds in one tick of each of Avro's timestamps. A bare number is read as our own.
_TICKS = {None: Fraction(1)} | {
    f"{zone}timestamp-{unit}": Fraction(tick)
    for zone in ("", "local-")
    for unit, tick in (("millis", "1000"), ("micros", "1"), ("nanos", "1/1000"))
}
# Below this, trying each body with fastavro costs less than halving the batch again.
_SCREEN_ROWS = 256


class UnusableSchema(ValueError):
    """No record of this writer schema can be read as an event of the topic."""


class DecodedRows(NamedTuple):
    """Decoded records, and where they stood among all the records."""

    table: pa.Table
    rows: Rows


class BodyReader:
    """Decodes the bodies of one writer schema. Bad ones go into `rejects`, by their row."""

    def __init__(self, topic: str, writer_text: str) -> None:
        self._topic = topic
        self._writer_text = writer_text
        reader = json.loads(schema_text(topic))
        self._reader = fastavro.parse_schema(_without_logical_types(reader))
        try:
            writer = json.loads(writer_text)
            self._writer = fastavro.parse_schema(_without_logical_types(writer))
            _check_bounded(self._writer, {})
            self._tick = time_unit(writer_text)
            name = writer["name"].rpartition(".")[2]
        except UnusableSchema:
            raise
        except Exception as error:
            raise UnusableSchema("is not the Avro schema of a record") from error
        if name != reader["name"]:
            raise UnusableSchema(f"describes a {name}, not a {reader['name']}")
        self.is_fast = _suits_fast_path(writer) and _differs_in_optional_fields(writer, reader)

    def read(self, bodies: pa.Array, rows: Rows, rejects: dict[int, str]) -> list[DecodedRows]:
        if self.is_fast:
            return self._read_batch(bodies, rows, rejects, screened=False)
        return [self.read_each(bodies, rows, rejects)]

    def read_each(self, bodies: pa.Array, rows: Rows, rejects: dict[int, str]) -> DecodedRows:
        """The reference: Avro's whole schema resolution, a record at a time."""
        records, valid = self._parse_each(bodies, rows, rejects, self._reader)
        for record in records:
            if record["time"] is not None:
                record["time"] = math.floor(record["time"] * self._tick)
        return self._convert(records, rows[valid], rejects)

    def _convert(self, records: list[Any], rows: Rows, rejects: dict[int, str]) -> DecodedRows:
        """Make a table of the records that fit our columns, halving to find those that do not."""
        if not records:
            return DecodedRows(arrow_schema(self._topic).empty_table(), rows)
        try:
            return DecodedRows(to_table(self._topic, records), rows)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            if len(records) == 1:
                rejects[int(rows[0])] = f"a value does not fit its field: {str(error)[:200]}"
                return self._convert([], rows[:0], rejects)
        half = len(records) // 2
        parts = [self._convert(records[s], rows[s], rejects) for s in np.s_[:half, half:]]
        tables, kept = zip(*parts, strict=True)
        return DecodedRows(pa.concat_tables(tables), np.concatenate(kept))

    def _read_batch(
        self, bodies: pa.Array, rows: Rows, rejects: dict[int, str], *, screened: bool
    ) -> list[DecodedRows]:
        """One bad body fails a whole batch, so halving finds it."""
        if len(bodies) == 0:
            return []
        if (table := decode_bodies(self._writer_text, bodies)) is not None:
            return [DecodedRows(conform(table, arrow_schema(self._topic)), rows)]
        if len(bodies) == 1:
            rejects[int(rows[0])] = MALFORMED
            return []
        if len(bodies) <= _SCREEN_ROWS and not screened:
            _, valid = self._parse_each(bodies, rows, rejects, None)
            return self._read_batch(bodies.take(valid), rows[valid], rejects, screened=True)
        half = len(bodies) // 2
        return [
            *self._read_batch(bodies[:half], rows[:half], rejects, screened=screened),
            *self._read_batch(bodies[half:], rows[half:], rejects, screened=screened),
        ]

    def _parse_each(
        self, bodies: pa.Array, rows: Rows, rejects: dict[int, str], reader: Any
    ) -> tuple[list[Any], Rows]:
        records, valid = [], []
        for index, body in enumerate(bodies.to_pylist()):
            stream, reason = io.BytesIO(body), MALFORMED
            try:
                record = fastavro.schemaless_reader(stream, self._writer, reader)
                if stream.tell() == len(body):
                    records.append(record)
                    valid.append(index)
                    continue
            except fastavro.read.SchemaResolutionError as error:
                reason = f"its schema does not fit this release's: {str(error)[:200]}"
            except Exception:  # fastavro has no one error for bad bytes
                pass
            rejects[int(rows[index])] = reason
        return records, np.array(valid, np.int64)


@lru_cache(maxsize=256)
def body_reader(topic: str, writer_text: str) -> BodyReader:
    return BodyReader(topic, writer_text)


@lru_cache(maxsize=256)
def time_unit(writer_text: str) -> Fraction:
    """How many microseconds a schema's `time` counts in. Its fingerprint does not show that."""
    fields = json.loads(writer_text).get("fields", [])
    declared: Any = next((field["type"] for field in fields if field["name"] == "time"), [])
    branches = declared if isinstance(declared, list) else [declared]
    units = {branch.get("logicalType") for branch in branches if isinstance(branch, dict)} - {None}
    if len(units) > 1 or (unit := next(iter(units), None)) not in _TICKS:
        raise UnusableSchema("has a `time` that is not one kind of timestamp")
    return _TICKS[unit]


def _without_logical_types(schema: Any) -> Any:
    """The schema with its plain types, or fastavro would give UUIDs, dates and decimals."""
    if isinstance(schema, list):
        return list(map(_without_logical_types, schema))
    if isinstance(schema, dict):
        return {
            key: value if key == "default" else _without_logical_types(value)
            for key, value in schema.items()
            if key != "logicalType"
        }
    return schema


def _check_bounded(schema: Any, named: dict[str, bool | None]) -> bool:
    """Refuse a schema with which a few bytes could take unbounded time or stack to read.

    Returns whether each value takes at least one byte.
    """
    match schema:
        case str() if schema in named:
            if (takes_bytes := named[schema]) is None:
                raise UnusableSchema("is recursive")
            return takes_bytes
        case str():
            return schema != "null"
        case list():
            for branch in schema:
                _check_bounded(branch, named)
        case {"type": "record" | "error", "name": name, "fields": fields}:
            named[name] = None
            sizes = [_check_bounded(field["type"], named) for field in fields]
            named[name] = any(sizes)
            return any(sizes)
        case {"type": "fixed", "name": name, "size": size}:
            named[name] = size > 0
            return bool(size > 0)
        case {"type": "array", "items": items}:
            if not _check_bounded(items, named):
                raise UnusableSchema("has an array of items that take no bytes")
        case {"type": "map", "values": values}:
            _check_bounded(values, named)
        case {"type": inner}:
            return _check_bounded(inner, named)
    return True


def _suits_fast_path(schema: Any) -> bool:
    match schema:
        case ["null", inner] | {"type": "array", "items": inner} | {"type": "map", "values": inner}:
            return _suits_fast_path(inner)
        case {"type": "record", "fields": [_, *_] as fields}:
            return all(_suits_fast_path(field["type"]) for field in fields)
        case {"type": "string", "avro.java.string": _}:
            return True
    return schema in _FAST_PRIMITIVES or schema == _TIME


def _differs_in_optional_fields(writer: Any, reader: Any) -> bool:
    match writer, reader:
        case {"type": "record"}, {"type": "record"}:
            written = {field["name"]: field["type"] for field in writer["fields"]}
            return all(
                _differs_in_optional_fields(written[field["name"]], field["type"])
                if field["name"] in written
                else "default" in field
                for field in reader["fields"]
            )
        case (
            (["null", written], ["null", read])
            | ({"items": written}, {"items": read})
            | ({"values": written}, {"values": read})
        ):
            return _differs_in_optional_fields(written, read)
        case {"type": "string"}, "string":
            return True
    return bool(writer == reader)
