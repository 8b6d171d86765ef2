"""A state in one screen: totals, and the few rows of each kind that matter most."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.context import Context
from fabriclog.schemas.errors import InvalidInput

_TOTALS = """
WITH failed AS MATERIALIZED (
    SELECT resource FROM failures WHERE to_clock IS NULL
    UNION SELECT resource FROM isolations WHERE to_clock IS NULL
),
down AS (
    FROM failed UNION SELECT resource FROM fails_with WHERE to_clock IS NULL AND above IN (FROM failed)
),
-- One tool counts a node's GPUs and another names them. They are the same, so the larger stands.
hosts AS (
    SELECT
        greatest(sum(gpu_milli) FILTER (is_part), sum(gpu_milli) FILTER (NOT is_part)) AS total,
        greatest(sum(lost) FILTER (is_part), sum(lost) FILTER (NOT is_part)) AS lost
    FROM (
        SELECT coalesce(host, resource) AS host, resource <> coalesce(host, resource) AS is_part, gpu_milli,
            CASE WHEN resource IN (FROM down) THEN gpu_milli END AS lost
        FROM resolved_resources_at(store.never()) JOIN resource_hosts USING (resource)
    )
    GROUP BY host
)
SELECT
    (SELECT count(*) FROM resources) AS resources,
    (SELECT sum(total) FROM hosts) AS gpu_milli_capacity,
    (SELECT coalesce(sum(gpu_milli), 0) FROM allocations) AS gpu_milli_held,
    (SELECT coalesce(sum(lost), 0) FROM hosts) AS gpu_milli_faulted,
    (SELECT count(DISTINCT allocation) FROM allocations) AS allocations,
    (SELECT count(*) FROM queue) AS queued,
    (SELECT count(*) FROM faults) AS faults,
    (SELECT coalesce(sum(blocks), 0) FROM kv_totals) AS kv_blocks,
    (SELECT count(*) FROM store.frontier ANTI JOIN store.voided USING (source, epoch)) AS epochs,
    (
        SELECT count(*) FROM store.frontier
        ANTI JOIN store.voided USING (source, epoch)
        ANTI JOIN (FROM store.control_at_head WHERE type = 'source.closed') USING (source, epoch)
    ) AS epochs_not_closed
"""

FAULT_ROWS = """
SELECT
    fault, written AS resource, severity, f.kind, code, message, from_time AS raised,
    from_event AS event, host, slot {also}
FROM (FROM resolved_fault_history WHERE {where}) AS f
LEFT JOIN resource_hosts USING (resource)
ORDER BY list_position(['fatal', 'degraded', 'app', 'info'], severity), from_clock DESC, fault
"""
_FAULTS = FAULT_ROWS.format(also="", where="to_clock IS NULL AND {0}")
_KV_HOLDERS = """
SELECT holder, tier, blocks, bytes FROM kv_totals WHERE {0} ORDER BY blocks DESC, holder, tier
"""

_SECTIONS = {
    "kinds": "SELECT kind, count(*) AS count FROM resources GROUP BY ALL ORDER BY 2 DESC, 1",
    "pools": """
        SELECT
            resource AS pool, any_value(r.bytes) AS bytes, coalesce(sum(a.bytes), 0) AS bytes_held,
            count(DISTINCT allocation) AS allocations
        FROM resolved_resources_at(store.never()) AS r
        LEFT JOIN (FROM resolved_allocation_history WHERE to_clock IS NULL) AS a USING (resource)
        WHERE kind IN ('pool', 'storage')
        GROUP BY ALL ORDER BY bytes_held / any_value(r.bytes) DESC NULLS LAST, pool
    """,
    "faults": _FAULTS.format("true"),
    "holders": """
        SELECT
            coalesce(job, allocation) AS job, tenant, sum(gpu_milli) AS gpu_milli,
            sum(bytes) AS bytes, count(DISTINCT allocation) AS allocations
        FROM allocations GROUP BY ALL ORDER BY 3 DESC, 4 DESC, 1, 2
    """,
    "kv_holders": _KV_HOLDERS.format("true"),
    "findings": "SELECT kind, count(*) AS count FROM findings GROUP BY ALL ORDER BY 2 DESC, 1",
}

# The chosen resource with all its parts, the chosen claims, and what those claims stand on.
_FOCUS = """
WITH RECURSIVE names AS MATERIALIZED (FROM aliases_at(store.never())),
known AS MATERIALIZED (FROM resolved_resources_at(store.never())),
places AS MATERIALIZED (SELECT resource, parent FROM store.placements WHERE to_clock IS NULL),
parts(resource) AS (
    SELECT coalesce((SELECT resource FROM names WHERE alias = $resource), $resource::VARCHAR)
    UNION SELECT p.resource FROM places AS p JOIN parts ON p.parent = parts.resource
),
claims AS MATERIALIZED (
    FROM resolved_allocation_history
    WHERE to_clock IS NULL AND coalesce($resource, $job, $tenant) IS NOT NULL
        AND ($resource IS NULL OR resource IN (FROM parts))
        AND ($job IS NULL OR $job IN (job, allocation))
        AND ($tenant IS NULL OR tenant = $tenant)
),
chosen AS MATERIALIZED (
    SELECT resource FROM claims
    UNION SELECT resource FROM parts WHERE $job IS NULL AND $tenant IS NULL
),
holders AS (
    SELECT coalesce((SELECT resource FROM names WHERE alias = $holder), $holder::VARCHAR) AS resource
    UNION SELECT resource FROM chosen WHERE $holder IS NULL
),
used AS MATERIALIZED (FROM chosen UNION FROM holders),
bearing AS (
    FROM used
    UNION SELECT above FROM fails_with WHERE to_clock IS NULL AND resource IN (FROM used)
    -- A claim on a whole host, or on a count of its GPUs, may be using any of its parts.
    UNION SELECT resource FROM resource_hosts WHERE host IN (SELECT resource FROM claims)
    UNION SELECT cause FROM isolations WHERE to_clock IS NULL AND (
        resource IN (FROM used)
        OR resource IN (SELECT host FROM resource_hosts SEMI JOIN used USING (resource))
    )
)
"""
_FOCUSED_SECTIONS = {
    "resources": """
        SELECT resource, kind, parent, gpu_milli, bytes FROM known
        WHERE resource IN (FROM chosen) ORDER BY resource
    """,
    "allocations": """
        SELECT allocation, job, tenant, written AS resource, gpu_milli, bytes, from_event AS event
        FROM claims ORDER BY allocation, resource
    """,
    "faults": _FAULTS.format("resource IN (FROM bearing)"),
    "kv_holders": _KV_HOLDERS.format(
        "holder IN (FROM holders UNION SELECT alias FROM names WHERE resource IN (FROM holders))"
    ),
}


@dataclass(frozen=True)
class Section:
    """The first rows of one table of an overview."""

    rows: pa.Table
    total: int
    """How many rows there are before the limit."""


@dataclass(frozen=True)
class Overview:
    """A state in brief: its totals, and a few rows of each kind."""

    totals: dict[str, int | None]
    """For the whole cluster. A capacity that nobody declared is None."""

    sections: dict[str, Section]


def overview(context: Context, limit: int | None, focus: dict[str, str | None]) -> Overview:
    """Sum up the state at a cut.

    `focus` has resource, job, tenant and holder. Naming any gives its rows, not the summary.
    """
    if limit is not None and limit < 0:
        raise InvalidInput("the limit cannot be negative")
    at = context.snapshot
    parameters: dict[str, Any] | None = None
    queries = _SECTIONS
    summing = at.aside(Snapshot.kv_totals)
    if any(name is not None for name in focus.values()):
        parameters = focus
        queries = {name: _FOCUS + query for name, query in _FOCUSED_SECTIONS.items()}
    else:
        for name in sorted(queries.keys() - {"kv_holders"}):
            at.ask_ahead(queries[name])
    lent = {"isolations": context.cluster.open_isolation_table, "kv_totals": summing.result()}
    [totals] = at.arrow(_TOTALS, None, **lent).to_pylist()
    sections = {}
    for name, query in queries.items():
        rows = at.arrow(query, parameters, **(lent if parameters or name == "kv_holders" else {}))
        shown = rows if name in ("kinds", "findings") else rows.slice(0, limit)
        sections[name] = Section(shown, rows.num_rows)
    return Overview({key: None if n is None else int(n) for key, n in totals.items()}, sections)
