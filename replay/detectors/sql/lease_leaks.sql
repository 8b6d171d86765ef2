-- Jobs that fill a pool with leases and do not give them back. A lease is an allocation of memory
-- with no GPU. It is kept if it is still held, or went only when its job was stopped or failed.
WITH pools AS MATERIALIZED (
    SELECT resource AS pool, arg_max(bytes, from_clock) AS capacity FROM resolved_resource_history
    WHERE kind = 'pool' AND bytes > 0 GROUP BY resource
), leases AS MATERIALIZED (
    SELECT
        c.job, c.resource AS pool, c.allocation, h.from_clock, h.from_time, h.from_event, h.to_clock,
        h.outcome NOT IN ('ended', 'succeeded') AS is_kept, arg_max(c.bytes, c.from_clock)::DOUBLE AS bytes
    FROM resolved_allocation_history AS c
    JOIN store.believed_holdings AS h ON h.allocation = c.allocation
        AND h.from_clock <= c.from_clock AND c.from_clock < h.to_clock
    WHERE c.resource IN (SELECT pool FROM pools) AND c.job IS NOT NULL AND c.bytes > 0 AND h.gpu_milli = 0
    GROUP BY ALL
), peaks AS (
    SELECT job, pool, arg_max(clock, (held, -clock)) AS clock
    FROM (
        SELECT job, pool, clock, sum(sum(change)) OVER (PARTITION BY job, pool ORDER BY clock) AS held
        FROM (
            SELECT job, pool, unnest([from_clock, to_clock]) AS clock, unnest([bytes, -bytes]) AS change
            FROM leases WHERE is_kept
        )
        GROUP BY job, pool, clock
    )
    GROUP BY job, pool
), taken AS (
    SELECT
        l.*, l.is_kept AND l.to_clock > p.clock AS is_held,
        percent_rank() OVER (PARTITION BY job, pool ORDER BY from_clock) AS turn
    FROM leases AS l JOIN peaks AS p USING (job, pool)
    WHERE l.from_clock <= p.clock
)
SELECT
    job, pool, capacity, count(*) AS leases, sum(bytes) AS bytes, min(from_clock) AS clock,
    nullif(max(to_clock), store.never()) AS to_clock, epoch(max(from_time) - min(from_time)) AS seconds,
    [arg_min(from_event, from_clock), arg_max(from_event, from_clock)] AS events
FROM taken JOIN pools USING (pool)
WHERE is_held
GROUP BY job, pool, capacity
-- A busy job holds only its latest leases, and one that is starting takes them all at once.
HAVING count(*) >= $leases AND sum(bytes) / capacity >= $share
    AND 4 * count(*) FILTER (turn < 0.5) >= count(*) AND coalesce(seconds >= 60, true)
