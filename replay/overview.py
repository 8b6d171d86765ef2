"""A state in one screen: totals, and the few rows of each kind that matter most."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fabriclog.projections.snapshot import Snapshot
from fabriclog.schemas.errors import InvalidInput

_TOTALS = """
WITH RECURSIVE known AS MATERIALIZED (FROM resolved_resources_at(4611686018427387904)),
down(resource) AS (
    SELECT resource FROM resolved_fault_history WHERE severity = 'fatal' AND to_clock IS NULL
    UNION
    SELECT r.resource
    FROM (SELECT resource, unnest(list_append(domains, parent)) AS above FROM known) AS r
    JOIN down ON down.resource = r.above
),
-- One tool counts a node's GPUs and another names them. They are the same, so the larger stands.
hosts AS (
    SELECT
        greatest(sum(gpu_milli) FILTER (is_part), sum(gpu_milli) FILTER (NOT is_part)) AS total,
        greatest(sum(lost) FILTER (is_part), sum(lost) FILTER (NOT is_part)) AS lost
    FROM (
        SELECT *, kind = 'gpu' AND parent IS NOT NULL AS is_part,
            CASE WHEN resource IN (FROM down) THEN gpu_milli END AS lost
        FROM known
    )
    GROUP BY CASE WHEN is_part THEN parent ELSE resource END
)
SELECT
    (SELECT count(*) FROM resources) AS resources,
    (SELECT sum(total) FROM hosts) AS gpu_milli_capacity,
    (SELECT coalesce(sum(gpu_milli), 0) FROM allocations) AS gpu_milli_held,
    (SELECT coalesce(sum(lost), 0) FROM hosts) AS gpu_milli_faulted,
    (SELECT count(DISTINCT allocation) FROM allocations) AS allocations,
    (SELECT count(*) FROM queue) AS queued,
    (SELECT count(*) FROM faults) AS faults,
    (SELECT count(*) FROM kv_blocks) AS kv_blocks,
    (SELECT count(*) FROM store.frontier ANTI JOIN store.voided USING (source, epoch)) AS epochs,
    (
        SELECT count(*) FROM store.frontier
        ANTI JOIN store.voided USING (source, epoch)
        ANTI JOIN (FROM store.control_at_head WHERE type = 'source.closed') USING (source, epoch)
    ) AS epochs_not_closed
"""

_FAULTS = """
SELECT fault, resource, severity, kind, code, message, from_time AS raised, from_event AS event
FROM faults WHERE {0}
ORDER BY list_position(['fatal', 'degraded', 'app', 'info'], severity), from_clock DESC, fault
"""
_KV_HOLDERS = """
SELECT holder, tier, count(*) AS blocks, sum(bytes::HUGEINT * copies) AS bytes
FROM kv_blocks WHERE {0} GROUP BY ALL ORDER BY blocks DESC, holder, tier
"""

_SECTIONS = {
    "kinds": "SELECT kind, count(*) AS count FROM resources GROUP BY ALL ORDER BY 2 DESC, 1",
    "pools": """
        SELECT
            resource AS pool, any_value(r.bytes) AS bytes, coalesce(sum(a.bytes), 0) AS bytes_held,
            count(DISTINCT allocation) AS allocations
        FROM resources AS r LEFT JOIN allocations AS a USING (resource)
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
WITH RECURSIVE parts(resource) AS (
    SELECT $resource::VARCHAR
    UNION SELECT resource FROM resources WHERE list_contains(aliases, $resource)
    UNION SELECT r.resource FROM resources AS r JOIN parts ON r.parent = parts.resource
),
claims AS (
    FROM allocations
    WHERE coalesce($resource, $job, $tenant) IS NOT NULL
        AND ($resource IS NULL OR resource IN (FROM parts))
        AND ($job IS NULL OR $job IN (job, allocation))
        AND ($tenant IS NULL OR tenant = $tenant)
),
chosen AS (
    SELECT resource FROM claims
    UNION SELECT resource FROM parts WHERE $job IS NULL AND $tenant IS NULL
),
bearing(resource) AS (
    SELECT resource FROM chosen UNION SELECT $holder::VARCHAR
    UNION SELECT above
    FROM (SELECT resource, unnest(list_append(domains, parent)) AS above FROM resources)
    SEMI JOIN bearing USING (resource)
)
"""
_FOCUSED_SECTIONS = {
    "resources": """
        SELECT resource, kind, parent, gpu_milli, bytes FROM resources
        WHERE resource IN (FROM chosen) ORDER BY resource
    """,
    "allocations": """
        SELECT allocation, job, tenant, resource, gpu_milli, bytes, from_event AS event
        FROM claims ORDER BY allocation, resource
    """,
    "faults": _FAULTS.format("resource IN (FROM bearing)"),
    "kv_holders": _KV_HOLDERS.format(
        "holder = $holder OR ($holder IS NULL AND holder IN (FROM chosen))"
    ),
}


@dataclass(frozen=True)
class Section:
    rows: pa.Table
    total: int
    """How many rows there are before the limit."""


@dataclass(frozen=True)
class Overview:
    totals: dict[str, int | None]
    """For the whole cluster. A capacity that nobody declared is None."""

    sections: dict[str, Section]


def overview(at: Snapshot, limit: int | None, focus: dict[str, str | None]) -> Overview:
    """`focus` has resource, job, tenant and holder. Naming any gives its rows, not the summary."""
    [totals] = at.arrow(_TOTALS).to_pylist()
    parameters: dict[str, Any] | None = None
    queries = _SECTIONS
    if any(name is not None for name in focus.values()):
        parameters = focus
        queries = {name: _FOCUS + query for name, query in _FOCUSED_SECTIONS.items()}
    if limit is not None and limit < 0:
        raise InvalidInput("the limit cannot be negative")
    sections = {}
    for name, query in queries.items():
        rows = at.arrow(query, parameters)
        shown = rows if name in ("kinds", "findings") else rows.slice(0, limit)
        sections[name] = Section(shown, rows.num_rows)
    return Overview({key: None if n is None else int(n) for key, n in totals.items()}, sections)
