"""The three parts of the view `findings`, and which of them can have rows."""

from fabriclog.projections.query.snapshot import Snapshot

OVERCOMMITS, UNMATCHED = "store.overcommit_findings", "store.unmatched_findings"
OF_THE_RECORD = "store.record_findings"

_MADE_FROM = {
    OVERCOMMITS: ("store.overcommit",),
    UNMATCHED: ("store.allocations_unmatched", "store.faults_unmatched", "store.kv_unmatched"),
    OF_THE_RECORD: ("store.conflicts", "store.violations"),
}
PARTS = tuple(_MADE_FROM)


def may_have_rows(snapshot: Snapshot, part: str) -> bool:
    """Whether a part has anything to be made from. That costs far less to tell than to plan it."""
    return any(snapshot.rows(f"SELECT true FROM {view} LIMIT 1") for view in _MADE_FROM[part])
