"""Between a topic's Arrow table and its framed Avro records."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastavro.schema import fingerprint, to_parsing_canonical_form

from fabriclog.schemas.batches import Rows, find_problems
from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.fast_avro import decode_bodies, encode_bodies
from fabriclog.schemas.model import EVENT_BYTES_MAX, schema_text
from fabriclog.schemas.tables import arrow_schema

SINGLE_OBJECT_MAGIC = b"\xc3\x01"


class Decoded(NamedTuple):
    """The sound records in their order, and why each of the others was rejected, by its index."""

    table: pa.Table
    rejects: dict[int, str]


@cache
def single_object_header(topic: str) -> bytes:
    canonical = to_parsing_canonical_form(json.loads(schema_text(topic)))
    return SINGLE_OBJECT_MAGIC + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


class Codec:
    """Avro single-object encoding of each topic's schema."""

    def encode(self, topic: str, table: pa.Table) -> pa.Array:
        """One record for each row of a checked, stamped table."""
        bodies = encode_bodies(schema_text(topic), table)
        too_large = pc.greater(pc.binary_length(bodies), EVENT_BYTES_MAX)
        if (row := pc.index(too_large, True).as_py()) >= 0:
            cause = f"the event is larger than the limit of {EVENT_BYTES_MAX:,} bytes"
            raise InvalidEvent(None, cause, f"row {row}")
        return pc.binary_join_element_wise(single_object_header(topic), bodies, b"")

    def decode(self, topic: str, values: pa.Array) -> Decoded:
        """Never raises for bad bytes: a bad record is rejected, and those around it are kept."""
        header = single_object_header(topic)
        framed = np.asarray(pc.starts_with(values, header).fill_null(False))
        rejects = dict.fromkeys(
            np.flatnonzero(~framed).tolist(), f"not an Avro record of the {topic} schema"
        )
        rows = np.flatnonzero(framed)
        bodies = pc.binary_slice(values.take(rows) if rejects else values, len(header), 2**31 - 1)
        tables = _decode_sound(topic, bodies, rows, rejects)
        table = pa.concat_tables([arrow_schema(topic).empty_table(), *tables])

        rows = rows[~np.isin(rows, list(rejects))]
        sound = np.ones(len(rows), dtype=bool)
        for problem in find_problems(topic, table):
            sound[problem.rows] = False
            for row in rows[problem.rows].tolist():
                rejects.setdefault(row, f"field {problem.field!r}: {problem.cause}")
        return Decoded(table if sound.all() else table.filter(sound), rejects)


def _decode_sound(
    topic: str, bodies: pa.Array, rows: Rows, rejects: dict[int, str]
) -> list[pa.Table]:
    """One bad body fails a whole batch, so halving finds it."""
    if len(bodies) == 0:
        return []
    if (table := decode_bodies(schema_text(topic), bodies)) is not None:
        return [table.cast(arrow_schema(topic))]
    if len(bodies) == 1:
        rejects[int(rows[0])] = "the Avro body is cut off, too long or malformed"
        return []
    half = len(bodies) // 2
    return _decode_sound(topic, bodies[:half], rows[:half], rejects) + _decode_sound(
        topic, bodies[half:], rows[half:], rejects
    )
