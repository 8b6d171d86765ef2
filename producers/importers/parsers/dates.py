"""Dates and durations, in the spellings that leave no doubt."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

from fabriclog.schemas.errors import InvalidInput

_ADVICE = "write a number, or a date with the year first, as in 2026-03-12T03:14:00Z"
_LENGTH_MAX = 80
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = rf"(?P<month>{'|'.join(MONTHS)})[A-Z]*\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:ST|ND|RD|TH)?"
_YEAR = r"(?P<year>[0-9]{4})"
_WEEKDAY = re.compile(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ")
_DATES = [
    re.compile(rf"{day}(?:(?:T|,? (?:AT )?|[:_])(?P<clock>.+))?")
    for day in (
        rf"{_YEAR}[-/.](?P<month>[0-9]{{1,2}})[-/.]{_DAY}",
        rf"{_DAY}\.?[-/ ]{_MONTH},?[-/ ]{_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
    )
] + [re.compile(rf"{_MONTH} {_DAY} (?P<clock>.+) {_YEAR}")]
DATE_ORDERS = ("dmy", "mdy", "ymd")
NUMERIC_DATE = r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9])"
"""A date whose order differs between countries, such as 3/2/2026."""

_EITHER_ORDER = re.compile(rf"{NUMERIC_DATE}(.*)")
_CLOCK = re.compile(
    r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?) ?([AP]M)? ?"
    r"(?:(?:UTC|GMT)?([+-][0-9:]{2,5})(?: UTC)?|(Z|UTC|GMT))?"
)
_ZONE_NAME = re.compile(r"[0-9M] ([A-Z]{1,3}T)\b")

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_CLOCK_DURATION = re.compile(
    rf"(?:([0-9]{{1,6}})(?:-| days?,? ))?([0-9]{{1,9}}):([0-5][0-9]):({_NUMBER})"
)
_UNIT_DURATION = re.compile(
    rf"(?:({_NUMBER}) ?d(?:ays?)?,? ?)?(?:({_NUMBER}) ?h(?:rs?|ours?)? ?)?"
    rf"(?:({_NUMBER}) ?m(?:in(?:ute)?s?)? ?)?(?:({_NUMBER}) ?s(?:ec(?:ond)?s?)?)?"
)


Readings = dict[str, date]
"""The days that a date may mean, by the order of its parts."""


class DateInDoubt(InvalidInput):
    """A date can be read in several ways."""


def readings_of(found: re.Match[str]) -> Readings:
    """The readings of a match of `NUMERIC_DATE`. Dots always go with the day first."""
    first, mark, second, third = found.groups()[:4]
    orders = DATE_ORDERS[: 1 if mark == "." else 2 if len(third) == 4 or len(first) == 1 else 3]
    readings = {}
    for order in orders:
        part = dict(zip(order, map(int, (first, second, third)), strict=True))
        with suppress(ValueError):
            readings[order] = date(part["y"] + 2000 * (len(third) == 2), part["m"], part["d"])
    return readings


def iso_moment(value: object) -> datetime | None:
    """The date if it is spelled as ISO 8601, which is usual and quick to read."""
    if isinstance(value, str) and len(value) > 10 and value[4] == "-" and value[10] in "T ":
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            return None
    return None


def read_date(given: str, settle: Callable[[Readings], Readings] = lambda found: found) -> datetime:
    """A date in any spelling that leaves no doubt. An error's message is the advice alone.

    `settle` narrows the readings of a date such as 3/2/2026 by what else is known.
    """
    text = _WEEKDAY.sub("", " ".join(given[:_LENGTH_MAX].upper().split()))
    if (either := _EITHER_ORDER.fullmatch(text)) and (found := readings_of(either)):
        if len(days := set(settle(found).values())) > 1:
            raise DateInDoubt(
                f"its day and month could be either way round, as in "
                f"{' and '.join(map(str, sorted(days)))}; {_ADVICE}"
            )
        text = f"{days.pop()}{either[5]}"
    if match := next(filter(None, (form.fullmatch(text) for form in _DATES)), None):
        month = MONTHS.index(match["month"]) + 1 if match["month"].isalpha() else match["month"]
        text = f"{match['year']}-{month:0>2}-{match['day']:0>2}T{_clock(match['clock'] or '0:00')}"
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if zone := _ZONE_NAME.search(text):
            raise InvalidInput(
                f"{zone[1]} names more than one zone or offset; leave it out and give --tz"
            ) from None
        raise InvalidInput(_ADVICE) from None


def _clock(text: str) -> str:
    if not (match := _CLOCK.fullmatch(text)) or (match[3] and not 0 < int(match[1]) <= 12):
        return text
    hour = int(match[1]) % 12 + 12 * (match[3] == "PM") if match[3] else int(match[1])
    return f"{hour:02}{match[2]}{match[4] or ('Z' if match[5] else '')}"


def read_duration(given: str) -> int:
    """Microseconds. `1:30` is refused, as it may be hours or minutes."""
    text = given.strip().lower()
    match = _CLOCK_DURATION.fullmatch(text) or _UNIT_DURATION.fullmatch(text)
    if not match or not text:
        raise InvalidInput(
            f"{given[:60]!r} is not a duration: write seconds, [DAYS-]HH:MM:SS, or as in 1h30m"
        )
    parts = zip(match.groups(), (86_400, 3600, 60, 1), strict=True)
    return round(sum(Decimal(part or 0) * seconds for part, seconds in parts) * 1_000_000)
