"""Lays out the answers of `impact`, `why` and `history`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fabriclog.cli.screens import units
from fabriclog.cli.screens.sections import Section
from fabriclog.replay.phrases import count, some
from fabriclog.schemas.hostlists import hostlist

if TYPE_CHECKING:
    from fabriclog import Cause, Entry, History, Impact, Why

Shorten = Callable[[str], str]

_WHAT_WIDTH, _RANGES_SHOWN, _FINDINGS_SHOWN = 88, 6, 3
_AREA_WORDS = {"suspect": "suspect", "normal": "normal", "unknown": "not sampled"}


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
            [
                units.parts(impact.kinds),
                hostlist(set(impact.resources) - links or links, shown, ", "),
            ],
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


def blocks_lost(impact: "Impact") -> str:
    if not impact.kv_blocks_lost:
        return "none lost"
    return (
        f"{impact.kv_blocks_lost:,} lost, of which {impact.kv_blocks_surviving:,} survive elsewhere"
    )


def degraded_lines(impact: "Impact", shown: int) -> list[str]:
    lines = [f"still working: {hostlist(impact.degraded, shown, ', ')}"] if impact.degraded else []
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
    when = ", ".join(
        filter(None, (units.moment(why.time), why.event and f"event {shorten(why.event)}"))
    )
    sections = [
        Section("Job", [_job_line(why)] if why.job else []),
        Section("Why", [why.outcome + (f" ({when})" if when else "")]),
        Section(
            "Verdict", [f"{why.verdict.replace('_', ' ')}. {why.advice}"] if why.verdict else []
        ),
    ]
    if why.job and not why.verdict and not why.causes:
        sections.append(Section("Verdict", ["nothing on record is wrong with it"]))
    for place, cause in enumerate(why.causes[:shown], 1):
        label = f"{place}. {'symptom' if cause.symptom_of else 'cause'}"
        sections.append(Section(label, cause_lines(cause, shorten)))
    seen = [
        f"{units.clipped(cause_title(each), _WHAT_WIDTH)}; {each.reason}" for each in why.also_seen
    ]
    is_sampled = "normal" in why.areas.values()
    areas = ", ".join(f"{area}: {_AREA_WORDS[verdict]}" for area, verdict in why.areas.items())
    return [
        *sections,
        Section("", _more(len(why.causes) - shown)),
        Section("Also seen", [*seen[:shown], *_more(len(seen) - shown)]),
        Section("Metrics", [areas] if is_sampled else []),
        Section("Note", why.notes),
    ]


def _job_line(why: "Why") -> str:
    hosts = f" on {hostlist(why.hosts, _RANGES_SHOWN)}" if why.hosts else ""
    return job_title(why.job or "", why.name, why.user or why.tenant) + hosts


def job_title(job: str, name: str | None, owner: str | None) -> str:
    """A job with its name and owner: 4411 (llm, ana)."""
    known = ", ".join(filter(None, (name if name != job else None, owner)))
    return f"{job} ({known})" if known else job


def _more(left_out: int) -> list[str]:
    return [f"... and {left_out:,} more (--limit 0 shows all)"] if left_out > 0 else []


def cause_title(cause: "Cause") -> str:
    what = cause.severity or cause.kind.replace("_", " ")
    repeats = f", {cause.repeats:,} times" if cause.repeats > 1 else ""
    if cause.place is None and cause.kind == "operator.acted":
        return cause.summary
    return f"{cause.place or 'no resource'} ({what}{repeats}): {cause.summary}"


def cause_lines(cause: "Cause", shorten: Shorten) -> list[str]:
    when = units.moment(cause.time) if cause.order_known else "order unknown"
    proof = ", ".join(filter(None, (when, *map(shorten, cause.events[:2]))))
    return [cause_title(cause), f"{cause.evidence}: {cause.reason}; {proof}"]


def history_sections(history: "History", shorten: Shorten) -> list[Section]:
    also = f", also {some(history.aliases)}" if history.aliases else ""
    faults = f"{history.faults:,}, of which {history.open_faults:,} open"
    if history.peer_faults is not None:
        faults += f"; others of its kind have had {history.peer_faults:.2g} each"
    earlier = f"{history.left_out:,} earlier lines are left out (--limit 0 shows all)"
    return [
        Section("History of", [f"{history.subject} ({history.kind}{also})"]),
        Section("Faults", [] if history.kind in ("request", "block") else [faults]),
        Section("Findings", [*history.findings[:_FINDINGS_SHOWN], *_more_findings(history)]),
        Section("Failed jobs", [some(history.failed_jobs, 6)] if history.failed_jobs else []),
        Section("Note", [*history.notes, *([earlier] if history.left_out else [])]),
        timeline_section("Timeline", history.entries, shorten),
    ]


def _more_findings(history: "History") -> list[str]:
    left_out = len(history.findings) - _FINDINGS_SHOWN
    return [f"... and {left_out:,} more (--format json has all)"] if left_out > 0 else []


def timeline_section(
    label: str, entries: Sequence["Entry"], shorten: Shorten, width: int = _WHAT_WIDTH
) -> Section:
    rows = [
        (
            shorten(entry.event),
            units.moment(entry.time),
            units.clipped(": ".join(filter(None, (entry.place, entry.summary))), width)
            + (f" (and {entry.repeats - 1:,} like it)" if entry.repeats > 1 else "")
            + ("" if entry.order_known else " (order unknown)"),
        )
        for entry in entries
    ]
    return Section(label, (), ("EVENT", "RECORDED TIME", "WHAT"), rows)
