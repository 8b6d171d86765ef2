"""The options that several formats share, and the reading of what the user gave for options."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fabriclog.producers.importers.format import ImportOption, Options
from fabriclog.producers.importers.parsers.dates import DATE_ORDERS
from fabriclog.producers.importers.parsers.row_times import TIME_UNITS, read_time
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.times import read_zone
from fabriclog.schemas.validation import check_field

Time = str | float | datetime


def one_of(choices: Collection[str], given: str) -> str:
    """The reader of an option that takes one of a few words."""
    if given.lower() not in choices:
        *others, last = choices
        raise InvalidEvent(None, f"takes {', '.join(others)} or {last}, not {given!r}")
    return given.lower()


TZ = ImportOption(
    "tz",
    "The zone of dates that have none, such as Europe/Berlin. Default: UTC.",
    "ZONE",
    lambda zone: read_zone(zone) if isinstance(zone, str) else zone,
)
DATE_ORDER = ImportOption(
    "date_order",
    "The order of day, month and year in dates such as 3/2/26, where no row settles it.",
    "dmy|mdy|ymd",
    partial(one_of, DATE_ORDERS),
)
TIME_UNIT = ImportOption(
    "time_unit",
    "What a table's times count, where they are numbers. days is a spreadsheet's date.",
    "|".join(TIME_UNITS),
    partial(one_of, TIME_UNITS),
)
TABLE_TIMES = (TZ, DATE_ORDER, TIME_UNIT)
"""The options of every format whose times people may have saved from a spreadsheet."""

OBSERVED_AT = ImportOption(
    "observed_at", "When a file with no times was taken. Default: time 0.", "TIME", is_time=True
)
HOST = ImportOption(
    "host",
    "The machine that a log or dump is from, if it names none.",
    read=partial(check_field, "resource"),
)
BOOT_TIME = ImportOption(
    "boot_time", "When the host booted, for a log in seconds since then.", "TIME", is_time=True
)
CLUSTER = ImportOption(
    "cluster",
    "Keeps the job ids of two Slurm or Kubernetes clusters apart.",
    read=partial(check_field, "resource"),
)
HOLDER = ImportOption(
    "holder",
    "KV events and mooncake: the name of the cache or engine.",
    read=partial(check_field, "holder"),
)
_SHARED = (TZ, OBSERVED_AT, HOST, BOOT_TIME, CLUSTER, HOLDER)


def read_options(declared: Iterable[ImportOption] = _SHARED, /, **given: Any) -> Options:
    """A checked value for each declared option. None counts as not given. Errors name the flag."""
    options = Options()
    # The zone comes first, as times are read in it.
    for option in sorted(declared, key=lambda option: option != TZ):
        try:
            if (value := given.get(option.name)) is None:
                value = option.default
            elif option.is_time:
                value = read_time(value, options.tz or UTC)
            else:
                value = option.read(value)
        except InvalidEvent as error:
            raise InvalidInput(f"{option.flag} {error.cause}") from None
        except ValueError as error:
            raise InvalidInput(f"{option.flag}: {error}") from None
        setattr(options, option.name, value)
    return options


def whole_number(given: object) -> int:
    try:
        return int(str(given))
    except ValueError:
        raise InvalidEvent(None, f"must be a whole number, not {given!r}") from None
