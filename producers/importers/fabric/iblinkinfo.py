"""Reads an InfiniBand fabric from `iblinkinfo`, node by node or with `--line`.

Its links are those of `ibnetdiscover`, under the same names, so dumps of the two are compared.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.fabric import ibnetdiscover
from fabriclog.producers.importers.fabric.ibnetdiscover import (
    AS_TYPED,
    HOST_AND_DEVICE,
    LANE_MBPS,
    PortEnd,
    PortSighting,
    node_name,
)
from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.options import OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.schemas.errors import InvalidInput

_GUID = "0x([0-9a-fA-F]{1,16})"
_NODE = re.compile(rf"(Switch|CA|Router):?\s+(?:{_GUID}\s+)?(.*):")
_NEAR = re.compile(rf'(?:{_GUID}\s+(?:"(.*)"\s+)?)?(\d{{1,6}})\s+(\d{{1,3}})\[[ \d]*\]\s*==\(')
_RATE = re.compile(r"\s*(\d{1,2})X\s+(\d{1,3}(?:\.\d+)?) Gbps", re.IGNORECASE)
_FAR = re.compile(rf'==>\s*(?:{_GUID}\s+)?(\d{{1,6}})\s+(\d{{1,3}})\[[ \d]*\]\s*"(.*)"\s*\((.*)\)$')
_COULD_BE = re.compile(r"Could be (\d+X|[\d.]+ Gbps)")
_LETTERS = {"Switch": "S", "CA": "H", "Router": "R"}


class _Port(NamedTuple):
    """One end of a line. The far end has no GUID unless the dump is of `--line`."""

    guid: str | None
    description: str
    lid: int
    number: int


class _Line(NamedTuple):
    line: int
    near: _Port
    far: _Port | None
    bandwidth_mbps: int | None
    could_be: str | None


def recognises(head: list[str]) -> bool:
    return any(_NEAR.match(line.translate(AS_TYPED).strip()) for _, line in first_lines(head))


def parse(file: Input) -> Iterator[PortSighting]:
    letters: dict[str, str] = {}
    lines = list(_lines(file, letters))
    if not lines:
        raise InvalidInput(f"{file.name}: found no port of iblinkinfo")
    guids = {(one.near.lid, one.near.description): one.near.guid for one in lines}
    has_own_names = any(HOST_AND_DEVICE.fullmatch(one.near.description) for one in lines)
    listed = {one.near.guid for one in lines}
    ports = Counter(
        guid for guid, _ in {(p.guid, p.number) for one in lines for p in one[1:3] if p}
    )

    def end(port: _Port) -> PortEnd | None:
        if (guid := port.guid or guids.get((port.lid, port.description))) is None:
            return None
        # With --line nothing says what a node is. Each port of an adapter has a GUID of its own.
        is_adapter = HOST_AND_DEVICE.fullmatch(port.description) or (
            ports[guid] == 1 and port.number <= 2 and (guid in listed or not has_own_names)
        )
        letter = letters.get(guid) or ("H" if is_adapter else "S")
        return PortEnd(node_name(letter, guid), port.description, port.number)

    ends = [(one, end(one.near), one.far and end(one.far)) for one in lines]
    is_partial = any(
        one.far and (far is None or (far.node.startswith("S") and far.node[2:] not in listed))
        for one, _, far in ends
    )
    if is_partial:
        file.warn(
            "it covers only a part of the fabric, so no link counts as missing, and links to nodes "
            "that it does not list are left out unless it is of `iblinkinfo --line`"
        )
    time = file.options.observed_at or 0
    for one, near, far in ends:
        if near is not None:
            speed = one.bandwidth_mbps, one.could_be
            yield PortSighting(file.where(one.line), time, near, far, *speed, is_partial)


def _lines(file: Input, letters: dict[str, str]) -> Iterator[_Line]:
    """The ports. `letters` learns what kind of node each GUID is, where a heading says."""
    node: re.Match[str] | None = None
    for number, raw in enumerate(file.lines, 1):
        text = raw.translate(AS_TYPED).strip()
        near = _NEAR.match(text)
        if near and (guid := near[1] or (node and node[2])) and "==>" in text and _is_whole(text):
            file.read += 1
            if node and near[2] is None:
                letters[_padded(guid)] = _LETTERS[node[1]]
            description = (node[3] if node and near[2] is None else near[2] or "").strip()
            port = _Port(_padded(guid), description, int(near[3]), int(near[4]))
            yield _with_peer(file, number, port, text[near.end() :])
        elif heading := _NODE.fullmatch(text):
            node = heading
        elif text and file.read and not text.startswith("#"):
            file.pass_over(number, "a line that is no node or port was left out", raw)


def _is_whole(text: str) -> bool:
    return text.endswith((")", 'available"'))


def _with_peer(file: Input, line: int, near: _Port, rest: str) -> _Line:
    found, state = _FAR.search(rest), rest.partition("==>")[0].lower()
    if not found or "active" not in state:
        is_down = "down" in state
        file.leave_unused("ports that are down" if is_down else "ports that are up and not active")
        if not is_down:
            file.warn("a port has a cable and is not active, so its link counts as missing", line)
        return _Line(line, near, None, None, None)
    far = _Port(found[1] and _padded(found[1]), found[4].strip(), int(found[2]), int(found[3]))
    mbps = None
    if rate := _RATE.match(rest):
        # A lane's signalling rate is a little above the speed that it is known by.
        lane = max((one for one in LANE_MBPS.values() if one <= float(rate[2]) * 1000), default=0)
        mbps = int(rate[1]) * lane or None
    return _Line(line, near, far, mbps, " and ".join(_COULD_BE.findall(found[5])) or None)


def _padded(guid: str) -> str:
    return f"{guid.lower():0>16}"


FORMAT = Format(
    "iblinkinfo",
    recognises,
    parse,
    ibnetdiscover.relate,
    options=(TZ, OBSERVED_AT),
    has_stray_bytes=True,
    goes_with=ibnetdiscover.NAME,
)
