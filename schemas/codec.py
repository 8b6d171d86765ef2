"""Encodes a topic's Arrow table as framed Avro records, and decodes them again."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.batches import find_problems, item_counts
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.event_rows import EventRow, rows_to_table
from fabriclog.schemas.fast_avro import encode_bodies
from fabriclog.schemas.header import (
    NO_HEADER,
    bodies_of,
    fingerprint_header,
    group_by_header,
    reframe,
    registry_id,
)
from fabriclog.schemas.model import EVENT_BYTES_MAX, TOPICS, schema_text, topic_fields
from fabriclog.schemas.resolution import DecodedRows, UnusableSchema, body_reader, time_unit
from fabriclog.schemas.row_avro import row_encoder
from fabriclog.schemas.tables import arrow_schema
from fabriclog.schemas.times import MILLISECOND

BLOCK_BYTES_MAX = 64 << 20
"""The largest block of an Avro container file that `export` writes and `import` reads."""

FindSchemas = Callable[[Collection[bytes]], Mapping[bytes, str]]
"""Gives the writer schemas of the headers that it knows, or raises `LogUnavailable`."""


FindVariants = Callable[[bytes], Collection[str]]
"""Gives every schema that a log keeps under one header."""

# Up to so many rows, encoding each by itself costs less than making a table of them.
_FEW_ROWS = 100

# The dates from 1973 to 2286 in milliseconds, which as microseconds all lie in early 1970.
_MILLIS_FROM, _MILLIS_BELOW = 10**11, 10**13


class AmbiguousSchema(InvalidInput):
    """A writer schema has the fingerprint of another, whose `time` is in another unit."""


class Decoded(NamedTuple):
    """The valid records in their order, and why each of the others was rejected, by its index."""

    table: pa.Table
    rejects: dict[int, str]


def single_object_header(topic: str) -> bytes:
    return fingerprint_header(schema_text(topic))


@cache
def released_schemas() -> tuple[str, ...]:
    """Every released version of every schema. A spool may hold records of any of them."""
    folder = files("fabriclog.schemas") / "avro" / "released"
    return tuple(file.read_text(encoding="utf-8") for file in folder.iterdir())


@cache
def _first_version(topic: str) -> tuple[str, list[str]]:
    """The topic's first schema, and the fields added since. If a claim has gained one, none fits."""
    file = files("fabriclog.schemas") / "avro" / "released" / f"{topic}.v1.avsc"
    text, current = file.read_text(encoding="utf-8"), topic_fields(topic)
    first = {field["name"]: field["type"] for field in json.loads(text)["fields"]}
    if any(current[name]["type"] != kind for name, kind in first.items()):
        return schema_text(topic), []
    return text, [name for name in current if name not in first]


def _framed(schema: str, table: pa.Table) -> pa.Array:
    header, nothing = _binary(fingerprint_header(schema)), _binary(b"")
    return pc.binary_join_element_wise(header, encode_bodies(schema, table), nothing)


@cache
def _binary(value: bytes) -> pa.Scalar:
    return pa.scalar(value, pa.binary())


@cache
def _record_bytes_max(topic: str) -> int:
    return len(single_object_header(topic)) + EVENT_BYTES_MAX


def _too_large(row: int) -> InvalidEvent:
    cause = f"the event is larger than the limit of {EVENT_BYTES_MAX:,} bytes"
    return InvalidEvent(None, cause, f"row {row}")


class Codec:
    """Writes Avro's single-object encoding. Reads that and Confluent's, of any schema version.

    Encoding needs no network: a log that has a registry changes the header as it appends.
    """

    def __init__(
        self, find_schemas: FindSchemas | None = None, find_variants: FindVariants | None = None
    ) -> None:
        self._find_schemas, self._find_variants = find_schemas, find_variants
        self._also_in_millis: set[bytes] = set()
        self._schemas: dict[bytes, str] = {}
        for schema in (*map(schema_text, TOPICS), *released_schemas()):
            self.learn(schema)

    def learn(self, schema: str) -> bytes:
        """Know one more writer schema, which a log then keeps with its records, by this header."""
        header = fingerprint_header(schema)
        known = self._schemas.setdefault(header, schema)
        if known != schema and _unit_or_none(known) != _unit_or_none(schema):
            raise AmbiguousSchema(
                "this schema differs from a known one only in the unit of `time`, which Avro's "
                "fingerprint leaves out, so readers would take one for the other: write "
                "timestamp-micros, or give the schema another namespace"
            )
        return header

    def writer_schemas(self, values: pa.Array) -> dict[bytes, str]:
        """The schemas of these records by their header, as far as they are already known."""
        known = self._schemas
        return {header: known[header] for header in group_by_header(values) if header in known}

    def encode(self, topic: str, table: pa.Table) -> pa.Array:
        """One record for each row of a checked, stamped table.

        A row that uses no newer field gets the topic's first schema, which every reader has.
        """
        first, newer = _first_version(topic)
        records = _framed(first, table.drop_columns(newer) if newer else table)
        if used := [table[name] for name in newer if table[name].null_count < len(table)]:
            is_newer = np.logical_or.reduce([np.asarray(pc.is_valid(each)) for each in used])
            current = _framed(schema_text(topic), table.filter(is_newer))
            records = pc.replace_with_mask(records, is_newer, current)
        if len(records) and (sizes := item_counts(records)).max() > _record_bytes_max(topic):
            raise _too_large(int(np.argmax(sizes > _record_bytes_max(topic))))
        return records

    def encode_rows(self, topic: str, rows: Sequence[EventRow]) -> pa.Array:
        """The same records as `encode` gives, from checked, stamped rows."""
        if len(rows) > _FEW_ROWS:
            return self.encode(topic, rows_to_table(topic, rows))
        first, newer = _first_version(topic)
        records = []
        for index, row in enumerate(rows):
            is_newer = newer and any(getattr(row, name) is not None for name in newer)
            schema = schema_text(topic) if is_newer else first
            records.append(fingerprint_header(schema) + row_encoder(schema)(row))
            if len(records[-1]) > _record_bytes_max(topic):
                raise _too_large(index)
        return pa.array(records, pa.binary())

    def decode(self, topic: str, values: pa.Array) -> Decoded:
        """Decode records. A bad one is rejected, and those around it are kept.

        Raises `LogUnavailable` if a writer schema cannot be looked up, as its records may be valid.
        """
        groups = group_by_header(values)
        unknown = [header for header in groups if header and header not in self._schemas]
        if unknown and self._find_schemas is not None:
            self._schemas.update(self._find_schemas(unknown))

        rejects: dict[int, str] = {}
        parts = [DecodedRows(arrow_schema(topic).empty_table(), np.empty(0, np.int64))]
        for header, rows in groups.items():
            if header not in self._schemas:
                rejects.update(dict.fromkeys(rows.tolist(), _explain_unknown(header)))
                continue
            try:
                reader = body_reader(topic, self._schemas[header])
            except UnusableSchema as error:
                rejects.update(dict.fromkeys(rows.tolist(), f"its schema {error}"))
                continue
            read = reader.read(bodies_of(values, header, rows), rows, rejects)
            parts += [self._with_millis_mended(header, part) for part in read]
        table = pa.concat_tables([part.table for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        if len(groups) > 1:
            order = np.argsort(rows)
            table, rows = table.take(order), rows[order]

        valid = np.ones(len(rows), dtype=bool)
        for problem in find_problems(topic, table):
            valid[problem.rows] = False
            for row in rows[problem.rows].tolist():
                rejects.setdefault(row, f"field {problem.field!r}: {problem.cause}")
        return Decoded(table if valid.all() else table.filter(valid), rejects)

    def adopt(self, other: "Codec", topic: str, values: pa.Array, table: pa.Table) -> pa.Array:
        """Frame for this codec's log the records that another has decoded as `table`.

        They keep their bodies, unless the new header would leave the unit of `time` in doubt.
        """
        headers, doubtful = {}, np.zeros(len(values), bool)
        for header, rows in group_by_header(values).items():
            try:
                headers[header] = self.learn(other._schemas[header])
                doubtful[rows] = header in other._also_in_millis
            except AmbiguousSchema:
                doubtful[rows] = True
        values = reframe(values, headers)
        if doubtful.any():
            encoded = self.encode(topic, table.filter(doubtful))
            values = pc.replace_with_mask(values, doubtful, encoded)
        return values

    def _with_millis_mended(self, header: bytes, part: DecodedRows) -> DecodedRows:
        """Correct the times of a foreign writer whose schema has this fingerprint and counts in ms.

        Only the size of a time tells its records from the others.
        """
        times = part.table["time"].cast(pa.int64())
        is_early = pc.and_(pc.greater_equal(times, _MILLIS_FROM), pc.less(times, _MILLIS_BELOW))
        is_suspect = pc.and_not(is_early, part.table["inferred"])
        if not self._find_variants or not pc.any(is_suspect).as_py():
            return part
        if header not in self._also_in_millis:
            units = set(map(_unit_or_none, self._find_variants(header)))
            if _unit_or_none(self._schemas[header]) != 1 or MILLISECOND not in units:
                return part
            self._also_in_millis.add(header)
        mended = pc.if_else(is_suspect, pc.multiply(times, MILLISECOND), times)
        field = part.table.field("time")
        index = part.table.schema.get_field_index("time")
        return part._replace(table=part.table.set_column(index, field, mended.cast(field.type)))


def _unit_or_none(schema: str) -> Fraction | None:
    try:
        return time_unit(schema)
    except UnusableSchema:
        return None


def _explain_unknown(header: bytes) -> str:
    if header == NO_HEADER:
        return "not an Avro record: it has neither a single-object header nor Confluent's"
    if (schema_id := registry_id(header)) is not None:
        return f"its schema, id {schema_id}, is neither in the log nor in a configured registry"
    return f"its schema, fingerprint {header[2:].hex()}, is not in the log"
