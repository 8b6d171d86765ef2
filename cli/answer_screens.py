"""Lays out the answers of `impact`, `why` and `history`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fabriclog.cli import units
from fabriclog.cli.sections import Section
from fabriclog.replay.wording import count, some

if TYPE_CHECKING:
    from fabriclog import Cause, Entry, History, Impact, Why

Shorten = Callable[[str], str]

_WHAT_WIDTH = 88


def impact_sections(impact: "Impact", shorten: Shorten, shown: int) -> list[Section]:
    def listed(label: str, names: Sequence[str], suffix: str = "") -> Section:
        return Section(label, [(some(names, shown) or "none") + suffix])

    links = set(impact.links)
    judged = f"{impact.resource}, if it were lost at this point"
    if impact.fault:
        events = " to ".join(map(shorten, impact.events))
        judged = f"{impact.fault} ({impact.severity}) on {impact.resource}, judged at {events}"
    held = f", holding {units.gpus(impact.gpu_milli_held)} GPUs" if impact.gpu_milli_held else ""
    unsure = [f"{some(impact.uncertain_allocations, shown)} named only a count of a host's GPUs"]
    return [
        Section("Impact of", [judged]),
        Section(
            "Resources",
            [kinds_lost(impact), some(sorted(impact.resources, key=links.__contains__), shown)],
        ),
        listed("Allocations", impact.allocations, held),
        Section("Uncertain", unsure if impact.uncertain_allocations else []),
        listed("Jobs", impact.jobs),
        listed("Tenants", impact.tenants),
        Section("KV blocks", [blocks_lost(impact)]),
        Section("Degraded", degraded_lines(impact, shown)),
        Section("Storage", storage_lines(impact)),
        Section("Note", impact.notes),
    ]


def kinds_lost(impact: "Impact") -> str:
    return ", ".join(f"{number:,} {kind}" for kind, number in impact.kinds.items())


def blocks_lost(impact: "Impact") -> str:
    if not impact.kv_blocks_lost:
        return "none lost"
    return (
        f"{impact.kv_blocks_lost:,} lost, of which {impact.kv_blocks_surviving:,} survive elsewhere"
    )


def degraded_lines(impact: "Impact", shown: int) -> list[str]:
    lines = [f"still working: {some(impact.degraded, shown)}"] if impact.degraded else []
    holders = impact.degraded_jobs or impact.degraded_allocations
    return [*lines, *([f"running on those: {some(holders, shown)}"] if holders else [])]


def storage_lines(impact: "Impact") -> list[str]:
    return [
        f"{each.resource} ({each.data_shards}+{each.parity_shards}) has lost "
        f"{count(len(each.failed), 'part')}"
        + (", and with them data" if each.data_lost else f", and can lose {each.can_lose} more")
        for each in impact.storage
    ]


def why_sections(why: "Why", shorten: Shorten, shown: int) -> list[Section]:
    when = " ".join(
        filter(None, (why.event and f"at {shorten(why.event)}", units.moment(why.time)))
    )
    sections = [Section("Why", [f"{why.subject}: {why.outcome} {when}".rstrip()])]
    for place, cause in enumerate(why.causes[:shown], 1):
        label = f"{place}. {'symptom' if cause.symptom_of else 'cause'}"
        sections.append(Section(label, cause_lines(cause, shorten)))
    more = len(why.causes) - shown
    areas = ", ".join(f"{area} {verdict}" for area, verdict in why.areas.items())
    return [
        *sections,
        Section("", [f"... and {more:,} more (--limit 0 shows all)"] if more > 0 else []),
        Section("Where", [areas] if areas else []),
        Section("Note", why.notes),
    ]


def cause_lines(cause: "Cause", shorten: Shorten) -> list[str]:
    what = cause.severity or cause.kind.replace("_", " ")
    repeats = f", {cause.repeats:,} times" if cause.repeats > 1 else ""
    tie = cause.reason + (f"; put down to {cause.symptom_of}" if cause.symptom_of else "")
    when = units.moment(cause.time) if cause.order_known else "order unknown"
    proof = ", ".join(filter(None, (when, *map(shorten, cause.events[:2]))))
    return [
        f"{cause.resource or 'no resource'} ({what}{repeats}): {cause.summary}",
        f"{cause.evidence}: {tie}; {proof}",
    ]


def history_sections(history: "History", shorten: Shorten) -> list[Section]:
    also = f", also {some(history.aliases)}" if history.aliases else ""
    faults = f"{history.faults:,}, of which {history.open_faults:,} open"
    if history.peer_faults is not None:
        faults += f"; others of its kind have had {history.peer_faults:.2g} each"
    earlier = f"{history.left_out:,} earlier lines are left out (--limit 0 shows all)"
    return [
        Section("History of", [f"{history.subject} ({history.kind}{also})"]),
        Section("Faults", [faults]),
        Section("Failed jobs", [some(history.failed_jobs, 6)] if history.failed_jobs else []),
        Section("Note", [*history.notes, *([earlier] if history.left_out else [])]),
        timeline_section("Timeline", history.entries, shorten),
    ]


def timeline_section(
    label: str, entries: Sequence["Entry"], shorten: Shorten, width: int = _WHAT_WIDTH
) -> Section:
    rows = [
        (
            shorten(entry.event),
            units.moment(entry.time),
            units.clipped(": ".join(filter(None, (entry.resource, entry.summary))), width)
            + (f" (and {entry.repeats - 1:,} like it)" if entry.repeats > 1 else "")
            + ("" if entry.order_known else " (order unknown)"),
        )
        for entry in entries
    ]
    return Section(label, (), ("EVENT", "RECORDED TIME", "WHAT"), rows)
