"""Kubernetes pods, nodes, resource claims and resource slices: lists and watches, JSON or YAML."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Draft, Format, ImportContext, Input, ParsedFile
from fabriclog.producers.importers.kubernetes.objects import KINDS, NAME, Sighting
from fabriclog.producers.importers.kubernetes.tracker import Tracker
from fabriclog.producers.importers.options import CLUSTER, OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.parsers.rows import is_json, json_objects
from fabriclog.producers.importers.parsers.yaml_documents import yaml_documents, yaml_start
from fabriclog.schemas.errors import InvalidInput

_KIND = re.compile(rf"""\bkind["']?\s*:\s*["']?({"|".join(KINDS)}|List)(List)?\b""")


class Listing(NamedTuple):
    """A list of objects, or one object alone."""

    sightings: list[Sighting]
    is_list: bool


def recognises(head: list[str]) -> bool:
    text = "".join(head)[: 1 << 20]
    is_structured = is_json(head) or yaml_start(iter(head)) is not None
    is_api = _KIND.search(text) or all(key in text for key in ("apiVersion", "items", "metadata"))
    return is_structured and bool(is_api) and "apiVersion" in text


def parse(file: Input) -> Iterator[Listing]:
    head = file.head()
    start = yaml_start(file.lines) if yaml_start(iter(head)) else None
    if start is None and not is_json(head):
        raise InvalidInput(
            f"{file.name}: found no JSON or YAML; print it with `kubectl get -o json`"
        )
    objects = 0
    for line, document in yaml_documents(file, start) if start else json_objects(file):
        listing = read_document(file, line, document)
        objects += len(listing.sightings)
        yield listing
    file.read = objects


def read_document(file: Input, line: int, document: Any) -> Listing:
    if isinstance(document, list):
        document = {"items": document}
    top = Fields(file, line, document)
    change = (top.text("type") or "").upper() if "object" in top.values else ""
    if change in ("BOOKMARK", "ERROR"):
        if change == "ERROR":
            file.warn("the watch reported an error, and may have missed changes", line)
        file.leave_unused("bookmarks and errors of a watch")
        return Listing([], False)
    top = top["object"] if change else top
    is_list = "items" in top.values
    listed = (top.text("kind") or "").removesuffix("List")
    sightings = []
    for each in top.each("items") if is_list else [top]:
        kind = (each.text("kind") or listed).lower()
        if known := next((one for one in KINDS if one.lower() == kind), None):
            sightings.append(Sighting(known, each, change == "DELETED"))
        else:
            file.pass_over(line, f"objects other than {', '.join(KINDS)} were left out")
    return Listing(sightings, is_list)


def relate(files: list[ParsedFile[Listing]], context: ImportContext) -> Iterator[Draft]:
    now = context.options.observed_at
    tracker = Tracker({}, context.options.cluster)
    tracker.recall(context.history, TIME_LIMIT if now is None else now)
    listings = [listing for file in sorted(files, key=_version) for listing in file.records]
    sightings = [each for listing in listings for each in listing.sightings]
    tracker.learn(sightings)
    for sighting in sightings:
        yield from tracker.observe(sighting, now)
    context.already_had += tracker.known.unchanged
    if left_open := tracker.running_pods() & _dropped_between(listings):
        context.warn(
            f"{len(left_open):,} pods are missing from a later list and stay open, as it is not "
            "known when that was made: import the later list again, alone and with --observed-at"
        )
    if now is not None:
        yield from _no_longer_listed(tracker, listings, now, context)
        tracker.known.check_order(now, context)


def _no_longer_listed(
    tracker: Tracker, listings: list[Listing], now: int, context: ImportContext
) -> list[Draft]:
    present = {each.identity for listing in listings for each in listing.sightings}
    gone = []
    for kind in ("Pod", "ResourceClaim"):
        listed = [s for one in listings if one.is_list for s in one.sightings if s.kind == kind]
        namespaces = {each.identity.partition("/")[0] for each in listed}
        # A list of one namespace says nothing of the others.
        scope = f"{min(namespaces)}/" if len(namespaces) == 1 else ""
        gone += tracker.missing(kind, present, now, scope) if listed else []
    kinds = ({each.kind for each in one.sightings} for one in listings if one.is_list)
    may_list_pods = any("Pod" in listed or not listed for listed in kinds)
    if may_list_pods and (unsure := tracker.running_pods() - present):
        context.warn(
            f"{len(unsure):,} pods are not listed and stay open, as the list has no pod of their "
            "namespace and may have been of another alone"
        )
    if gone:
        context.warnings.append(
            f"{len(gone):,} pods or claims are no longer listed, and end at --observed-at; "
            "leave that flag out for a list that was filtered"
        )
    return gone


def _dropped_between(listings: list[Listing]) -> set[str]:
    """The pods that a later list lacks. Lists with no pod in common may be of different things."""
    seen: set[str] = set()
    dropped: set[str] = set()
    for listing in (one for one in listings if one.is_list):
        pods = {each.identity for each in listing.sightings if each.kind == "Pod"}
        if not seen.isdisjoint(pods):
            namespaces = {pod.partition("/")[0] for pod in pods}
            dropped |= {pod for pod in seen if pod.partition("/")[0] in namespaces}
        seen, dropped = seen | pods, dropped - pods
    return dropped


def _version(file: ParsedFile[Listing]) -> int:
    """The file's highest resource version. Later files have higher ones, whatever their names."""
    versions = (
        s.object["metadata"].text("resourceVersion") or ""
        for one in file.records
        for s in one.sightings
    )
    return max((int(text) for text in versions if text.isdecimal() and len(text) < 30), default=0)


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, OBSERVED_AT, CLUSTER))
