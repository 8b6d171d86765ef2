"""Large grants of which a cut has only some parts."""

from fabriclog.projections.folds.large_grants import (
    CLOSING_SEQ,
    IS_CLOSING,
    IS_SPLIT,
    whole_closings,
)
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.doubt import EXAMPLES, Doubt, examples
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.model import PART_TYPE

_TOPICS = ("allocations",)
_RECORDS = (
    f"(FROM store.allocations_events ANTI JOIN store.voided USING (source, epoch) WHERE {IS_SPLIT})"
)

_LACKING_PARTS = f"""
SELECT allocation, source, epoch, seq, parts IS NULL AS is_unread
FROM {_RECORDS} ANTI JOIN {whole_closings(_RECORDS, _RECORDS)} USING (source, epoch, seq)
WHERE {IS_CLOSING}
ORDER BY clock, source, epoch, seq
"""

# Such a grant happened at some clock after that of the last part which the log has.
_NEVER_CLOSED = f"""
SELECT allocation, source, epoch, closing_seq
FROM (SELECT *, {CLOSING_SEQ} AS closing_seq FROM {_RECORDS} WHERE type = '{PART_TYPE}') AS p
ANTI JOIN (FROM {_RECORDS} WHERE {IS_CLOSING}) AS c
    ON p.source = c.source AND p.epoch = c.epoch AND p.closing_seq = c.seq
WHERE parts IS NOT NULL
GROUP BY allocation, source, epoch, closing_seq
HAVING max(clock) <= ?
ORDER BY max(clock), source, epoch, closing_seq, allocation
"""


def partial_grant_doubts(head: Snapshot, at: Snapshot) -> list[Doubt]:
    """Name the allocations whose grant or request has no effect at `at`, as parts are missing."""
    if not head.rows(f"SELECT 1 FROM store.allocations_events WHERE {IS_SPLIT} LIMIT 1"):
        return []
    closings = at.rows(_LACKING_PARTS)
    partial = [_named(*row) for *row, is_unread in closings if not is_unread]
    unread = [_named(*row) for *row, is_unread in closings if is_unread]
    # A cut that names its events, and not the closing one, lies before the grant.
    if not at.cut.names_events:
        clock = CLOCK_LIMIT if at.cut.clock is None else at.cut.clock
        partial += [_named(*row) for row in head.rows(_NEVER_CLOSED, [clock])]
    doubts = []
    if partial:
        note = "a large grant or request lacks some of its parts, and so has no effect"
        doubts.append(Doubt(f"{note}: {examples(partial[:EXAMPLES], len(partial))}", _TOPICS))
    if unread:
        note = "an older release stored a large grant or request without its count of parts"
        names = examples(unread[:EXAMPLES], len(unread))
        doubts.append(Doubt(f"{note}: {names}; run `fabriclog project --rebuild`", _TOPICS))
    return doubts


def _named(allocation: str, source: str, epoch: int, seq: int) -> str:
    return f"{allocation} ({source}/{epoch}#{seq})"
