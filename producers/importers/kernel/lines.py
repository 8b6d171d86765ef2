"""Takes the prefix or envelope off a kernel log's lines, whichever tool wrote them."""

import json
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fabriclog.producers.importers.data_tables import data_table
from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.row_times import next_in_order
from fabriclog.schemas.times import DAY, SECOND

_MONTHS = {
    name: number
    for names in data_table(__package__, "months").values()
    for number, name in enumerate(names.split(), 1)
} | {f"{number}{sign}": number for number in range(1, 13) for sign in "月월"}
_MONTH = rf" ?(?u:(?P<month>{'|'.join(sorted(_MONTHS, key=len, reverse=True))}))\.?"
_CLOCK = r"(?P<clock>\d\d?:\d\d(?::\d\d)?)(?:[.,](?P<fraction>\d+))?"
_SECONDS = r"\d{1,10}\.\d{1,9}"
_UPTIME = rf"\[ *(?P<uptime>{_SECONDS})(?: *<[ \d.]+>)?\]"
_TAG = r"(?P<tag>[\w./@()-]+)(?:\[\d+\])?"
_SENDER = rf"(?: (?P<host>[\w.-]+) {_TAG}(?::| - - -)(?= |$))"
# `journalctl -o short-full` starts with the weekday, and abbreviates the zone.
_ZONE_NAME = r"(?(weekday)(?-i:(?P<zone_name>[A-Z]{2,4}T|MSK|WIB))(?= ))"
# What `pdsh`, `talosctl`, `dmesg -x` and `dmesg -r` put in front.
_LEAD = (
    r"(?:(?!\d+:)(?P<shell_host>[\w.-]+): +)??"
    r"(?:(?P<facility>[a-z]+\d?) *: *[a-z]+ *: |<\d{1,3}>(?:1 )?)?"
)
_PREFIXES = (
    rf"{_UPTIME}(?:\[ *[TC]\d+\])?(?: (?P<host>[\w.-]+) (?P<tag>kernel):)?",
    rf"\[(?:\S+ )?{_MONTH} *(?P<day>\d\d?) {_CLOCK}(?: (?P<year>\d{{4}}))?\]",
    r"(?P<priority>\d{1,4}),\d+,(?P<micros>\d{1,16}),[^;]*;",
    rf"(?P<weekday>[a-z]{{3}} )?\[?(?P<date>\d{{4}}[-/]\d\d[-/]\d\d)[T ]{_CLOCK}"
    rf" ?(?:(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)|{_ZONE_NAME})?(?:\]:?)?{_SENDER}?(?: {_UPTIME})?",
    rf"{_MONTH} +(?P<day>\d\d?) (?:(?P<year>\d{{4}}) )?{_CLOCK}{_SENDER}(?: {_UPTIME})?",
    rf"(?P<epoch>\d{{10}}\.\d+){_SENDER}",
    # `journalctl --no-hostname`
    rf"{_MONTH} +(?P<day>\d\d?) (?:(?P<year>\d{{4}}) )?{_CLOCK} {_TAG}:(?: {_UPTIME})?",
    rf"(?P<epoch>\d{{10}}\.\d+) {_TAG}:",
    rf"\[ *\+(?P<delta>{_SECONDS})\]",
    # The trace buffer, where CXL errors go.
    rf".{{1,40}}-\d+ +\[\d+\] +(?:\S+ +)?(?P<uptime>{_SECONDS}):(?= \w+:)",
)
_FORMS = [re.compile(f"{_LEAD}{prefix} ?", re.I | re.A) for prefix in _PREFIXES]
_NEW_BOOT = re.compile(r"-- (?:Reboot|Boot ([0-9a-f]{32})) --")
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})")
_OBJECT_START = re.compile(r'\{\s*"(?!dmesg")')
_JSON_MARKS = ("{", "}", '"', "[{", "[\n", "]", "\x1e", "data: {")
_OBJECT_LINES_MAX = 10_000
# GPFS tells of an expel through its daemon, where other file systems do through the kernel.
GPFS_SENDER = "mmfs"
_decode = json.JSONDecoder().raw_decode


class LogEntry(NamedTuple):
    """One message. `time` and `uptime` are microseconds, since 1970 and since boot."""

    message: str
    time: int | None = None
    uptime: int | None = None
    host: str | None = None
    boot_id: str | None = None
    # False for a program's line, and None where a bare date does not say whose it is.
    is_kernels: bool | None = True


class PrefixReader:
    """Turns a log's lines into entries, one at a time. Only JSON that spans lines is held back."""

    def __init__(self, file: Input) -> None:
        self._file = file
        self._forms = list(_FORMS)
        self._object: list[str] = []
        self._last_date: tuple[object, int] = (None, 0)
        self._last_time: int | None = None
        self._boot_id: str | None = None
        self._has_rebooted = False

    def entries(self, line: str, number: int) -> list[LogEntry] | None:
        """The line's entries, or None if it is in no known form."""
        # A crash leaves a run of NULs ahead of the next boot's first line.
        line = line.lstrip("\0 \t")
        if line.startswith(_JSON_MARKS) or self._object:
            return self._from_json(line, number)
        # Lines that were copied from a ticket or a web page have no-break spaces.
        if entry := self._from_text(line.replace("\N{NO-BREAK SPACE}", " "), number):
            return [entry]
        if boot := _NEW_BOOT.match(line):
            self._boot_id, self._has_rebooted = boot[1], True
        return [] if not line.strip() or line.startswith(("-- ", "#")) else None

    @property
    def is_inside_object(self) -> bool:
        return len(self._object) > 1

    def _from_text(self, line: str, number: int) -> LogEntry | None:
        for form in self._forms:
            if found := form.match(line):
                break
        else:
            return None
        if form is not self._forms[0]:
            self._forms.sort(key=lambda other: other is not form)
        part, message = found.groupdict().get, line[found.end() :].rstrip()
        uptime = _micros(text) if (text := part("uptime")) else None
        is_kernels: bool | None = (part("tag") or "kernel").lower() in ("kernel", GPFS_SENDER)
        if micros := part("micros"):
            uptime = int(micros)
            message = _ESCAPE.sub(lambda code: chr(int(code[1], 16)), message)
        elif part("date") and not is_kernels and ("," in found[0] or not part("facility")):
            # `dmesg --time-format iso` has no sender, but a message may start like one.
            if "," in found[0]:
                start = found.start("host")
                return LogEntry(
                    line[start:].rstrip(), self._time(part, number), None, part("shell_host")
                )
            is_kernels = False if "T" in found[0][:16] else None
        elif part("date") and not (part("tag") or part("facility") or re.search(r"T.*,", found[0])):
            is_kernels = None
        self._last_time = moment = self._time(part, number)
        if self._has_rebooted and not self._boot_id:
            self._boot_id = f"{moment or uptime}"
        host = part("host") or part("shell_host")
        return LogEntry(message, moment, uptime, host, self._boot_id, is_kernels)

    def _time(self, part: Any, number: int) -> int | None:
        if clock := part("clock"):
            date = (clock, part("date"), part("zone"), part("year"), part("month"), part("day"))
            if date != self._last_date[0]:
                self._last_date = date, self._whole_seconds(number, *date)
                if zone := part("zone_name"):
                    self._check_zone(zone, self._last_date[1], number)
            return self._last_date[1] + _micros(f"0.{part('fraction') or 0}")
        if epoch := part("epoch"):
            return self._read(epoch, number)
        if (delta := part("delta")) and self._last_time is not None:
            return self._last_time + _micros(delta)
        return None

    def _check_zone(self, name: str, moment: int, number: int) -> None:
        """Warn unless --tz is the zone that a line abbreviates. Many zones share an abbreviation."""
        local = datetime.fromtimestamp(moment / SECOND, self._file.options.tz or UTC)
        if local.tzname() != name:
            advice = "give that zone as --tz, or print with `journalctl -o short-iso`"
            self._file.warn(f"times in {name} are read as {local.tzname()}: {advice}", number)

    def _whole_seconds(
        self, number: int, clock: str, date: str, zone: str, year: str, month: str, day: str
    ) -> int:
        if not date:
            month_number = _MONTHS[month.casefold()]
            date = f"{year or self._year(month_number, int(day), number)}-{month_number}-{day}"
        row = Row(self._file, number, {"time": f"{date} {clock}{zone or ''}"})
        return next_in_order(row.times("time"), self._last_time)

    def _year(self, month: int, day: int, number: int) -> int:
        """The latest year that fits before the log was taken, or the first after the boot."""
        options = self._file.options
        if options.observed_at is not None:
            latest = options.observed_at + DAY
        elif options.boot_time is not None:
            latest = options.boot_time + 363 * DAY
        else:
            latest = time.time_ns() // 1000 + DAY
            advice = "--observed-at says when the log was taken"
            self._file.warn(f"dates with no year are read as of the past year; {advice}", number)
        end = datetime.fromtimestamp(latest / SECOND, UTC)
        year = end.year - ((month, day) > (end.month, end.day))
        return year - year % 4 if (month, day) == (2, 29) else year

    def _read(self, text: object, number: int, unit_us: int = SECOND) -> int:
        return Row(self._file, number, {"time": text}).time("time", unit_us)

    def _from_json(self, line: str, number: int) -> list[LogEntry] | None:
        text = line.strip()
        objects: list[Any] = []
        try:
            if not self._object and _OBJECT_START.search(text):
                objects += _objects_in(text)
            elif text.startswith("}") and self._object:
                objects += _objects_in("".join([*self._object, "}"]))
                self._object = []
            elif self._object:
                self._object.append(text)
        except (ValueError, RecursionError):
            self._object = []
            return None
        if text.endswith("{"):
            self._object = ["{"]
        elif text.startswith('"dmesg"') or len(self._object) > _OBJECT_LINES_MAX:
            self._object = []
        entries = [self._from_object(one, number) for one in objects]
        return None if None in entries else [one for one in entries if one]

    def _from_object(self, fields: dict[str, Any], number: int) -> LogEntry | None:
        if "__REALTIME_TIMESTAMP" in fields:
            return self._from_journal(fields, number)
        if not isinstance(fields.get("msg"), str) or not {"pri", "fac"} & fields.keys():
            return None
        stamp = fields.get("time")
        if isinstance(stamp, int | float):
            stamp = f"{stamp:.6f}"
        entry = LogEntry("") if stamp is None else self._from_text(f"[{stamp}]", number)
        return entry and entry._replace(message=fields["msg"], is_kernels=True)

    def _from_journal(self, fields: dict[str, Any], number: int) -> LogEntry:
        if fields.get("MESSAGE", "") is None:
            self._file.pass_over(number, "a long message is missing; run journalctl with --all")
        uptime = _text(
            fields.get("_SOURCE_BOOTTIME_TIMESTAMP")
            or fields.get("_SOURCE_MONOTONIC_TIMESTAMP")
            or fields.get("__MONOTONIC_TIMESTAMP")
        )
        sender = fields.get("_TRANSPORT") or fields.get("SYSLOG_IDENTIFIER") or "kernel"
        # Any user can log under any name, and the journal says who did.
        is_gpfs = fields.get("SYSLOG_IDENTIFIER") == GPFS_SENDER and fields.get("_UID", "0") == "0"
        return LogEntry(
            _text(fields.get("MESSAGE")),
            self._read(_text(fields["__REALTIME_TIMESTAMP"]), number, 1),
            int(uptime) if uptime.isdecimal() and len(uptime) < 17 else None,
            _text(fields.get("_HOSTNAME")) or None,
            _text(fields.get("_BOOT_ID")).replace("-", "") or None,
            _text(sender) == "kernel" or is_gpfs,
        )


def _objects_in(text: str) -> Iterator[Any]:
    position = 0
    while start := _OBJECT_START.search(text, position):
        value, position = _decode(text, start.start())
        yield value


def _text(value: object) -> str:
    """A journal field as text.

    The journal writes unprintable text as a list of bytes, and a repeated field as a list.
    """
    if isinstance(value, list) and value:
        if all(isinstance(one, int) and 0 <= one < 256 for one in value):
            return bytes(value).decode(errors="replace")
        return _text(value[0])
    return str(value) if isinstance(value, str | int) else ""


def _micros(seconds: str) -> int:
    whole, _, fraction = seconds.partition(".")
    return int(whole + fraction[:6].ljust(6, "0"))
