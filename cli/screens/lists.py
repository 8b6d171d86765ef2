"""Lays out the lists of `incidents` and `hosts`."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from fabriclog.cli.output import Figure, print_table, say, shown_zone, time_text
from fabriclog.cli.screens import units
from fabriclog.cli.screens.answers import job_title
from fabriclog.cli.screens.sections import Section, print_sections
from fabriclog.replay.phrases import count
from fabriclog.schemas.hostlists import hostlist
from fabriclog.schemas.times import in_zone

if TYPE_CHECKING:
    from fabriclog import HostAction, Hosts, Incident, Incidents, LostWork

INCIDENT_COLUMNS = (
    *("time", "event", "verdict", "host", "resource", "cause", "jobs", "names", "users"),
    *("gpu_hours_lost", "is_open"),
)
_CAUSE_WIDTH, _JOBS_WIDTH, _REASON_WIDTH = 42, 28, 72
_GROUPS_SHOWN = 4


def incident_row(incident: "Incident") -> dict[str, Any]:
    """An incident as one row of data."""
    cause, losses = incident.first_cause, incident.losses
    assert cause is not None
    return {
        "time": cause.time,
        "event": incident.event,
        "verdict": incident.verdict,
        "host": cause.host,
        "resource": cause.resource,
        "cause": cause.summary,
        "jobs": [loss.job for loss in losses],
        "names": [loss.name for loss in losses],
        "users": [loss.user or loss.tenant for loss in losses],
        "gpu_hours_lost": incident.gpu_hours_lost,
        "is_open": incident.is_open,
    }


def print_incidents(answer: "Incidents") -> None:
    span = ""
    if answer.from_time and answer.to_time:
        span = f" from {units.moment(answer.from_time)} to {units.moment(answer.to_time)}"
    total = len(answer.incidents) + answer.left_out
    say(f"{count(total, 'incident') if total else 'No incidents'}{span}")
    if answer.incidents:
        say()
        has_years = len({each.year for each in (answer.from_time, answer.to_time) if each}) > 1
        columns = ("TIME", "WHERE", "CAUSE", "JOBS", "GPU-HOURS", "OPEN")
        print_table(columns, (_incident_cells(each, has_years) for each in answer.incidents))
    if answer.left_out:
        say(f"... and {answer.left_out:,} that cost less (--limit 0 shows all)")
    say()
    attempts = count(answer.failed_attempts, "failed attempt")
    lost = f"{answer.gpu_hours_lost:,.1f} GPU-hours in {attempts}"
    if not answer.gpu_hours_lost:
        why = ", as the log has no times" if answer.to_time is None else ""
        lost = f"{attempts}, at no cost that can be measured{why}"
    print_sections(
        [
            Section("No cause", _group_line(answer.unexplained, "failed with no cause on record")),
            Section("Preempted", _group_line(answer.preempted, "made room for other work")),
            Section("Lost in all", [lost] if answer.failed_attempts else []),
            Section("By verdict", _split_line(answer.by_verdict, "")),
            Section("By tenant", _split_line(answer.by_tenant, "no tenant")),
            Section("Note", answer.notes),
            Section("Next", _next_commands(answer), is_code=True),
        ]
    )


def _incident_cells(incident: "Incident", has_years: bool) -> tuple[Any, ...]:
    cause, losses = incident.first_cause, incident.losses
    assert cause is not None
    titles = list(dict.fromkeys(job_title(x.job, x.name, x.user or x.tenant) for x in losses))
    more = f" +{len(titles) - 1:,}" if titles[1:] else ""
    hours = incident.gpu_hours_lost
    return (
        _minute(cause.time, has_years) or f"clock:{cause.clock}",
        cause.host or cause.resource,
        units.clipped(cause.summary, _CAUSE_WIDTH),
        units.clipped(titles[0], _JOBS_WIDTH - len(more)) + more if titles else "none",
        None if hours is None else Figure(f"{hours:,.1f}"),
        "yes" if incident.is_open else "no",
    )


def _group_line(group: "LostWork", words: str) -> list[str]:
    cost = f": {group.gpu_hours_lost:,.1f} GPU-hours" if group.gpu_hours_lost else ""
    return (
        [f"{count(group.failed_attempts, 'attempt')} {words}{cost}"]
        if group.failed_attempts
        else []
    )


def _split_line(groups: Sequence["LostWork"], nameless: str) -> list[str]:
    parts = [
        f"{each.name or nameless} {each.gpu_hours_lost:,.1f}" for each in groups[:_GROUPS_SHOWN]
    ]
    if rest := groups[_GROUPS_SHOWN:]:
        parts.append(f"{len(rest):,} more {sum(each.gpu_hours_lost for each in rest):,.1f}")
    return [", ".join(parts)] if len(groups) > 1 and groups[0].gpu_hours_lost else []


def _next_commands(answer: "Incidents") -> list[str]:
    if not answer.incidents:
        return []
    cause = answer.incidents[0].first_cause
    around = f"time:{time_text(cause.time)}" if cause and cause.time else answer.incidents[0].event
    return [shlex.join(["fabriclog", "incident", "--around", around or ""]), "fabriclog hosts"]


def print_hosts(answer: "Hosts", limit: int | None) -> None:
    """Print the table of `hosts`, and the commands that would drain them.

    Hosts that need the same for the same reason share a row. Those to drain are never left out.
    """
    groups: dict[tuple[object, ...], list[HostAction]] = {}
    for each in answer.hosts:
        groups.setdefault((each.action, each.reason), []).append(each)
    rows = list(groups.values())
    urgent = sum(alike[0].action == "drain" for alike in rows)
    shown = rows if limit is None else rows[: max(limit, urgent)]
    if not rows:
        say("No host needs action.")
    else:
        print_table(("HOST", "ACTION", "SINCE", "JOBS", "REASON"), map(_host_cells, shown))
    if left_out := sum(map(len, rows[len(shown) :])):
        say(f"... and {count(left_out, 'more host')} (--limit 0 shows all)")
    commands = [each.command for alike in shown for each in alike if each.command]
    if commands or answer.notes:
        say()
    print_sections([Section("To drain", commands, is_code=True), Section("Note", answer.notes)])


def _host_cells(alike: list["HostAction"]) -> tuple[Any, ...]:
    first = alike[0]
    return (
        hostlist((each.host for each in alike), _GROUPS_SHOWN),
        first.action,
        _minute(min((each.since for each in alike if each.since), default=None)),
        len({job for each in alike for job in each.running_jobs}),
        units.clipped(first.reason, _REASON_WIDTH),
    )


def _minute(time: datetime | None, with_year: bool = True) -> str | None:
    pattern = "%Y-%m-%d %H:%M" if with_year else "%m-%d %H:%M"
    return None if time is None else in_zone(time, shown_zone.get()).strftime(pattern)
