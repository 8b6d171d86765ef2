"""PyTorch's flight recorder: a dump for each rank, as JSON or as a pickle."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from pathlib import PurePath
from typing import IO, Any

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import (
    Format,
    Input,
)
from fabriclog.producers.importers.options import OBSERVED_AT
from fabriclog.producers.importers.parsers.fields import Row, object_row
from fabriclog.producers.importers.parsers.rows import has_json_keys, json_objects
from fabriclog.producers.importers.training.collectives import WORLD, CollectiveCall, RankDump
from fabriclog.producers.importers.training.job_events import DUMP_FORMAT, JOB, relate
from fabriclog.producers.importers.training.plain_pickle import NotPlain, load_plain
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.job_accounts import OUTPUT_FORMAT
from fabriclog.schemas.text import NotText

PICKLE_MAGIC = rb"\x80[\x02-\x05]"

_RANK = re.compile(r"([0-9]{1,7})(\.[A-Za-z][A-Za-z0-9]*)*$")
_TEXT_BYTES_MAX = 1 << 28
_ENTRY_FIELDS = (
    *("record_id", "pg_id", "process_group", "collective_seq_id", "seq_id", "is_p2p"),
    *("profiling_name", "state", "retired", "time_created_ns", "input_sizes", "input_dtypes"),
)


def pickle_as_json(name: str, stream: IO[bytes]) -> list[str]:
    """A pickled dump as one line of JSON.

    Only what is read goes on, as shared references can make a small pickle a huge text.
    """
    budget = _TEXT_BYTES_MAX

    def flat(value: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 32 + (len(value) if isinstance(value, str) else 0)
        if budget < 0:
            raise NotPlain(f"unfolds to more than {_TEXT_BYTES_MAX:,} bytes")
        if isinstance(value, dict):
            return (
                {flat(str(k), 0): flat(v, depth - 1) for k, v in value.items()} if depth else None
            )
        if isinstance(value, list):
            return [flat(item, depth - 1) for item in value] if depth else None
        return None if isinstance(value, int) and value.bit_length() > 64 else value

    try:
        top = load_plain(stream.read(_TEXT_BYTES_MAX))
        if not isinstance(top, dict) or not isinstance(entries := top.get("entries", []), list):
            raise NotPlain("is no flight-recorder dump")
        kept = [
            {k: e[k] for k in _ENTRY_FIELDS if k in e} if isinstance(e, dict) else None
            for e in entries
        ]
        fields = {key: top[key] for key in ("version", "pg_status", "pg_config") if key in top}
        return [json.dumps(flat(fields | {"entries": kept}, 5)) + "\n"]
    except (NotPlain, ValueError) as error:
        raise NotText(f"{name} is a pickle that {error}") from None


def recognises(head: list[str]) -> bool:
    marks = ("pg_config", "pg_status", "collective_seq_id")
    return any(has_json_keys(head, (mark,)) for mark in marks)


def parse(file: Input) -> Iterator[RankDump]:
    if not (rank := _RANK.search(PurePath(file.name).name)):
        raise InvalidInput(
            f"{file.name}: a dump's rank is the end of its file's name, as in rank_7"
        )
    for line, document in json_objects(file):
        top, dump = object_row(file, line, document), RankDump(file.name, int(rank[1]))
        names: dict[str, str] = {}
        entries = top.value("entries") if top.has("entries") else []
        if not isinstance(entries, list) or not all(isinstance(one, dict) for one in entries):
            raise top.error("entries", "must be a list of objects")
        calls = []
        for row in (object_row(file, line, one) for one in entries):
            calls.append(call := _entry(row))
            dump.enqueued[call.group] = max(call.number, dump.enqueued.get(call.group, 0))
            names |= {row.text("pg_id"): call.group} if row.has("pg_id") else {}
        dump.keep(calls)
        dump.is_gloo = bool(entries) and str(entries[-1].get("profiling_name")).startswith("gloo")
        _read_groups(top, dump, names, {call.group for call in calls if call.is_p2p})
        file.read += max(len(entries) - 1, 0)
        yield dump


def _entry(row: Row) -> CollectiveCall:
    group = row.value("process_group")
    backend, _, operation = row.text("profiling_name").rpartition(":")
    is_retired = row.has("retired") and row.value("retired") is True
    if (time := row.count("time_created_ns") // 1000) >= TIME_LIMIT:
        raise row.error("time_created_ns", "is past the year 2112")
    return CollectiveCall(
        record=row.count("record_id"),
        group=str(group[0] if isinstance(group, list) and group else group)[:200],
        number=row.count("collective_seq_id" if row.has("collective_seq_id") else "seq_id"),
        operation=operation.strip("_")[:200],
        time=time,
        is_p2p=operation.startswith(("send", "recv"))
        or (row.has("is_p2p") and row.value("is_p2p") is True),
        # Gloo leaves what has finished as scheduled. With NCCL, that is a timeout.
        is_finished=row.text("state").lower() == "completed" or (backend == "gloo" and is_retired),
        inputs=_inputs(row),
    )


def _inputs(row: Row) -> str:
    """How many elements a call was given, and of which type. Empty if the entry does not say."""
    if not (row.has("input_sizes") and row.has("input_dtypes")):
        return ""
    shapes: Any = row.value("input_sizes")
    types: Any = row.value("input_dtypes")
    try:
        return f"{sum(prod(map(int, shape)) for shape in shapes):,} {str(types[0])[:40]}"
    except (LookupError, TypeError, ValueError, OverflowError):
        return ""


@lru_cache(maxsize=1024)
def _ranks_in(listed: str) -> frozenset[int]:
    """Every member's dump lists all the members, so they share one set."""
    return frozenset(map(int, re.findall(r"\b[0-9]{1,7}\b", listed)))


def _read_groups(top: Row, dump: RankDump, names: dict[str, str], with_p2p: set[str]) -> None:
    """Fills in the members of each process group, and how far the rank got in it.

    `names` maps pg_id, which is local to a rank, to the group's name.
    """
    configs, statuses = (_objects(top, field) for field in ("pg_config", "pg_status"))
    for name, config in configs.items():
        # Gloo names no group here. It lists the world, or nothing once there are several groups.
        if (ranks := _ranks_in(str(config.get("ranks")))) and not name and len(statuses) == 1:
            dump.members[next(iter(names.values()), WORLD)] = ranks
        elif name:
            dump.members[name] = ranks
    # Ids and names both count up as groups are made, which also names the groups with no entry.
    if len(statuses) == len(dump.members) and all(map(str.isdecimal, [*statuses, *dump.members])):
        ordered = (
            sorted(keys, key=lambda key: (len(key), key)) for keys in (statuses, dump.members)
        )
        paired = dict(zip(*ordered, strict=True))
        names = paired if names.items() <= paired.items() else names
    dump.has_p2p = bool(with_p2p)
    # A group gets its status with its first call, so a dump with neither has lost nothing.
    dump.is_from_the_start |= dump.last is None and not statuses and top.has_field("pg_status")
    for pg_id, status in statuses.items():
        if (group := names.get(pg_id)) is None or group in with_p2p:
            continue
        for step, numbers in (("enqueued", dump.enqueued), ("completed", dump.completed)):
            if not re.fullmatch(
                "-1|[0-9]{1,18}", text := str(status.get(f"last_{step}_collective"))
            ):
                continue
            if dump.is_gloo and step == "enqueued":
                # This counter includes the sends and receives that gloo does not record.
                dump.has_p2p |= int(text) > numbers.get(group, 0)
            else:
                numbers[group] = max(int(text), numbers.get(group, 0))


def _objects(top: Row, field: str) -> dict[str, dict[str, Any]]:
    value = top.value(field) if top.has(field) else {}
    if not isinstance(value, dict) or not all(isinstance(one, dict) for one in value.values()):
        raise top.error(field, "must be an object of objects")
    return value


FORMAT = Format(
    DUMP_FORMAT,
    recognises,
    parse,
    relate,
    keeps_order=True,
    options=(JOB, OBSERVED_AT),
    binary=(PICKLE_MAGIC, pickle_as_json),
    goes_with=OUTPUT_FORMAT,
)
