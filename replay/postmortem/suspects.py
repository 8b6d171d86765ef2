"""Whatever might have caused some trouble, be it a fault, a finding or an event, in one shape."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum

from fabriclog.replay.cluster.damage import is_path
from fabriclog.replay.cluster.fabric import STORES
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Layout
from fabriclog.replay.cluster.records import Record, Records
from fabriclog.replay.detectors.case import Finding, distinct
from fabriclog.replay.postmortem.answers import Area, Cause


class Force(IntEnum):
    """How much a suspect could do by itself. Lower is more."""

    STOPS = 0
    """A fatal fault on something that the subject needs."""

    BREAKS = 1
    """Something that makes work fail or go wrong, such as a leak or a torn save."""

    REPORTS = 2
    """A cited event that tells of trouble, such as a timeout, and may be only a symptom."""

    SLOWS = 3
    HINTS = 4


_FORCE_OF_FINDINGS = {
    "shared_domain_failure": Force.STOPS,
    **dict.fromkeys(("degraded", "straggler", "pool_pressure", "overcommit"), Force.SLOWS),
    **dict.fromkeys(("silent_source", "unflushed_kv", "clock_skew"), Force.HINTS),
}
_EVENTS_SHOWN = 4
_DECISIONS = ("operator.acted", "allocation.", "resource.retired", "kv.evicted", "kv.cleared")


@dataclass(eq=False)
class Suspect:
    kind: str
    resource: str | None
    force: Force
    summary: str
    reason: str
    events: tuple[str, ...]
    began: int
    ended: int
    time: datetime | None = None
    is_cited: bool = False
    fault: Fault | None = None
    finding: Finding | None = None
    cites: set[str] = field(default_factory=set)
    """The events that its chain of explicit causes reaches."""

    onset: str | None = None
    repeats: int = 1
    absorbed: list[str] = field(default_factory=list)
    """The events of the repeats that were folded into it."""

    explained_by: "Suspect | None" = None

    @property
    def all_events(self) -> tuple[str, ...]:
        return distinct((*self.events, *self.absorbed))

    @property
    def order_known(self) -> bool:
        return self.fault is None or self.fault.order_known

    @property
    def likeness(self) -> tuple[str, ...]:
        """Equal for repeats of one thing."""
        if self.fault:
            return self.kind, self.fault.label, self.fault.severity
        return self.kind, self.finding.subject if self.finding and self.finding.resource else ""

    def to_cause(self, layout: Layout) -> Cause:
        is_causal = self.is_cited and self.finding is None
        return Cause(
            resource=self.resource,
            evidence="causal" if is_causal else "inferred",
            events=self.all_events[: max(len(self.events), _EVENTS_SHOWN)],
            kind="common_domain" if self.kind == "shared_domain_failure" else self.kind,
            area=area_of(layout, self.resource),
            summary=self.summary,
            reason=self.reason,
            clock=self.fault.clock if self.fault else self.began,
            time=self.time,
            fault=self.fault.name if self.fault else None,
            severity=self.fault.severity if self.fault else None,
            repeats=self.repeats,
            symptom_of=self.explained_by.resource if self.explained_by else None,
            order_known=self.order_known,
        )


def of_fault(
    fault: Fault, reason: str, *, is_cited: bool = False, is_needed: bool = True
) -> Suspect:
    if not fault.is_real:
        force = Force.REPORTS if is_cited else Force.HINTS
    elif is_cited or (fault.severity == "fatal" and is_needed):
        force = Force.STOPS if fault.severity == "fatal" else Force.BREAKS
    else:
        force = Force.SLOWS
    return Suspect(
        "fault",
        fault.resource,
        force,
        fault.summary,
        reason,
        distinct((fault.event, fault.last_event)),
        fault.began,
        fault.ended,
        fault.time,
        is_cited,
        fault=fault,
        repeats=fault.repeats,
    )


def of_finding(finding: Finding, reason: str) -> Suspect:
    resource = finding.resource or finding.subject
    about = "" if resource == finding.subject else f"{finding.subject}: "
    return Suspect(
        finding.kind,
        resource,
        _FORCE_OF_FINDINGS.get(finding.kind, Force.BREAKS),
        about + finding.message,
        reason,
        finding.events,
        finding.clock,
        finding.ended,
        finding=finding,
    )


def of_event(record: Record, resource: str | None, reason: str) -> Suspect:
    force = Force.BREAKS if record.type.startswith(_DECISIONS) else Force.REPORTS
    summary = " ".join(filter(None, (record.type, record.name, record.text)))
    span = record.clock, record.clock
    return Suspect(
        record.type, resource, force, summary, reason, (record.id,), *span, record.time, True
    )


def date_findings(suspects: list[Suspect], records: Records) -> None:
    """A finding's first event may only be its baseline."""
    found = records.fetch(event for each in suspects if each.finding for event in each.events)
    for each in (suspect for suspect in suspects if suspect.finding):
        proofs = [found[event] for event in each.events if event in found]
        if onset := next((proof for proof in proofs if proof.clock >= each.began), None):
            each.time, each.onset = onset.time, onset.id


def area_of(layout: Layout, resource: str | None) -> Area:
    if resource is None:
        return "other"
    topology, fabric = layout
    if is_path(topology, fabric, resource):
        return "fabric"
    if topology.kinds.get(fabric.unit(resource)) in STORES:
        return "pool"
    return "gpu" if topology.kinds.get(resource) in ("gpu", "node") else "other"
