-- A reader may read a pool while one allocation or job holds both. `stands_for` has the names by
-- which a reader may be claimed. A reader may also be named as the job or allocation itself.
WITH claims AS MATERIALIZED (
    SELECT DISTINCT
        allocation, coalesce(job, allocation) AS owner, resource,
        from_clock - CASE WHEN from_clock >= $live THEN $doubt ELSE 0 END AS from_clock,
        coalesce(to_clock + CASE WHEN to_clock >= $live THEN $doubt ELSE 0 END, store.never())
            AS to_clock
    FROM resolved_allocation_history
    WHERE resource IN (FROM pools) OR resource IN (SELECT name FROM stands_for)
),
on_pools AS MATERIALIZED (FROM claims WHERE resource IN (FROM pools)),
permits AS MATERIALIZED (
    SELECT s.reader, p.resource AS pool,
        greatest(p.from_clock, c.from_clock) AS from_clock, least(p.to_clock, c.to_clock) AS to_clock
    FROM on_pools AS p
    JOIN claims AS c ON c.owner = p.owner AND c.from_clock <= p.to_clock AND p.from_clock <= c.to_clock
    JOIN stands_for AS s ON s.name = c.resource
    UNION
    SELECT unnest([allocation, owner]), resource, from_clock, to_clock FROM on_pools
),
allowed_until AS MATERIALIZED (
    SELECT reader, pool, from_clock, max(to_clock) OVER (PARTITION BY reader, pool ORDER BY from_clock)
        AS to_clock
    FROM permits
),
-- Where one permit covers a reader's first and last read, those between need no look.
doubted AS MATERIALIZED (
    SELECT r.reader, r.holder, r.pool
    FROM (
        SELECT p.*, coalesce(a.resource, holder) AS pool
        FROM pool_readers AS p LEFT JOIN aliases_at(store.never()) AS a ON a.alias = holder
    ) AS r
    ASOF LEFT JOIN allowed_until AS a
        ON a.reader = r.reader AND a.pool = r.pool AND r.first_clock >= a.from_clock
    WHERE coalesce(r.last_clock > a.to_clock, true)
),
reads AS (
    SELECT reader, pool, store.event_id(source, epoch, seq) AS id, clock
    FROM kv_events JOIN doubted USING (reader, holder)
    WHERE type = 'kv.read' AND effective
)
SELECT
    r.reader, r.pool, count(*) AS reads, min(clock) AS clock, max(clock) AS to_clock,
    [arg_min(id, clock), arg_max(id, clock)] AS events,
    EXISTS (FROM permits AS p WHERE p.reader = r.reader AND p.pool = r.pool) AS was_ever_allowed
FROM reads AS r
ASOF LEFT JOIN allowed_until AS a ON a.reader = r.reader AND a.pool = r.pool AND r.clock >= a.from_clock
WHERE coalesce(r.clock > a.to_clock, true)
GROUP BY r.reader, r.pool
