"""Recorded times: microseconds since 1970 in UTC, and their spellings."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from fabriclog.schemas.errors import InvalidInput

_ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_ORIGIN = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_SECONDS = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")

TIME_MIN = (datetime.min.replace(tzinfo=UTC) - _ORIGIN) // _MICROSECOND
TIME_MAX = (datetime.max.replace(tzinfo=UTC) - _ORIGIN) // _MICROSECOND


def to_micros(value: object) -> int:
    """Read ISO 8601, a datetime, or seconds since 1970. A time with no zone is UTC."""
    if isinstance(value, datetime):
        micros = _since_origin(value)
    elif _SECONDS.fullmatch(text := str(value).strip()):
        micros = round(Decimal(text) * 1_000_000)
    else:
        try:
            micros = _since_origin(datetime.fromisoformat(re.sub(" ?UTC$", "Z", text.upper())))
        except ValueError:
            raise InvalidInput(
                f"{value!r} is not a time: write it as 2026-03-12T03:14:00Z, "
                "or as seconds since 1970"
            ) from None
    if not TIME_MIN <= micros <= TIME_MAX:
        raise InvalidInput(f"{value!r} is outside the years 1 to 9999; a number means seconds")
    return micros


def to_datetime(micros: int) -> datetime:
    return _ORIGIN + micros * _MICROSECOND


def format_time(moment: datetime) -> str:
    """ISO 8601 in UTC. The views hold UTC without a zone, so a naive time is UTC."""
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat() + "Z"


def _since_origin(moment: datetime) -> int:
    return (moment - (_NAIVE_ORIGIN if moment.tzinfo is None else _ORIGIN)) // _MICROSECOND
