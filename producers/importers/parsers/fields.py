"""The values in a table's row or a JSON object, as people and their tools spell them."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeVar

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.parsers.dates import read_duration
from fabriclog.producers.importers.parsers.numbers import read_number, shown
from fabriclog.producers.importers.parsers.row_times import TimeReader, warn_of_repeated_hour
from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.ids import INT64_LIMIT
from fabriclog.schemas.times import SECOND
from fabriclog.schemas.validation import check_field

Value = TypeVar("Value")

_ABSENT = frozenset(("", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n", "-"))


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`Num GPU`, `num-gpu` and `numGpu` are one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


class Row:
    """Named values from one place in a file. Each getter raises an error that names the place.

    `decimal_comma` says that the file may come from a locale that writes 1,5 and 1.000.
    """

    def __init__(
        self, file: Input, line: int, values: Mapping[str, Any], decimal_comma: bool = False
    ) -> None:
        self.line = line
        self.where = file.where(line)
        self.file = file
        self._values = values
        self._decimal_comma = decimal_comma

    def error(self, field: str, cause: str) -> InvalidEvent:
        """An error to raise, which names the file, the line and this field."""
        return InvalidEvent(field, cause, self.where)

    def pass_over(self, why: str) -> None:
        """Leave this row out with a warning. It counts as not understood, and not as read."""
        self.file.read -= 1
        self.file.pass_over(self.line, why)

    def read(self, field: str, reader: Callable[..., Value], *args: Any) -> Value:
        """What `reader` makes of `args`. A `ValueError` of its own then names this field."""
        try:
            return reader(*args)
        except ValueError as error:
            raise self.error(field, str(error)) from None

    def has_field(self, field: str) -> bool:
        return plain_name(field) in self._values

    def has(self, field: str) -> bool:
        """Whether it has a value, and not an empty cell, a null or a tool's word for one."""
        value = self._values.get(plain_name(field))
        return value is not None and not (
            isinstance(value, str) and value.strip().lower() in _ABSENT
        )

    def value(self, field: str) -> Any:
        """The value as the file has it. An empty or missing one is an error, as for all getters."""
        value = self._values.get(plain_name(field))
        if isinstance(value, str):
            value = value.strip().rstrip("\0")
        if value is None or value == "":
            raise self.error(field, "is empty" if self.has_field(field) else "is missing")
        return value

    def text(self, field: str) -> str:
        """The value as text."""
        value = self.value(field)
        if isinstance(value, bool | list | dict):
            raise self.error(field, f"must be text, not {shown(value)}")
        return str(value)

    def texts(self, *fields: str) -> dict[str, str]:
        """Those of the fields that have a value."""
        return {field: self.text(field) for field in fields if self.has(field)}

    def inner(self, field: str) -> "Row":
        """A JSON object inside this one."""
        value = self.value(field)
        if not isinstance(value, dict):
            raise self.error(field, f"must be an object, not {shown(value)}")
        return object_row(self.file, self.line, value)

    def number(self, field: str) -> float:
        """Any number."""
        value = self.value(field)
        if (number := self.read(field, read_number, value, self._decimal_comma)) is None:
            raise self.error(field, f"must be a number, not {shown(value)}")
        return float(number)

    def count(self, field: str) -> int:
        """A whole number from 0 up."""
        value = self.value(field)
        number = self.read(field, read_number, value, self._decimal_comma)
        if number is None or not 0 <= number < INT64_LIMIT or number != int(number):
            raise self.error(
                field, f"must be a whole number from 0 to below 2^63, not {shown(value)}"
            )
        return int(number)

    def amount(self, field: str, scale: int) -> int:
        """A number that may have a fraction, in parts of which `scale` make one."""
        value = self.value(field)
        number = self.read(field, read_number, value, self._decimal_comma)
        if number is None or not 0 <= number < INT64_LIMIT // scale:
            raise self.error(field, f"must be a number from 0 up, not {shown(value)}")
        return round(number * scale)

    def duration(self, field: str) -> int:
        """Microseconds, from seconds, `[D-]HH:MM:SS` or a text such as `1h 30m`."""
        value = self.value(field)
        if isinstance(value, str) and re.search("[:a-df-z]", value, re.IGNORECASE):
            return self.read(field, read_duration, value)
        return self.amount(field, SECOND)

    def time_after(self, start: int, field: str) -> int:
        """The end of the duration in this field."""
        if (end := start + self.duration(field)) >= TIME_LIMIT:
            cause = f"{shown(self.value(field))} ends past the year 2112: is it in another unit?"
            raise self.error(field, cause)
        return end

    def blocks(self, field: str) -> list[int]:
        """A list of 64-bit hashes, signed as the log holds them."""
        given = self.value(field)
        if isinstance(given, list):
            given = [float(one) if isinstance(one, Decimal) else one for one in given]
        try:
            blocks: list[int] = check_field("blocks", given)
        except InvalidEvent as error:
            raise self.error(str(error.field).replace("blocks", field), error.cause) from None
        return blocks

    def time(self, field: str, unit_us: int = SECOND) -> int:
        """Microseconds since 1970, from a date or from a number of `unit_us`."""
        return self.times(field, unit_us, warns=True)[0]

    def times(self, field: str, unit_us: int = SECOND, *, warns: bool = False) -> tuple[int, ...]:
        """As `time`, with both moments of a local time that the end of summer time repeats."""
        reader = TimeReader(self.file, self.line, self._decimal_comma, self._values.values())
        found = self.read(field, reader.moments, self.value(field), unit_us)
        if warns and len(found) > 1:
            warn_of_repeated_hour(self.file, self.line)
        return found


def object_row(file: Input, line: int, given: dict[str, Any]) -> Row:
    return Row(file, line, {plain_name(name): value for name, value in given.items()})
