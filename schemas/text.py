"""Reads text files as people save them: any Unicode encoding or line ending, packed or not."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from fabriclog.schemas.errors import InvalidInput

STANDARD_INPUT = "-"

# A whole JSON document may be one line.
LINE_CHARACTERS_MAX = 256 << 20

# A packed file may unpack to the larger of these.
UNPACKED_BYTES_FLOOR = 512 << 20
UNPACKED_RATIO_MAX = 200

ToText = Callable[[str, IO[bytes]], Iterable[str]]

_CHUNK_BYTES = 1 << 16
_MAGIC_BYTES = 4
_PACKINGS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zX": lzma.open,
}
_ARCHIVES = {
    rb"PK\x03\x04": "a zip archive or a workbook: unpack it, or save it as CSV",
    rb"\x28\xb5\x2f\xfd": "packed with zstd: unpack it with `zstd -d`",
    rb"(?s).{257}ustar(\x0000|  \x00)": "a tar archive: unpack it, and name the folder",
}
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_WIDE_ENCODINGS = {
    rb"\xff\xfe\x00\x00|[^\x00]\x00\x00\x00": "utf-32-le",
    rb"\x00\x00\xfe\xff|\x00\x00\x00[^\x00]": "utf-32-be",
    rb"\xff\xfe|[^\x00]\x00[^\x00]\x00": "utf-16-le",
    rb"\xfe\xff|\x00[^\x00]\x00[^\x00]": "utf-16-be",
    rb"\xef\xbb\xbf": "utf-8",
}
UNDECODED = "\udcff"
_MARK_UNDECODED = "fabriclog.mark"
codecs.register_error(_MARK_UNDECODED, lambda error: (UNDECODED, getattr(error, "end", 0)))


class NotText(InvalidInput):
    """The file holds something other than text that can be read."""


def display_name(path: str | os.PathLike[str]) -> str:
    """What messages call the file."""
    return "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)


@contextmanager
def open_text(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    on_bytes: Callable[[int], None] | None = None,
    binary: Mapping[bytes, ToText] | None = None,
    lenient: bool = False,
    line_max: int = LINE_CHARACTERS_MAX,
) -> Iterator[Iterator[str]]:
    r"""The lines of a file, or of standard input for "-", as soon as each has arrived.

    Every line but perhaps the last ends in "\n". `encoding` is for files that are not Unicode.
    `on_bytes` hears how many of the file's bytes have been read so far. `binary` maps the
    start of a binary format to what turns it into text. With `lenient`, bytes that are no text
    come as `UNDECODED`, for the caller to judge.
    """
    name = display_name(path)
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise InvalidInput(f"{encoding!r} is not an encoding; cp1252 is one") from None
    with ExitStack() as stack:
        with _naming_errors(name):
            if os.fspath(path) != STANDARD_INPUT:
                file: Any = stack.enter_context(Path(path).open("rb"))
            elif sys.stdin is None:
                raise InvalidInput("standard input is closed")
            else:
                file = sys.stdin.buffer
        yield _lines(name, file, on_bytes, encoding, binary or {}, lenient, line_max)


def check_unpacked(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(UNPACKED_BYTES_FLOOR, UNPACKED_RATIO_MAX * packed_bytes):
        raise InvalidInput(
            f"{name} unpacks to more than {UNPACKED_BYTES_FLOOR >> 20} MiB and "
            f"{UNPACKED_RATIO_MAX} times its size. If that is right, unpack it first"
        )


class _Peekable(io.RawIOBase):
    """A stream whose first bytes can be looked at. It never waits for more than it needs."""

    def __init__(self, file: Any, on_bytes: Callable[[int], None] | None = None) -> None:
        self._file = file
        self._on_bytes = on_bytes
        self._pending = b""
        self.bytes_read = 0

    def head(self) -> bytes:
        while len(self._pending) < _MAGIC_BYTES and (piece := self._next_piece()):
            self._pending += piece
        return self._pending

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or self._next_piece()
        size = min(len(buffer), len(data))
        buffer[:size], self._pending = data[:size], data[size:]
        return size

    def _next_piece(self) -> bytes:
        piece: bytes = self._file.read1(_CHUNK_BYTES)
        self.bytes_read += len(piece)
        if self._on_bytes:
            self._on_bytes(self.bytes_read)
        return piece


def _unpacked(name: str, file: Any, on_bytes: Callable[[int], None] | None) -> _Peekable:
    start = file.tell() if file.seekable() else None
    packed = _Peekable(file, on_bytes)
    unpack = next((how for magic, how in _PACKINGS.items() if re.match(magic, packed.head())), None)
    if unpack is None:
        return packed
    if start is None:
        inner = unpack(io.BufferedReader(packed))
        return _Peekable(inner, lambda count: check_unpacked(name, packed.bytes_read, count))
    # Unpacking alone is many times faster than parsing, so a bomb is refused before it is parsed.
    file.seek(start)
    with unpack(file) as trial:
        while trial.read(1 << 20):
            check_unpacked(name, file.tell() - start, trial.tell())
    file.seek(start)
    return _Peekable(unpack(io.BufferedReader(_Peekable(file, on_bytes))))


def _lines(
    name: str,
    file: Any,
    on_bytes: Callable[[int], None] | None,
    encoding: str | None,
    binary: Mapping[bytes, ToText],
    lenient: bool,
    line_max: int,
) -> Iterator[str]:
    with _naming_errors(name):
        stream = _unpacked(name, file, on_bytes)
        head = stream.head()
        for magic, what in _ARCHIVES.items():
            if re.match(magic, head):
                raise NotText(f"{name} is {what}")
        for magic, to_text in binary.items():
            if re.match(magic, head):
                yield from to_text(name, io.BufferedReader(stream))
                return
        marked = (wide for magic, wide in _WIDE_ENCODINGS.items() if re.match(magic, head))
        encoding = next(marked, encoding or "utf-8")
        text = io.TextIOWrapper(io.BufferedReader(stream), encoding, _MARK_UNDECODED)
        for number, line in enumerate(iter(lambda: text.readline(line_max + 1), ""), 1):
            if len(line) > line_max:
                raise NotText(f"{name}, line {number}: longer than {line_max:,} characters")
            if number == 1 and "\0" in line:
                raise NotText(f"{name} is not a text file")
            if not line.isascii():
                if UNDECODED in line and not lenient:
                    raise undecodable(name, number, line, encoding)
                # Files that were joined with `cat` have a byte order mark at each seam.
                line = line.lstrip("\ufeff")
            # DOS tools end a file with Ctrl-Z.
            if line := line.removesuffix("\x1a"):
                yield line


def undecodable(name: str, number: int, line: str, encoding: str) -> NotText:
    before = line[: line.index(UNDECODED)][-20:]
    return NotText(
        f"{name}, line {number}: the text after {before!r} is not {encoding.upper()}: "
        "save the file as UTF-8"
    )


@contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InvalidInput(f"{name}: no such file") from None
    except IsADirectoryError:
        raise InvalidInput(f"{name} is a folder, not a file") from None
    except EOFError:
        raise InvalidInput(f"{name}: the packed file is cut off") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInput(f"{name} cannot be read: {cause}") from None
