"""The holders and open faults at any clock, from spans that are read once.

Opening a cut takes a second on a large log. A cut by clock is only a filter on the spans, so these
are the rows that `state` gives there.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cluster.topology import TopologyHistory
from fabriclog.replay.overview import FAULT_ROWS
from fabriclog.replay.steps import Step

_SPAN = "from_clock, coalesce(to_clock, store.never()) AS to_clock"
# A sum of bytes may not fit 64 bits.
_CLAIMS = f"""
SELECT
    coalesce(job, allocation) AS job, tenant, allocation, resource,
    gpu_milli::DECIMAL(38) AS gpu_milli, bytes::DECIMAL(38) AS bytes, {_SPAN}
FROM allocation_history
"""
_FAULTS = FAULT_ROWS.format(also=f", {_SPAN}", where="true")
_HOLDER_SUMS = {
    "gpu_milli": "sum",
    "bytes": "sum",
    "allocation": "count_distinct",
    "is_near": "any",
}
_HOLDER_ORDER = [
    *((name, "descending") for name in ("is_near", "gpu_milli", "bytes")),
    *((name, "ascending") for name in ("job", "tenant")),
]


@dataclass(frozen=True)
class Standing:
    """Who holds what at a clock, and what is broken.

    The tables have the columns of an overview's `holders` and `faults`, and `is_near`: whether the
    row shares a job or a host with the chosen event. Those rows come first.
    """

    holders: pa.Table
    faults: pa.Table
    gpu_milli_held: int
    near: str | None
    """The job, host or other resource by which rows are near."""


@dataclass(frozen=True)
class Drift:
    """What one clock has that another lacks, and the reverse."""

    faults_added: int
    faults_removed: int
    allocations_added: int
    allocations_removed: int


class _Spans:
    """Rows that each hold from one clock until another."""

    def __init__(self, rows: pa.Table) -> None:
        self._from, self._to = (np.asarray(rows[name]) for name in ("from_clock", "to_clock"))
        self._rows = rows.drop_columns(["from_clock", "to_clock"]).combine_chunks()

    def at(self, clock: int) -> pa.Table:
        return self._rows.take(np.flatnonzero((self._from <= clock) & (clock < self._to)))

    def gained_and_lost(self, key: str, first: int, second: int) -> tuple[int, int]:
        before, after = (pc.unique(self.at(clock)[key]) for clock in (first, second))
        shared = _among(after, before).true_count
        return len(after) - shared, len(before) - shared


class Standings:
    """Gives the `Standing` at any clock of a log."""

    def __init__(self, head: Snapshot, history: TopologyHistory) -> None:
        self._history = history
        self._claims, self._faults = _Spans(head.arrow(_CLAIMS)), _Spans(head.arrow(_FAULTS))

    def at(self, clock: int, chosen: Step) -> Standing:
        claims, faults = self._claims.at(clock), self._faults.at(clock)
        topology = self._history.at(clock)

        def host_of(name: str) -> str:
            resource = topology.resolve(name)
            return topology.host(resource) or resource

        if resource := resource_of(chosen):
            near: str | None = host_of(resource)
            parts = topology.spellings(topology.below([host_of(resource)]))
            is_held_near = _among(claims["resource"], parts)
            is_fault_near = _among(faults["resource"], parts)
        else:
            near, places = _job_and_places(chosen, claims)
            is_held_near = _among(claims["job"], [near] if near else [])
            hosts = set(map(host_of, places)) if faults.num_rows else ()
            is_fault_near = _among(pc.coalesce(faults["host"], faults["resource"]), hosts)
        holders = (
            claims.append_column("is_near", is_held_near)
            .group_by(["job", "tenant"], use_threads=False)
            .aggregate(list(_HOLDER_SUMS.items()))
            .rename_columns(["job", "tenant", "gpu_milli", "bytes", "allocations", "is_near"])
        )
        return Standing(
            holders.sort_by(_HOLDER_ORDER),
            # The sort is stable, so the gravest and latest still lead.
            faults.append_column("is_near", is_fault_near).sort_by([("is_near", "descending")]),
            int(pc.sum(holders["gpu_milli"]).as_py() or 0),
            near,
        )

    def drift(self, first: int, second: int) -> Drift:
        return Drift(
            *self._faults.gained_and_lost("fault", first, second),
            *self._claims.gained_and_lost("allocation", first, second),
        )


def resource_of(step: Step) -> str | None:
    """The one resource or KV holder that an event is about. A clear has that of its fault."""
    cleared = (change.row["resource"] for change in step.changes if change.view == "faults")
    return step.event.get("resource") or step.event.get("holder") or next(cleared, None)


def _job_and_places(step: Step, claims: pa.Table) -> tuple[str | None, set[str]]:
    """The job that an event is about, and the resources that it holds or has just let go of."""
    rows: list[dict[str, Any]] = [change.row for change in step.changes]
    named = (row.get(key) for key in ("job", "allocation") for row in (*rows, step.event))
    if (job := next(filter(None, named), None)) is None:
        return None, set()
    held = pc.unique(claims["resource"].filter(_among(claims["job"], [job]))).to_pylist()
    return job, set(filter(None, (*held, *(row.get("resource") for row in rows))))


def _among(values: pa.Array | pa.ChunkedArray, names: Collection[str]) -> pa.Array:
    known = names if isinstance(names, pa.Array) else pa.array(list(names), pa.string())
    return pc.is_in(values, value_set=known)
