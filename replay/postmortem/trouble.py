"""Turns a name into the stretch of history that `why` has to explain."""

import re
from dataclasses import dataclass

from fabriclog.replay.cluster.claims import Claim, Span, claims_of, claims_touching, spans_of
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Inquiry, Subject
from fabriclog.replay.cluster.records import Record
from fabriclog.schemas.ids import CLOCK_LIMIT

# A release's reason is free text. These are the words by which schedulers say that it went wrong.
BAD_ENDING = (
    "(?i)fail|error|time.?out|timed.out|oom|out.of.mem|preempt|evict|abort|crash|kill|lost"
    "|(^|[^e])fault|(^|[^c])hang|hung|deadline|revoked"
)


@dataclass(frozen=True)
class Trouble:
    subject: Subject
    event: Record | None
    """Where the search begins. None for the cut."""

    outcome: str
    claims: list[Claim]
    names: set[str]
    """The job and allocations whose trouble it is."""

    low: int
    high: int
    fault: Fault | None = None


def ended_badly(reason: str | None) -> bool:
    return bool(reason and re.search(BAD_ENDING, reason))


def ended_well(reason: str | None) -> bool:
    return bool(reason and re.search("(?i)complet|done|succe|finish", reason))


def find_trouble(inquiry: Inquiry, subject: Subject) -> Trouble:
    if subject.kind in ("job", "allocation"):
        spans = spans_of(inquiry.snapshot, subject.kind, [subject.name])
        releases = [span for span in spans if span.is_released]
        ending = max(releases, key=lambda span: span.to_clock).to_event if releases else None
        ending = ending or (None if spans else _withdrawal(inquiry, subject))
        return _of_holder(inquiry, subject, spans, inquiry.records.get(ending) if ending else None)
    if subject.kind == "resource":
        name = inquiry.layout().topology.resolve(subject.name)
        claims = [_standing_for(name, 0, CLOCK_LIMIT)]
        return Trouble(
            subject, None, "as it is at the cut", claims, set(), CLOCK_LIMIT - 1, CLOCK_LIMIT
        )
    event_id = (
        inquiry.faults.named(subject.name)[-1].event if subject.kind == "fault" else subject.name
    )
    record = inquiry.records.fetch([event_id])[event_id]
    if record.type.startswith("allocation.") and record.name:
        return _of_holder(
            inquiry, subject, spans_of(inquiry.snapshot, "allocation", [record.name]), record
        )
    if record.job:
        return _of_holder(inquiry, subject, spans_of(inquiry.snapshot, "job", [record.job]), record)
    return _of_event(inquiry, subject, record)


def _of_holder(
    inquiry: Inquiry, subject: Subject, spans: list[Span], event: Record | None
) -> Trouble:
    high = event.clock if event else CLOCK_LIMIT
    names = {name for span in spans for name in (span.allocation, span.job) if name} | {
        subject.name
    }
    attempt = _attempt(spans, high)
    claims = [
        c._replace(to_clock=min(c.to_clock, high)) for c in claims_of(inquiry.snapshot, attempt)
    ]
    if event is None:
        outcome = "still held at the cut" if spans else "never granted"
    elif event.type == "allocation.released":
        outcome = f"{event.name} was released" + (f" ({event.text})" if event.text else "")
    else:
        outcome = _describe(event)
    low = min((span.from_clock for span in attempt), default=0)
    return Trouble(subject, event, outcome, claims, names, low, high)


def _attempt(spans: list[Span], clock: int) -> list[Span]:
    """The spans that lead up to the clock with no break between them."""
    attempt: list[Span] = []
    reach = 0
    for span in (span for span in spans if span.from_clock <= clock):
        if span.from_clock > reach:
            attempt = []
        attempt.append(span)
        reach = max(reach, span.to_clock)
    return attempt


def _of_event(inquiry: Inquiry, subject: Subject, record: Record) -> Trouble:
    fault = inquiry.faults.raised_by(record.id)
    topology = inquiry.layout_near(record.clock).topology
    reader = record.name if record.type == "kv.read" else None
    places = [topology.resolve(name) for name in (record.resource, reader) if name]
    places += [end for place in places for end in topology.ends(place)]
    claims = [_standing_for(place, record.clock, record.clock) for place in places]
    names: set[str] = set()
    if fault and not fault.is_real:
        # An application's error can come from anything that its job held.
        held = claims_touching(inquiry.snapshot, places, record.clock, record.clock)
        claims += [claim._replace(from_clock=record.clock, to_clock=record.clock) for claim in held]
        names = {name for claim in held for name in (claim.allocation, claim.job) if name}
    return Trouble(
        subject, record, _describe(record), claims, names, record.clock, record.clock, fault
    )


def _standing_for(resource: str, low: int, high: int) -> Claim:
    return Claim("", None, None, resource, 0, True, low, high, "", None)


def _withdrawal(inquiry: Inquiry, subject: Subject) -> str | None:
    query = "SELECT arg_max(to_event, to_clock) FROM queue_history WHERE ? IN (job, allocation)"
    found: str | None = inquiry.snapshot.value(query, [subject.name])
    return found


def _describe(record: Record) -> str:
    place = f"on {record.resource}" if record.resource else None
    return " ".join(
        filter(None, (record.type, record.name, place, record.text and f"({record.text})"))
    )
