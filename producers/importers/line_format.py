"""The short way to a format: a log whose lines match one regular expression."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fabriclog.producers.importers.format import Draft, Format, ImportOption, Input
from fabriclog.producers.importers.generic.event_lines import unstamped_draft
from fabriclog.producers.importers.options import OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.fields import Row, object_row
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.schemas.errors import InvalidEvent, InvalidInput


def line_format(
    name: str,
    pattern: str | re.Pattern[str],
    events: Callable[[Row], Iterable[Mapping[str, Any]]],
    options: Sequence[ImportOption] = (),
) -> Format[Draft]:
    """A format for files that have a line near their top which matches `pattern` as a whole.

    `events` gets each such line as a row of the pattern's named groups, and yields events as
    `fabriclog append` takes them. They are placed at their own `time`, else at that of the group
    `time`, else at --observed-at. Other lines count as not understood, but for blank ones and
    `#` comments. Events are known by their content, so a file imported again adds nothing.
    """
    matches = re.compile(pattern).fullmatch

    def recognises(head: list[str]) -> bool:
        return any(matches(line.strip()) for _, line in first_lines(head))

    def parse(file: Input) -> Iterator[Draft]:
        seen: Counter[str] = Counter()
        for number, line in enumerate(map(str.strip, file.lines), 1):
            if match := matches(line):
                file.read += 1
                yield from drafts(object_row(file, number, match.groupdict()), seen)
            elif line and not line.startswith("#"):
                file.pass_over(number, f"this is no line of {name}, and was left out")
        if not file.read:
            raise InvalidInput(f"{file.name}: no line matches the format's pattern")

    def drafts(row: Row, seen: Counter[str]) -> Iterator[Draft]:
        try:
            for given in events(row):
                fields = dict(given)
                time = fields.pop("time", None)
                when = row if time is None else Row(row.file, row.line, {"time": str(time)})
                yield unstamped_draft(name, fields, when, seen)
        except InvalidEvent as error:
            raise error.at(row.where) from None
        except Exception as error:
            cause = str(error) if isinstance(error, InvalidInput) else repr(error)
            raise InvalidEvent(None, cause, row.where) from error

    return Format(name, recognises, parse, keeps_order=True, options=(TZ, OBSERVED_AT, *options))
