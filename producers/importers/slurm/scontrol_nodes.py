"""Slurm's nodes as they are now, from `scontrol show node`: their sizes, and which are out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Draft, Format, ImportContext, Input, ParsedFile
from fabriclog.producers.importers.options import CLUSTER, OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.slurm.outages import InService, Outage, outage_drafts
from fabriclog.producers.importers.slurm.scontrol import Record, begins_with, read_records
from fabriclog.producers.importers.slurm.tres import Tres, read_gres, read_tres
from fabriclog.producers.importers.state_changes import KnownState
from fabriclog.schemas.hardware_names import host_aliases, host_name

NAME = "scontrol-nodes"

_OUT = re.compile(r"DOWN|DRAIN|DRNG|FAIL|INVAL|NOT_RESPONDING|\*")
# A cloud node that is switched off is DOWN in name alone.
_SWITCHED_OFF = re.compile(r"(?<![A-Z])POWER(?:ED|ING)?_DOWN")
_SIGNATURE = re.compile(r"(.*?) ?\[([^\s@\]]+)@([0-9][^\]]*)\]$")


class Node(NamedTuple):
    """A node's size, which it has had since it booted at the latest."""

    where: str
    name: str
    since: int | None
    size: Tres


def recognises(head: list[str]) -> bool:
    return begins_with(head, "NodeName", "CPUTot")


def parse(file: Input) -> Iterator[Node | Outage | InService]:
    for record in read_records(file, "NodeName", "State"):
        name = host_name(record.row.text("NodeName"))
        yield Node(record.row.where, name, record.time("BootTime"), _size(record))
        state = _SWITCHED_OFF.sub("", record.text("State").upper())
        if _OUT.search(state):
            yield from _outage(file, record, name, state)
        elif file.options.observed_at is not None:
            yield InService(name, file.options.observed_at, is_exact=False)


def _size(node: Record) -> Tres:
    """CfgTRES has GPUs only where they are accounted for, and Gres always."""
    generic, tracked = read_gres(node.text("Gres")), read_tres(node.text("CfgTRES")) or Tres({})
    return Tres(tracked.quantities | generic.quantities, generic.shards)


def _outage(file: Input, node: Record, name: str, state: str) -> Iterator[Outage]:
    reason, user, start = node.text("Reason"), "", file.options.observed_at
    if signed := _SIGNATURE.match(reason):
        reason, user = signed[1], signed[2]
        start = Row(file, node.row.line, {"reason": signed[3]}).time("Reason")
    if start is None:
        why = "a node is out of service, and does not say since when: give --observed-at"
        file.pass_over(node.row.line, why)
    else:
        cluster = file.options.cluster
        yield Outage(node.row.where, name, start, None, state, reason, user, cluster, NAME)


def relate(
    files: list[ParsedFile[Node | Outage | InService]], context: ImportContext
) -> Iterator[Draft]:
    now, known = context.options.observed_at, KnownState(NAME, {})
    known.recall(context.history, TIME_LIMIT if now is None else now)
    for node in (one for file in files for one in file.records if isinstance(one, Node)):
        since = min((time for time in (node.since, now) if time is not None), default=0)
        yield from known.declare(
            node.where,
            since,
            now or since,
            node.name,
            kind="node",
            aliases=host_aliases(node.name) or None,
            attrs={"shards": str(node.size.shards)} if node.size.shards else None,
            **node.size.quantities,
        )
    context.already_had += known.unchanged
    yield from outage_drafts(files, context)


def shard_sizes(context: ImportContext) -> dict[str, float]:
    """The thousandths of a GPU in one shard of each node, from the log and from this import."""
    sizes = {}
    fields = ("resource", "gpu_milli", "attrs")
    for event in context.history.events("resource.declared", f"{NAME}/", fields):
        if shards := dict(event["attrs"] or ()).get("shards"):
            sizes[event["resource"]] = (event["gpu_milli"] or 0) / int(shards)
    for node in (one for file in context.files.get(NAME, ()) for one in file.records):
        if isinstance(node, Node) and node.size.shards:
            sizes[node.name] = node.size.quantities.get("gpu_milli", 0) / node.size.shards
    return sizes


FORMAT = Format(
    NAME, recognises, parse, relate, options=(TZ, OBSERVED_AT, CLUSTER), has_stray_bytes=True
)
