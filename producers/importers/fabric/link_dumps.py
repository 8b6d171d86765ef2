"""Finds the links that are down: one dump had them, and a later dump of their fabric does not."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from fabriclog.producers.importers.fault_timeline import still_needed
from fabriclog.producers.importers.format import Draft, ImportContext, draft, natural_key
from fabriclog.schemas.model import Event

_WATCHED_MEDIA = ("infiniband", "nvlink")


def declare_link(
    format_name: str, where: str, time: int, name: str, ends: tuple[str, str], **fields: Any
) -> Draft:
    """The declaration of a link as of one dump.

    Each dump declares all its links, so that the log itself says which links each dump had.
    """
    fact = f"{format_name}/link/{natural_key(name, time)}"
    named = {"resource": name, "from": ends[0], "to": ends[1]}
    return draft(where, "link.declared", time, fact, (), **named, **fields)


def missing_links(format_name: str, drafts: list[Draft], context: ImportContext) -> Iterator[Draft]:
    """Raises a fault where a dump lacks a link, and clears it where a dump has it again."""
    held = context.history.events(
        "link.declared", f"{format_name}/link/", ("resource", "from", "to", "medium")
    )
    sightings = [*held, *(one.event for one in drafts if one.event["type"] == "link.declared")]
    fabrics = _fabrics(sightings)
    dumps: dict[str, set[int]] = defaultdict(set)
    seen: dict[tuple[str, str], set[int]] = defaultdict(set)
    for each in sightings:
        dumps[fabrics[each["from"]]].add(each["time"])
        if each["medium"] in _WATCHED_MEDIA:
            seen[each["resource"], fabrics[each["from"]]].add(each["time"])
    recorded: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for type_name in ("fault.raised", "fault.cleared"):
        for event in context.history.events(type_name, f"{format_name}/missing/", ("fault",)):
            recorded[type_name, event["fault"]].append(event)

    for (link, fabric), times in sorted(seen.items()):
        fault, key = f"{link}/missing", f"{format_name}/missing/{natural_key(link)}"
        turns = [
            (later in times, later)
            for earlier, later in pairwise(sorted(t for t in dumps[fabric] if t >= min(times)))
            if (earlier in times) != (later in times)
        ]
        message = "an earlier dump had this link, and this one does not"
        fields = {"fault": fault, "resource": link, "kind": "link_missing", "message": message}
        raises = [
            draft(link, "fault.raised", t, f"{key}/raised@{t}", (), **fields)
            for is_up, t in turns
            if not is_up
        ]
        raises = sorted(
            still_needed(raises, recorded["fault.raised", fault]), key=lambda one: one.time
        )
        clears = [
            draft(link, "fault.cleared", time, f"{key}/cleared@{time}", [raised.fact], fault=fault)
            for raised, time in zip(raises, (t for is_up, t in turns if is_up), strict=False)
        ]
        yield from raises
        yield from still_needed(clears, recorded["fault.cleared", fault])


def _fabrics(links: list[Event]) -> dict[str, str]:
    """For each end, a name for all that links have ever joined it to."""
    peers = defaultdict(set)
    for link in links:
        peers[link["from"]].add(link["to"])
        peers[link["to"]].add(link["from"])
    fabrics: dict[str, str] = {}
    for first in peers:
        pending = [first]
        while pending:
            if (name := pending.pop()) not in fabrics:
                fabrics[name] = first
                pending += peers[name]
    return fabrics
