"""The tables that sacct and sacctmgr print: delimited with no quoting, or of fixed width."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

from fabriclog.producers.importers.format import CUT_OFF, Input
from fabriclog.producers.importers.parsers.fields import Row, plain_name
from fabriclog.producers.importers.parsers.numbers import read_number
from fabriclog.producers.importers.parsers.row_times import (
    TimeReader,
    is_spreadsheet_day,
    spreadsheet_moment,
)
from fabriclog.producers.importers.parsers.rows import (
    HEADER_LENGTH_MAX,
    allow_long_cells,
    first_lines,
)
from fabriclog.schemas.errors import InvalidEvent, InvalidInput

Parsed = TypeVar("Parsed")
Check = Callable[[str], object]

_ROW_LINES_MAX = 1000
_ATTEMPTS_MAX = 20_000
_BETWEEN_NAMES = re.compile(r"(?<=[A-Za-z])[^A-Za-z0-9]+(?=[A-Za-z])")
_RULE = re.compile(r"[\s|+:=-]*")
_TIME = re.compile(r"[^=|]*[0-9][^=|]*|unknown|none|", re.IGNORECASE)


def is_time(cell: str) -> object:
    return len(cell) < 50 and _TIME.fullmatch(cell)


@dataclass(frozen=True)
class SlurmTable:
    """One command's output. Columns go by their plain names."""

    # A header names one of these, and two columns in all.
    keys: frozenset[str]
    columns: frozenset[str]
    # The cells that show where a row's columns lie, when its text holds the delimiter.
    checks: Mapping[str, Check]
    # Those of the checked columns that tell a row from any other line.
    marks: frozenset[str]
    free_text: frozenset[str]
    lists: frozenset[str]
    advice: str


class Cells(NamedTuple):
    """The text of one row, by column."""

    line: int
    values: dict[str, str]
    # The columns that the fixed-width layout shortened with a `+`.
    shortened: frozenset[str] = frozenset()
    # The column that the file ends in, if no line break follows.
    unfinished: str | None = None


class _Layout:
    """A header, and the cutting of text into its columns. With no delimiter, widths are fixed."""

    def __init__(self, table: SlurmTable, names: list[str], delimiter: str) -> None:
        while not names[-1]:
            names.pop()
        self.table, self.names, self.delimiter = table, names, delimiter
        self.width = len(names)
        self.spans: list[tuple[int, int]] = []
        # Of a repeated column, the first counts.
        places = {name: index for index, name in reversed(list(enumerate(names)))}
        self.places = {name: index for name, index in places.items() if name in table.columns}
        self._marks = [(places[name], table.checks[name]) for name in table.marks & set(places)]
        self._stretchy = table.free_text | (table.lists if delimiter == "," else frozenset())

    def split(self, text: str) -> list[str]:
        if not self.delimiter:
            return [text[start:end] for start, end in self.spans] if self.spans else text.split()
        if '"' in text and len(self.delimiter) == 1:
            allow_long_cells()
            try:
                (cells,) = csv.reader(
                    [text], delimiter=self.delimiter, skipinitialspace=True, strict=True
                )
                if len(cells) >= self.width and not any(cells[self.width :]):
                    return cells[: self.width]
            except (csv.Error, ValueError):
                pass
        cells = text.split(self.delimiter)
        while len(cells) > self.width and not cells[-1].strip():
            cells.pop()
        return cells

    def is_marked(self, cells: list[str]) -> bool:
        return all(
            index < len(cells) and check(cells[index].strip()) for index, check in self._marks
        )

    def readings(self, cells: list[str]) -> list[list[str]]:
        """The ways in which too many cells can be joined into one row, as far as they differ."""
        found: dict[tuple[str, ...], list[str]] = {}
        firm = [index for name, index in self.places.items() if name not in self.table.free_text]
        trials: list[tuple[list[str], int]] = [([], 0)]
        for _ in range(_ATTEMPTS_MAX):
            if not trials or len(found) > 1:
                break
            row, used = trials.pop()
            spare = len(cells) - used - (self.width - len(row))
            if len(row) == self.width:
                if not spare:
                    found.setdefault(tuple(row[index] for index in firm), row)
                continue
            name = self.names[len(row)]
            check = self.table.checks.get(name)
            sizes = range(1, spare + 2) if name in self._stretchy else range(1, 2)
            for size in sizes[-1:] if len(row) == self.width - 1 else sizes[:_ROW_LINES_MAX]:
                cell = self.delimiter.join(cells[used : used + size])
                if check is None or check(cell.strip()):
                    trials.append(([*row, cell], used + size))
        return list(found.values())


def _header(line: str, table: SlurmTable) -> _Layout | None:
    if len(line) > HEADER_LENGTH_MAX:
        return None
    gaps = [gap.replace('"', "").strip(" ") for gap in _BETWEEN_NAMES.findall(line[:10_000])]
    for delimiter in sorted(set(gaps), key=lambda gap: (not gap, -gaps.count(gap), gap)):
        names = [plain_name(name) for name in line.split(delimiter or None)]
        known = table.columns.intersection(names)
        # A command line or a sentence may name columns too.
        is_prose = re.search(r"=|(^|\s)--?[A-Za-z]|`", line) or (
            not delimiter and not re.fullmatch(r"[A-Za-z\s]+", line)
        )
        if known & table.keys and len(known) > 1 and not is_prose:
            return _Layout(table, names, delimiter)
    return None


def header_columns(head: Iterable[str], table: SlurmTable) -> set[str]:
    """The known columns of the header near the top. None of them if there is no header."""
    layouts = (_header(line, table) for _, line in first_lines(head))
    return next((set(layout.places) for layout in layouts if layout), set())


def read_table(
    file: Input, table: SlurmTable, read: Callable[[Row, Cells], Iterable[Parsed]]
) -> Iterator[Parsed]:
    """What `read` makes of each row, as soon as the row has arrived."""
    for cells in _RowReader(file, table).rows():
        try:
            records = list(read(Row(file, cells.line, cells.values), cells))
        except InvalidEvent as error:
            if cells.unfinished is None or plain_name(error.field or "") != cells.unfinished:
                raise
            file.pass_over(cells.line, CUT_OFF)
            continue
        file.read += 1
        yield from records


class _RowReader:
    """Finds the rows in a file, also where their text holds line breaks or the delimiter."""

    def __init__(self, file: Input, table: SlurmTable) -> None:
        self._file, self._table = file, table
        # Lines that are no row by themselves, and may become one with those that follow.
        self._waiting: list[tuple[int, str]] = []
        self._after_row = False

    def rows(self) -> Iterator[Cells]:
        for number, line in first_lines(self._file.lines):
            if layout := _header(line, self._table):
                return self._rows(layout, number + 1)
        raise InvalidInput(f"{self._file.name}: found no header. {self._table.advice}")

    def _rows(self, layout: _Layout, first: int) -> Iterator[Cells]:
        for number, line in enumerate(self._file.lines, first):
            text = line.removesuffix("\n")
            cells = layout.split(text)
            if len(cells) == layout.width and layout.is_marked(cells):
                self._give_up(layout, len(self._waiting))
                yield self._cells(layout, number, cells, line)
            elif _RULE.fullmatch(text) or not "".join(cells).strip():
                if not layout.delimiter and not layout.spans:
                    dashes = [dash.span() for dash in re.finditer("-+", text)]
                    layout.spans = dashes if len(dashes) == layout.width else []
                elif self._waiting:
                    self._waiting[-1] = (self._waiting[-1][0], self._waiting[-1][1] + line)
            elif another := _header(text, self._table):
                self._give_up(layout, len(self._waiting))
                layout, self._after_row = another, False
            else:
                self._waiting.append((number, line))
                yield from self._joined(layout)
        self._give_up(layout, len(self._waiting))

    def _joined(self, layout: _Layout) -> Iterator[Cells]:
        """The row, if there is one, that ends in the last of the waiting lines."""
        if not layout.delimiter or len(self._waiting) > _ROW_LINES_MAX:
            self._give_up(layout, len(self._waiting))
        for start in islice(self._possible_starts(layout), 8):
            number, text = self._waiting[start][0], "".join(one for _, one in self._waiting[start:])
            readings = layout.readings(layout.split(text.removesuffix("\n")))
            if len(readings) > 1:
                cause = (
                    f"text in the row holds the delimiter {layout.delimiter!r}, so its columns "
                    "can be read in two ways: print it with another, such as --delimiter='|#'"
                )
                raise InvalidEvent(None, cause, self._file.where(number))
            if readings:
                self._give_up(layout, start)
                yield self._cells(layout, number, readings[0], text)
                return

    def _possible_starts(self, layout: _Layout) -> Iterator[int]:
        count = 1
        for start in reversed(range(len(self._waiting))):
            more = self._waiting[start][1].count(layout.delimiter)
            count += more
            if more and count >= layout.width:
                yield start

    def _give_up(self, layout: _Layout, count: int) -> None:
        """Ends the wait. The first `count` lines became no row."""
        # A line break in a row's last column leaves lines that only continue its text.
        continues = self._after_row and layout.names[-1] in self._table.free_text
        for number, line in self._waiting[:count]:
            cells = layout.split(line)
            is_partial = (len(cells) > 1 or not line.endswith("\n")) and layout.is_marked(cells)
            if continues and layout.delimiter and not is_partial and len(cells) < layout.width:
                continue
            self._file.pass_over(number, "a line that does not fit the header was left out", line)
        self._waiting.clear()

    def _cells(self, layout: _Layout, number: int, cells: list[str], text: str) -> Cells:
        self._after_row = True
        values = {name: cells[index].strip() for name, index in layout.places.items()}
        unfinished = None if text.endswith("\n") else layout.names[-1]
        if layout.delimiter:
            return Cells(number, values, unfinished=unfinished)
        if unfinished and layout.spans:
            reached = sum(start < len(text) for start, _ in layout.spans)
            unfinished = layout.names[reached - 1]
        shortened = frozenset(name for name, value in values.items() if value.endswith("+"))
        return Cells(number, values, shortened, unfinished)


def refuse_shortened(row: Row, cells: Cells, *columns: str) -> None:
    for column in columns:
        if plain_name(column) in cells.shortened:
            cause = (
                f"{row.text(column)!r} was shortened to fit its column: "
                f"print the table with --parsable2, or widen it as in {column}%80"
            )
            raise row.error(column, cause)


def times_in(row: Row, cells: Cells, column: str) -> tuple[int, ...]:
    """The moments that a column may mean: none for Slurm's `Unknown` (not yet) and `None` (never)."""
    name = plain_name(column)
    text = cells.values.get(name)
    if name == cells.unfinished:
        # The start of a time is often a time too.
        others = (cells.values.get(one, "") for one in ("submit", "start", "timestart", "end"))
        if (text or "").lower() not in ("unknown", "none") and (
            not text or len(text) + 1 < max(map(len, others))
        ):
            raise row.error(column, "is cut off")
    if not text or text.lower() in ("unknown", "none") or not row.has(column):
        return ()
    if cells.shortened:
        refuse_shortened(row, cells, column)
    is_number = text[4:5].isdigit() and row.file.options.time_unit is None
    # Slurm has no times in 1970, so a number of this size is a spreadsheet's count of days.
    if is_number and is_spreadsheet_day(days := row.read(column, read_number, text, False)):
        if len(text) < len("46083.3368") and not row.file.read:
            row.file.warn(
                "a spreadsheet may have rounded these times: save more decimals", row.line
            )
        return TimeReader(row.file, row.line).in_zone(spreadsheet_moment(days or 0), text)
    return row.times(column)
