"""Reads a time, and settles what is in doubt about it by the rest of its file."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from itertools import chain, product
from typing import NamedTuple

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.parsers.dates import (
    DATE_ORDERS,
    NUMERIC_DATE,
    DateInDoubt,
    Readings,
    iso_moment,
    read_date,
    readings_of,
)
from fabriclog.producers.importers.parsers.numbers import read_number, shown
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import DAY, MINUTE, SECOND, to_micros

TIME_UNITS: dict[str, int | Decimal] = {
    "s": SECOND,
    "ms": 1000,
    "us": 1,
    "ns": Decimal("0.001"),
    "days": DAY,
}

_YEAR_2000 = 946_684_800 * SECOND
_SPREADSHEET_ORIGIN = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = range(36_526, 73_051)  # The years 2000 to 2099.
# A date that fills a cell, as one inside a job's name says nothing of the others.
_DATE_CELL = re.compile(rf'(?:^|(?<=[,;|\t"])) ?{NUMERIC_DATE}(?=[ T]\d\d?:|[,;|\t"]|$)')


class TimeReader(NamedTuple):
    """Reads the times of one line of a file."""

    file: Input
    line: int
    decimal_comma: bool = False
    cells: Iterable[object] = ()

    def moments(self, value: object, unit_us: int) -> tuple[int, ...]:
        """Microseconds since 1970. There are two for a local time that occurred twice."""
        moment = iso_moment(value)
        if moment is None and (number := read_number(value, self.decimal_comma)) is not None:
            unit = TIME_UNITS.get(self.file.options.time_unit or "", unit_us)
            if unit != DAY or (unit_us == DAY and self.file.options.time_unit is None):
                is_open = unit_us == SECOND and self.file.options.time_unit is None
                return (_placeable(number, unit_by_size(number) if is_open else unit, value),)
            moment = spreadsheet_moment(number)
        return self.in_zone(moment or self._date(value), value)

    def _date(self, value: object) -> datetime:
        try:
            return read_date(str(value), self._settle)
        except DateInDoubt as error:
            cause = str(error).partition(";")[0]
            raise InvalidInput(
                f"{shown(value)} is not a time: {cause}, and no other row settles it: "
                "give --date-order dmy, mdy or ymd"
            ) from None
        except InvalidInput as error:
            raise InvalidInput(f"{shown(value)} is not a time: {error}") from None

    def in_zone(self, moment: datetime, value: object) -> tuple[int, ...]:
        """The moments that a date means in the zone of --tz, unless it has its own."""
        if moment.tzinfo:
            return (_placeable(to_micros(moment), 1, value),)
        if (zone := self.file.options.tz) is None:
            self.file.warn("times with no zone are read as UTC; --tz names another", self.line)
        local = moment.replace(tzinfo=zone or UTC)
        first, again = _placeable(to_micros(local), 1, value), local.replace(fold=1)
        if local.utcoffset() == again.utcoffset():
            return (first,)
        if (second := to_micros(again)) < first:
            self.file.warn(f"the clocks of {zone} skipped this time: is --tz right?", self.line)
        return (first, second) if second > first else (first,)

    def _settle(self, readings: Readings) -> Readings:
        """The readings of a date that agree with --date-order, or with the file's other dates."""
        file = self.file
        if (order := file.options.date_order) is not None:
            if order not in readings:
                raise InvalidInput(f"it is not in the order {order}, which --date-order gives")
            return {order: readings[order]}
        possible = (file.date_orders or frozenset(DATE_ORDERS)).intersection(readings)
        if len({readings[order] for order in possible}) > 1:
            possible = _narrowed(
                possible, chain(map(str, self.cells), file.next_row, file.look_ahead())
            )
        if not possible:
            raise InvalidInput(
                "the file has dates with the day first and with the month first, as happens when "
                "a spreadsheet converts only some: export it again, with the year first"
            )
        file.date_orders = possible
        return {order: readings[order] for order in possible}


def _narrowed(orders: frozenset[str], lines: Iterable[str]) -> frozenset[str]:
    """Those of the orders that the coming lines leave possible, read until only one is left."""
    for line in lines:
        for found in _DATE_CELL.finditer(line):
            orders = orders.intersection(readings_of(found)) or orders
        if len(orders) == 1:
            break
    return orders


def unit_by_size(number: float | Decimal) -> int | Decimal:
    """The microseconds in one of what a time since 1970 counts.

    Only one unit gives a date from 2000 to 2112. A number that none does counts seconds.
    """
    for name in ("s", "ms", "us", "ns"):
        if _YEAR_2000 / TIME_UNITS[name] <= number < TIME_LIMIT / TIME_UNITS[name]:
            return TIME_UNITS[name]
    return SECOND


def is_spreadsheet_day(number: int | Decimal | None) -> bool:
    """Whether a number could be a spreadsheet's date of this century."""
    return number is not None and _SPREADSHEET_DAYS.start <= number < _SPREADSHEET_DAYS.stop


def spreadsheet_moment(days: int | Decimal) -> datetime:
    """The local time of a spreadsheet's count of days, whose last digits are rounded."""
    if not 0 <= days < 2 * _SPREADSHEET_DAYS.stop:
        raise InvalidInput(f"{shown(days)} is no spreadsheet's date: is it in another unit?")
    return _SPREADSHEET_ORIGIN + timedelta(seconds=round(days * (DAY // SECOND)))


def warn_of_repeated_hour(file: Input, line: int) -> None:
    file.warn(
        f"the clocks of {file.options.tz} changed and showed this time twice, and nothing says "
        "which it is, so the earlier is used: print times in UTC, and give --tz UTC",
        line,
    )


def settle_span(
    file: Input, line: int, starts: Sequence[int], ends: Sequence[int], length: int | None = None
) -> tuple[int, int]:
    """The start and end, of those that a repeated hour allows, that fit each other and a length."""
    spans = list(product(starts, ends))
    fitting = [(start, end) for start, end in spans if start <= end] or spans[:1]
    if length is not None:
        fitting = [span for span in fitting if abs(span[1] - span[0] - length) <= MINUTE] or fitting
    if len(fitting) > 1:
        warn_of_repeated_hour(file, line)
    return fitting[0]


def next_in_order(moments: Sequence[int], previous: int | None) -> int:
    """Which of its moments a log's line has: the first that does not take the log back in time."""
    return next((one for one in moments if one >= (previous or 0) - 5 * MINUTE), moments[0])


def read_time(value: str | float | datetime, zone: tzinfo) -> int:
    """A time that the user gave: a date, read in `zone` if it has none, or seconds since 1970."""
    if not isinstance(value, datetime):
        if (number := read_number(str(value).strip(), False)) is not None:
            return _placeable(number, SECOND, value)
        try:
            moment = read_date(str(value))
        except InvalidInput as error:
            raise InvalidInput(f"{shown(value)} is not a time: {error}") from None
    else:
        moment = value
    return _placeable(to_micros(moment.replace(tzinfo=moment.tzinfo or zone)), 1, value)


def _placeable(number: int | Decimal, unit_us: int | Decimal, value: object) -> int:
    if number < 0:
        raise InvalidInput(
            f"{shown(value)} is before 1970, or time 0, where clocks start: shift the times forward"
        )
    if number >= TIME_LIMIT // unit_us:
        raise InvalidInput(f"{shown(value)} is past the year 2112: is it in another unit?")
    return round(number * unit_us)
