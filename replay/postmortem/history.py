"""`history`: all that happened to one resource, job, allocation or fault."""

from collections import Counter
from typing import TYPE_CHECKING

from fabriclog.replay.cluster.claims import claims_of, claims_touching, spans_of
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Inquiry, Subject
from fabriclog.replay.postmortem.answers import Entry, History
from fabriclog.replay.postmortem.reliance import Reliance
from fabriclog.replay.postmortem.timeline import timeline
from fabriclog.replay.postmortem.trouble import ended_badly
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT

if TYPE_CHECKING:
    from fabriclog.replay.state import State


def history(state: "State", name: str, limit: int | None = None) -> History:
    """With a limit, the latest entries."""
    if limit is not None and limit < 0:
        raise InvalidInput("the limit cannot be negative")
    inquiry = Inquiry(state)
    subject = inquiry.identify(name, ("resource", "job", "allocation", "fault"))
    topology = inquiry.layout().topology
    aliases: list[str] = []
    peers = None
    if subject.kind == "resource":
        subject = Subject("resource", topology.resolve(subject.name))
        aliases = sorted(set(topology.spellings([subject.name])) - {subject.name})
        entries, faults, failed = _of_resource(inquiry, subject.name)
        peers = _peer_faults(inquiry, subject.name)
    elif subject.kind == "fault":
        entries = timeline(inquiry, faults=[subject.name])
        faults, failed = inquiry.faults.named(subject.name), set()
    else:
        entries, faults, failed = _of_holder(inquiry, subject)
    left_out = max(len(entries) - (len(entries) if limit is None else limit), 0)
    real = [fault for fault in faults if fault.is_real]
    is_unsure = not all(entry.order_known for entry in entries)
    return History(
        subject=subject.name,
        kind=subject.kind,
        aliases=tuple(aliases),
        entries=tuple(entries[left_out:]),
        left_out=left_out,
        faults=len(real),
        open_faults=sum(fault.to_event is None for fault in real),
        failed_jobs=tuple(sorted(failed)),
        peer_faults=peers,
        complete=inquiry.is_complete("topology", "allocations", "faults", "jobs", "control"),
        notes=("some events' producer was cut off, so they may belong later",) * is_unsure,
    )


def _of_resource(inquiry: Inquiry, name: str) -> tuple[list[Entry], list[Fault], set[str]]:
    # Every part that it ever had, so that a GPU that was swapped out stays in its node's history.
    topology = inquiry.layout(0, CLOCK_LIMIT).topology
    parts = topology.parts([name])
    parts |= {link.name for part in parts for link in topology.links_at.get(part, ())}
    above = topology.above([name]) - parts
    faults = [fault for fault in inquiry.faults.all if fault.resource in parts]
    inherited = [fault.event for fault in inquiry.faults.all if fault.resource in above]
    hosts = parts | set(topology.ancestors(name)[:1])
    claims = claims_touching(inquiry.snapshot, hosts, 0, CLOCK_LIMIT) if faults else []
    mine = {claim.allocation for claim in claims if claim.resource in hosts}
    failed = {
        span.job or span.allocation
        for span in spans_of(inquiry.snapshot, "allocation", mine)
        if ended_badly(span.reason)
        and any(f.is_real and f.overlaps(span.to_clock, span.to_clock) for f in faults)
    }
    return timeline(inquiry, resources=parts, events=inherited), faults, failed


def _of_holder(inquiry: Inquiry, subject: Subject) -> tuple[list[Entry], list[Fault], set[str]]:
    spans = spans_of(inquiry.snapshot, subject.kind, [subject.name])
    low = min((span.from_clock for span in spans), default=CLOCK_LIMIT)
    layout = inquiry.layout(low, CLOCK_LIMIT)
    reliance = Reliance(inquiry, layout, claims_of(inquiry.snapshot, spans))
    faults = [f for f in inquiry.faults.all if reliance.tie(f.resource, f.began, f.ended)]
    entries = timeline(inquiry, holders=[subject.name], events=(fault.event for fault in faults))
    return entries, faults, {s.job or s.allocation for s in spans if ended_badly(s.reason)}


def _peer_faults(inquiry: Inquiry, name: str) -> float | None:
    topology = inquiry.layout(0, CLOCK_LIMIT).topology
    peers = {other for other, kind in topology.kinds.items() if kind == topology.kinds.get(name)}
    if not (peers := peers - {name}):
        return None
    faults = Counter(fault.resource for fault in inquiry.faults.all if fault.is_real)
    total = sum(
        number
        * len(
            peers
            & {w for end in (part, *topology.ends(part)) for w in (end, *topology.ancestors(end))}
        )
        for part, number in faults.items()
    )
    return total / len(peers)
