"""Nested JSON or YAML objects, whose errors name the path of the field."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, TypeVar

from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.parsers.fields import Row, plain_name
from fabriclog.schemas.errors import InvalidEvent

Value = TypeVar("Value")

_QUANTITY = re.compile(
    r"\+?([0-9]{1,24}\.?[0-9]{0,12}|\.[0-9]{1,12})(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{1,2}))?"
)
_SCALES = {"n": -3, "u": -2, "m": -1, "k": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


class Fields:
    """A JSON object in which anything may be absent. What is there must be of its type."""

    def __init__(self, file: Input, line: int, values: object, path: str = "") -> None:
        self.where = file.where(line)
        self.file, self.line, self._path = file, line, path
        if not isinstance(values, dict | None):
            raise InvalidEvent(path.rstrip(".") or None, "must be an object", self.where)
        self.values: dict[str, Any] = values or {}

    def __bool__(self) -> bool:
        return bool(self.values)

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self.file, self.line, self.values.get(key), f"{self._path}{key}.")

    def with_values(self, values: dict[str, Any]) -> "Fields":
        """Other values, whose errors name this place."""
        return Fields(self.file, self.line, values, self._path)

    def each(self, key: str) -> Iterator["Fields"]:
        if not isinstance(items := self.values.get(key) or [], list):
            raise self.error(key, "must be a list")
        return (Fields(self.file, self.line, item, f"{self._path}{key}[].") for item in items)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if isinstance(value, dict | list):
            raise self.error(key, "must be text")
        return None if value is None else str(value).strip() or None

    def name(self, key: str) -> str:
        if (text := self.text(key)) is None:
            raise self.error(key, "is missing")
        return text

    def is_true(self, key: str) -> bool:
        return (self.text(key) or "").lower() == "true"

    def time(self, key: str) -> int | None:
        text = self.text(key)
        if text is None or text.startswith("0001-"):
            return None
        return Row(self.file, self.line, {plain_name(key): text}).time(key)

    def quantity(self, key: str) -> Decimal:
        if not (match := _QUANTITY.fullmatch(text := self.text(key) or "0")):
            raise self.error(key, f"{text[:40]!r} is not a quantity such as 2, 500m or 64Gi")
        number, suffix, exponent = match.groups("")
        if suffix.endswith("i"):
            return Decimal(number) * Decimal(1024) ** ("KMGTPE".index(suffix[0]) + 1)
        return Decimal(number).scaleb(int(exponent or 3 * _SCALES.get(suffix, 0)))

    def read(self, key: str, reader: Callable[..., Value], *args: Any) -> Value:
        """What `reader` makes of `args`. A `ValueError` of its own then names this field."""
        try:
            return reader(*args)
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def error(self, key: str, cause: str) -> InvalidEvent:
        return InvalidEvent(f"{self._path}{key}", cause, self.where)
