"""Lays out an incident."""

from typing import TYPE_CHECKING

from fabriclog.cli.screens import answers as screens
from fabriclog.cli.screens import units
from fabriclog.cli.screens.sections import Section
from fabriclog.replay.phrases import count, some
from fabriclog.schemas.hostlists import hostlist
from fabriclog.schemas.ids import INT64_LIMIT

if TYPE_CHECKING:
    from fabriclog import Impact, Incident, JobLoss, State

_LINES_ON_A_SCREEN, _JOBS_ON_A_SCREEN, _RIVALS_ON_A_SCREEN = 10, 3, 2
_RANGES_SHOWN = 6


def incident_sections(
    state: "State", incident: "Incident", *, whole: bool = False
) -> list[Section]:
    """One screen with short ids, or `whole`, for a document."""
    from fabriclog.replay.cuts.lookup import id_shortener

    def fitting(rows: int) -> int:
        return INT64_LIMIT - 1 if whole else rows

    shorten = str if whole else id_shortener(state.head)
    first, lines = incident.first_cause, incident.timeline
    rivals = [cause for cause in incident.causes[1:] if cause.symptom_of is None]
    kept = fitting(_LINES_ON_A_SCREEN)
    more = [f"... and {len(lines) - kept:,} more lines (--format markdown has all)"]
    return [
        Section("Note", incident.notes),
        Section("Summary", _summary_lines(incident, fitting(_JOBS_ON_A_SCREEN))),
        Section(
            "Coverage", ["complete" if incident.complete else "INCOMPLETE", *incident.coverage]
        ),
        Section("First cause", screens.cause_lines(first, shorten) if first else []),
        Section(
            "Other causes", [screens.cause_title(c) for c in rivals[: fitting(_RIVALS_ON_A_SCREEN)]]
        ),
        screens.timeline_section("Timeline", lines[:kept], shorten, fitting(80)),
        Section("", more if len(lines) > kept else []),
        Section(
            "Blast radius",
            _blast_lines(incident, incident.impact, fitting(4)) if incident.impact else [],
        ),
        Section("Lost", _lost_lines(incident)),
        Section(
            "Resume from",
            list(filter(None, map(_resume_line, incident.losses)))[: fitting(_JOBS_ON_A_SCREEN)],
        ),
        screens.timeline_section(
            "Incidents nearby", incident.other_incidents[: fitting(3)], shorten, fitting(80)
        ),
        Section("Next", incident.next_commands, is_code=True),
    ]


def _summary_lines(incident: "Incident", shown: int) -> list[str]:
    if incident.verdict is None:
        return []
    hosts = f" on {hostlist(incident.hosts, _RANGES_SHOWN)}" if incident.hosts else ""
    lines = [f"{incident.verdict}{hosts}, {'still open' if incident.is_open else 'no longer open'}"]
    for loss in incident.losses[:shown]:
        job = screens.job_title(loss.job, loss.name, loss.user or loss.tenant)
        fate = f"ended {units.moment(loss.time) or ''}".strip() if loss.event else "was not ended"
        again = f", and went on as {loss.continued_by}" * (
            loss.continued_by not in (None, loss.job)
        )
        lines.append(f"{job}, with {units.gpus(loss.gpu_milli)} GPUs, {fate}{again}")
    if (more := len(incident.losses) - shown) > 0:
        lines.append(f"and {count(more, 'more job')}")
    return lines


def _blast_lines(incident: "Incident", impact: "Impact", shown: int) -> list[str]:
    places = {cause.resource: cause.place for cause in incident.causes}
    lines = [f"{places.get(impact.resource, impact.resource)}: {units.parts(impact.kinds)}"]
    if holders := impact.jobs or impact.allocations:
        tenants = f" ({some(impact.tenants, shown)})" if impact.tenants else ""
        lines.append(
            f"{some(holders, shown)}{tenants}, holding {units.gpus(impact.gpu_milli_held)} GPUs"
        )
    if impact.kv_blocks_lost:
        lines.append(f"KV blocks: {screens.blocks_lost(impact)}")
    if impact.degraded_jobs:
        lines.append(f"degraded: {some(impact.degraded_jobs, shown)}")
    return lines + screens.storage_lines(impact)


def _lost_lines(incident: "Incident") -> list[str]:
    if incident.gpu_hours_lost is None:
        return ["no GPU-hours that the record can measure"] if incident.first_cause else []
    phases = {
        phase: sum(getattr(loss, f"{phase}_gpu_hours") or 0 for loss in incident.losses)
        for phase in ("redone", "undetected", "restart")
    }
    parts = " + ".join(f"{hours:,.2f} {phase}" for phase, hours in phases.items())
    return [
        f"{incident.gpu_hours_lost:,.2f} GPU-hours = {parts}",
        "; ".join(incident.gpu_hours_basis),
    ]


def _resume_line(loss: "JobLoss") -> str | None:
    unsafe = f"; not safe: {some(loss.unsafe_saves)}" if loss.unsafe_saves else ""
    if loss.last_safe_save is None:
        return f"{loss.job}: no safe save{unsafe}" if unsafe else None
    since = (
        f", with {count(loss.steps_since, 'step')} done since"
        if loss.steps_since is not None
        else ""
    )
    return f"{loss.job}: {loss.last_safe_save} is the last safe save{since}{unsafe}"
