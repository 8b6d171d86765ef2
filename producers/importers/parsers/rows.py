"""Reads tables and JSON into rows. Every format that is one of the two comes through here."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any, NamedTuple

from fabriclog.producers.importers.format import CUT_OFF, Input
from fabriclog.producers.importers.parsers.fields import Row, object_row, plain_name
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.split_claims import CLAIMS_BYTES_MAX

# Room for a title or a shell prompt, but too little for a README's example to pass as data.
_PREAMBLE_LINES_MAX = 8
# A longer line is data, such as a very large grant, and takes seconds to try as a header.
HEADER_LENGTH_MAX = 1 << 20
_DELIMITERS = ",;\t|"
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_TOTAL = re.compile("(grand |sub)?totals?:?", re.IGNORECASE)
_RULE = re.compile(r"\s*:?-{3}[-+:]*\s*")
_NOT_SPACE = re.compile(r"\S")
_UNFINISHED_TOKEN = re.compile(r'[-+.eE]*|t(ru?)?|f(a(ls?)?)?|n(ul?)?|"(\\.|[^"\\])*\\?')


class Header(NamedTuple):
    """The line of a table that names its columns."""

    line: int
    delimiter: str
    names: list[str]


def possible_headers(lines: Iterable[str]) -> Iterator[Header]:
    """Each line near the top, cut at each delimiter, with its names as they are written."""
    for number, line in first_lines(lines):
        for delimiter in _DELIMITERS if len(line) <= HEADER_LENGTH_MAX else ():
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            yield Header(number, delimiter, [cell.strip() for cell in cells])


def find_header(lines: Iterable[str], columns: Collection[str]) -> Header | None:
    """The first line near the top that names more than half of the columns, with plain names."""
    wanted = {plain_name(column) for column in columns}
    for header in possible_headers(lines):
        names = [plain_name(name) for name in header.names]
        if 2 * len(wanted.intersection(names)) > len(wanted):
            return header._replace(names=names)
    return None


def table_rows(
    file: Input, columns: Collection[str], optional: Collection[str] | None = None
) -> Iterator[Row]:
    """The rows of a delimited table, which must have these columns and may have more.

    If `optional` names the other columns that are read, the rest may share a name.
    """
    header = find_header(file.lines, columns)
    if header is None:
        raise InvalidInput(f"{file.name}: found no header with the columns {', '.join(columns)}")
    for column in columns:
        if plain_name(column) not in header.names:
            raise InvalidEvent(column, "the header has no such column", file.where(header.line))
    for name in header.names if optional is None else map(plain_name, (*columns, *optional)):
        if name and header.names.count(name) > 1:
            raise InvalidEvent(name, "two columns have this name", file.where(header.line))
    width = max(index for index, name in enumerate(header.names, 1) if name)
    rows = (row for row in _split(file, header) if not _is_filler(row[1], header))
    end: tuple[int, list[str], bool] = (0, [], True)
    # `file.read` falls again when a format passes a row over.
    has_rows = file.read > 0
    for (number, cells, is_terminated), following in pairwise(chain(rows, [end])):
        first = next(cell.strip() for cell in cells if cell.strip())
        if len(cells) < width and not is_terminated and has_rows:
            file.pass_over(number, CUT_OFF)
        elif len(cells) < width and first.startswith("#"):
            continue
        elif following is end and has_rows and _TOTAL.fullmatch(first):
            file.pass_over(number, "a row of totals was left out")
        elif len(cells) < width or any(map(str.strip, cells[len(header.names) :])):
            cause = f"the row has {len(cells)} cells, and the header has {width}"
            raise InvalidEvent(None, cause, file.where(number))
        else:
            has_rows = True
            file.read += 1
            file.next_row = following[1]
            values = dict(zip(header.names, cells, strict=False))
            yield Row(file, number, values, decimal_comma=header.delimiter != ",")


def allow_long_cells() -> None:
    """Let a cell list a large job's GPUs. The limit is the whole process's, so it only rises."""
    csv.field_size_limit(max(csv.field_size_limit(), CLAIMS_BYTES_MAX))


def _split(file: Input, header: Header) -> Iterator[tuple[int, list[str], bool]]:
    """Each row's first line, its cells, and whether a line break ends it."""
    allow_long_cells()
    last_line = ""
    lines = ((last_line := line) for line in file.lines)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    number = header.line + 1
    try:
        for cells in reader:
            yield number, cells, last_line.endswith("\n")
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        if last_line.endswith("\n") or number != header.line + reader.line_num:
            cause = f"the row's quotes do not pair up ({error})"
            raise InvalidEvent(None, cause, file.where(number)) from None
        file.pass_over(number, CUT_OFF)


def _is_filler(cells: list[str], header: Header) -> bool:
    """A blank row, a rule, or the header again, as where files were joined."""
    pairs = zip(cells, header.names, strict=False)
    is_blank = not any(cell.strip() and not _RULE.fullmatch(cell) for cell in cells)
    return is_blank or all(plain_name(cell) == name for cell, name in pairs)


def has_json_keys(head: list[str], keys: Collection[str]) -> bool:
    """Whether the lines begin JSON that has more than half of these keys."""
    lines = iter(head)
    if (start := _json_start(lines)) is None:
        return False
    text = "".join([start[1], *lines])[: 1 << 16]
    found = {plain_name(key) for key in re.findall(r'"([^"\n]{1,64})"\s*:', text)}
    return 2 * len(found.intersection(map(plain_name, keys))) > len(keys)


def is_json(head: list[str]) -> bool:
    return _json_start(iter(head)) is not None


def json_rows(file: Input) -> Iterator[Row]:
    """The objects of a JSON array, of JSON lines, or of one document after another."""
    return (object_row(file, number, value) for number, value in json_objects(file))


def json_objects(file: Input) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON array, of JSON lines, or of documents that follow each other."""
    if (start := _json_start(file.lines)) is None:
        raise InvalidInput(f"{file.name}: found no JSON objects")
    first_line, first = start
    lines = chain([first], file.lines)
    is_one_a_line = first.lstrip().startswith("{") and first.rstrip().endswith(("}", "},"))
    values = (_json_lines if is_one_a_line else _json_documents)(file, first_line, lines)
    for number, value in values:
        if not isinstance(value, dict):
            raise InvalidEvent(None, "a record must be a JSON object", file.where(number))
        file.read += 1
        yield number, value


def _json_start(lines: Iterator[str]) -> tuple[int, str] | None:
    return next((one for one in first_lines(lines) if _JSON_START.match(one[1])), None)


def first_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The numbered lines where a header may be. Takes no more from `lines` than it has given."""
    seen = 0
    for number, line in enumerate(lines, 1):
        if line.strip(_DELIMITERS + " \n"):
            yield number, line
            seen += not line.startswith("#")
            if seen > _PREAMBLE_LINES_MAX:
                return


def _json_lines(file: Input, first_line: int, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first_line):
        if line.startswith(("#", "//")):
            continue
        try:
            yield from _json_values(file, number, line.rstrip())
        except json.JSONDecodeError as error:
            if line.endswith("\n") or not _UNFINISHED_TOKEN.fullmatch(error.doc, error.pos):
                raise _not_json(file, number, error) from None
            file.pass_over(number, CUT_OFF)


def _json_documents(
    file: Input, first_line: int, lines: Iterable[str]
) -> Iterator[tuple[int, Any]]:
    text, has_any = "".join(lines).rstrip(), False
    try:
        for value in _json_values(file, first_line, text):
            has_any = True
            yield value
    except json.JSONDecodeError as error:
        # A stream of documents may be stopped anywhere. An array that lacks its end may lack more.
        is_stream = has_any and text.lstrip().startswith("{")
        if not is_stream or not _UNFINISHED_TOKEN.fullmatch(error.doc, error.pos):
            raise _not_json(file, first_line, error) from None
        file.pass_over(first_line + error.lineno - 1, CUT_OFF)


def _json_values(file: Input, line: int, text: str) -> Iterator[tuple[int, Any]]:
    """Each value and its line. An outer array is stepped through, so that its items have lines."""
    position = counted = 0
    in_array = False
    while token := _NOT_SPACE.search(text, position):
        position = token.start()
        if text[position] == ("]" if in_array else "["):
            in_array = not in_array
            position += 1
        elif text[position] == ",":
            position += 1
        else:
            line += text.count("\n", counted, position)
            counted = position
            try:
                value, position = _decode(text, position)
            except json.JSONDecodeError:
                raise
            except InvalidEvent as error:
                raise error.at(file.where(line)) from None
            except (ValueError, ArithmeticError, RecursionError):
                cause = "the JSON is nested too deeply, or has a huge number"
                raise InvalidEvent(None, cause, file.where(line)) from None
            yield line, value
    if in_array:
        raise json.JSONDecodeError("Expecting ']'", text, position)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if members[key] != value:
                raise InvalidEvent(key, "is given twice")
    return members


_decode: Callable[[str, int], tuple[Any, int]] = json.JSONDecoder(
    parse_float=Decimal, object_pairs_hook=_object
).raw_decode


def _not_json(file: Input, first_line: int, error: json.JSONDecodeError) -> InvalidEvent:
    cause = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
    if _UNFINISHED_TOKEN.fullmatch(error.doc, error.pos):
        cause += "; it seems to be cut off"
    return InvalidEvent(None, cause, file.where(first_line + error.lineno - 1))
