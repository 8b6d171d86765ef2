"""PyTorch's flight recorder: a dump for each rank, as JSON or as a pickle."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    ImportOption,
    Input,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.options import OBSERVED_AT
from fabriclog.producers.importers.parsers.fields import Row, object_row
from fabriclog.producers.importers.parsers.rows import has_json_keys, json_objects
from fabriclog.producers.importers.pytorch.collectives import (
    CollectiveCall,
    Holdup,
    RankDump,
    find_holdups,
)
from fabriclog.producers.importers.pytorch.plain_pickle import NotPlain, load_plain
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.text import NotText
from fabriclog.schemas.validation import check_field

NAME = "flight-recorder"
PICKLE_MAGIC = rb"\x80[\x02-\x05]"

_RANK = re.compile(r"([0-9]{1,7})(\.[A-Za-z][A-Za-z0-9]*)*$")
_FINISHED_KEPT = 100
_CAUSES_MAX = 4096
_TEXT_BYTES_MAX = 1 << 28
# No member can finish one of these before every member has issued it.
_BARRIERS = re.compile("all_?(reduce|gather|to_?all)|reduce_scatter|barrier")
_ENTRY_FIELDS = (
    *("record_id", "pg_id", "process_group", "collective_seq_id", "seq_id", "is_p2p"),
    *("profiling_name", "state", "retired", "time_created_ns"),
)
_VERDICTS = {
    "never_issued": "it never issued {}, in which {} waited",
    "no_dump": "it left no dump, and may have died before {}, in which {} waited",
    "never_finished": "it never finished {}, which {} had long left",
}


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
        return [json.dumps(flat(fields | {"entries": kept}, 4)) + "\n"]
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
        for row in (object_row(file, line, one) for one in entries):
            dump.entries.append(entry := _entry(row))
            dump.enqueued[entry.group] = max(entry.number, dump.enqueued.get(entry.group, 0))
            names |= {row.text("pg_id"): entry.group} if row.has("pg_id") else {}
        _read_groups(top, dump, names)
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
    )


def _read_groups(top: Row, dump: RankDump, names: dict[str, str]) -> None:
    """Fills in the members of each process group, and how far the rank got in it.

    `names` maps pg_id, which is local to a rank, to the group's name.
    """
    configs, statuses = (_objects(top, field) for field in ("pg_config", "pg_status"))
    for name, config in configs.items():
        if name:
            dump.members[name] = [
                int(n) for n in re.findall(r"\b[0-9]{1,7}\b", str(config.get("ranks")))
            ]
    # Ids and names both count up as groups are made, which also names the groups with no entry.
    if len(statuses) == len(dump.members) and all(map(str.isdecimal, [*statuses, *dump.members])):
        ordered = (
            sorted(keys, key=lambda key: (len(key), key)) for keys in (statuses, dump.members)
        )
        paired = dict(zip(*ordered, strict=True))
        names = paired if names.items() <= paired.items() else names
    has_p2p = {entry.group for entry in dump.entries if entry.is_p2p}
    for pg_id, status in statuses.items():
        if (group := names.get(pg_id)) is not None and group not in has_p2p:
            for step, numbers in (("enqueued", dump.enqueued), ("completed", dump.completed)):
                if re.fullmatch(
                    "-1|[0-9]{1,18}", text := str(status.get(f"last_{step}_collective"))
                ):
                    numbers[group] = max(int(text), numbers.get(group, 0))


def _objects(top: Row, field: str) -> dict[str, dict[str, Any]]:
    value = top.value(field) if top.has(field) else {}
    if not isinstance(value, dict) or not all(isinstance(one, dict) for one in value.values()):
        raise top.error(field, "must be an object of objects")
    return value


def relate(files: list[ParsedFile[RankDump]], context: ImportContext) -> Iterator[Draft]:
    job = context.options.job or NAME
    if context.options.job is None:
        context.warnings.append(f"dumps do not name their job, so it is {job!r}; --job names it")
    dumps: dict[int, RankDump] = {}
    for dump in (one for file in files for one in file.records):
        if (other := dumps.setdefault(dump.rank, dump)).entries != dump.entries:
            raise InvalidInput(
                f"{other.where} and {dump.where} are both of rank {dump.rank}: "
                "import each job's dumps by themselves, with its --job"
            )
    steps = list(_steps(job, dumps))
    times = [one.time for one in steps] or [context.options.observed_at or 0]
    start, end, where = min(times), max(times), files[0].name
    holdups = find_holdups(dumps)
    ranks = sorted({*dumps, *holdups})
    key = natural_key(NAME, job, fingerprint(ranks, start, end))
    for name in (f"rank-{rank}" for rank in ranks):
        declared = draft(
            where, "resource.declared", start, f"{NAME}/{name}", resource=name, kind="rank"
        )
        yield declared._replace(may_move_earlier=True)
    held = {"allocation": key, "job": job, "claims": [{"resource": f"rank-{r}"} for r in ranks]}
    yield draft(where, "allocation.granted", start, f"{key}/granted", (), **held)
    yield from steps
    faults = [
        _fault(job, key, end, rank, holdup, holdups) for rank, holdup in sorted(holdups.items())
    ]
    yield from faults
    is_stalled = any(not entry.is_finished for dump in dumps.values() for entry in dump.entries)
    reason = "hung in collectives" if is_stalled else "dumped with all collectives done"
    follows = [f"{key}/granted", *(fault.fact for fault in faults)]
    yield draft(
        where, "allocation.released", end, f"{key}/released", follows, allocation=key, reason=reason
    )
    # The next job has ranks of the same names.
    for fault in faults:
        follows = [fault.fact, f"{key}/released"]
        yield draft(
            where,
            "fault.cleared",
            end,
            f"{fault.fact}/cleared",
            follows,
            fault=fault.event["fault"],
        )


def _fact(job: str, rank: int, entry: CollectiveCall) -> str:
    return natural_key(NAME, job, rank, entry.record, entry.time)


def _steps(job: str, dumps: dict[int, RankDump]) -> Iterator[Draft]:
    """The progress events of all ranks.

    A rank's entries follow each other, and a barrier's end follows every member's entry.
    """
    issued: dict[tuple[str, int], list[tuple[str, CollectiveCall]]] = defaultdict(list)
    for rank, dump in sorted(dumps.items()):
        finished = [entry for entry in dump.entries if entry.is_finished][-_FINISHED_KEPT:]
        follows: list[str] = []
        for entry in sorted([*finished, *(e for e in dump.entries if not e.is_finished)]):
            fact = _fact(job, rank, entry)
            attrs = {
                "group": entry.group,
                "collective": str(entry.number),
                "issued": entry.operation,
            }
            yield draft(
                dump.where,
                "job.progressed",
                entry.time,
                fact,
                follows,
                job=job,
                rank=rank,
                attrs=attrs,
            )
            follows = [fact]
            if _BARRIERS.search(entry.operation):
                issued[entry.group, entry.number].append((fact, entry))
    for (group, number), its in issued.items():
        if any(entry.is_finished for _, entry in its):
            time, facts = (
                max(entry.time for _, entry in its),
                [fact for fact, _ in its[:_CAUSES_MAX]],
            )
            attrs = {"group": group, "collective": str(number), "completed": its[0][1].operation}
            fact = natural_key(NAME, job, group, number, fingerprint(facts))
            yield draft(NAME, "job.progressed", time, fact, facts, job=job, attrs=attrs)


def _fault(
    job: str, key: str, time: int, rank: int, holdup: Holdup, holdups: dict[int, Holdup]
) -> Draft:
    entry, waiters = holdup.entry, holdup.waiters
    shown = ", ".join(map(str, waiters[:8])) + (
        f" and {len(waiters) - 8:,} more" if waiters[8:] else ""
    )
    collective = f"{entry.operation} {entry.number} of group {entry.group}"
    # A rank that is itself held up by another is no root, unless the two hold each other up.
    upstream = [other for other in holdup.waits_for if rank not in holdups[other].waits_for]
    severity = "degraded" if holdup.code == "never_finished" else "fatal"
    return draft(
        NAME,
        "fault.raised",
        time,
        f"{key}/{rank}",
        [f"{key}/granted", *(f"{key}/{other}" for other in sorted(upstream))],
        fault=f"{job}/rank-{rank}",
        resource=f"rank-{rank}",
        kind="collective",
        code=holdup.code,
        severity=severity,
        message=_VERDICTS[holdup.code].format(
            collective, f"rank{'s' * (len(waiters) > 1)} {shown}"
        ),
    )


_JOB = ImportOption(
    "job", "The job that flight-recorder dumps are of.", read=lambda job: check_field("job", job)
)
FORMAT = Format(
    NAME,
    recognises,
    parse,
    relate,
    keeps_order=True,
    options=(_JOB, OBSERVED_AT),
    binary=(PICKLE_MAGIC, pickle_as_json),
)
