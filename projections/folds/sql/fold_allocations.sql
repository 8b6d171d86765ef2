-- A span is a stretch in which an allocation waited, or held one set of claims.
WITH changes AS (
    SELECT allocation, type, job, tenant, claims, term, attrs, reason, source, epoch, seq, clock, time
    FROM steps
    WHERE type IN ('allocation.requested', 'allocation.granted', 'allocation.released')
    UNION ALL
    SELECT
        allocation, CASE WHEN held THEN 'allocation.granted' ELSE 'allocation.requested' END,
        job, tenant, claims, term, attrs, NULL,
        from_source, from_epoch, from_seq, from_clock, from_time
    FROM seeds
),
lives AS (
    SELECT
        *,
        count(*) FILTER (type = 'allocation.released') OVER earlier AS life,
        row_number() OVER earlier AS place
    FROM changes
    WINDOW earlier AS (
        PARTITION BY allocation ORDER BY clock, source, epoch, seq
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
    -- A request for what is already held changes nothing.
    QUALIFY type <> 'allocation.requested' OR
        last_value(nullif(type, 'allocation.requested') IGNORE NULLS) OVER earlier
            IS DISTINCT FROM 'allocation.granted'
)
SELECT
    allocation, type = 'allocation.granted' AS held,
    last_value(job IGNORE NULLS) OVER so_far AS job,
    last_value(tenant IGNORE NULLS) OVER so_far AS tenant,
    claims, term, attrs,
    COLUMNS('^(source|epoch|seq|clock|time)$') AS 'from_\1',
    lead(COLUMNS('^(source|epoch|seq|clock|time|reason)$')) OVER so_far AS 'to_\1',
    type = 'allocation.released' AS unmatched
FROM lives
WINDOW so_far AS (PARTITION BY allocation, life ORDER BY place ROWS UNBOUNDED PRECEDING)
QUALIFY type <> 'allocation.released' OR row_number() OVER so_far = 1
