"""`why`: the ranked causes of a job's, an allocation's or an event's trouble."""

from typing import TYPE_CHECKING

from fabriclog.replay.cluster.inquiry import Inquiry
from fabriclog.replay.detectors.case import Case
from fabriclog.replay.detectors.samples import HEALTH_GAUGES
from fabriclog.replay.detectors.thresholds import Config, read_thresholds
from fabriclog.replay.postmortem.answers import Cause, Why
from fabriclog.replay.postmortem.gathering import Gathering
from fabriclog.replay.postmortem.ranking import rank
from fabriclog.replay.postmortem.suspects import Force, area_of
from fabriclog.replay.postmortem.trouble import Trouble, find_trouble
from fabriclog.replay.wording import some

if TYPE_CHECKING:
    from fabriclog.replay.state import State

_AREAS = ("gpu", "fabric", "pool")


def why(state: "State", name: str, config: Config = None, *, deep: bool = False) -> Why:
    inquiry = Inquiry(state)
    subject = inquiry.identify(name, ("job", "allocation", "fault", "event", "resource"))
    thresholds = read_thresholds(config)
    trouble = find_trouble(inquiry, subject)
    gathering = Gathering(inquiry, trouble, thresholds, deep=deep)
    ranked = rank(gathering.suspects, gathering.layout, trouble.high)
    causes = tuple(suspect.to_cause(gathering.layout) for suspect in ranked)
    is_settled = bool(ranked) and ranked[0].force == Force.STOPS
    case = Case(inquiry, thresholds, gathering.reliance.names)
    return Why(
        subject=subject.name,
        kind=subject.kind,
        event=trouble.event.id if trouble.event else None,
        outcome=trouble.outcome,
        time=trouble.event.time if trouble.event else None,
        causes=causes,
        areas={} if is_settled or not trouble.names else _areas(case, gathering, causes),
        complete=inquiry.is_complete("topology", "allocations", "faults")
        and not gathering.chain.missing,
        notes=tuple(_notes(trouble, gathering, causes)),
    )


def _areas(case: Case, gathering: Gathering, causes: tuple[Cause, ...]) -> dict[str, str]:
    """An area with no samples is unknown, never normal."""
    gauges = [*HEALTH_GAUGES, "pause_frames", "used_bytes", "step_ms"]
    sampled = (row["resource"] for row in case.rows("sampled", {"gauges": gauges}))
    resolve = gathering.layout.topology.resolve
    watched = {area_of(gathering.layout, resolve(name)) for name in sampled}
    suspected = {
        "fabric" if cause.kind == "unreachable_peers" else cause.area
        for cause in causes
        if cause.symptom_of is None and cause.severity not in ("app", "info")
    }
    return {
        area: "suspect" if area in suspected else "normal" if area in watched else "unknown"
        for area in _AREAS
    }


def _notes(trouble: Trouble, gathering: Gathering, causes: tuple[Cause, ...]) -> list[str]:
    notes = []
    if not causes:
        notes.append(
            "no evidence: it cites no cause, and no fault or finding touches what it depended on"
        )
    if any(claim.resource is None for claim in trouble.claims):
        notes.append("some of its claims name no resource, so faults there cannot be tied to it")
    if gathering.chain.missing:
        notes.append(f"missing causes could say more: {some(sorted(gathering.chain.missing))}")
    if gathering.has_skipped_reads:
        notes.append("the log is large, so KV reads and silences were not checked: add --deep")
    if gathering.chain.is_cut_short:
        notes.append("its chain of causes is very long, and was not followed to the end")
    if unsure := sorted({c.resource for c in causes if not c.order_known and c.resource}):
        notes.append(f"order unknown for {some(unsure)}: its producer was cut off at the time")
    return notes
