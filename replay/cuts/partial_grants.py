"""Large grants of which a cut has only some parts."""

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.doubt import Doubt


def partial_grant_doubts(head: Snapshot, at: Snapshot) -> list[Doubt]:
    return []
