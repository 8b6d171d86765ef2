"""The intervals in which Slurm had a node out of service, from `sacctmgr show event`."""

import re
from collections.abc import Iterator

from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.options import CLUSTER, TABLE_TIMES
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.row_times import settle_span
from fabriclog.producers.importers.slurm.outages import ACCOUNTING, Outage, outage_drafts
from fabriclog.producers.importers.slurm.tables import (
    Cells,
    SlurmTable,
    header_columns,
    is_time,
    read_table,
    refuse_shortened,
    times_in,
)
from fabriclog.schemas.hardware_names import host_name

_TIMES = ("timestart", "timeend", "start", "end")
_TABLE = SlurmTable(
    keys=frozenset(("nodename",)),
    columns=frozenset(("cluster", "nodename", "state", "user", "reason", *_TIMES)),
    checks={
        **dict.fromkeys(_TIMES, is_time),
        "timestart": re.compile(r"[^=|]*[0-9][^=|]*").fullmatch,
        "start": re.compile(r"[^=|]*[0-9][^=|]*").fullmatch,
        "state": re.compile(r"[A-Za-z_+*~#!%$@^-]*").fullmatch,
        "user": re.compile(r"[^\s|,]*").fullmatch,
    },
    marks=frozenset(("timestart", "start")),
    free_text=frozenset(("reason",)),
    lists=frozenset(("tres",)),
    advice="Print one with: sacctmgr -P show event Event=Node Start=START "
    "format=Cluster,NodeName,Start,End,State,User,Reason",
)


def recognises(head: list[str]) -> bool:
    columns = header_columns(head, _TABLE)
    return "timestart" in columns or {"start", "state", "reason"} <= columns


def parse(file: Input) -> Iterator[Outage]:
    return read_table(file, _TABLE, lambda row, cells: _interval(file, row, cells))


def _interval(file: Input, row: Row, cells: Cells) -> Iterator[Outage]:
    values = cells.values
    if not values["nodename"]:
        file.leave_unused("events of a whole cluster, which tell only its size")
        return
    refuse_shortened(row, cells, "NodeName")
    start_column, end_column = (
        name if name.lower() in values else f"Time{name}" for name in ("Start", "End")
    )
    starts, ends = times_in(row, cells, start_column), times_in(row, cells, end_column)
    if not starts or end_column.lower() not in values:
        raise row.error(end_column if starts else start_column, f"is missing. {_TABLE.advice}")
    start, end = settle_span(file, row.line, starts, ends or starts[-1:])
    if end < start:
        file.warn("an event ends before it starts, so its end is set to its start", row.line)
    yield Outage(
        row.where,
        host_name(values["nodename"]),
        start,
        max(start, end) if ends else None,
        values.get("state", "").upper(),
        values.get("reason", ""),
        values.get("user", "").partition("(")[0],
        file.options.cluster or values.get("cluster"),
    )


FORMAT = Format(
    ACCOUNTING,
    recognises,
    parse,
    outage_drafts,
    options=(*TABLE_TIMES, CLUSTER),
    has_stray_bytes=True,
)
