"""Gets the intact rows out of a damaged embedded log, and changes nothing in it.

SQLite gives up on a cut-off file, and loses all below a damaged inner page. So the pages are also
read one by one, by SQLite's file format. A row's own checksum says whether it is whole.
"""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

from fabriclog.log.embedded import PAGE_BYTES, is_intact, offsets_of, to_array
from fabriclog.log.protocol import Records
from fabriclog.schemas.model import TOPICS

_TABLE_LEAF = 13
_PAYLOAD_BYTES_MAX = 16 << 20
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}


def intact_records(path: Path) -> Iterator[Records]:
    """Each row of records once, in no set order."""
    seen = set()
    for row in chain(_carved_rows(path), _queried_rows(path, "batches")):
        match row:
            case [_, str(topic), int(first), _, _, checksum, lengths, records] if topic in TOPICS:
                if (topic, first) not in seen and is_intact(
                    topic, first, checksum, lengths, records
                ):
                    seen.add((topic, first))
                    values = to_array([lengths], [records])
                    if len(offsets := offsets_of(first, lengths)):
                        yield Records(topic, f"{topic}/0", values, offsets, int(offsets[-1]) + 1)


def kept_schemas(path: Path) -> Iterator[tuple[bytes, str]]:
    """The stored writer schemas with their headers, unchecked."""
    for row in chain(_carved_rows(path), _queried_rows(path, "schemas")):
        match row:
            case [bytes(header), str(schema)]:
                yield header, schema


def _queried_rows(path: Path, table: str) -> Iterator[Any]:
    """The rows that SQLite can still read. The newest may be in its write-ahead file only."""
    if not path.with_name(f"{path.name}-wal").exists():
        return
    for direction in ("ASC", "DESC"):
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection,
        ):
            yield from connection.execute(f"SELECT * FROM {table} ORDER BY rowid {direction}")
            return


def _carved_rows(path: Path) -> Iterator[list[Any]]:
    """The rows of every table leaf page, read without SQLite."""
    with path.open("rb") as file:
        for number in range(2, path.stat().st_size // PAGE_BYTES + 2):
            page = _page(file, number)
            # The type is followed by a free block's place and the count of cells.
            if len(page) < 8 or page[0] != _TABLE_LEAF:
                continue
            for cell in range(min(int.from_bytes(page[3:5]), PAGE_BYTES // 2)):
                with suppress(IndexError, ValueError, struct.error):
                    (start,) = struct.unpack_from(">H", page, 8 + 2 * cell)
                    yield _columns(_payload(file, page, start))


def _page(file: IO[bytes], number: int) -> bytes:
    try:
        file.seek((number - 1) * PAGE_BYTES)
        return file.read(PAGE_BYTES)
    except OSError:
        return b""


def _payload(file: IO[bytes], page: bytes, start: int) -> bytes:
    """The bytes of a row: its start in the page's cell, and the rest in overflow pages."""
    size, start = _varint(page, start)
    _, start = _varint(page, start)
    if size > _PAYLOAD_BYTES_MAX:
        raise ValueError("no row is so large")
    most, least = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23
    local = size if size <= most else least + (size - least) % (PAGE_BYTES - 4)
    local = local if local <= most else least
    payload, link = bytearray(page[start : start + local]), page[start + local : start + local + 4]
    while len(payload) < size:
        if len(overflow := _page(file, int.from_bytes(link))) <= 4:
            raise ValueError("the row is cut off")
        link = overflow[:4]
        payload += overflow[4:]
    return bytes(payload[:size])


def _columns(payload: bytes) -> list[Any]:
    """Decode a row in SQLite's record format."""
    header_size, at = _varint(payload, 0)
    start, values = header_size, list[Any]()
    while at < header_size and len(values) < 16:
        kind, at = _varint(payload, at)
        size = (kind - 12) // 2 if kind >= 12 else _INTEGER_BYTES.get(kind, 0)
        raw, start = payload[start : start + size], start + size
        if kind >= 12:
            values.append(raw.decode() if kind % 2 else raw)
        else:
            values.append(kind - 8 if kind in (8, 9) else int.from_bytes(raw, signed=True))
    return values


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index in range(at, at + 8):
        number = number << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return number, index + 1
    return number << 8 | data[at + 8], at + 9
