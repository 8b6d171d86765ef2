"""Reads the error counters of InfiniBand ports from `ibqueryerrors`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.declarations import declare_host, declare_slot
from fabriclog.producers.importers.error_counters import Samples
from fabriclog.producers.importers.fabric.ibnetdiscover import (
    AS_TYPED,
    HOST_AND_DEVICE,
    node_name,
)
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    draft,
    natural_key,
)
from fabriclog.producers.importers.options import OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.producers.importers.prometheus.series import PORT_COUNTERS, ErrorCounter
from fabriclog.producers.importers.state_changes import UNLIKE_AT_ONE_TIME, KnownState
from fabriclog.schemas.hardware_names import host_name

NAME = "ibqueryerrors"

# Only a switch has its GUID here.
_NODE = re.compile(r'(?:Errors|Data Counters) for (?:0x([0-9a-f]{1,16}) )?"(.*)"', re.IGNORECASE)
_PORT = re.compile(r"GUID 0x([0-9a-f]{1,16}) port (\d{1,3}|ALL):(.*\])", re.IGNORECASE)
_COUNTER = re.compile(r"\[(\w{1,60}) == (\d{1,20})")
_SUMMARY = re.compile(r"## Summary: \d+ nodes checked")
_TRAFFIC = re.compile(r"Data$|Pkts$")


class PortErrors(NamedTuple):
    """The counters of one port that are above their thresholds."""

    where: str
    is_switch: bool
    guid: str
    description: str
    port: int
    counters: dict[ErrorCounter, int]


def recognises(head: list[str]) -> bool:
    lines = (line.translate(AS_TYPED).strip() for _, line in first_lines(head))
    return any(_NODE.fullmatch(line) or _SUMMARY.match(line) for line in lines)


def parse(file: Input) -> Iterator[PortErrors]:
    node: re.Match[str] | None = None
    for number, raw in enumerate(file.lines, 1):
        text = raw.translate(AS_TYPED).strip()
        if heading := _NODE.fullmatch(text):
            node = heading
        elif node and (port := _PORT.fullmatch(text)):
            file.read += 1
            if port[2].upper() == "ALL":
                file.leave_unused("sums over all ports of a switch")
                continue
            counters = {
                _counter(name): int(value)
                for name, value in _COUNTER.findall(port[3])
                if not _TRAFFIC.search(name)
            }
            file.leave_unused("ports with counts of traffic alone", not counters)
            where, description = file.where(number), node[2].strip()
            yield PortErrors(where, bool(node[1]), port[1], description, int(port[2]), counters)
        elif text.startswith("Link info:"):
            file.read += 1
            file.leave_unused("notes on links, which iblinkinfo has in full")
        elif text and node and not text.startswith("#"):
            file.pass_over(number, "a line that is no node or port was left out", raw)
    if file.read and file.options.observed_at is None:
        file.warn("the counters have no time, and are put at time 0; --observed-at gives one")


def _counter(name: str) -> ErrorCounter:
    """A counter under the name that it has from node_exporter, or else under its own."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return PORT_COUNTERS.get(name.lower()) or ErrorCounter(words)


def relate(files: list[ParsedFile[PortErrors]], context: ImportContext) -> Iterator[Draft]:
    time = context.options.observed_at or 0
    known = KnownState(NAME, {})
    samples = Samples(known)
    known.recall(context.history, time)
    # A dump leaves out the counters that are at zero. Another fabric's dump says nothing of them.
    polled = {_node_of(one["resource"]) for one in samples.recall(context.history, time)}
    seen: dict[str, dict[ErrorCounter, int]] = {}
    for port in (one for file in files for one in file.records if one.counters):
        *wholes, declared = _declarations(port, time)
        yield from (*wholes, declared)
        name = declared.event["resource"]
        if seen.setdefault(name, port.counters) != port.counters:
            context.warn(UNLIKE_AT_ONE_TIME)
            continue
        for counter, value in port.counters.items():
            was_zero = _node_of(name) in polled
            yield from samples.counter(port.where, time, name, counter, value, was_zero=was_zero)[0]


def _node_of(port: str) -> str:
    """The switch or host in a port's name."""
    return re.split("[:/]", port)[0]


def _declarations(port: PortErrors, time: int) -> list[Draft]:
    """Those of what a port is in, and last its own."""

    def declare(resource: str, kind: str, **fields: object) -> Draft:
        fact = natural_key(NAME, resource, "declared")
        one = draft(
            port.where, "resource.declared", time, fact, resource=resource, kind=kind, **fields
        )
        return one._replace(may_move_earlier=True)

    if port.is_switch:
        switch = node_name("S", port.guid)
        return [
            declare(switch, "switch", attrs={"description": port.description}),
            declare(f"{switch}:{port.port}", "port", parent=switch),
        ]
    named = HOST_AND_DEVICE.fullmatch(port.description)
    if named and (host := host_name(named[1])) != "localhost":
        place = named[2] + ("" if port.port == 1 else f":{port.port}")
        return [
            declare_host(port.where, host, time),
            declare_slot(port.where, host, place, "nic", time),
        ]
    return [declare(node_name("H", port.guid), "nic", attrs={"description": port.description})]


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, OBSERVED_AT), has_stray_bytes=True)
