"""Reads an InfiniBand fabric from `ibnetdiscover`, as stanzas or as the lines of `--ports`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fabriclog.producers.importers.declarations import declare_host
from fabriclog.producers.importers.fabric.link_dumps import check_times, declare_link, link_faults
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.options import OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.hardware_names import host_name, slot_names

NAME = "ibnetdiscover"

_ID = r'"([SHR])-([0-9a-f]{1,16})"'
_RATE = r"(\d{1,2})x ?([A-Z]{3}(?:10)?|\?\?\?)"
_NODE = re.compile(rf'(?:switch|ca|rt|router)\s+\d+\s+{_ID}(?:\s*#\s*"(.*)")?', re.I)
_PORT = re.compile(
    rf"\[(\d{{1,3}})\](?:\[ext \d+\])?(?:\(\w+\))?\s+{_ID}\[(\d{{1,3}})\]([^#]*#.*|.*)", re.I
)
_END = r"(CA|SW|RT)\s+\d+\s+(\d{1,3})\s+0x([0-9a-f]{1,16})"
_PORT_ROW = re.compile(
    rf"{_END}\s+{_RATE}(?:\s+-\s+{_END}\s*\(\s*'(.*)'\s+-\s+'(.*)'\s*\)|\s+([^-].*))?", re.I
)
_DETAIL = re.compile(
    r"(vendid|devid|sysimgguid|switchguid|caguid|rtguid)=|(non-)?chassis|hostname:", re.I
)
_GENERATED = re.compile(r"#\s*Topology file: generated on (.*)", re.I)
HOST_AND_DEVICE = re.compile(r"([A-Za-z0-9][\w.-]*) ((?:mlx\d|hfi1|qib|ib|HCA-)\w*)", re.I)
# What a word processor or a chat makes of a pasted dump.
AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\xa0", "''\"\"-- ", "\0")
_LETTERS = {"CA": "H", "SW": "S", "RT": "R"}
LANE_MBPS = {
    **{"SDR": 2500, "DDR": 5000, "QDR": 10_000, "FDR10": 10_000, "FDR": 14_000},
    **{"EDR": 25_000, "HDR": 50_000, "NDR": 100_000, "XDR": 200_000},
}


class PortEnd(NamedTuple):
    """A port of a switch, an adapter or a router.

    A node is named by its kind's letter and its GUID, as descriptions are not unique.
    """

    node: str
    description: str
    port: int = 0


class PortSighting(NamedTuple):
    """A node, and the far end of one of its ports if that is connected."""

    where: str
    time: int
    near: PortEnd
    far: PortEnd | None = None
    bandwidth_mbps: int | None = None
    could_be: str | None = None
    """The width or speed that both ends support, if the link has less."""

    is_partial: bool = False
    """Its dump covers only a part of the fabric."""


def recognises(head: list[str]) -> bool:
    lines = (line.strip() for _, line in first_lines(head))
    return any(_NODE.match(line) or _PORT_ROW.fullmatch(line) for line in lines)


def parse(file: Input) -> Iterator[PortSighting]:
    time, node = file.options.observed_at or 0, None
    for number, raw in enumerate(file.lines, 1):
        line, where = raw.translate(AS_TYPED).strip(), file.where(number)
        if (stamp := _GENERATED.match(line)) and file.options.observed_at is None:
            time = Row(file, number, {"time": stamp[1]}).time("time")
        if not line or line.startswith("#") or _DETAIL.match(line):
            continue
        if found := _NODE.match(line):
            node = PortEnd(node_name(found[1], found[2]), (found[3] or "").strip())
            sighting = PortSighting(where, time, node)
        elif (found := _PORT.match(line)) and node:
            description = re.search('"(.*)"', found[5])
            rate = re.search(rf"\b{_RATE}(?!.*\")", found[5], re.I)
            far_text = description[1].strip() if description else ""
            far = PortEnd(node_name(found[2], found[3]), far_text, int(found[4]))
            near = node._replace(port=int(found[1]))
            sighting = PortSighting(where, time, near, far, _mbps(*rate.groups()) if rate else None)
        elif found := _PORT_ROW.fullmatch(line):
            sighting = _of_row(where, time, found)
        else:
            if file.read:
                file.pass_over(number, "a line that is no node or port was left out", raw)
            continue
        file.read += 1
        yield sighting
    if not file.read:
        raise InvalidInput(f"{file.name}: found no node or port of ibnetdiscover")


def _of_row(where: str, time: int, found: re.Match[str]) -> PortSighting:
    kind, port, guid, lanes, speed, far_kind, far_port, far_guid, own, other, alone = found.groups()
    near = PortEnd(
        node_name(_LETTERS[kind.upper()], guid), (own or alone or "").strip("' "), int(port)
    )
    if far_kind is None:
        return PortSighting(where, time, near)
    far = PortEnd(node_name(_LETTERS[far_kind.upper()], far_guid), other.strip(), int(far_port))
    return PortSighting(where, time, near, far, _mbps(lanes, speed))


def node_name(letter: str, guid: str) -> str:
    return f"{letter.upper()}-{guid.lower():0>16}"


def _mbps(lanes: str, speed: str) -> int | None:
    return int(lanes) * LANE_MBPS.get(speed.upper(), 0) or None


def relate(files: list[ParsedFile[PortSighting]], context: ImportContext) -> Iterator[Draft]:
    by_file = list(_under_known_guids(files, context))
    drafts = _drafts([one for sightings in by_file for one in sightings])
    check_times(NAME, map(_drafts, by_file) if files[1:] else [drafts], context)
    yield from drafts
    yield from link_faults(NAME, drafts, context)


def _under_known_guids(
    files: list[ParsedFile[PortSighting]], context: ImportContext
) -> Iterator[list[PortSighting]]:
    """Each file's sightings, with an adapter under the GUID that it was first seen by.

    Up to ConnectX-3, a port's GUID is its adapter's plus its number. ibnetdiscover prints the one,
    and iblinkinfo and `--ports` the other.
    """
    declared = context.history.events("resource.declared", f"{NAME}/H-", ("resource", "attrs"))
    known = {one["resource"]: dict(one["attrs"] or ()).get("description") for one in declared}
    for file in files:
        ends = {end for one in file.records for end in (one.near, one.far) if end}
        own = {end.node: end.description for end in ends if end.node.startswith("H")}
        names = {
            end.node: other
            for end in ends
            if end.node in own and end.node not in known
            for step in (-end.port, end.port)
            if (other := node_name("H", f"{int(end.node[2:], 16) + step:x}")) not in own
            and known.get(other) == end.description
        }
        known |= {node: text for node, text in own.items() if node not in names}
        yield [
            one._replace(near=_renamed(one.near, names), far=one.far and _renamed(one.far, names))
            for one in file.records
        ]


def _renamed(end: PortEnd, names: dict[str, str]) -> PortEnd:
    return end._replace(node=names.get(end.node, end.node))


def _drafts(sightings: list[PortSighting]) -> list[Draft]:
    dumps: dict[int, list[PortSighting]] = defaultdict(list)
    for sighting in sightings:
        dumps[sighting.time].append(sighting)
    return [one for time in sorted(dumps) for one in _declarations(time, dumps[time])]


def _declarations(time: int, sightings: list[PortSighting]) -> Iterator[Draft]:
    described: dict[str, str] = {}
    links: dict[str, PortSighting] = {}
    neighbours: dict[str, str] = {}
    for one in sightings:
        for end in filter(None, (one.near, one.far)):
            described[end.node] = described.get(end.node) or end.description
        if one.far:
            first, second = sorted((one.near, one.far), key=lambda end: (end.node, end.port))
            name = f"{first.node}:{first.port}~{second.node}:{second.port}"
            if name not in links or links[name].bandwidth_mbps is None:
                links[name] = one._replace(near=first, far=second)
            neighbours |= {first.node: second.node, second.node: first.node}
    uses = Counter(name for text in described.values() for name in {text, _plain(text)})
    where = sightings[0].where
    for node, text in described.items():
        fields: dict[str, Any] = {"kind": "nic" if node.startswith("H") else "switch"}
        names = [
            f"0x{node[2:]}",
            *(name for name in (text, _plain(text)) if name and uses[name] == 1),
        ]
        if "aggregation node" in text.lower():
            fields, names = {"kind": "aggregator", "parent": neighbours.get(node)}, names[:1]
        elif fields["kind"] == "nic":
            names = names[:1]
            # `host device` is only a convention, and unconfigured hosts all have one name.
            convention = HOST_AND_DEVICE.fullmatch(text)
            if convention and uses[text] == 1 and host_name(convention[1]) != "localhost":
                fields["parent"] = host = host_name(convention[1])
                names += slot_names(host, convention[2])
                yield declare_host(where, host, time)
        fields |= {"aliases": sorted(set(names)), "attrs": {"description": text} if text else None}
        fact = f"{NAME}/{natural_key(node, time, fingerprint(*map(str, fields.values())))}"
        yield draft(where, "resource.declared", time, fact, resource=node, **fields)
    for name, link in links.items():
        ends = link.near.node, (link.far or link.near).node
        yield declare_link(
            NAME,
            link.where,
            time,
            name,
            ends,
            medium="infiniband",
            bandwidth_mbps=link.bandwidth_mbps,
            attrs={"could_be": link.could_be} if link.could_be else None,
            is_partial=link.is_partial,
        )


def _plain(description: str) -> str:
    """The name in a managed switch's description, which is `MF0;name:model/U1`."""
    found = re.fullmatch(r"MF\d;([^:]+):.*", description)
    return found[1] if found else description


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, OBSERVED_AT), has_stray_bytes=True)
