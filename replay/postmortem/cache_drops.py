"""`why` of a KV holder: follows its latest drop in hit ratio to what brought that about."""

from dataclasses import replace

from fabriclog.replay.cluster.records import EventRow
from fabriclog.replay.detectors.detector import Finding
from fabriclog.replay.detectors.hit_ratio import KIND, hit_ratio_drops
from fabriclog.replay.phrases import count, duration
from fabriclog.replay.postmortem.answers import Cause, Why
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis
from fabriclog.replay.postmortem.causes.lines import cause_lines
from fabriclog.replay.postmortem.causes.problem import find_problem
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.postmortem.causes.suspects import to_cause
from fabriclog.replay.subjects import Subject
from fabriclog.schemas.times import MINUTE, SECOND, to_naive_utc

# A rollout takes a while to reach each engine.
_ACTION_REACH = 30 * MINUTE
_LAST_ACTION = """
SELECT id FROM control_events
WHERE type = 'operator.acted' AND effective AND (resource IS NULL OR list_contains($places, resource))
    AND epoch_us(store.believed(clock, time)) BETWEEN $earliest AND $latest
ORDER BY time DESC, clock DESC LIMIT 1
"""


def with_cache_drop(index: SuspectIndex, answer: Why) -> Why:
    """The answer about a resource, with the last drop of its hit ratio if it has had one."""
    context = index.context
    names = context.cluster.topology().spellings([answer.subject])
    if not (drops := list(hit_ratio_drops(context, index.thresholds[KIND], names))):
        return answer
    drop = max(drops, key=lambda each: each.clock)
    if answer.causes and drop.to_clock is not None:
        # What is broken now matters more than what has passed.
        earlier = f"its hit ratio fell earlier, and recovered: see `findings --kind {KIND}`"
        return replace(answer, notes=(*answer.notes, earlier))
    *losses, read = map(context.cluster.records.fetch(drop.events).__getitem__, drop.events)
    clear = next((each for each in losses if each.type == "kv.cleared"), None)
    causes = _causes_of(index, drop, clear or read)
    if clear:
        line = to_cause(context.cluster, [index.of_event(clear)], "the drop began after it")
        follows = (causes[0].resource or causes[0].summary) if causes else None
        causes.append(replace(line, summary="its cache was cleared", symptom_of=follows))
    time = None if read.time is None else to_naive_utc(read.time)
    notes = [f"the view kv_misses has each miss of {drop.subject}, with its reason"]
    if drop.to_clock is not None:
        notes.insert(0, "its hit ratio has recovered since")
    if not causes:
        notes.insert(0, "no clear, fault or operator's action on record explains the drop")
    if len(drops) > 1:
        notes.append(f"`findings --kind {KIND}` has {count(len(drops) - 1, 'earlier drop')}")
    told = {event for cause in causes for event in cause.events}
    return replace(
        answer,
        event=read.id,
        outcome=drop.message,
        time=time,
        causes=(*causes, *(each for each in answer.causes if told.isdisjoint(each.events))),
        complete=answer.complete and context.is_complete("kv"),
        notes=(*notes, *answer.notes),
    )


def _causes_of(index: SuspectIndex, drop: Finding, event: EventRow) -> list[Cause]:
    """What the event cites, or the faults at its holder, or else an operator's action just before."""
    problem = find_problem(index, Subject("event", event.id))
    if (causes := cause_lines(Diagnosis(index, problem))) or event.time is None:
        return list(causes)
    cluster = index.cluster
    topology = cluster.topology(event.clock)
    places = topology.spellings([drop.subject, *topology.fails_with(drop.subject)])
    reach = {"places": places, "earliest": event.time - _ACTION_REACH, "latest": event.time}
    found = (name for (name,) in index.context.snapshot.rows(_LAST_ACTION, reach))
    return [
        to_cause(
            cluster,
            [index.of_event(action)],
            f"it came {duration((event.time - (action.time or 0)) / SECOND)} before, and nothing cites it",
        )
        for action in cluster.records.fetch(found).values()
    ]
