"""Finds the links that are down or slow, by comparing the dumps of their fabric."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from fabriclog.producers.importers.fault_timeline import still_needed
from fabriclog.producers.importers.format import Draft, ImportContext, draft, natural_key
from fabriclog.producers.importers.state_changes import UNLIKE_AT_ONE_TIME
from fabriclog.schemas.model import Event

_WATCHED_MEDIA = ("infiniband", "nvlink")


def declare_link(
    format_name: str,
    where: str,
    time: int,
    name: str,
    ends: tuple[str, str],
    *,
    is_partial: bool = False,
    **fields: Any,
) -> Draft:
    """The declaration of a link as of one dump.

    Each dump declares all its links, so that the log itself says which links each dump had.
    One that `is_partial` says nothing of the links that it lacks.
    """
    fact = f"{format_name}/{'part' if is_partial else 'link'}/{natural_key(name, time)}"
    named = {"resource": name, "from": ends[0], "to": ends[1]}
    return draft(where, "link.declared", time, fact, (), **named, **fields)


def link_faults(format_name: str, drafts: list[Draft], context: ImportContext) -> Iterator[Draft]:
    """Faults for as long as dumps lack a link that one had, or have it slower than one had."""
    sightings = _sightings(f"{format_name}/link/", drafts, context)
    fabrics = _fabrics(sightings)
    dumps: dict[str, set[int]] = defaultdict(set)
    seen: dict[tuple[str, str], set[int]] = defaultdict(set)
    for each in sightings:
        dumps[fabrics[each["from"]]].add(each["time"])
        if each["medium"] in _WATCHED_MEDIA:
            seen[each["resource"], fabrics[each["from"]]].add(each["time"])
    missing = _Timelines(format_name, "missing", context, kind="link_missing")
    lacks = "an earlier dump had this link, and this one does not"
    for (link, fabric), times in sorted(seen.items()):
        later = sorted(time for time in dumps[fabric] if time >= min(times))
        yield from missing.of(link, [(time, None if time in times else lacks) for time in later])
    speeds: dict[str, dict[int, Event]] = defaultdict(dict)
    for each in (*_sightings(f"{format_name}/part/", drafts, context), *sightings):
        if each["medium"] in _WATCHED_MEDIA:
            speeds[each["resource"]][each["time"]] = each
    slow = _Timelines(format_name, "slow", context, kind="link_slow", severity="degraded")
    for link, by_time in sorted(speeds.items()):
        yield from slow.of(link, _slowness(by_time[time] for time in sorted(by_time)))


def check_times(format_name: str, files: Iterable[list[Draft]], context: ImportContext) -> None:
    """Warn if the log and these files have unlike dumps of one fabric at one time."""
    prefix, first = f"{format_name}/link/", dict[tuple[int, str], dict[str, object]]()
    new = ([one.event for one in file if one.fact.startswith(prefix)] for file in files)
    for links in (_sightings(prefix, [], context), *new):
        fabrics = _fabrics(links)
        dumps: dict[tuple[int, str], dict[str, object]] = defaultdict(dict)
        for link in links:
            speed = dict(link.get("attrs") or ()).get("path") or link.get("bandwidth_mbps")
            dumps[link["time"], fabrics[link["from"]]][link["resource"]] = speed
        for (time, _), dump in dumps.items():
            others = {
                id(other): other for n in dump if (other := first.setdefault((time, n), dump))
            }
            if any(other != dump for other in others.values()):
                context.warn(UNLIKE_AT_ONE_TIME)


def _sightings(prefix: str, drafts: list[Draft], context: ImportContext) -> list[Event]:
    fields = ("resource", "from", "to", "medium", "bandwidth_mbps", "attrs")
    held = context.history.events("link.declared", prefix, fields)
    return [*held, *(one.event for one in drafts if one.fact.startswith(prefix))]


def _slowness(sightings: Iterable[Event]) -> Iterator[tuple[int, str | None]]:
    """For each dump that gives a link's speed, what is wrong with that."""
    best = 0.0
    for each in sightings:
        attrs = dict(each.get("attrs") or ())
        lanes = re.fullmatch(r"NV(\d+)", attrs.get("path", ""))
        speed, unit = (
            (int(lanes[1]), "NVLinks")
            if lanes
            else ((each.get("bandwidth_mbps") or 0) / 1000, "Gb/s")
        )
        if speed < best and speed:
            yield each["time"], f"it runs at {speed:g} {unit}, and has run at {best:g}"
        elif could_be := attrs.get("could_be"):
            yield (
                each["time"],
                f"it runs at {speed:g} {unit}, and both its ends could do {could_be}",
            )
        elif speed:
            yield each["time"], None
        best = max(best, speed)


class _Timelines:
    """One sort of fault of links, as the log has it and as it should have it."""

    def __init__(self, format_name: str, label: str, context: ImportContext, **fields: str) -> None:
        self._prefix, self._label, self._fields = f"{format_name}/{label}/", label, fields
        self._recorded: dict[tuple[str, str], list[Event]] = defaultdict(list)
        for type_name in ("fault.raised", "fault.cleared"):
            for event in context.history.events(type_name, self._prefix, ("fault",)):
                self._recorded[type_name, event["fault"]].append(event)

    def of(self, link: str, states: Iterable[tuple[int, str | None]]) -> Iterator[Draft]:
        """The events of a link. `states` has what was wrong with it at each time, or None."""
        fault, key = f"{link}/{self._label}", self._prefix + natural_key(link)
        pairs = pairwise([(0, None), *states])
        turns = [now for before, now in pairs if (before[1] is None) != (now[1] is None)]
        fields = {"fault": fault, "resource": link, **self._fields}
        raises = [
            draft(link, "fault.raised", time, f"{key}/raised@{time}", message=message, **fields)
            for time, message in turns[::2]
        ]
        raises = sorted(
            still_needed(raises, self._recorded["fault.raised", fault]), key=lambda one: one.time
        )
        clears = [
            draft(link, "fault.cleared", time, f"{key}/cleared@{time}", [raised.fact], fault=fault)
            for raised, (time, _) in zip(raises, turns[1::2], strict=False)
        ]
        yield from raises
        yield from still_needed(clears, self._recorded["fault.cleared", fault])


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
