"""The stretches in which a collector could not see."""

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.doubt import Doubt


def blind_spot_doubts(head: Snapshot, at: Snapshot) -> list[Doubt]:
    return []
