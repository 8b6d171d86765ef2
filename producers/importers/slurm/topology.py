"""Slurm's topology.conf or topology.yaml, and what `scontrol show topology` prints of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from fabriclog.producers.importers.format import (
    CUT_OFF,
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
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.producers.importers.parsers.yaml_documents import yaml_documents
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.hardware_names import host_aliases, host_name
from fabriclog.schemas.hostlists import expand_hostlist

_NAME = "slurm-topology"
_KINDS = {"switchname": "switch", "blockname": "block", "ringname": "ring"}
_GROUP = re.compile(r"\s*(switch|block|ring)name\s*=", re.IGNORECASE)
_SETTING = re.compile(r"\s*(blocksizes?|aggregatedblock)\s*=", re.IGNORECASE)
_KEY = re.compile(r"(?:^|(?<=\s))([A-Za-z]+)\s*=")
_YAML = re.compile(r"\s*-\s+(?:topology|cluster_default|tree|block|ring|flat)\s*:")
# Each kind of topology: its list, the key that names an item, and our kind for it.
_YAML_KINDS = {
    "tree": ("switches", "switch"),
    "block": ("blocks", "block"),
    "ring": ("rings", "ring"),
}
_FIELDS = ("kind", "parent", "domains")


class Place(NamedTuple):
    """A resource, and one thing that it lies in or hangs from."""

    where: str
    resource: str
    kind: str
    parent: str | None = None
    domain: str | None = None


def recognises(head: list[str]) -> bool:
    return any(_GROUP.match(line) or _YAML.match(line) for _, line in first_lines(head))


def parse(file: Input) -> Iterator[Place]:
    is_yaml = any(_YAML.match(line) for _, line in first_lines(file.head()))
    return _of_yaml(file) if is_yaml else _of_conf(file)


def _of_yaml(file: Input) -> Iterator[Place]:
    start = next(one for one in first_lines(file.lines) if _YAML.match(one[1]))
    for line, document in yaml_documents(file, start):
        for topology in Fields(file, line, {"topologies": document}).each("topologies"):
            if not (kinds := [kind for kind in _YAML_KINDS if topology[kind]]):
                file.read += 1
                file.leave_unused("topologies that place no node, such as flat ones")
                if not topology.is_true("flat"):
                    file.warn("a topology is no tree, block or ring, and was left out", line)
            for kind in kinds:
                items, key = _YAML_KINDS[kind]
                for item in topology[kind].each(items):
                    given = {"switches": item.text("children"), "nodes": item.text("nodes")}
                    places = list(_places(item.where, item.name(key), key, given))
                    file.count_hosts(len(places))
                    file.read += 1
                    yield from places


def _of_conf(file: Input) -> Iterator[Place]:
    members = 0
    for number, text, is_terminated in _statements(file):
        if _GROUP.match(text):
            try:
                places = list(_of_statement(file.where(number), text))
            except InvalidEvent:
                if is_terminated or not file.read:
                    raise
                file.pass_over(number, CUT_OFF)
                continue
            members += len(places)
            file.count_hosts(len(places))
            file.read += 1
            yield from places
        elif _SETTING.match(text):
            file.read += 1
        elif file.read or text.lower().startswith("include"):
            file.pass_over(number, "a line that names no switch, block or ring was left out")
    if not members:
        raise InvalidInput(f"{file.name}: found no line with SwitchName=, BlockName= or RingName=")


def _statements(file: Input) -> Iterator[tuple[int, str, bool]]:
    """Without comments, and joined where a line ends in a backslash."""
    pieces: list[str] = []
    for number, line in enumerate(file.lines, 1):
        text = line.partition("#")[0].rstrip()
        pieces.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if statement := "".join(pieces).strip():
                yield number - len(pieces) + 1, statement, line.endswith("\n")
            pieces = []
    if pieces:
        file.pass_over(number, CUT_OFF)


def _of_statement(where: str, text: str) -> Iterator[Place]:
    _, *parts = _KEY.split(text)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    given = {key.lower(): value.strip().strip('"') for key, value in pairs}
    name, kind = given[parts[0].lower()], _KINDS[parts[0].lower()]
    if len(name.split()) != 1:
        raise InvalidEvent(parts[0], f"must be one name, not {name[:60]!r}", where)
    return _places(where, name, kind, given)


def _places(where: str, name: str, kind: str, given: Mapping[str, str | None]) -> Iterator[Place]:
    yield Place(where, name, kind)
    if switches := _members(where, "Switches", given):
        # scontrol also lists all the nodes below such a switch.
        yield from (Place(where, switch, "switch", domain=name) for switch in switches)
        return
    parent, domain = (None, name) if kind == "switch" else (name, None)
    for node in _members(where, "Nodes", given):
        yield Place(where, host_name(node), "node", parent, domain)


def _members(where: str, key: str, given: Mapping[str, str | None]) -> list[str]:
    try:
        return expand_hostlist((given.get(key.lower()) or "").replace("(null)", ""))
    except InvalidInput as error:
        raise InvalidEvent(key, str(error), where) from None


def relate(files: list[ParsedFile[Place]], context: ImportContext) -> Iterator[Draft]:
    """Declares each resource with all its places.

    Files of one instant add up, whether they come together or one by one.
    """
    time = context.options.observed_at or 0
    prefix = natural_key(_NAME, time, "")
    earlier = defaultdict(list)
    for event in context.history.events("resource.declared", prefix, ["resource", *_FIELDS]):
        earlier[event["resource"]].append(event)
    places = defaultdict(list)
    for file in files:
        for place in file.records:
            places[place.resource].append(place)
    moved = []
    for resource, its_places in places.items():
        given = _merged(
            {"kind": one.kind, "parent": one.parent, "domains": [one.domain]} for one in its_places
        )
        fields = _merged([given, *earlier[resource]])
        if any(given[name] and given[name] != fields[name] for name in _FIELDS):
            moved.append(resource)
        fact = prefix + natural_key(resource, fingerprint(*fields.values()))
        follows = [event["fact"] for event in earlier[resource] if event["fact"] != fact]
        fields["aliases"] = (fields["kind"] == "node" and host_aliases(resource)) or None
        where = its_places[0].where
        yield draft(where, "resource.declared", time, fact, follows, resource=resource, **fields)
    if moved:
        context.warnings.append(
            f"{len(moved):,} resources, such as {moved[0]}, are placed differently by another "
            "topology file of the same time, and the two were merged; if this file is newer, "
            "give its time with --observed-at"
        )


def _merged(declarations: Iterable[dict[str, Any]]) -> dict[str, Any]:
    given = list(declarations)
    return {
        "kind": min(one["kind"] for one in given),
        "parent": min(filter(None, (one.get("parent") for one in given)), default=None),
        "domains": sorted({name for one in given for name in one.get("domains") or () if name})
        or None,
    }


FORMAT = Format(_NAME, recognises, parse, relate, options=(TZ, OBSERVED_AT))
