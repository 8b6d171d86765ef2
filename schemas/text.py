"""Reads a text file line by line, in any of Unicode's forms and line endings, packed or not.

`xopen` unpacks. The standard library's `json.detect_encoding` tells UTF-8, UTF-16 and UTF-32 apart
by a text's first four bytes, JSON or not, and never names a code page. What is left for this
module is the limits on hostile input, and errors that name the file and the line.
"""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from json import detect_encoding
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from fabriclog.schemas.errors import InvalidInput

STANDARD_INPUT = "-"

# A whole JSON document may be one line.
LINE_CHARACTERS_MAX = 256 << 20

# A packed file may unpack to the larger of these.
UNPACKED_BYTES_FLOOR = 512 << 20
UNPACKED_RATIO_MAX = 200

ToText = Callable[[str, IO[bytes]], Iterable[str]]

_CHUNK_BYTES = 1 << 16
_CONTROL_CHARACTER = re.compile(r"[\x00-\x06]")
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
                if Path(path).is_file():
                    _refuse_if_too_large(name, file)
            elif sys.stdin is None:
                raise InvalidInput("standard input is closed")
            else:
                file = sys.stdin.buffer
        yield _lines(name, file, on_bytes, encoding, binary or {}, lenient, line_max)


def check_unpacked(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    """Refuse a file that has unpacked to more than the limit."""
    if unpacked_bytes > max(UNPACKED_BYTES_FLOOR, UNPACKED_RATIO_MAX * packed_bytes):
        raise InvalidInput(
            f"{name} unpacks to more than {UNPACKED_BYTES_FLOOR >> 20} MiB and "
            f"{UNPACKED_RATIO_MAX} times its size. If that is right, unpack it first"
        )


class _ByteCounter(io.RawIOBase):
    """A stream that tells `on_bytes` how many of its bytes have been read."""

    def __init__(self, file: Any, on_bytes: Callable[[int], None] | None) -> None:
        self._file = file
        self._on_bytes = on_bytes
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto1(buffer)
        self.count += size
        if self._on_bytes:
            self._on_bytes(self.count)
        return size


def _unpacked(name: str, file: Any, on_bytes: Callable[[int], None] | None) -> io.BufferedReader:
    packed = _ByteCounter(file, on_bytes)
    stream = xopen(io.BufferedReader(packed, _CHUNK_BYTES), "rb", threads=0)
    limited = _ByteCounter(stream, lambda count: check_unpacked(name, packed.count, count))
    return io.BufferedReader(limited, _CHUNK_BYTES)


def _refuse_if_too_large(name: str, file: Any) -> None:
    """Unpacks the file once ahead, as that is many times faster than parsing up to the limit."""
    trial = _unpacked(name, file, None)
    while trial.read1():
        pass
    file.seek(0)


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
        head = stream.peek()
        for magic, to_text in binary.items():
            if re.match(magic, head):
                yield from to_text(name, stream)
                return
        if (form := detect_encoding(head)) != "utf-8" or encoding is None:
            encoding = form
        text = io.TextIOWrapper(stream, encoding, _MARK_UNDECODED)
        for number, line in enumerate(iter(lambda: text.readline(line_max + 1), ""), 1):
            if len(line) > line_max:
                raise NotText(f"{name}, line {number}: longer than {line_max:,} characters")
            if number == 1 and _CONTROL_CHARACTER.search(line):
                raise NotText(
                    f"{name} is not a text file: unpack a zip or tar archive, "
                    "and save a workbook as CSV"
                )
            if line[0] == "\ufeff":
                # Unseen, it would become part of a name or hide a line's time.
                raise NotText(
                    f"{name}, line {number}: a byte order mark, as where files were joined: "
                    "give the files separately"
                )
            if not lenient and UNDECODED in line:
                raise undecodable(name, number, line, encoding.removesuffix("-sig"))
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
    except (InvalidInput, MemoryError):
        raise
    except Exception as error:  # each unpacker has an error class of its own
        cause = getattr(error, "strerror", None) or error
        raise InvalidInput(f"{name} cannot be read: {cause}") from None
