"""The allocations and KV blocks that depended on what was lost."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import sql_file
from fabriclog.replay.cluster.claims import Claim
from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.damage import Damage
from fabriclog.schemas.ids import CLOCK_LIMIT

_HOLDERS = pa.schema(
    {"number": pa.int64(), "holder": pa.string(), "low": pa.int64(), "high": pa.int64()}
)


class Victims(NamedTuple):
    """One claim of each grant that was hit, by the grant's event."""

    lost: dict[str, Claim]
    degraded: dict[str, Claim]
    uncertain: set[str]
    """The allocations that held only a count of a host's GPUs, and may have had others."""


class LostHolders(NamedTuple):
    """The KV holders that one failure took away between two clocks, by all their names."""

    names: list[str]
    low: int
    high: int


def find_victims(cluster: Cluster, damage: Damage, low: int, high: int) -> Victims:
    """The grants that held what was lost or degraded, at some clock from `low` to `high`."""
    topology, claims = cluster.topology(high), cluster.claims
    lost_inside = defaultdict(list)
    for name in damage.lost:
        for whole in topology.ancestors(name):
            if whole not in damage.lost:
                lost_inside[whole].append(name)
    strained = damage.degraded | {w for n in damage.degraded for w in topology.ancestors(n)}
    victims = Victims({}, {}, set())
    sure: set[str] = set()
    is_split: dict[str, bool] = {}
    for name in sorted({*damage.lost, *lost_inside, *strained}):
        for claim in claims.on(name, low, high):
            event, grant = claim.from_event, claims.grant(claim, topology)
            is_by_count = name not in grant.named_within
            if name in strained and event not in is_split:
                is_split[event] = damage.splits(grant.resources)
            parts = lost_inside.get(name, ()) if is_by_count else ()
            if name in damage.lost or is_split.get(event):
                victims.lost[event] = claim
                sure.add(claim.allocation)
            elif any(claims.may_use(claim, part, topology) for part in parts):
                victims.lost[event] = claim
                (sure if claims.takes_all(claim) else victims.uncertain).add(claim.allocation)
            elif name in damage.degraded or (is_by_count and name in strained):
                victims.degraded[event] = claim
    victims.uncertain.difference_update(sure)
    return victims


def count_blocks(
    snapshot: Snapshot, cluster: Cluster, losses: Sequence[LostHolders]
) -> list[tuple[int, int]]:
    """For each loss, the distinct blocks at its holders, and how many a sound holder has too."""
    counts = [(0, 0)] * len(losses)
    if not losses or not snapshot.rows("FROM store.kv_spans LIMIT 1"):
        return counts
    lost = [
        (number, name, each.low, each.high)
        for number, each in enumerate(losses)
        for name in each.names
    ]
    dead = [
        (0, name, fault.clock, fault.ended)
        for fault in cluster.faults.fatal
        for topology in [cluster.topology(fault.clock)]
        for name in topology.spellings(topology.below([fault.resource]))
    ]
    spans = "(SELECT *, NULL::BIGINT AS to_clock FROM store.kv_live)"
    if any(each.low < CLOCK_LIMIT for each in losses):
        spans = "store.kv_spans"
    query = sql_file("lost_blocks", __package__).replace("$spans", spans)
    for row in snapshot.arrow(query, lost=_table(lost), dead=_table(dead)).to_pylist():
        counts[row["number"]] = row["lost"], row["surviving"]
    return counts


def _table(rows: list[tuple[int, str, int, int]]) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(_HOLDERS.names, r, strict=True)) for r in rows], _HOLDERS)
