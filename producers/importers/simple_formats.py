"""The short ways to a format: a table with a header, or a log whose lines match one pattern."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fabriclog.producers.importers.format import Draft, Format, ImportOption, Input
from fabriclog.producers.importers.generic.event_lines import unstamped_draft
from fabriclog.producers.importers.options import OBSERVED_AT, TABLE_TIMES
from fabriclog.producers.importers.parsers.fields import Row, object_row, plain_name
from fabriclog.producers.importers.parsers.rows import find_header, first_lines, table_rows
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.plugins import describe_bug

RowEvents = Callable[[Row], Iterable[Mapping[str, Any]]]


def table_format(
    name: str,
    columns: Collection[str],
    events: RowEvents,
    options: Sequence[ImportOption] = (),
    *,
    time: str = "time",
) -> Format[Draft]:
    """A format for tables, such as CSV files, whose header has all of `columns`.

    `events` gets each row, and yields events as `fabriclog append` takes them. They are placed at
    their own `time`, else at that of the column that `time` names, else at --observed-at.
    """

    def recognises(head: list[str]) -> bool:
        header = find_header(head, columns)
        return header is not None and set(map(plain_name, columns)) <= set(header.names)

    def rows(file: Input) -> Iterator[Row]:
        return table_rows(file, columns)

    return _of_rows(name, recognises, rows, events, options, time)


def line_format(
    name: str,
    pattern: str | re.Pattern[str],
    events: RowEvents,
    options: Sequence[ImportOption] = (),
) -> Format[Draft]:
    """A format for files that have a line near their top which matches `pattern` as a whole.

    `events` gets each such line as a row of the pattern's named groups, and yields events as
    `fabriclog append` takes them. They are placed at their own `time`, else at that of the group
    `time`, else at --observed-at. Other lines count as not understood, but for blank ones and
    `#` comments.
    """
    matches = re.compile(pattern).fullmatch

    def recognises(head: list[str]) -> bool:
        return any(matches(line.strip()) for _, line in first_lines(head))

    def rows(file: Input) -> Iterator[Row]:
        has_matched = False
        for number, line in enumerate(map(str.strip, file.lines), 1):
            if match := matches(line):
                has_matched = True
                file.read += 1
                yield object_row(file, number, match.groupdict())
            elif line and not line.startswith("#"):
                file.pass_over(number, f"this is no line of {name}, and was left out")
        if not has_matched:
            raise InvalidInput(f"{file.name}: no line matches the format's pattern")

    return _of_rows(name, recognises, rows, events, options, "time")


def _of_rows(
    name: str,
    recognises: Callable[[list[str]], bool],
    rows: Callable[[Input], Iterator[Row]],
    events: RowEvents,
    options: Sequence[ImportOption],
    time_field: str,
) -> Format[Draft]:
    """Events are known by their content, so a file that is imported again adds nothing."""

    def parse(file: Input) -> Iterator[Draft]:
        seen: Counter[str] = Counter()
        return (one for row in rows(file) for one in drafts(row, seen))

    def drafts(row: Row, seen: Counter[str]) -> Iterator[Draft]:
        try:
            for given in events(row):
                fields = dict(given)
                if (time := fields.pop("time", None)) is None:
                    yield unstamped_draft(name, fields, row, seen, time_field)
                else:
                    own = Row(row.file, row.line, {"time": str(time)})
                    yield unstamped_draft(name, fields, own, seen)
        except InvalidEvent as error:
            raise error.at(row.where) from None
        except Exception as error:
            cause = str(error) if isinstance(error, InvalidInput) else describe_bug(error)
            raise InvalidEvent(None, cause, row.where) from error

    return Format(
        name, recognises, parse, keeps_order=True, options=(*TABLE_TIMES, OBSERVED_AT, *options)
    )
