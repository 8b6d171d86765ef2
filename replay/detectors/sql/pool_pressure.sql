-- Each stretch in which a pool's claims, or its last sample, were at the share of its capacity.
WITH pools AS MATERIALIZED (
    SELECT resource AS pool, bytes, from_clock, from_event FROM resolved_resource_history
    WHERE kind = 'pool' AND bytes > 0
),
claims AS MATERIALIZED (
    FROM resolved_allocation_history WHERE bytes > 0 AND resource IN (SELECT pool FROM pools)
),
changes AS (
    SELECT resource AS pool, from_event AS id, from_clock AS clock, bytes::HUGEINT AS claimed FROM claims
    UNION ALL BY NAME
    SELECT resource AS pool, to_event AS id, to_clock AS clock, -bytes::HUGEINT AS claimed
    FROM claims WHERE to_clock IS NOT NULL
    UNION ALL BY NAME
    SELECT pool, from_event AS id, from_clock AS clock, bytes AS capacity FROM pools
    UNION ALL BY NAME
    SELECT coalesce(a.resource, m.resource) AS pool, id, clock, value AS used
    FROM metric_events AS m
    LEFT JOIN aliases_at(store.never()) AS a ON a.alias = m.resource
    WHERE effective AND name = 'used_bytes' AND pool IN (SELECT pool FROM pools)
),
-- A resize ends one claim and begins another in one event, and so is one change.
levels AS (
    SELECT
        pool, id, clock, sum(sum(claimed)) OVER so_far::DOUBLE AS claimed,
        last_value(max(used) IGNORE NULLS) OVER so_far AS used,
        -- An inventory that was taken later also says how large the pool was before.
        coalesce(
            last_value(max(capacity) IGNORE NULLS) OVER so_far,
            first_value(max(capacity) IGNORE NULLS) OVER (
                PARTITION BY pool ORDER BY clock, id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
            )
        ) AS capacity
    FROM changes
    GROUP BY pool, id, clock
    WINDOW so_far AS (PARTITION BY pool ORDER BY clock, id ROWS UNBOUNDED PRECEDING)
),
judged AS (
    SELECT
        *, greatest(claimed, used) AS level, coalesce(level / capacity >= $share, false) AS is_full,
        count(*) FILTER (NOT is_full) OVER in_order AS stretch, lead(clock) OVER in_order AS next_clock
    FROM levels
    WINDOW in_order AS (PARTITION BY pool ORDER BY clock, id)
),
writers AS (
    SELECT pool, count(DISTINCT regexp_replace(id, '#[0-9]+$', '')) = 1 AS has_one_writer
    FROM (SELECT resource AS pool, unnest([from_event, to_event]) AS id FROM claims)
    GROUP BY pool
)
SELECT
    pool, min(clock) AS clock, arg_min(id, clock) AS onset, arg_max_null(next_clock, clock) AS to_clock,
    first(id ORDER BY level DESC, clock) AS peak_event, max(level) AS peak,
    arg_max(capacity, level) AS capacity, coalesce(max(used) = max(level), false) AS is_sampled,
    coalesce(any_value(has_one_writer), false) AS has_one_writer
FROM judged LEFT JOIN writers USING (pool)
WHERE is_full
GROUP BY pool, stretch
