"""Any table of allocations or of faults, whose columns `--map` names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from fabriclog.producers.importers.allocations import events_near, spread, utc_text
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    ImportOption,
    Input,
    Options,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.gpu_shares import GPU_MILLI
from fabriclog.producers.importers.options import TABLE_TIMES, one_of
from fabriclog.producers.importers.parsers.fields import Row, plain_name
from fabriclog.producers.importers.parsers.numbers import read_number, without_float
from fabriclog.producers.importers.parsers.row_times import is_spreadsheet_day, settle_span
from fabriclog.producers.importers.parsers.rows import (
    find_header,
    is_json,
    json_rows,
    possible_headers,
    table_rows,
)
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.hardware_names import gpu_uuid, pci_address, slot
from fabriclog.schemas.hostlists import expand_hostlist
from fabriclog.schemas.model import SEVERITIES

_FOREVER = 1 << 63
# Other tools' columns of these names hold other words, or text that is better not kept.
_ONLY_IF_MAPPED = ("severity", "code", "message")
_OPEN_ENDS = ("unknown", "open", "ongoing", "running")
_FIVE_DIGITS = re.compile(r"[0-9]{5}(?:[.,][0-9]+)?")
_DAY_AND_TIME = re.compile(r"[0-9]{5}[.,][0-9]{4,}")
_DIGITS_OF_A_DATE = re.compile(r"20[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]")
_SEVERAL_HOSTS = re.compile(r"(?=.*[,\[])(?:[\w.-]++(?:\[[0-9,-]++\][\w.-]*+)*+,?)++")


class Interval(NamedTuple):
    """An allocation or a fault from one row. `key` is the same in any file that has it."""

    where: str
    key: str
    name: str
    start: int
    end: int | None
    fields: dict[str, Any]


class _MappedRow(NamedTuple):
    """A row, and the column of each field."""

    row: Row
    columns: Mapping[str, str]

    def has(self, field: str) -> bool:
        return self.row.has(self.columns[field])

    def text(self, field: str) -> str | None:
        return self.row.text(self.columns[field]) if self.has(field) else None


class _TableKind(NamedTuple):
    """A kind of table, allocations or faults: its fields, and how its rows become events."""

    name: str
    # The field that names an interval, in a table and in its events.
    subject: str
    fields: tuple[str, ...]
    required: tuple[str, ...]
    # An interval's name, what else tells it from others of that start, and its event's fields.
    describe: Callable[[_MappedRow, int], tuple[str, str, dict[str, Any]]]
    starts: str
    ends: str

    def recognises(self, head: list[str]) -> bool:
        """Without --map, only a table whose columns are named for the fields."""
        wanted = {self.subject, *self.required}
        header = find_header(head, wanted)
        return header is not None and wanted <= set(header.names)

    def parse(self, file: Input) -> Iterator[Interval]:
        columns = self._columns(file)
        versions: defaultdict[str, list[object]] = defaultdict(list)
        _settle_unit(
            file,
            self._rows(Input(file.name, file.look_ahead(), file.options), columns),
            columns["start"],
        )
        for row in self._rows(file, columns):
            cells = _MappedRow(row, columns)
            if (start := _start(file, cells)) is None:
                continue
            name, place, fields = self.describe(cells, start)
            end = _end(file, cells, start)
            key = natural_key(self.name, name, start, fingerprint(place))
            # A row that has a name counts once. Rows without one can be alike and still be two.
            is_named = cells.has(self.subject) or ("job" in columns and cells.has("job"))
            version = (end, fields) if is_named else object()
            if version not in versions[key]:
                versions[key].append(version)
            number = versions[key].index(version) if is_named else len(versions[key])
            yield Interval(row.where, f"{key}/{number}", name, start, end, fields)

    def _columns(self, file: Input) -> dict[str, str]:
        given = file.options.map or {}
        if unknown := [field for field in given if field not in self.fields]:
            raise InvalidInput(
                f"--map takes field=column, and {self.name} have no field {unknown[0]!r}; "
                f"there are {', '.join(self.fields)}"
            )
        # A column that is named for a field serves as it, unless --map gives it another use.
        taken = {*map(plain_name, given.values()), *_ONLY_IF_MAPPED}
        if given.keys() & {"end", "duration"}:
            taken |= {"end", "duration"}
        unused = taken.difference(self.required)
        return {one: given.get(one, f"no {one}" if one in unused else one) for one in self.fields}

    def _rows(self, file: Input, columns: Mapping[str, str]) -> Iterator[Row]:
        fields = dict.fromkeys((*self.required, *(file.options.map or {})))
        needed = {field: columns[field] for field in fields}
        head = file.head()
        if is_json(head):
            return json_rows(file)
        found = _likely_header(head, needed)
        for field, column in needed.items():
            if plain_name(column) not in map(plain_name, found):
                raise InvalidInput(
                    f"{file.name}: there is no column {column!r} for the field {field}: name one "
                    f"with --map {field}=COLUMN. The columns are {', '.join(found)[:500] or 'none'}"
                )
        return table_rows(file, list(needed.values()), optional=list(columns.values()))

    def relate(self, files: list[ParsedFile[Interval]], context: ImportContext) -> Iterator[Draft]:
        given = sorted(
            (one for file in files for one in file.records),
            key=lambda one: (one.start, one.end is None, one.end, one.key),
        )
        names = _Names(self, given, context)
        for one in given:
            subject = {self.subject: names.of(one)}
            start, end = f"{one.key}/start", f"{one.key}/end"
            yield draft(one.where, self.starts, one.start, start, (), **subject, **one.fields)
            if one.end is not None:
                yield draft(one.where, self.ends, one.end, end, [start], **subject)
        if names.renamed:
            context.warnings.append(
                f"{len(names.renamed):,} {self.name} overlap another of the same name, "
                f"and were numbered, as {names.renamed[0]} was"
            )

    def as_format(self) -> Format[Interval]:
        options = (*TABLE_TIMES, _MAP, _EMPTY_START)
        return Format(
            self.name, self.recognises, self.parse, self.relate, options=options, is_catch_all=True
        )


def _read_map(given: str | Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(given, str):
        return given
    columns: dict[str, str] = {}
    for pair in filter(str.strip, given.split(",")):
        name, _, column = (part.strip() for part in pair.partition("="))
        if not name or not column:
            raise InvalidEvent(None, f"takes field=column, and {pair.strip()!r} is not that")
        if name.lower() in columns:
            raise InvalidEvent(None, f"names the field {name!r} twice")
        columns[name.lower()] = column
    return columns


_MAP = ImportOption(
    "map",
    "With --as allocations or --as faults: the column that holds each field.",
    "FIELD=COLUMN,...",
    _read_map,
)
_EMPTY_START = ImportOption(
    "empty_start",
    "What a table's row with no start means.",
    "skip|origin",
    partial(one_of, ("skip", "origin")),
)


class _Names:
    """Chooses the name of each interval.

    Intervals that overlap get different names, as a second start would replace the first.
    """

    def __init__(self, kind: _TableKind, given: list[Interval], context: ImportContext) -> None:
        self.renamed: list[str] = []
        prefixes = {natural_key(kind.name, one.name, "")[:200] for one in given}
        ends = {one["fact"]: one["time"] for one in events_near(context, kind.ends, prefixes, [])}
        ends |= {f"{one.key}/end": one.end for one in given if one.end is not None}
        self._by_key: dict[str, str] = {}
        self._in_the_log: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._busy_until: dict[str, int] = {}
        self._numbers: Counter[str] = Counter()
        for event in events_near(context, kind.starts, prefixes, [kind.subject]):
            key, name = event["fact"].removesuffix("/start"), event[kind.subject]
            self._by_key[key] = name
            self._in_the_log[name].append((event["time"], ends.get(f"{key}/end", _FOREVER)))

    def of(self, interval: Interval) -> str:
        """The name for an interval. They must come in the order of their starts."""
        if interval.key in self._by_key:
            return self._by_key[interval.key]
        name, end = interval.name, _FOREVER if interval.end is None else interval.end
        while self._is_busy(name, interval.start, end):
            self._numbers[interval.name] += 1
            name = f"{interval.name}#{self._numbers[interval.name] + 1}"
        if name != interval.name:
            self.renamed.append(name)
        # An interval of no length is not yet over when another starts at its instant.
        self._by_key[interval.key], self._busy_until[name] = name, max(end, interval.start + 1)
        return name

    def _is_busy(self, name: str, start: int, end: int) -> bool:
        # Separate imports have no order within an instant, so there touching is overlapping.
        spans = self._in_the_log.get(name, ())
        return start < self._busy_until.get(name, 0) or any(
            start <= last and first <= end for first, last in spans
        )


def _likely_header(head: list[str], needed: Mapping[str, str]) -> list[str]:
    wanted = {plain_name(column) for column in needed.values()}
    splits = ([name for name in one.names if name] for one in possible_headers(head))
    return max(
        splits,
        key=lambda names: (len(wanted.intersection(map(plain_name, names))), len(names)),
        default=[],
    )


def _settle_unit(file: Input, rows: Iterable[Row], column: str) -> None:
    """Reads the file's numbers as a spreadsheet's dates, if all its starts look like those."""
    starts = []
    for row in (row for row in rows if row.has(column)):
        starts.append(text := row.text(column))
        if not (_DIGITS_OF_A_DATE.fullmatch(text) or _FIVE_DIGITS.fullmatch(text)):
            return
    if file.options.time_unit or not starts:
        return
    if all(is_spreadsheet_day(read_number(text, False)) for text in starts):
        if any(map(_DAY_AND_TIME.fullmatch, starts)):
            file.options = Options(**vars(file.options) | {"time_unit": "days"})
            file.warn("its times are read as a spreadsheet's dates; --time-unit s reads seconds")
        else:
            file.warn("its times are read as seconds; --time-unit days reads a spreadsheet's dates")
    elif all(map(_DIGITS_OF_A_DATE.fullmatch, starts)):
        file.warn("its times are read as seconds, and look like dates: write those as 2026-03-12")


def _start(file: Input, cells: _MappedRow) -> int | None:
    row, column = cells.row, cells.columns["start"]
    if cells.has("start") and cells.text("start") not in ("Unknown", "unknown"):
        return row.time(column)
    if file.options.empty_start is None:
        raise row.error(
            column,
            "is empty: say what that means, with --empty-start skip (it never started) "
            "or --empty-start origin (it began at time 0)",
        )
    if file.options.empty_start == "origin":
        return 0
    file.warn("rows with an empty start were skipped", row.line)
    file.leave_unused("rows with an empty start")
    return None


def _end(file: Input, cells: _MappedRow, start: int) -> int | None:
    row, end_column, duration_column = cells.row, cells.columns["end"], cells.columns["duration"]
    if cells.has("end") and row.text(end_column).lower() not in _OPEN_ENDS:
        ends = row.times(end_column)
        length = row.duration(duration_column) if ends[1:] and cells.has("duration") else None
        _, end = settle_span(file, row.line, [start], ends, length)
        if end < start:
            raise row.error(end_column, f"{row.text(end_column)} is before the start")
        return end
    if cells.has("duration"):
        return row.time_after(start, duration_column)
    if not row.has_field(end_column) and not row.has_field(duration_column):
        file.warn("rows with no end or duration column stay open; --map end=COLUMN names one")
    return None


def _resource(text: str) -> str:
    if text[:4].lower() == "gpu-":
        text = gpu_uuid(text) or text
    host, _, place = text.rpartition("/")
    return slot(host, place) if host and pci_address(place) else text


def _allocation(cells: _MappedRow, start: int) -> tuple[str, str, dict[str, Any]]:
    row, place = cells.row, cells.text("resource") or ""
    places = [place]
    if _SEVERAL_HOSTS.fullmatch(place):
        places = row.read(cells.columns["resource"], expand_hostlist, place)
    row.file.count_hosts(len(places))
    gpu_milli = row.amount(cells.columns["gpus"], GPU_MILLI)
    claims = spread({"gpu_milli": gpu_milli}, [_resource(one) for one in places if one])
    job, tenant = cells.text("job"), cells.text("tenant")
    name = cells.text("allocation") or job
    if name is None:
        name = f"{utc_text(start)}/{fingerprint(place, tenant or '', gpu_milli)[:8]}"
    return name, place, {"claims": claims, "job": without_float(job or name), "tenant": tenant}


def _fault(cells: _MappedRow, start: int) -> tuple[str, str, dict[str, Any]]:
    resource = _resource(cells.row.text(cells.columns["resource"]))
    fields = {field: cells.text(field) for field in ("kind", "severity", "code", "message")}
    if severity := fields["severity"]:
        fields["severity"] = severity.lower() if severity.lower() in SEVERITIES else None
        if not fields["severity"]:
            cause = f"must be one of {', '.join(SEVERITIES)}, not {severity[:60]!r}"
            raise cells.row.error(cells.columns["severity"], cause)
    fields["code"] = fields["code"] and without_float(fields["code"])
    kind = fields["kind"] or ""
    name = cells.text("fault") or f"{resource}{'/' if kind else ''}{kind}@{utc_text(start)}"
    return name, f"{resource} {kind}", {"resource": resource, **fields}


ALLOCATIONS = _TableKind(
    name="allocations",
    subject="allocation",
    fields=("allocation", "start", "end", "duration", "gpus", "job", "tenant", "resource"),
    required=("start", "gpus"),
    describe=_allocation,
    starts="allocation.granted",
    ends="allocation.released",
).as_format()
FAULTS = _TableKind(
    name="faults",
    subject="fault",
    fields=("fault", "resource", "start", "end", "duration", "kind", *_ONLY_IF_MAPPED),
    required=("resource", "start"),
    describe=_fault,
    starts="fault.raised",
    ends="fault.cleared",
).as_format()
