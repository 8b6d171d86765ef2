"""`incident`: one outage from its first cause to its cost."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from fabriclog.replay.cluster.claims import claims_touching, spans_of
from fabriclog.replay.cluster.inquiry import Inquiry, Subject
from fabriclog.replay.detectors.case import Case, distinct
from fabriclog.replay.detectors.running import detect
from fabriclog.replay.detectors.thresholds import Config, read_thresholds
from fabriclog.replay.postmortem.answers import Cause, Entry, Impact, Incident
from fabriclog.replay.postmortem.gathering import Gathering
from fabriclog.replay.postmortem.impact import impact_of
from fabriclog.replay.postmortem.losses import job_losses
from fabriclog.replay.postmortem.ranking import rank, root_of
from fabriclog.replay.postmortem.signs import Sign, signs_by_gravity
from fabriclog.replay.postmortem.suspects import Force, Suspect, date_findings, of_fault, of_finding
from fabriclog.replay.postmortem.timeline import timeline
from fabriclog.replay.postmortem.trouble import Trouble, find_trouble
from fabriclog.replay.window import clock_at
from fabriclog.replay.wording import some
from fabriclog.schemas.ids import CLOCK_LIMIT

if TYPE_CHECKING:
    from fabriclog.replay.state import State

_OTHERS_SHOWN = 5
_VICTIMS_ASKED = 3


def incident(state: "State", around: str | None = None, config: Config = None) -> Incident:
    """The incident nearest to the position `around`, or else the latest grave one."""
    case = Case(Inquiry(state), read_thresholds(config))
    report = Incident(
        position=str(state.position),
        around=around,
        complete=state.complete,
        coverage=(*state.coverage.notes, *_silences(case)),
    )
    if around is None:
        signs = next(filter(None, signs_by_gravity(case)), [])
        sign = signs[-1] if signs else None
    else:
        clock = clock_at(state, around)
        *graver, endings = signs_by_gravity(case)
        signs = sorted(chain(*graver), key=lambda each: each.clock)
        sign = min([*signs, *endings], key=lambda each: abs(each.clock - clock), default=None)
    if sign is None:
        return replace(report, notes=("no fault, harmful finding or failed job is on record",))
    return _investigate(case, report, sign, signs)


def _investigate(case: Case, report: Incident, sign: Sign, signs: list[Sign]) -> Incident:
    inquiry = case.inquiry
    layout = inquiry.layout_near(sign.clock)
    suspects, anchor = _suspects_of(case, sign)
    ranked = rank(_afresh(suspects), layout, sign.clock)
    if not ranked:
        entries = timeline(
            inquiry, holders=[inquiry.records.fetch([sign.event])[sign.event].name or ""]
        )
        note = "a job ended badly, and nothing on record says why"
        command = f"fabriclog why {shlex.quote(sign.event)}"
        return replace(report, timeline=tuple(entries), notes=(note,), next_commands=(command,))
    root = root_of(_twin(ranked, anchor) or ranked[0])
    blast, jobs = _blast_radius(case, root)
    for job in jobs[:_VICTIMS_ASKED]:
        suspects += _as_its_victim_saw_it(case, job, root)
    ranked = rank(_afresh(suspects), layout, sign.clock)
    before, root = root, root_of(_twin(ranked, root) or ranked[0])
    if (root.kind, root.resource) != (before.kind, before.resource):
        blast, jobs = _blast_radius(case, root)
    family = [root, *(each for each in ranked if each is not root and root_of(each) is root)]
    rivals = [each for each in ranked if each.explained_by is None and each is not root]
    causes = tuple(each.to_cause(layout) for each in (*family, *rivals))
    began = _onset(family)
    losses, basis = job_losses(case, jobs, causes[0], began)
    parts = [(x.redone_gpu_hours, x.undetected_gpu_hours, x.restart_gpu_hours) for x in losses]
    hours = [each for each in chain(*parts) if each is not None]
    return replace(
        report,
        first_cause=causes[0],
        causes=causes,
        timeline=tuple(_timeline(inquiry, family, [loss.job for loss in losses], began)),
        impact=blast,
        losses=tuple(losses),
        gpu_hours_lost=sum(hours) if hours else None,
        gpu_hours_basis=tuple(basis) if hours else (),
        other_incidents=_others(
            inquiry, [s for s in signs if s.resource not in jobs], suspects, sign
        ),
        next_commands=_next_commands(root, causes[0], jobs, blast),
    )


def _suspects_of(case: Case, sign: Sign) -> tuple[list[Suspect], Suspect | None]:
    """Those of the sign, and the sign itself where it can be a cause."""
    trouble = find_trouble(case.inquiry, Subject("event", sign.event))
    suspects = list(Gathering(case.inquiry, trouble, case.thresholds).suspects)
    if sign.finding:
        anchor = of_finding(sign.finding, "it is where the search began")
        date_findings([anchor], case.inquiry.records)
        return [anchor, *suspects], anchor
    if sign.fault is None:
        return suspects, None
    anchor = of_fault(sign.fault, "it is where the search began")
    anchor.cites = {event for each in suspects if each.is_cited for event in each.events}
    return [anchor, *suspects], anchor


def _as_its_victim_saw_it(case: Case, job: str, root: Suspect) -> list[Suspect]:
    inquiry = case.inquiry
    kind = "job" if spans_of(inquiry.snapshot, "job", [job]) else "allocation"
    ends = [
        s
        for s in spans_of(inquiry.snapshot, kind, [job])
        if s.is_released and s.to_clock >= root.began
    ]
    subject = (
        Subject("event", ends[0].to_event or "")
        if ends
        else inquiry.identify(job, ("job", "allocation"))
    )
    trouble: Trouble = find_trouble(inquiry, subject)
    return (
        Gathering(inquiry, trouble, case.thresholds).suspects if trouble.high >= root.began else []
    )


def _afresh(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Ranking changes its suspects, and two victims may have brought the same one."""
    ordered = sorted(suspects, key=lambda each: (each.is_cited, -each.force))
    unique = {(each.kind, each.resource, each.events[0]): each for each in ordered}
    return [replace(each, cites=set(each.cites), absorbed=[]) for each in unique.values()]


def _twin(ranked: list[Suspect], other: Suspect | None) -> Suspect | None:
    alike = [each for each in ranked if other and each.likeness == other.likeness]
    return min(alike, key=lambda each: not other or each.resource != other.resource, default=None)


def _blast_radius(case: Case, root: Suspect) -> tuple[Impact | None, list[str]]:
    """What depended on the root, and the jobs to look at, the largest first."""
    inquiry, finding = case.inquiry, root.finding
    if finding and finding.kind in ("torn_save", "clock_skew"):
        torn = [
            each
            for each in detect(case, "torn_save")
            if root.resource in (each.subject, *each.related)
        ]
        return None, list(distinct(each.subject for each in torn))
    if root.resource is None:
        return None, []
    clock = root.fault.clock if root.fault else root.began
    names = [root.resource]
    if finding and finding.kind in ("stale_leader", "unauthorized_read", "bulk_read"):
        names = list(finding.related) or names
    elif finding and finding.kind in ("stale_read", "read_after_evict"):
        names = [finding.subject]
    faults = [root.fault] if root.fault else []
    blast = impact_of(inquiry, root.resource, names, faults, clock=clock)
    allocations = {
        *blast.allocations,
        *(() if root.force == Force.STOPS else blast.degraded_allocations),
    }
    if not allocations:
        held = claims_touching(
            inquiry.snapshot, [*names, *(finding.related if finding else ())], clock, clock
        )
        allocations = {claim.allocation for claim in held}
    spans = sorted(
        spans_of(inquiry.snapshot, "allocation", allocations), key=lambda s: -s.gpu_milli
    )
    return blast, list(distinct(span.job or span.allocation for span in spans))


def _onset(family: list[Suspect]) -> int:
    """A clock has been wrong since long before it did harm."""
    return min(
        (each.began for each in family if each.kind != "clock_skew"), default=family[0].began
    )


def _timeline(inquiry: Inquiry, family: list[Suspect], jobs: list[str], began: int) -> list[Entry]:
    topology = inquiry.layout_near(began).topology
    places = {each.resource for each in family if each.resource}
    hosts = {whole for place in places for whole in topology.ancestors(place)[:1]}
    spans = spans_of(inquiry.snapshot, "job", jobs)
    ended = {
        span.job: span.to_clock
        for span in reversed(spans)
        if span.is_released and span.to_clock >= began
    }
    back = {
        span.job: span.from_clock
        for span in reversed(spans)
        if span.from_clock > ended.get(span.job, CLOCK_LIMIT)
    }
    proofs = [each for each in family if each.finding and each.kind != "shared_domain_failure"]
    last = [each.ended for each in family if each.ended < CLOCK_LIMIT]
    high = max([*back.values(), *ended.values(), *last], default=CLOCK_LIMIT)
    entries = timeline(
        inquiry,
        resources=places | hosts | topology.below(places & topology.members.keys()),
        holders=jobs,
        events=(event for each in family if each not in proofs for event in each.all_events),
        low=began,
        high=max(high, *(each.fault.last_clock if each.fault else each.began for each in family)),
    )
    entries += [
        Entry(
            each.onset or each.events[-1],
            max(each.began, began),
            each.time,
            each.kind,
            each.resource,
            each.summary,
        )
        for each in proofs
    ]
    return sorted(entries, key=lambda entry: entry.clock)


def _others(
    inquiry: Inquiry, signs: list[Sign], suspects: list[Suspect], chosen: Sign
) -> tuple[Entry, ...]:
    told = {event for suspect in suspects for event in suspect.events}
    within = {name for s in suspects if s.finding for name in s.finding.related}
    topology = inquiry.layout_near(chosen.clock).topology
    within |= {link.name for s in suspects for link in topology.links_at.get(s.resource or "", ())}
    others = [sign for sign in signs if sign.event not in told and sign.resource not in within]
    near = sorted(others, key=lambda sign: abs(sign.clock - chosen.clock))[:_OTHERS_SHOWN]
    records = inquiry.records.fetch(sign.event for sign in near)
    entries = []
    for sign in sorted(near, key=lambda each: each.clock):
        what = (
            of_fault(sign.fault, "")
            if sign.fault
            else sign.finding and of_finding(sign.finding, "")
        )
        if what:
            stamp = sign.event, sign.clock, records[sign.event].time
            entries.append(Entry(*stamp, what.kind, what.resource, what.summary))
    return tuple(entries)


def _next_commands(
    root: Suspect, cause: Cause, jobs: list[str], blast: Impact | None
) -> tuple[str, ...]:
    commands = [["history", blast.resource]] if blast else []
    commands += [["why", job] for job in jobs[:1]]
    if root.finding:
        commands.append(["findings", "--kind", root.kind])
    commands.append(["state", "--at", root.onset or cause.events[0]])
    return tuple(shlex.join(["fabriclog", *words]) for words in commands)


def _silences(case: Case) -> list[str]:
    silent = [each.subject for each in detect(case, "silent_source") if each.to_clock is None]
    names = some(sorted(silent), _OTHERS_SHOWN)
    return [f"silent, so nothing is known of them since: {names}"] if silent else []
