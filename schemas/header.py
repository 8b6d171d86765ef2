"""The header before an Avro body, which says what schema wrote it."""

import json
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastavro.schema import fingerprint, to_parsing_canonical_form

from fabriclog.schemas.batches import Rows

SINGLE_OBJECT_MAGIC = b"\xc3\x01"
CONFLUENT_MAGIC = b"\x00"
NO_HEADER = b""

_HEADER_BYTES = {SINGLE_OBJECT_MAGIC: 10, CONFLUENT_MAGIC: 5}


@lru_cache(maxsize=256)
def fingerprint_header(schema: str) -> bytes:
    """The header of Avro's single-object encoding."""
    canonical = to_parsing_canonical_form(json.loads(schema))
    return SINGLE_OBJECT_MAGIC + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


def has_fingerprint(schema: str, header: bytes) -> bool:
    """Whether this text, which may be anything, is the schema that a header stands for."""
    try:
        return fingerprint_header(schema) == header
    except Exception:  # fastavro has no one error for a bad schema
        return False


def confluent_header(schema_id: int) -> bytes:
    return CONFLUENT_MAGIC + schema_id.to_bytes(4, "big")


def registry_id(header: bytes) -> int | None:
    """The id in a header of Confluent's framing, and None for the other framing."""
    if not header.startswith(CONFLUENT_MAGIC):
        return None
    return int.from_bytes(header[1:], "big", signed=True)


def group_by_header(values: pa.Array) -> dict[bytes, Rows]:
    """The rows that have each header. Those with neither framing are under `NO_HEADER`."""
    if len(values) == 0:
        return {}
    first = values[0].as_py() or b""
    for magic, size in _HEADER_BYTES.items():
        framed = first.startswith(magic) and len(first) >= size
        if framed and pc.all(pc.starts_with(values, first[:size]), skip_nulls=False).as_py():
            return {first[:size]: np.arange(len(values))}

    values = values.fill_null(b"")
    headers = pa.scalar(NO_HEADER)
    for magic, size in _HEADER_BYTES.items():
        long_enough = pc.greater_equal(pc.binary_length(values), size)
        framed = pc.and_(pc.starts_with(values, magic), long_enough)
        headers = pc.if_else(framed, pc.binary_slice(values, 0, size), headers)
    encoded = pc.dictionary_encode(headers)
    groups = np.asarray(encoded.indices)
    rows = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    return dict(zip(encoded.dictionary.to_pylist(), rows, strict=True))


def bodies_of(values: pa.Array, header: bytes, rows: Rows) -> pa.Array:
    chosen = values if len(rows) == len(values) else values.take(rows)
    return pc.binary_slice(chosen, len(header), 2**31 - 1)


def reframe(values: pa.Array, headers: Mapping[bytes, bytes]) -> pa.Array:
    """The same records in the same order, with old headers replaced by new ones."""
    groups = group_by_header(values)
    if all(headers.get(old, old) == old for old in groups):
        return values
    parts = [
        pc.binary_join_element_wise(headers.get(old, old), bodies_of(values, old, rows), b"")
        for old, rows in groups.items()
    ]
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(list(groups.values()))))
