"""The events that a cut is known to lack, and accepting their loss."""

from collections.abc import Iterable
from typing import NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import SeqRange
from fabriclog.replay.cuts.doubt import EXAMPLES, Doubt, examples, seq_text
from fabriclog.replay.phrases import count
from fabriclog.schemas.model import TOPICS, Event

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


class Missing(NamedTuple):
    """How many gaps a cut has, how many events they hold, and what to say of them."""

    gaps: int
    events: int
    doubts: list[Doubt]


def missing_from(head: Snapshot, at: Snapshot) -> Missing:
    """Count what the cut `at` lacks."""
    in_log = head.value("SELECT count(*) FROM store.holes")
    if not in_log and not at.cut.left_out:
        return Missing(0, 0, [])
    table = at.arrow("FROM gaps ORDER BY ALL")
    if not table.num_rows:
        note = f"the log has {count(in_log, 'gap')} that may lie before or after this cut"
        return Missing(0, 0, [] if at.cut.names_events else [Doubt(note)])
    totals = "SELECT sum(n), sum(n) FILTER (dropped) FROM (SELECT *, to_seq - from_seq + 1 AS n"
    [row] = head.arrow(f"{totals} FROM cut_gaps)", cut_gaps=table).to_pylist()
    missing, dropped = (int(total or 0) for total in row.values())
    shown = [seq_text(SeqRange(*list(r.values())[:4])) for r in table[:EXAMPLES].to_pylist()]
    on_purpose = f" ({dropped:,} dropped by their producer)" if dropped else ""
    note = f"{count(missing, 'event')} missing{on_purpose}: {examples(shown, table.num_rows)}"
    in_doubt = head.arrow(_TOPICS_IN_DOUBT, {"topics": list(TOPICS)}, cut_gaps=table)
    return Missing(table.num_rows, missing, [Doubt(note, tuple(in_doubt["topic"].to_pylist()))])


def to_accept(head: Snapshot, ranges: Iterable[str] | None) -> list[SeqRange]:
    raise NotImplementedError


def accepting_events(ranges: list[SeqRange], message: str | None) -> list[Event]:
    raise NotImplementedError
