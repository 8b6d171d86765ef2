"""Avro bodies to and from Arrow, a batch at a time. The only module that knows pyruhvro."""

import io
import json
import os
import secrets
from datetime import datetime
from functools import cache

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro

from fabriclog.schemas.times import to_micros

# pyruhvro accepts trailing bytes. So each body is followed by this number, read as one more field:
# a body that is too long or too short puts something else there.
_SENTINEL = 1 << 61 | secrets.randbits(61)

# Its encoder starts threads on first use, and in a forked child waits for them for ever.
_encoder_pid: dict[str, int] = {}


def encode_bodies(schema_text: str, table: pa.Table) -> pa.Array:
    if table.num_rows == 0:
        return pa.array([], pa.binary())
    if _encoder_pid.setdefault("first", os.getpid()) != os.getpid():
        return _encode_slowly(schema_text, table)
    # It reads list children from their start, so a slice must be copied first.
    batch = pa.concat_batches(table.to_batches())
    [bodies] = pyruhvro.serialize_record_batch(batch, schema_text, 1)
    return bodies


def _encode_slowly(schema_text: str, table: pa.Table) -> pa.Array:
    schema, bodies = fastavro.parse_schema(json.loads(schema_text)), []
    for record in table.to_pylist(maps_as_pydicts="strict"):
        for name, value in record.items():
            # fastavro would read a time with no zone as local.
            if isinstance(value, datetime):
                record[name] = to_micros(value)
        fastavro.schemaless_writer(body := io.BytesIO(), schema, record)
        bodies.append(body.getvalue())
    return pa.array(bodies, pa.binary())


def decode_bodies(schema_text: str, bodies: pa.Array) -> pa.Table | None:
    """The records, or None if any body is not exactly one valid record."""
    ended = pc.binary_join_element_wise(bodies, varint(_SENTINEL), b"")
    size = pc.sum(pc.binary_length(ended)).as_py()
    # As one Avro array, the batch crosses into Rust without a Python object for each record.
    array = b"".join((varint(len(bodies)), memoryview(ended.buffers()[2])[:size], b"\0"))
    try:
        records = pyruhvro.deserialize_array([array], _batch_schema(schema_text))[0].flatten()
        records.validate(full=True)
    except (ValueError, pa.ArrowException):
        return None
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            return None
        raise
    table = pa.Table.from_struct_array(records)
    ends = table["fabriclog_end"]
    if table.num_rows != len(bodies) or not pc.all(pc.equal(ends, _SENTINEL)).as_py():
        return None
    return table.drop_columns("fabriclog_end")


@cache
def _batch_schema(schema_text: str) -> str:
    record = json.loads(schema_text)
    record["fields"].append({"name": "fabriclog_end", "type": "long"})
    records = {"name": "records", "type": {"type": "array", "items": record}}
    return json.dumps({"type": "record", "name": "Batch", "fields": [records]})


def varint(number: int) -> bytes:
    """Avro's encoding of a non-negative long."""
    rest, encoded = number << 1, bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])
