WITH pools AS MATERIALIZED (
    SELECT resource AS pool, arg_max(bytes, from_clock) AS capacity FROM resolved_resource_history
    WHERE kind = 'pool' AND bytes > 0 GROUP BY resource
),
grants AS (
    SELECT
        allocation, job, resource AS pool, from_event, from_clock, to_event, to_clock,
        store.believed(from_clock, from_time) AS from_time, sum(bytes)::DOUBLE AS bytes
    FROM resolved_allocation_history
    WHERE resource IN (SELECT pool FROM pools)
    GROUP BY ALL
),
steps AS (
    SELECT
        *,
        CASE WHEN lag(to_event) OVER in_order = from_event THEN bytes - lag(bytes) OVER in_order END
            AS growth
    FROM grants
    WINDOW in_order AS (PARTITION BY allocation, pool ORDER BY from_clock, from_event)
),
lives AS (
    SELECT
        *,
        count(*) FILTER (growth IS NULL)
            OVER (PARTITION BY allocation, pool ORDER BY from_clock, from_event) AS life
    FROM steps
)
SELECT
    allocation, pool, capacity, any_value(job) AS job, min(bytes) AS first, max(bytes) AS last,
    min(from_clock) FILTER (growth > 0) AS clock, arg_max_null(to_clock, from_clock) AS to_clock,
    epoch(max(from_time) FILTER (growth > 0) - min(from_time) FILTER (growth > 0)) AS seconds,
    [
        arg_min(from_event, from_clock), arg_min(from_event, from_clock) FILTER (growth > 0),
        arg_max(from_event, from_clock) FILTER (growth > 0)
    ] AS events,
    count(DISTINCT regexp_replace(from_event, '#[0-9]+$', '')) = 1 AS has_one_writer
FROM lives JOIN pools USING (pool)
GROUP BY allocation, pool, capacity, life
HAVING count(*) FILTER (growth > 0) >= $growths AND min(growth) >= 0 AND last / capacity >= $share
