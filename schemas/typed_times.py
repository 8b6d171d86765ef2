"""Times as people type them after `time:`: a date, a time of day, or a duration to count back."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import TIME_MIN, from_iso, in_zone, is_seconds, read_zone, to_micros

_FORMS = "2026-03-12T03:14Z, 03:14, 03:14[Europe/Berlin], -1h30m, or seconds since 1970"
_ZONED = re.compile(r"(.*)\[([^][]*)\]", re.DOTALL)
_TIME_OF_DAY = re.compile(r"[0-9]{1,2}:[0-9]")
_DATE_ALONE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
# Lower case only, as 1M may be meant as a month.
_DURATION = re.compile(
    "".join(rf"(?:([0-9]{{1,18}}(?:\.[0-9]+)?){unit})?" for unit in _UNIT_SECONDS)
)
# A zone can skip an hour, or even a day, so today and yesterday are not always enough. And where
# it repeats the hour before midnight, tomorrow's date may have been seen already.
_DAYS_BACK = range(-1, 3)


def time_of_position(position: str) -> str | None:
    """What follows `time:`, or None for a position of another form."""
    form, colon, rest = position.strip().partition(":")
    return rest.strip() if colon and form.lower() == "time" else None


def read_typed_time(text: str, end_of_log: Callable[[], datetime]) -> int:
    """Read what follows `time:` as microseconds since 1970.

    `end_of_log` is called only for a time that counts back from there.
    """
    typed, zone = _split_zone(text)
    if is_seconds(typed):
        return to_micros(typed)
    if typed.startswith("-"):
        duration = read_duration(typed[1:])
        if (micros := to_micros(end_of_log()) - duration) < TIME_MIN:
            raise InvalidInput(f"{typed!r} reaches back before the year 1")
        return micros
    if _TIME_OF_DAY.match(typed):
        return _latest(_read_time_of_day(typed), zone or UTC, end_of_log())
    return _dated(typed, zone or UTC)


def zone_of(position: str) -> tzinfo | None:
    """The zone that a `time:` position names in brackets."""
    return _split_zone(time_of_position(position) or "")[1]


def with_zone(position: str, zone: tzinfo) -> str:
    """Write a zone into a `time:` position whose meaning depends on one, and that names none."""
    typed = time_of_position(position)
    if typed is None or zone is UTC or not _lacks_zone(typed):
        return position
    name = str(zone).removeprefix("UTC") if isinstance(zone, timezone) else str(zone)
    return f"{position.strip()}[{name}]"


def position_since(since: str) -> str:
    """Turn a duration such as 7d, or else a date or a time of day, into a position."""
    typed = since.strip()
    if _TIME_OF_DAY.match(typed) or _DATE_ALONE.match(typed):
        return f"time:{typed}"
    duration = typed.removeprefix("-")
    # Checked here, because with no unit it would pass for seconds before 1970.
    read_duration(duration)
    return f"time:-{duration}"


def _split_zone(text: str) -> tuple[str, tzinfo | None]:
    if match := _ZONED.fullmatch(text):
        return match[1].strip(), read_zone(match[2].strip())
    return text, None


def _lacks_zone(typed: str) -> bool:
    if is_seconds(typed) or _ZONED.fullmatch(typed):
        return False
    try:
        given = _read_time_of_day(typed) if _TIME_OF_DAY.match(typed) else from_iso(typed)
    except (InvalidInput, ValueError):
        # It is a duration, or an error that should quote the text as it was typed.
        return False
    return given.tzinfo is None


def read_duration(text: str) -> int:
    if not text or not (match := _DURATION.fullmatch(text)):
        raise InvalidInput(
            f"{text!r} is not a duration: write it as 7d, 12h, 90m or 1h30m "
            "(the units are w, d, h, m and s, largest first)"
        )
    parts = zip(match.groups(), _UNIT_SECONDS.values(), strict=True)
    return round(sum(Decimal(part or 0) * seconds for part, seconds in parts) * 1_000_000)


def _read_time_of_day(typed: str) -> time:
    padded = typed if typed[2] == ":" else f"0{typed}"
    try:
        moment = from_iso(f"2000-01-01T{padded}")
    except ValueError:
        raise InvalidInput(
            f"{typed!r} is not a time of day: write it from 00:00 to 23:59, "
            "as in 03:12, 03:12:45, 03:12Z or 03:12+01:00"
        ) from None
    return moment.timetz()


def _latest(of_day: time, zone: tzinfo, end: datetime) -> int:
    """The last moment, up to `end`, at which the clocks showed this time of day."""
    zone = of_day.tzinfo or zone
    last_day = in_zone(end, zone).toordinal()
    days = [last_day - back for back in _DAYS_BACK if 1 <= last_day - back <= date.max.toordinal()]
    moments = [
        moment
        for day in days
        for moment in _moments(datetime.combine(date.fromordinal(day), of_day, None), zone)
        if moment <= end.replace(tzinfo=UTC)
    ]
    if not moments:
        raise InvalidInput(f"the log ends before the first {of_day} of the year 1")
    return to_micros(max(moments))


def _dated(typed: str, zone: tzinfo) -> int:
    try:
        given = from_iso(typed)
    except ValueError:
        raise InvalidInput(f"{typed!r} is not a time: write it as {_FORMS}") from None
    # A day begins once, even where the clocks change at midnight.
    if given.tzinfo is not None or _DATE_ALONE.fullmatch(typed):
        return to_micros(given.replace(tzinfo=given.tzinfo or zone))
    match _moments(given, zone):
        case []:
            raise InvalidInput(
                f"{typed} never happened in {zone}: the clocks skipped it when they went forward"
            )
        case [first, second]:
            raise InvalidInput(
                f"{typed} happened twice in {zone}, as the clocks went back: "
                f"write time:{first.isoformat()} or time:{second.isoformat()}"
            )
        case moments:
            return to_micros(moments[0])


def _moments(shown: datetime, zone: tzinfo) -> list[datetime]:
    """When a zone's clocks showed this: never in a skipped hour, and twice in a repeated one."""
    before, after = (zone.utcoffset(shown.replace(fold=fold)) or timedelta() for fold in (0, 1))
    if before < after:
        return []
    return [shown.replace(tzinfo=timezone(offset)) for offset in dict.fromkeys((before, after))]
