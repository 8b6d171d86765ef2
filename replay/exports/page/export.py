"""Gathers all that the page shows."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from fabriclog.projections.store.database import sql_file
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import Finding
from fabriclog.replay.detectors.run import find
from fabriclog.replay.exports.lines import keep_lines
from fabriclog.replay.exports.page.document import render
from fabriclog.replay.exports.page.packing import Json, pack, pack_sharing_names
from fabriclog.replay.exports.page.stops import choose_stops
from fabriclog.replay.postmortem.answers import Incident
from fabriclog.replay.postmortem.incidents import incident as find_incident
from fabriclog.replay.window import Window
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import format_time

BYTES_MAX = 9_500_000
# A page that comes out too large is made again with fewer stops, which also hides short spans.
_STOP_BUDGETS = (12_000, 3000, 600, 100, 10)
_FINDINGS_OF_A_KIND, _LINES_MAX, _TEXT_MAX = 20, 30, 400
_OF_RESOURCES = ("resources", "claims", "faults", "fails_with")


def write_page(context: Context, window: Window, path: Path, *, around: str | None) -> int:
    """Returns how many events it lists."""
    incident = find_incident(context, around)
    found = [each for each in find(context) if each.ended > window.start]
    findings = _first_of_each_kind(found)
    evidence = [event for each in findings for event in each.events]
    evidence += [event for cause in incident.causes[:_LINES_MAX] for event in cause.events]
    evidence += [entry.event for entry in incident.timeline[:_LINES_MAX]]
    focus = min(max(_onset(context, incident) or window.end, window.start), window.end)
    story = {
        "position": context.position.text,
        "digest": context.digest,
        "incident": _incident(incident),
        "findings": [
            _brief(each, "kind", "subject", "message", "evidence", "events") for each in findings
        ],
        "findings_total": len(found),
    }
    for budget in _STOP_BUDGETS:
        total = choose_stops(context.snapshot, window, focus, budget, evidence)
        listed = keep_lines(context.snapshot, "page_chosen")
        page = render(story | _replay(context) | {"focus": str(focus), "events_total": total})
        if len(page) <= BYTES_MAX:
            path.write_bytes(page)
            return listed
    raise InvalidInput(f"the cluster is too large for a page of {BYTES_MAX:,} bytes")


def _onset(context: Context, incident: Incident) -> int | None:
    """The clock by which the faults that prove the first cause have all been raised."""
    if (cause := incident.first_cause) is None:
        return None
    raised = context.snapshot.value(
        "SELECT max(clock) FROM fault_events WHERE type = 'fault.raised' AND list_contains(?, id)",
        [list(cause.events)],
    )
    return int(raised or cause.clock)


def _replay(context: Context) -> Json:
    snapshot = context.snapshot
    snapshot.keep("page_isolations", "FROM isolations", isolations=context.cluster.isolation_table)

    def query(name: str) -> str:
        return sql_file(name, __package__)

    def spans(name: str) -> pa.Table:
        return snapshot.arrow(query("spans").replace("{history}", query(name)))

    clocks = snapshot.rows("SELECT clock::VARCHAR FROM page_stops ORDER BY stop")
    return {
        # Clocks pass 2^53, so they travel as text and the script only ever counts stops.
        "clocks": [clock for (clock,) in clocks],
        "events": pack(snapshot.arrow(query("events"))),
        **pack_sharing_names({name: spans(name) for name in _OF_RESOURCES}),
        "cut_offs": pack(spans("cut_offs")),
        "counters": snapshot.arrow(query("counters")).to_pylist(),
    }


def _first_of_each_kind(findings: list[Finding]) -> list[Finding]:
    kinds: dict[str, list[Finding]] = {}
    for finding in findings:
        kinds.setdefault(finding.kind, []).append(finding)
    kept = (each for its in kinds.values() for each in its[:_FINDINGS_OF_A_KIND])
    return sorted(kept, key=lambda each: each.clock)


def _incident(incident: Incident) -> Json:
    cause, impact = incident.first_cause, incident.impact
    return {
        **_brief(incident, "complete", "coverage", "notes", "gpu_hours_lost", "gpu_hours_basis"),
        "cause": cause
        and _brief(cause, "resource", "place", "summary", "evidence", "reason", "events", "time"),
        "timeline": [
            _brief(e, "event", "time", "place", "summary", "repeats")
            for e in incident.timeline[:_LINES_MAX]
        ],
        "impact": impact
        and _brief(impact, "kinds", "jobs", "kv_blocks_lost", "kv_blocks_surviving"),
        "losses": [_brief(loss, *asdict(loss)) for loss in incident.losses[:_LINES_MAX]],
    }


def _brief(answer: object, *names: str) -> Json:
    def plain(value: Any) -> Any:
        if isinstance(value, str):
            return (
                value if len(value) <= _TEXT_MAX else f"{value[:_TEXT_MAX]}\N{HORIZONTAL ELLIPSIS}"
            )
        return format_time(value) if hasattr(value, "isoformat") else value

    return {name: plain(getattr(answer, name)) for name in names}
