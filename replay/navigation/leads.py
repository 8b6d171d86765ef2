"""The events worth jumping to: those with which incidents began, and those behind an event."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from fabriclog.replay.cluster.rows import names_table
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.phrases import distinct
from fabriclog.replay.postmortem.causes.suspects import to_entry
from fabriclog.replay.postmortem.outages import outages_of
from fabriclog.replay.postmortem.why import why
from fabriclog.replay.steps import Step, place_of, read_steps
from fabriclog.schemas.ids import split_id

_STAMPS = """
SELECT clock, source, epoch, seq, topic FROM events
WHERE seq BETWEEN ? AND ? AND id IN (FROM wanted) ORDER BY ALL
"""
_CITED = "causal: it is cited as a cause"
# A reason tells how a job depended on the cause, and says little where there is no job.
_ROOT = "it is the root cause that `why` finds"


@dataclass(frozen=True)
class Lead:
    """An event to jump to, and what makes it one."""

    step: Step
    summary: str
    jobs: tuple[str, ...] = ()
    """For an incident, the jobs that it ended."""

    gpu_hours_lost: float = 0


def steps_named(context: Context, ids: Collection[str]) -> dict[str, Step]:
    """The steps of those of the events that the cut has. Their ids are written in full."""
    if not (seqs := [split_id(each)[2] for each in ids]):
        return {}
    stamps = context.snapshot.arrow(_STAMPS, [min(seqs), max(seqs)], wanted=names_table(ids))
    return {step.id: step for step in read_steps(context.snapshot, stamps)}


def incident_leads(context: Context, after_clock: int, config: Config) -> list[Lead]:
    """The first event of each incident that began above a clock, in replay order."""
    outages = [each for each in outages_of(context, config).all if each.root.clock > after_clock]
    steps = steps_named(context, {outage.root.event for outage in outages})
    leads = []
    for outage in outages:
        entry = to_entry(context.cluster, outage.root)
        if step := steps.get(entry.event):
            summary = ": ".join(filter(None, (entry.place, entry.summary)))
            jobs = distinct(failure.ending.job for failure in outage.failures)
            leads.append(Lead(step, summary, jobs, outage.gpu_hours))
    return sorted(leads, key=lambda lead: place_of(lead.step))


def cause_leads(context: Context, step: Step, config: Config) -> Iterator[Lead]:
    """What an event cites, and then the root causes that `why` finds. `why` is asked on demand."""
    ids = step.event.get("causes", ())
    found = steps_named(context, ids)
    cited = [found[each] for each in ids if each in found]
    # Why a job was started is not why it ended.
    ended = step.event["allocation"] if step.event["type"] == "allocation.released" else None
    own = [each for each in cited if ended and each.event.get("allocation") == ended]
    yield from (Lead(each, _CITED) for each in cited if each not in own)
    answer = why(context, step.id, config)
    roots = (each for each in answer.causes if each.symptom_of is None)
    reasons = {
        root.events[0]: f"{root.evidence}: {root.reason if answer.job else _ROOT}"
        for root in roots
        if root.events and root.events[0] not in (step.id, *ids)
    }
    inferred = steps_named(context, reasons)
    yield from (Lead(inferred[each], reasons[each]) for each in reasons if each in inferred)
    yield from (Lead(each, _CITED) for each in own)
