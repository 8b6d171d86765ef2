"""Finds the files behind the user's paths, tells their formats, and runs their parsers."""

import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from fabriclog.producers.importers.file_hosts import hosts_by_name
from fabriclog.producers.importers.format import HEAD_LINES, Format, Input, Options, ParsedFile
from fabriclog.producers.importers.registry import installed_formats
from fabriclog.producers.importers.scratch import Spilled
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.text import (
    STANDARD_INPUT,
    UNDECODED,
    NotText,
    display_name,
    open_text,
    undecodable,
)

_ALIKE_WARNINGS_MAX = 3
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_FENCE = re.compile(r"```[\w-]*\s*")


class FoundFile(NamedTuple):
    """A file to read."""

    path: str
    size: int
    # A folder also holds files that are no input. A file that was named must be one.
    is_named: bool


class FileReport(NamedTuple):
    """What one file was read as.

    `read` counts the file's records, and `not_understood` the lines that were left out.
    """

    path: str
    format: str
    read: int
    not_understood: int


@dataclass
class FilesRead:
    """The records of every file by format, and what there is to say about them."""

    files: dict[str, list[ParsedFile[Any]]] = field(default_factory=dict)
    reports: list[FileReport] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    """Some formats add to their warnings and counts while they relate their records."""

    @property
    def not_used(self) -> Counter[str]:
        return sum((file.not_used for file in self.inputs), Counter[str]())

    @property
    def warnings(self) -> list[str]:
        alike: dict[str, list[str]] = {}
        for file in self.inputs:
            for message, placed in file.warnings.items():
                alike.setdefault(message, []).append(placed)
        return [one for its in alike.values() for one in _folded(its)]


def find_files(paths: Iterable[str]) -> list[FoundFile]:
    found: list[FoundFile] = []
    for path in dict.fromkeys(paths):
        if not path:
            raise InvalidInput("a path is empty")
        if path != STANDARD_INPUT and os.path.isdir(path):  # noqa: PTH112 (Path's can raise)
            found += (FoundFile(inner, _size(inner), False) for inner in _walk(path))
        else:
            found.append(FoundFile(path, _size(path), True))
    return found


def read_files(
    found: list[FoundFile],
    forced: Format[Any] | None,
    options: Options,
    encoding: str | None,
    progress: Callable[[int, int | None], None],
    scratch: sqlite3.Connection,
) -> FilesRead:
    """Parse each file as the `forced` format, or else as the first one that recognises it."""
    reading, formats = FilesRead(), installed_formats().values()
    binary = dict(one.binary for one in formats if one.binary)
    hosts = hosts_by_name([one.path for one in found if len(found) > 1 or not one.is_named])
    finished, total = 0, sum(file.size for file in found)

    def on_bytes(count: int) -> None:
        # A pipe has no size, and so runs past the total.
        progress(finished + count, total if finished + count <= total else None)

    for path, size, is_named in found:
        name = display_name(path)
        with open_text(
            path, encoding=encoding, on_bytes=on_bytes, binary=binary, lenient=True
        ) as raw_lines:
            lines = map(_without_decoration, raw_lines)
            head, unreadable = _head(lines)
            candidates = [forced] if forced else formats
            chosen = next((one for one in candidates if one.recognises(head)), None)
            if is_a_guess := chosen is None and not unreadable and not (forced and is_named):
                hopeful = (
                    one for one in candidates if one.may_take and one.may_take(name, options)
                )
                chosen = next(hopeful, None)
            if chosen is None and not is_named:
                reading.skipped.append(name)
                finished += size
                continue
            if unreadable:
                raise unreadable
            if (chosen := chosen or forced) is None:
                list(_decoded(name, head, encoding, None))
                raise _unrecognised(name, head)
            file = _input(name, chain(head, lines), options, encoding, chosen)
            file.named_host = hosts.get(path)
            parsed = chosen.parse(file)
            records: Any = Spilled(scratch, parsed) if chosen.streams else list(parsed)
        finished += size
        if is_a_guess and not any(True for _ in records):
            if is_named:
                raise _unrecognised(name, head)
            reading.skipped.append(name)
            continue
        reading.files.setdefault(chosen.name, []).append(ParsedFile(name, records))
        reading.reports.append(FileReport(name, chosen.name, file.read, file.not_understood))
        file.lines = iter(())
        reading.inputs.append(file)
    leaders: dict[str, str] = {}
    for one in formats:
        if one.name in reading.files and one.goes_with:
            leader = one.goes_with if one.goes_with in reading.files else one.name
            if (leader := leaders.setdefault(one.goes_with, leader)) != one.name:
                reading.files[leader] += reading.files.pop(one.name)
    progress(total, total)
    return reading


def _folded(alike: list[str]) -> list[str]:
    """One warning for many files that deserve the same."""
    if len(alike) <= _ALIKE_WARNINGS_MAX:
        return alike
    return [f"{alike[0]} (likewise in {len(alike) - 1:,} more files)"]


def _input(
    name: str, lines: Iterable[str], options: Options, encoding: str | None, format: Format[Any]
) -> Input:
    """The file for a parser. Bytes that are no text are refused, unless its tool writes such."""

    def forgive(number: int) -> None:
        file.warn("bytes that are not text were replaced; --encoding may read them", number)

    decoded = _decoded(name, lines, encoding, forgive if format.has_stray_bytes else None)
    file = Input(name, decoded, options)
    return file


def _decoded(
    name: str, lines: Iterable[str], encoding: str | None, forgive: Callable[[int], None] | None
) -> Iterator[str]:
    """The lines, with bytes that are no text refused, or replaced if there is one to `forgive`."""
    for number, line in enumerate(lines, 1):
        if not line.isascii() and UNDECODED in line:
            if forgive is None:
                raise undecodable(name, number, line, encoding or "utf-8")
            forgive(number)
            line = line.replace(UNDECODED, "\N{REPLACEMENT CHARACTER}")
        yield line


def _without_decoration(line: str) -> str:
    """The line without the colours of a terminal, or the code fence of a chat or a ticket."""
    if line.startswith("```") and _FENCE.fullmatch(line):
        return "\n"
    return _COLOUR.sub("", line) if "\x1b" in line else line


def _head(lines: Iterator[str]) -> tuple[list[str], NotText | None]:
    """The first lines, and the error that ended them early. It matters only if the file is wanted."""
    head: list[str] = []
    try:
        while len(head) < HEAD_LINES and (line := next(lines, None)) is not None:
            head.append(line)
    except NotText as error:
        return head, error
    return head, None


def _unrecognised(name: str, head: list[str]) -> InvalidInput:
    if not any(map(str.strip, head)):
        return InvalidInput(f"{name} is empty")
    if '"type"' in head[0] and head[0].startswith("{"):
        advice = "if these are fabriclog's own events, --as events says what does not fit"
    else:
        advice = "--as FORMAT reads it as one of them, and says what does not fit"
    return InvalidInput(
        f"{name} is in none of the formats {', '.join(installed_formats())}; {advice}"
    )


def _walk(folder: str) -> Iterator[str]:
    """Its regular files in a fixed order. Hidden ones, a home among them, are not looked at."""

    def refuse(error: OSError) -> None:
        raise InvalidInput(f"{error.filename} cannot be read: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and (path := Path(parent, name)).is_file():
                yield str(path) if str(path) != STANDARD_INPUT else f"./{path}"


def _size(path: str) -> int:
    try:
        return 0 if path == STANDARD_INPUT else Path(path).stat().st_size
    except OSError:
        return 0
