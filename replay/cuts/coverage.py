"""How far an answer can be trusted: what its cut lacks, and what is uncertain about it."""

from dataclasses import dataclass, field

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import SeqRange
from fabriclog.replay.phrases import count
from fabriclog.schemas.model import TOPICS

_EXAMPLES = 5

# The next event on a topic names the one before it, and so does a heartbeat, for every topic.
# If that one lies before a gap, the gap holds nothing of the topic.
_TOPICS_IN_DOUBT = """
WITH witnesses AS (
    SELECT source, epoch, topic, seq, prev FROM events WHERE prev IS NOT NULL
    UNION ALL
    SELECT source, epoch, other, seq, coalesce(last_on_topic[other], 0)
    FROM control_events, unnest($topics) AS topics(other)
    WHERE last_on_topic IS NOT NULL AND other <> 'control'
)
SELECT DISTINCT g.topic
FROM (SELECT * FROM cut_gaps, unnest($topics) AS topics(topic)) AS g
ASOF LEFT JOIN (FROM witnesses SEMI JOIN cut_gaps USING (source, epoch)) AS w
    ON w.source = g.source AND w.epoch = g.epoch AND w.topic = g.topic AND g.to_seq < w.seq
WHERE w.prev IS NULL OR w.prev >= g.from_seq
"""


@dataclass(frozen=True)
class LogStatus:
    """What was learnt about the log while catching up."""

    stale: str | None = None
    """Why the projections could not be brought up to date."""

    withheld: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Coverage:
    """What a cut is known to lack."""

    complete: bool
    topics: dict[str, bool]
    """For each topic, whether the cut has all of its events, as far as can be known."""

    gaps: int
    missing_events: int
    stale: bool
    """True if the log could not be read, so that it may have more by now."""

    uncertain: bool
    """True if events of a producer that was cut off may belong on either side of the cut."""

    notes: tuple[str, ...]
    """All of this in sentences. Empty when there is nothing to warn of."""


def assess(head: Snapshot, at: Snapshot, status: LogStatus) -> Coverage:
    """Work out what the cut `at` lacks, given all that the log has at `head`."""
    notes: list[str] = []
    doubted: set[str] = set()
    all_gaps = head.value("SELECT count(*) FROM store.holes")
    gaps = missing = 0
    if all_gaps or at.cut.left_out:
        table = at.arrow("FROM gaps ORDER BY ALL")
        gaps = table.num_rows
    if gaps:
        totals = "SELECT sum(n), sum(n) FILTER (dropped) FROM (SELECT *, to_seq - from_seq + 1 AS n"
        [row] = head.arrow(f"{totals} FROM cut_gaps)", cut_gaps=table).to_pylist()
        missing, dropped = (int(total or 0) for total in row.values())
        examples = [SeqRange(*list(r.values())[:4]) for r in table.slice(0, _EXAMPLES).to_pylist()]
        on_purpose = f" ({dropped:,} dropped by their producer)" if dropped else ""
        notes.append(
            f"incomplete: {count(missing, 'event')} missing{on_purpose}: "
            + _some([_span(example) for example in examples], gaps)
        )
        in_doubt = head.arrow(_TOPICS_IN_DOUBT, {"topics": list(TOPICS)}, cut_gaps=table)
        doubted.update(in_doubt["topic"].to_pylist())
    if severed := severed_causes(at):
        pairs = [f"{later} lacks {_span(earlier)}" for later, earlier in severed[:_EXAMPLES]]
        notes.append(
            f"incomplete: a clock puts an effect before its cause: {_some(pairs, len(severed))}"
        )
        doubted.update(TOPICS)
    for lost in head.generation.manifest.lost:
        notes.append(f"incomplete: the log dropped {lost} before they were read")
        doubted.add(lost.partition.partition("/")[0])
    # A checkpoint names its events, so records that are yet to come cannot be in it.
    for partition, offsets in sorted(status.withheld.items()) if at.cut.voided is None else ():
        notes.append(
            f"incomplete: an open transaction holds back {offsets:,} offsets of {partition}"
        )
        doubted.add(partition.partition("/")[0])
    complete = not notes
    if doubted and (sound := [topic for topic in TOPICS if topic not in doubted]):
        notes.append(f"nothing is known to be missing from {', '.join(sound)}")

    uncertain = _cut_off_notes(head, at)
    notes += uncertain
    if complete and all_gaps and not at.cut.names_events:
        notes.append(f"the log has {count(all_gaps, 'gap')} that may lie before or after this cut")
    if status.stale:
        notes.append(f"the log may have more: {status.stale}")
    if rejects := head.value("SELECT count(*) FROM rejects"):
        notes.append(f"{count(rejects, 'record')} could not be read: see the `rejects` view")
    topics = {topic: topic not in doubted for topic in TOPICS}
    stale = status.stale is not None
    return Coverage(complete, topics, gaps, missing, stale, bool(uncertain), tuple(notes))


def severed_causes(at: Snapshot) -> list[tuple[str, SeqRange]]:
    """Events in a cut by clock, each with one that it follows and that the clock shuts out."""
    if at.cut.clock is None or at.cut.names_events:
        return []
    rows = at.rows(
        "SELECT source || '/' || epoch || '#' || seq, earlier_source, earlier_epoch, earlier_seq"
        " FROM store.violations ANTI JOIN store.voided USING (source, epoch)"
        " WHERE earlier_clock > ? ORDER BY ALL",
        [at.cut.clock],
    )
    return [(later, SeqRange(source, epoch, seq, seq)) for later, source, epoch, seq in rows]


def _cut_off_notes(head: Snapshot, at: Snapshot) -> list[str]:
    if at.cut.clock is None or at.cut.names_events:
        return []
    rows = head.rows(
        "SELECT source, epoch, from_seq, to_seq, from_clock, to_clock FROM cut_offs"
        " WHERE from_clock <= $clock AND $clock < to_clock ORDER BY ALL",
        {"clock": at.cut.clock},
    )
    stretches = [f"{_span(SeqRange(*row[:4]))} (clocks {row[4]}..{row[5]})" for row in rows]
    if not stretches:
        return []
    return [
        "uncertain: these were written while their producer could not reach the log, and may belong "
        f"before or after this position: {_some(stretches[:_EXAMPLES], len(stretches))}"
    ]


def _span(seqs: SeqRange) -> str:
    last = f"..{seqs.to_seq}" if seqs.to_seq > seqs.from_seq else ""
    return f"{seqs.source}/{seqs.epoch}#{seqs.from_seq}{last}"


def _some(shown: list[str], total: int) -> str:
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
