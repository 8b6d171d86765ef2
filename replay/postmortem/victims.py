"""The allocations and KV blocks that depended on what was lost."""

from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from fabriclog.projections.snapshot import Snapshot
from fabriclog.replay.cluster.claims import Claim, claims_touching, draws_on, names_table
from fabriclog.replay.cluster.damage import Damage
from fabriclog.replay.cluster.inquiry import Layout
from fabriclog.replay.cluster.topology import Topology
from fabriclog.schemas.ids import CLOCK_LIMIT

Grants = dict[str, list[Claim]]

_BLOCKS = """
WITH held AS NOT MATERIALIZED (
    SELECT holder, block, coalesce(hash_space, '') AS hash_space, version, {to_clock} AS to_clock
    FROM {rows} WHERE from_clock <= $high
),
gone AS MATERIALIZED (
    SELECT hash_space, block, max(version) AS version FROM held
    WHERE holder IN (FROM lost) AND (to_clock IS NULL OR to_clock >= $low)
    GROUP BY hash_space, block
),
kept AS (
    SELECT DISTINCT hash_space, block FROM held JOIN gone USING (hash_space, block)
    WHERE holder NOT IN (FROM unusable) AND (to_clock IS NULL OR to_clock > $high)
        AND coalesce(held.version >= gone.version, true)
)
SELECT (SELECT count(*) FROM gone) AS lost, (SELECT count(*) FROM kept) AS surviving
"""


class Victims(NamedTuple):
    """Each holds the claims of whole grants, by the grant's event."""

    lost: Grants
    degraded: Grants
    uncertain: set[str]


def find_victims(
    snapshot: Snapshot, layout: Layout, damage: Damage, low: int, high: int
) -> Victims:
    topology = layout.topology
    lost_inside = defaultdict(list)
    for name in damage.lost:
        for whole in topology.ancestors(name):
            if whole not in damage.lost:
                lost_inside[whole].append(name)
    strained = damage.degraded | {w for n in damage.degraded for w in topology.ancestors(n)}
    grants: Grants = defaultdict(list)
    for claim in claims_touching(snapshot, {*damage.lost, *lost_inside, *strained}, low, high):
        grants[claim.from_event].append(claim)

    everyone = [claim for claims in grants.values() for claim in claims]
    taken = taken_whole(topology, [claim for claim in everyone if claim.resource in damage.lost])
    is_split = _Splits(layout, damage)
    victims = Victims({}, {}, set())
    for grant, claims in grants.items():
        held = {claim.resource for claim in claims if claim.resource is not None}
        named_parts = {whole for name in held for whole in topology.ancestors(name)}
        blind = [
            claim
            for claim in claims
            if claim.resource not in named_parts
            for part in lost_inside.get(claim.resource or "", ())
            if draws_on(topology, claim, part) and not is_taken(taken, part, claim)
        ]
        if held & damage.lost or (held & strained and is_split(held)):
            victims.lost[grant] = claims
        elif blind:
            victims.lost[grant] = claims
            if not any(covers_all(topology, claim) for claim in set(blind)):
                victims.uncertain.add(claims[0].allocation)
        elif (held & damage.degraded) or (held - named_parts) & strained:
            victims.degraded[grant] = claims
    return victims


def taken_whole(topology: Topology, claims: list[Claim]) -> dict[str | None, list[Claim]]:
    """By GPU, the claims that leave none of it to anyone else."""
    taken = defaultdict(list)
    for claim in claims:
        name = claim.resource or ""
        if topology.kinds.get(name) == "gpu" and claim.gpu_milli >= topology.capacity(name):
            taken[claim.resource].append(claim)
    return taken


def is_taken(taken: dict[str | None, list[Claim]], part: str, claim: Claim) -> bool:
    """Whether another allocation had all of the part, by name, while this one only had a count."""
    return any(
        other.allocation != claim.allocation
        and other.from_clock < claim.to_clock
        and claim.from_clock < other.to_clock
        for other in taken.get(part, ())
    )


def covers_all(topology: Topology, claim: Claim) -> bool:
    capacity = topology.capacity(claim.resource or "")
    declared = (
        claim.resource in topology.gpu_milli or len(topology.children[claim.resource or ""]) > 1
    )
    return claim.gpu_milli == 0 or (declared and claim.gpu_milli >= capacity)


def count_blocks(
    snapshot: Snapshot, topology: Topology, lost: Set[str], dead: Set[str], low: int, high: int
) -> tuple[int, int]:
    """The distinct blocks at the lost holders, and how many of them a sound holder has too."""
    at_cut = low == CLOCK_LIMIT
    query = _BLOCKS.format(
        rows="store.kv_live" if at_cut else "store.kv_spans",
        to_clock="NULL::BIGINT" if at_cut else "to_clock",
    )
    [row] = snapshot.arrow(
        query,
        {"low": low, "high": high},
        lost=names_table(topology.spellings(lost)),
        unusable=names_table(topology.spellings({*lost, *dead})),
    ).to_pylist()
    return row["lost"], row["surviving"]


class _Splits:
    """Tells whether the damage leaves some of an allocation's hosts unable to reach the others."""

    def __init__(self, layout: Layout, damage: Damage) -> None:
        self._fabric = layout.fabric
        self._before = layout.fabric.piece_counter(damage.down_before)
        self._after = layout.fabric.piece_counter(damage.down_before | damage.down)

    def __call__(self, held: Set[str]) -> bool:
        hosts = {self._fabric.unit(name) for name in held} & self._fabric.ports.keys()
        return len(hosts) > 1 and self._after(hosts) > self._before(hosts)
