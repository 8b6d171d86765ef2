"""Avro bodies of single rows. It is slower for each than a batch, but costs nothing to start."""

import json
import struct
from collections.abc import Callable, Mapping
from functools import cache, partial
from operator import attrgetter
from typing import Any

from fabriclog.schemas.event_rows import EventRow

Encoder = Callable[[Any], bytes]

_LAST = [bytes([seven_bits]) for seven_bits in range(0x80)]
_WITH_MORE = [bytes([seven_bits | 0x80]) for seven_bits in range(0x80)]


@cache
def row_encoder(schema_text: str) -> Callable[[EventRow], bytes]:
    """Encodes a checked, stamped row under one of the project's own schemas."""
    fields = json.loads(schema_text)["fields"]
    values_of, encode = attrgetter(*(field["name"] for field in fields)), _fields_encoder(fields)
    return lambda row: encode(values_of(row))


def _long(number: int) -> bytes:
    rest = number << 1 ^ number >> 63
    encoded = b""
    while rest > 0x7F:
        encoded += _WITH_MORE[rest & 0x7F]
        rest >>= 7
    return encoded + _LAST[rest]


def _string(text: str) -> bytes:
    encoded = text.encode()
    return _long(len(encoded)) + encoded


_SCALARS: dict[str, Encoder] = {
    "long": _long,
    "string": _string,
    "double": struct.Struct("<d").pack,
    "boolean": struct.Struct("?").pack,
}


def _encoder(avro_type: Any) -> Encoder:
    """The encoder of values other than null."""
    match avro_type:
        case ["null", inner]:
            encode = _encoder(inner)
            return lambda value: b"\2" + encode(value)
        case {"type": "array", "items": inner}:
            encode = _encoder(inner)
            return lambda items: _block(list(map(encode, items)))
        case {"type": "map", "values": inner}:
            return partial(_map, _encoder(inner))
        case {"type": "record", "fields": fields}:
            names, encode = [field["name"] for field in fields], _fields_encoder(fields)
            return lambda record: encode(map(record.get, names))
        case {"type": str(name)} | str(name):
            return _SCALARS[name]
    raise TypeError(f"the Avro type {avro_type} has no encoder")


def _fields_encoder(fields: list[dict[str, Any]]) -> Encoder:
    encoders = [_encoder(field["type"]) for field in fields]
    # Every default, be it null, false or empty, is one zero byte.
    return lambda values: b"".join(
        [
            b"\0" if value is None else encode(value)
            for encode, value in zip(encoders, values, strict=True)
        ]
    )


def _map(encode: Encoder, entries: Mapping[str, Any]) -> bytes:
    return _block([_string(key) + encode(value) for key, value in entries.items()])


def _block(items: list[bytes]) -> bytes:
    return b"".join((_long(len(items)), *items, b"\0")) if items else b"\0"
