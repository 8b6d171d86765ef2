"""The intervals in which Slurm had a node out of service, from `sacctmgr show event`."""

import re
from collections.abc import Iterator

from fabriclog.producers.importers.allocations import short_names, utc_text
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    Input,
    draft,
    natural_key,
)
from fabriclog.producers.importers.options import CLUSTER, TZ
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.slurm.tables import (
    Cells,
    SlurmTable,
    header_columns,
    is_time,
    read_table,
    refuse_shortened,
    time_in,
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
# The first of these that a state holds gives its kind and severity. `*` is "not responding".
_MEANINGS = (
    ("DOWN|DWN", "down", "fatal"),
    (r"\*|NO_RESPOND|NOT_RESPONDING", "not_responding", "fatal"),
    ("FAILG|FAILING", "failing", "degraded"),
    ("FAIL", "failing", "fatal"),
    ("DRAIN|DRNG|INVAL", "drain", "degraded"),
    (r"MAINT|\$", "maintenance", "info"),
    ("BOOT|@", "reboot", "info"),
    ("", "out_of_service", "info"),
)
# The reasons that slurmctld and slurmd give. Their user is SlurmUser, which is root by default.
_SLURMS_OWN_REASON = re.compile(
    r"not responding|node unexpectedly rebooted|kill task failed|(?:pro|epi)log (?:error|failure)"
    r"|low (?:realmemory|cpus|tmpdisk|socket\*core)|gres/\S+ (?:count|gres|autodetect)"
    r"|resumetimeout reached|batch job complete failure|duplicate jobid|slurmdspooldir is full"
    r"|.*reboot (?:issued|timed out)"
)


def recognises(head: list[str]) -> bool:
    columns = header_columns(head, _TABLE)
    return "timestart" in columns or {"start", "state", "reason"} <= columns


def parse(file: Input) -> Iterator[Draft]:
    return read_table(file, _TABLE, lambda row, cells: _interval(file, row, cells))


def _interval(file: Input, row: Row, cells: Cells) -> Iterator[Draft]:
    values = cells.values
    # The rows without a node are about the whole cluster's size.
    if not values["nodename"]:
        return
    refuse_shortened(row, cells, "NodeName")
    start_column, end_column = (
        name if name.lower() in values else f"Time{name}" for name in ("Start", "End")
    )
    start, end = time_in(row, cells, start_column), time_in(row, cells, end_column)
    if start is None or end_column.lower() not in values:
        raise row.error(end_column if start else start_column, f"is missing. {_TABLE.advice}")
    if end is not None and end < start:
        file.warn("an event ends before it starts, so its end is set to its start", row.line)
    node, state = host_name(values["nodename"]), values.get("state", "").upper()
    # Slurm keeps one row for each node and start, and a later dump revises its end.
    key, fault = natural_key("sacctmgr", node, start), f"slurm/{node}@{utc_text(start)}"
    reason, user = values.get("reason") or None, values.get("user", "").partition("(")[0]
    words = " ".join((reason or "").lower().split())
    kind, severity = _meaning(state or "DOWN", words)
    attrs = {"cluster": file.options.cluster or values.get("cluster"), "user": user}
    yield from short_names({node: start})
    follows = []
    if _is_operators(user, state or "DOWN", words):
        follows = [f"{key}/acted"]
        acted = {"action": kind, "resource": node, "actor": user, "message": reason}
        yield draft(row.where, "operator.acted", start, follows[0], (), **acted)
    yield draft(
        row.where,
        "fault.raised",
        start,
        f"{key}/raised",
        follows,
        fault=fault,
        resource=node,
        kind=kind,
        severity=severity,
        code=state or None,
        message=reason,
        attrs={name: value for name, value in attrs.items() if value},
    )
    if end is not None:
        time, follows = max(start, end), [f"{key}/raised"]
        yield draft(row.where, "fault.cleared", time, f"{key}/cleared", follows, fault=fault)


def _meaning(state: str, reason: str) -> tuple[str, str]:
    """An event's kind and severity. A node that is down or silent by plan has not failed."""
    if _is_planned_reboot(state, reason):
        return "reboot", "info"
    # A node can also be taken out for a cause of its own while a reservation covers it.
    is_out = re.search("DOWN|DWN|DRAIN|DRNG|FAIL|INVAL", state)
    has_own_cause = is_out and reason not in ("", "not responding")
    if re.search(r"MAINT|\$", state) and not has_own_cause:
        return "maintenance", "info"
    return _meaning_of_state(state)


def _meaning_of_state(state: str) -> tuple[str, str]:
    return next(one[1:] for one in _MEANINGS if re.search(one[0], state))


def _is_operators(user: str, state: str, reason: str) -> bool:
    """Whether a person put the node in this state, and not Slurm by itself."""
    if user in ("", "slurm") or _SLURMS_OWN_REASON.match(reason):
        return False
    return _meaning_of_state(state)[0] != "not_responding"


def _is_planned_reboot(state: str, reason: str) -> bool:
    """Whether the node reboots on request. `^` in a state is a reboot that was issued."""
    if "reboot timed out" in reason or "unexpectedly" in reason:
        return False
    if re.search(r"\^|REBOOT_ISSUED|^(?:RE)?BOOT", state) or reason.endswith("reboot issued"):
        return True
    return reason.startswith(("reboot asap", "reboot requested")) and "*" not in state


FORMAT = Format("sacctmgr", recognises, parse, options=(TZ, CLUSTER), has_stray_bytes=True)
