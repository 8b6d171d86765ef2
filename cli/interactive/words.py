"""Short words for events, leads and positions, for a screen that may have only 80 columns."""

from collections.abc import Callable
from dataclasses import replace

from fabriclog.cli.screens.event_lines import describe_fault, describe_row, describe_step, step_time
from fabriclog.cli.screens.units import clipped
from fabriclog.replay.cuts.positions import Position
from fabriclog.replay.navigation.leads import Lead
from fabriclog.replay.navigation.navigator import Point
from fabriclog.replay.phrases import some
from fabriclog.replay.steps import Change, EventFilter, Step

TYPE_WIDTH = len("fault.cleared")
_REASON_WIDTH, _JOBS_WIDTH = 24, 12
_STEPS_REMEMBERED = 10_000


class Names:
    """How the screen names things. `resource` takes the clock at which a name was used."""

    def __init__(self, event: Callable[[str], str], resource: Callable[[str, int], str]) -> None:
        self.event, self.resource = event, resource
        # A large grant has thousands of rows to sum, and is drawn again at each step near it.
        self.brief = _remembered(lambda step: _brief(step, self))
        self.sentence = _remembered(describe_step)


def _remembered(describe: Callable[[Step], str]) -> Callable[[Step], str]:
    known: dict[str, str] = {}

    def remembering(step: Step) -> str:
        if step.id not in known:
            if len(known) >= _STEPS_REMEMBERED:
                known.clear()
            known[step.id] = describe(step)
        return known[step.id]

    return remembering


def short_type(step: Step) -> str:
    kind: str = step.event["type"]
    return kind if len(kind) <= TYPE_WIDTH else kind.partition(".")[2]


def _brief(step: Step, names: Names) -> str:
    """What an event did, with a fault known by its place and an allocation by its job."""
    faults = [change.row for change in step.changes if change.view == "faults"]
    if faults and not step.findings:
        # A raise that replaces an open fault has the old row first.
        row = faults[-1]
        what = describe_fault(row)
        return f"{names.resource(row['resource'], step.event['clock'])} ({row['severity']}): {what}"
    # How a job ended matters most, so it must not be what a narrow screen cuts off.
    reason = step.event.get("reason") if step.changes else None
    event = step.event | {"reason": None} if reason else step.event
    text = describe_step(replace(step, event=event, changes=_by_job(step.changes)))
    return f"{clipped(reason, _REASON_WIDTH)}: {text}" if reason else text


def _by_job(changes: list[Change]) -> list[Change]:
    """Call an allocation by its job. A sentence takes its owner from the first row of each sort."""
    firsts = {(changes[n].view, changes[n].change): n for n in reversed(range(len(changes)))}
    renamed = list(changes)
    for number in firsts.values():
        if job := (change := changes[number]).row.get("job"):
            renamed[number] = replace(change, row=change.row | {"allocation": job})
    return renamed


def change_line(change: Change) -> str:
    sign = "+" if change.change == "added" else "-"
    if change.view == "queue":
        return f"{sign} {change.row['allocation']} is in the queue"
    return f"{sign} {describe_row(change.view, change.row)}"


def moment(step: Step) -> str:
    """An event's date and time to the second, without its zone."""
    return step_time(step)[: len("2026-03-12 03:14:00")]


def incident_line(lead: Lead) -> str:
    if not lead.jobs:
        return lead.summary
    cost = f", {lead.gpu_hours_lost:,.1f} GPU-hours" if lead.gpu_hours_lost else ""
    return f"{lead.summary.removesuffix('.')}; ended {some(lead.jobs, 2)}{cost}"


def incident_row(lead: Lead) -> str:
    """An incident's cost, jobs and cause, in columns."""
    cost = f"{lead.gpu_hours_lost:,.1f} GPU-h" if lead.gpu_hours_lost else ""
    more = f" +{len(lead.jobs) - 1:,}" if lead.jobs[1:] else ""
    jobs = clipped(lead.jobs[0], _JOBS_WIDTH - len(more)) + more if lead.jobs else "no job"
    return f"{cost:>13}  {jobs:<{_JOBS_WIDTH}} {lead.summary}"


def filter_line(only: EventFilter) -> str:
    parts = (
        only.about and f"about {only.about}",
        only.types and f"of type {some(only.types)}",
        only.sources and f"from {some(only.sources)}",
    )
    return ", ".join(part for part in parts if isinstance(part, str) and part)


def arrival(position: Position, point: Point) -> str:
    """How the point that was reached stands to the position that was asked for."""
    if position.cut.vector is not None:
        return f"{position.text} is no cut by clock: {point.position} may have more events"
    if position.clock is not None and position.clock < point.clock and position.text != "start":
        return f"no event lies at or before {position.text}: this is the first"
    if position.time is not None:
        return f"the state at {position.text}, and the last event by then"
    return ""
