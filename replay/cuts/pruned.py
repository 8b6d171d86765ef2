"""What an answer must say because old events were pruned."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.horizon import count_unrestored, ranges_touched, topics_not_within
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import PRUNABLE_TOPICS, TOO_LATE
from fabriclog.replay.cuts.doubt import Doubt
from fabriclog.replay.phrases import count, some
from fabriclog.schemas.model import TOPICS

EVENTS_OF = {"kv": "KV events", "metrics": "samples"}
"""What each topic's events are called in a sentence."""

_RANGES = "store.pruned_at_head"
_UNFOLDED = f"""
SELECT source || '/' || epoch AS name, sum(events)::BIGINT FROM (
    SELECT source, epoch, unfolded AS events FROM store.pruned WHERE topic = 'kv' AND unfolded > 0
    UNION ALL
    SELECT source, epoch, 1 FROM store.kv_events
    WHERE clock <= $horizon AND row_id IN (SELECT event_row FROM store.shadowed WHERE fact = '{TOO_LATE}')
)
ANTI JOIN store.voided USING (source, epoch)
GROUP BY name ORDER BY name
"""
_VOIDED_SINCE = """
SELECT DISTINCT source || '/' || epoch FROM store.pruned SEMI JOIN store.voided USING (source, epoch)
WHERE topic = 'kv' AND folded > 0 ORDER BY ALL
"""


def horizons(at: Snapshot) -> dict[str, int]:
    """For each topic that was pruned, the clock of the last event that went."""
    return at.generation.manifest.horizons


def topics_gone(at: Snapshot) -> list[str]:
    """The topics whose base cannot stand for this cut, as it lies before their horizon."""
    cut = at.cut
    if not horizons(at) or cut.clock == 0:
        return []
    gone = {topic for topic, clock in horizons(at).items() if cut.clock and cut.clock < clock}
    if cut.vector is not None:
        gone |= {topic for topic, parted in at.rows(topics_not_within(_RANGES, cut)) if parted}
    return sorted(gone)


def pruned_doubts(head: Snapshot, at: Snapshot) -> Iterator[Doubt]:
    """What pruning has taken from a cut, and what came too late to change its base."""
    if not horizons(at):
        return
    for topic in topics_gone(at):
        yield Doubt(gone_note(topic, horizons(at)[topic], "this cut lies before"), (topic,))
    is_a_past = at.cut.names_events and at.cut.voided is None and at.cut.vector is not None
    parted = f"FROM {ranges_touched(_RANGES, at.cut)} ANTI JOIN store.pruned USING (row_id)"
    if is_a_past and at.rows(f"{parted} WHERE len(causes) > 0 LIMIT 1"):
        yield Doubt("pruned events had causes, so this past may have had more events", TOPICS)
    yield from frozen_doubts(at)
    with closing(Store(head.generation.folder, head.generation.manifest)) as store:
        if lacking := count_unrestored(store):
            note = f"the log lacks {count(lacking, 'event')} that lay between pruned ones"
            yield Doubt(note, TOPICS)


def frozen_doubts(at: Snapshot) -> Iterator[Doubt]:
    """Where the base differs from what the events of its stretch would give today."""
    if not (horizon := horizons(at).get("kv")):
        return
    if late := dict(at.rows(_UNFOLDED, {"horizon": horizon})):
        yield Doubt(
            f"no effect was given to {count(sum(late.values()), 'KV event')} of {some(late)}: they "
            f"arrived, or their void was undone, after the stretch up to clock:{horizon} was pruned",
            ("kv",),
        )
    if voided := [name for (name,) in at.rows(_VOIDED_SINCE)]:
        yield Doubt(
            f"the pruned KV events of {some(voided)} still have their effect: the void came after "
            f"the stretch up to clock:{horizon} was pruned",
            ("kv",),
        )


def window_notes(at: Snapshot, start: int, topics: Iterable[str] = PRUNABLE_TOPICS) -> list[str]:
    """What to say of an answer that looks at these topics' events above a clock."""
    return [
        gone_note(topic, horizons(at)[topic], "this reaches back before")
        for topic in topics
        if start < horizons(at).get(topic, 0)
    ]


def gone_note(topic: str, horizon: int, relation: str) -> str:
    return f"{relation} clock:{horizon}, and the {EVENTS_OF[topic]} up to there are gone: they were pruned"
