"""Who held what, and for which clocks."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from fabriclog.projections.snapshot import Snapshot
from fabriclog.replay.cluster.damage import PATH_KINDS
from fabriclog.replay.cluster.fabric import STORES
from fabriclog.replay.cluster.topology import Topology
from fabriclog.schemas.ids import CLOCK_LIMIT

_COLUMNS = f"""
    allocation, job, tenant, resource, gpu_milli,
    gpu_milli = 0 AND cpu_milli = 0 AND bytes = 0 AND bandwidth_mbps = 0 AS is_bare,
    from_clock, coalesce(to_clock, {CLOCK_LIMIT}) AS to_clock, from_event, to_event
"""


class Claim(NamedTuple):
    allocation: str
    job: str | None
    tenant: str | None
    resource: str | None
    gpu_milli: int
    is_bare: bool
    """It gives no quantity, and so stands for the whole resource."""

    from_clock: int
    to_clock: int
    from_event: str
    to_event: str | None


class Span(NamedTuple):
    """A stretch in which an allocation held one set of claims."""

    allocation: str
    job: str | None
    gpu_milli: int
    from_clock: int
    from_time: datetime | None
    from_event: str
    to_clock: int
    to_time: datetime | None
    to_event: str | None
    reason: str | None
    is_released: bool


def names_table(names: Iterable[str]) -> pa.Table:
    return pa.table({"name": pa.array(list(names), pa.string())})


def claims_touching(
    snapshot: Snapshot, resources: Iterable[str], low: int, high: int
) -> list[Claim]:
    """All the claims of each grant that held one of the resources between the clocks."""
    # The history's own columns bound the scan; those that aliases adjust bound the claim.
    table = snapshot.arrow(
        f"""
        WITH held AS MATERIALIZED (
            SELECT {_COLUMNS} FROM resolved_allocation_history
            WHERE from_event IN (
                SELECT from_source || '/' || from_epoch || '#' || from_seq
                FROM store.allocations_spans
                WHERE from_clock <= $high AND (to_clock IS NULL OR to_clock >= $low)
            )
        )
        FROM held WHERE from_clock <= $high AND to_clock >= $low AND from_event IN (
            SELECT from_event FROM held
            WHERE resource IN (FROM wanted) AND from_clock <= $high AND to_clock >= $low
        )
        """,
        {"low": low, "high": high},
        wanted=names_table(resources),
    )
    return _claims(table)


def claims_of(snapshot: Snapshot, spans: Iterable[Span]) -> list[Claim]:
    spans = list(spans)
    table = snapshot.arrow(
        f"SELECT {_COLUMNS} FROM resolved_allocation_history"
        " WHERE allocation IN (FROM wanted) AND from_event IN (FROM grants)",
        wanted=names_table({span.allocation for span in spans}),
        grants=names_table(span.from_event for span in spans),
    )
    return _claims(table)


def spans_of(snapshot: Snapshot, column: str, names: Iterable[str]) -> list[Span]:
    """The spans of these jobs or allocations, in the order in which they began."""
    table = snapshot.arrow(
        f"""
        SELECT
            s.allocation, s.job,
            coalesce(list_sum([claim.gpu_milli FOR claim IN s.claims]), 0)::DOUBLE AS gpu_milli,
            from_clock, from_time,
            from_source || '/' || from_epoch || '#' || from_seq AS from_event,
            coalesce(to_clock, {CLOCK_LIMIT}) AS to_clock, to_time,
            to_source || '/' || to_epoch || '#' || to_seq AS to_event, to_reason,
            coalesce(ending.type = 'allocation.released', false) AS is_released
        FROM store.allocations_spans AS s
        LEFT JOIN store.allocations_events AS ending
            ON ending.source = to_source AND ending.epoch = to_epoch AND ending.seq = to_seq
        WHERE held AND s.{column} IN (FROM wanted)
        ORDER BY from_clock, from_event
        """,
        wanted=names_table(names),
    )
    rows = zip(*table.to_pydict().values(), strict=True)
    return [Span(row[0], row[1], int(row[2]), *row[3:]) for row in rows]


def draws_on(topology: Topology, claim: Claim, part: str) -> bool:
    """Whether a claim on a whole may be using this part of it."""
    whole, kind = claim.resource or "", topology.kinds.get(part)
    if whole in topology.shards or kind in PATH_KINDS or kind in STORES:
        return False
    return claim.gpu_milli > 0 or claim.is_bare or kind not in ("gpu", "node", None)


def _claims(table: pa.Table) -> list[Claim]:
    return list(map(Claim._make, zip(*table.to_pydict().values(), strict=True)))
