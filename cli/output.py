"""Prints data as a table, JSON or CSV. Whatever users named things, the names stay plain text."""

import csv
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import asdict, fields
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import typer

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import format_time, in_zone

if TYPE_CHECKING:
    import pyarrow as pa

Row = Mapping[str, Any]

JSON_VERSION = 1

shown_zone: ContextVar[tzinfo] = ContextVar("shown_zone", default=UTC)
"""The zone in which tables show times, as `--tz` chose. JSON and CSV are always in UTC."""

# Control characters, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_MEASURED = 2000


def plain(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    print(plain(text))


def heading(text: str) -> None:
    typer.secho(plain(text), bold=True)


def warn(text: str, *, label: str = "warning") -> None:
    colour = {"error": "red", "warning": "yellow"}.get(label)
    lines = "\n".join(map(plain, text.split("\n")))
    typer.echo(f"{typer.style(label + ':', fg=colour, bold=True)} {lines}", err=True)


def require_json_version() -> None:
    """Refuse to run if a script asks for a version of the JSON that this release lacks.

    A script may say which version it was written for. An array has no room for one.
    """
    wanted = os.environ.get("FABRICLOG_JSON_VERSION", "").strip()
    if wanted and wanted not in map(str, range(1, JSON_VERSION + 1)):
        raise InvalidInput(
            f"FABRICLOG_JSON_VERSION is {wanted!r}, and this release writes versions up to "
            f"{JSON_VERSION}: upgrade fabriclog"
        )


def print_json(record: Row) -> None:
    print(json.dumps(to_json({**record, "json_version": JSON_VERSION}), indent=2))


def print_answer(answer: Any, row_type: Any, rows: Iterable[Any], form: str) -> None:
    """A dataclass: under `json` whole, and otherwise as the rows that are its main part."""
    if form == "json":
        print_json(asdict(answer))
    else:
        print_rows([field.name for field in fields(row_type)], map(asdict, rows), form)


def print_record(record: Row, form: str) -> None:
    """One object: under `json` bare, and otherwise as a single row."""
    if form == "json":
        print_json(record)
    else:
        print_rows(list(record), [record], form)


def print_rows(columns: Sequence[str], rows: Iterable[Row], form: str) -> None:
    if form == "json":
        separator = "[\n"
        for row in rows:
            sys.stdout.write(f"{separator}  {json.dumps(to_json(row))}")
            separator = ",\n"
        print("[]" if separator == "[\n" else "\n]")
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_csv_cell, columns))
        writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)
    else:
        print_table(columns, ([row.get(column) for column in columns] for row in rows))


def print_arrow(data: "pa.Table | Iterable[pa.RecordBatch]", form: str) -> None:
    batches: Iterator[pa.Table | pa.RecordBatch] = iter([data] if hasattr(data, "schema") else data)
    first = next(batches)
    rows = (row for batch in chain([first], batches) for row in arrow_rows(batch))
    print_rows(_unique(first.schema.names), rows, form)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], *, indent: str = "") -> None:
    """Widths come from the first rows, so that a long result starts to print at once."""
    from rich.cells import cell_len

    rows = iter(rows)
    sample = list(islice(rows, _ROWS_MEASURED))
    lines = [list(map(plain, columns)), *([_cell(value) for value in row] for row in sample)]
    widths = [max(cell_len(line[index]) for line in lines) for index in range(len(columns))]
    is_number = [
        all(isinstance(row[index], int | float | Decimal | Figure | None) for row in sample)
        and any(row[index] is not None and not isinstance(row[index], bool) for row in sample)
        for index in range(len(columns))
    ]

    def aligned(cells: Sequence[str]) -> str:
        padded = []
        for cell, width, right in zip(cells, widths, is_number, strict=True):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if right else cell + padding)
        return (indent + "  ".join(padded)).rstrip()

    heading(aligned(lines[0]))
    for cells in chain(lines[1:], ([_cell(value) for value in row] for row in rows)):
        print(aligned(cells))


class Figure(str):
    """A number that is already formatted, and still lines up on the right."""


def arrow_rows(data: "pa.Table | pa.RecordBatch") -> list[dict[str, Any]]:
    """Rows in which unsigned 64-bit numbers, which is what blocks are, have become text."""
    import pyarrow as pa

    def as_text(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_list(kind):
            return pa.list_(as_text(kind.value_type))
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(as_text(field.type)) for field in kind])
        return pa.string() if kind == pa.uint64() else kind

    def values(column: pa.Array) -> list[Any]:
        try:
            return list(column.cast(as_text(column.type)).to_pylist(maps_as_pydicts="lossy"))
        except (OverflowError, ValueError):
            # Python has no date for SQL's infinity.
            return list(column.cast(pa.string()).to_pylist())

    names = _unique(data.schema.names)
    return [
        dict(zip(names, row, strict=True)) for row in zip(*map(values, data.columns), strict=True)
    ]


def to_json(value: Any) -> Any:
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case datetime():
            return format_time(value)
        case date():
            return value.isoformat()
        case bytes():
            return value.hex()
        case Mapping():
            return {str(key): to_json(item) for key, item in value.items()}
        case object(months=months, days=days, nanoseconds=nanoseconds):
            return f"P{months}M{days}DT{nanoseconds / 1e9:f}S"
        case list() | tuple():
            return [to_json(item) for item in value]
    return str(value)


def time_text(time: datetime, separator: str = "T", timespec: str = "auto") -> str:
    """Spell a time in the shown zone. It ends with its offset, so no hour is ambiguous."""
    local = in_zone(time, shown_zone.get())
    text = local.isoformat(separator, timespec)
    return text.replace("+00:00", "Z") if local.tzinfo is UTC else text


def cell_text(value: Any) -> str:
    """Spell a value for a table."""
    return time_text(value) if isinstance(value, datetime) else _data_text(value)


def _data_text(value: Any) -> str:
    value = value if isinstance(value, Decimal) else to_json(value)
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _cell(value: Any) -> str:
    return plain(cell_text(value))


def _csv_cell(value: Any) -> str:
    text = _data_text(value)
    if isinstance(value, str) and text.lstrip(" ").startswith(_FORMULA_STARTS):
        # A spreadsheet would run it.
        text = "'" + text
    # A line break is safe inside quotes. Other control characters may end up on a terminal.
    return "\n".join(map(plain, text.split("\n")))


def _unique(names: Sequence[str]) -> list[str]:
    """Number the repeats among some column names.

    A query may give two columns one name, and a JSON object cannot.
    """
    unique: list[str] = []
    for name in names:
        candidates = chain([name], (f"{name}_{number}" for number in range(1, len(names) + 1)))
        unique.append(next(each for each in candidates if each not in unique))
    return unique
