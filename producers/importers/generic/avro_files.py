"""The container files that `export avro` writes. Their events keep their ids and clocks."""

import io
import json
import zlib
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any

import fastavro

from fabriclog.producers.importers.format import Draft, Format, Input, checked
from fabriclog.producers.importers.generic.kept_stamps import without_known_stamps
from fabriclog.schemas.codec import BLOCK_BYTES_MAX
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.model import STAMP_FIELDS, TOPICS, schema_text
from fabriclog.schemas.resolution import body_reader
from fabriclog.schemas.text import NotText, check_unpacked

_MAGIC = rb"Obj\x01"
_FIRST_LINE = "\0avro\n"


def as_json_lines(name: str, stream: IO[bytes]) -> Iterator[str]:
    """A container's records as lines of JSON, which end in `null` if it is damaged."""
    topics = {json.loads(schema_text(topic))["name"]: topic for topic in TOPICS}
    try:
        header = _read(stream, fastavro.read.HEADER_SCHEMA)
        written = json.loads(header["meta"]["avro.schema"])
        for schema in written if isinstance(written, list) else [written]:
            # This refuses a schema by which a few bytes could stand for endless values.
            body_reader(topics[schema["name"].rpartition(".")[2]], json.dumps(schema))
        parsed = fastavro.parse_schema(written)
    except Exception:  # fastavro has no one error for bad bytes
        raise NotText(f"{name} is an Avro file, but not one of fabriclog's events") from None
    yield _FIRST_LINE
    try:
        for count, block in _blocks(name, stream, header):
            for _ in range(count):
                yield json.dumps(_read(block, parsed), default=datetime.isoformat) + "\n"
    except InvalidInput:
        raise
    except Exception:
        yield "null\n"


def _blocks(name: str, stream: IO[bytes], header: Any) -> Iterator[tuple[int, io.BytesIO]]:
    """Each block's count of records and its bytes. fastavro would unpack one of any size."""
    if (codec := header["meta"].get("avro.codec", b"null")) not in (b"null", b"deflate"):
        raise InvalidInput(f"{name} has the Avro codec {codec[:20]!r}; null and deflate are read")
    packed = unpacked = 0
    while first := stream.read(1):
        while first[-1] & 0x80 and len(first) < 10:
            first += stream.read(1) or b"\0"
        count, size = _read(io.BytesIO(first), "long"), _read(stream, "long")
        block = stream.read(min(max(size, 0), BLOCK_BYTES_MAX + 1))
        if codec == b"deflate":
            block = zlib.decompressobj(-zlib.MAX_WBITS).decompress(block, BLOCK_BYTES_MAX + 1)
        if len(block) > BLOCK_BYTES_MAX:
            raise InvalidInput(f"{name} has a block of more than {BLOCK_BYTES_MAX >> 20} MiB")
        if stream.read(len(header["sync"])) != header["sync"]:
            raise ValueError("the block has no end")
        check_unpacked(name, packed := packed + size, unpacked := unpacked + len(block))
        yield count, io.BytesIO(block)


def _read(stream: IO[bytes], schema: Any) -> Any:
    return fastavro.schemaless_reader(stream, schema)


def parse(file: Input) -> Iterator[Draft]:
    if next(file.lines, None) != _FIRST_LINE:
        raise InvalidEvent(None, "this is no Avro container file", file.name)
    for line in file.lines:
        file.read += 1
        where = f"{file.name}, record {file.read}"
        record: dict[str, Any] | None = json.loads(line)
        if record is None or any(record.get(field) is None for field in STAMP_FIELDS):
            raise InvalidEvent(None, "the file is damaged or cut off", where)
        yield Draft(checked(where, {k: value for k, value in record.items() if value is not None}))


FORMAT = Format(
    "avro",
    lambda head: head[:1] == [_FIRST_LINE],
    parse,
    without_known_stamps,
    binary=(_MAGIC, as_json_lines),
    streams=True,
)
