-- `dead` has each resource under each fatal fault. A resize that keeps a claim grants nothing.
WITH claims AS MATERIALIZED (
    FROM resolved_allocation_history WHERE resource IN (SELECT resource FROM dead)
),
fresh AS (
    FROM claims AS c
    ANTI JOIN claims AS before ON before.to_event = c.from_event AND before.resource = c.resource
)
SELECT
    c.allocation, c.resource, d.number,
    {event_id: e.id, clock: e.clock, inferred: e.inferred} AS "grant"
FROM fresh AS c
JOIN dead AS d ON d.resource = c.resource
JOIN allocation_events AS e ON e.id = c.from_event
WHERE e.clock = c.from_clock AND d.clock < e.clock AND coalesce(d.to_clock > e.clock, true)
QUALIFY row_number() OVER (PARTITION BY e.id ORDER BY d.clock, d.number, c.resource) = 1
