"""Recorded times: microseconds since 1970 in UTC, and their spellings."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fabriclog.schemas.errors import InvalidInput

_ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_ORIGIN = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_SECONDS = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")

# Lengths of time, in the microseconds in which events record it.
MILLISECOND = 1000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

TIME_MIN = (datetime.min.replace(tzinfo=UTC) - _ORIGIN) // _MICROSECOND
TIME_MAX = (datetime.max.replace(tzinfo=UTC) - _ORIGIN) // _MICROSECOND


def to_micros(value: object) -> int:
    """Read ISO 8601, a datetime, or seconds since 1970. A time with no zone is UTC."""
    if isinstance(value, datetime):
        micros = _since_origin(value)
    elif is_seconds(text := str(value).strip()):
        micros = round(Decimal(text) * 1_000_000)
    else:
        try:
            micros = _since_origin(from_iso(text))
        except ValueError:
            raise InvalidInput(
                f"{value!r} is not a time: write it as 2026-03-12T03:14:00Z, "
                "or as seconds since 1970"
            ) from None
    if not TIME_MIN <= micros <= TIME_MAX:
        raise InvalidInput(f"{value!r} is outside the years 1 to 9999; a number means seconds")
    return micros


def is_seconds(text: str) -> bool:
    """Whether the text is a bare number, which as a time means seconds since 1970."""
    return _SECONDS.fullmatch(text) is not None


def from_iso(text: str) -> datetime:
    """Read ISO 8601 in either case, or raise `ValueError`. With no offset the result is naive."""
    return datetime.fromisoformat(re.sub(" ?UTC$", "Z", text.upper()))


def read_zone(name: str) -> tzinfo:
    """Read a zone's name, such as Europe/Berlin, or an offset, such as +08:00."""
    try:
        if name.upper() in ("UTC", "Z"):
            return UTC
        if name.startswith(("+", "-")):
            return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo or UTC
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidInput(
            f"{name!r} is not a time zone: write it as Europe/Berlin, UTC or +08:00"
        ) from None


def in_zone(moment: datetime, zone: tzinfo) -> datetime:
    """The same instant on the clocks of a zone. A naive time is UTC, as in the views."""
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    try:
        return moment.astimezone(zone)
    except OverflowError:
        # Within a day of the year 1 or 9999, the zone's date may not exist.
        return moment


def to_naive_utc(micros: int) -> datetime:
    """The time as the views hold it."""
    return _NAIVE_ORIGIN + micros * _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _ORIGIN + micros * _MICROSECOND


def format_time(moment: datetime) -> str:
    """ISO 8601 in UTC. The views hold UTC without a zone, so a naive time is UTC."""
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat() + "Z"


def _since_origin(moment: datetime) -> int:
    since = moment - (_NAIVE_ORIGIN if moment.tzinfo is None else _ORIGIN)
    return since.days * DAY + since.seconds * SECOND + since.microseconds
