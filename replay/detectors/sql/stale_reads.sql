-- Each versioned read, with each writer's first write of a higher version at a lower clock.
WITH reads AS MATERIALIZED (FROM suspect_reads WHERE version IS NOT NULL),
writes AS MATERIALIZED (
    FROM (
        SELECT
            holder, coalesce("group", '') AS kv_group, coalesce(hash_space, '') AS hash_space, version,
            source, epoch, seq, clock, inferred, unnest(blocks) AS block
        FROM kv_events WHERE type = 'kv.written' AND effective AND version IS NOT NULL
    )
    SEMI JOIN reads USING (kv_group, block)
),
-- A read names no hash space. It is that of what the holder had.
placed AS (
    SELECT r.*, coalesce(w.hash_space, '') AS hash_space
    FROM reads AS r
    ASOF LEFT JOIN writes AS w
        ON w.holder = r.holder AND w.kv_group = r.kv_group AND w.block = r.block AND r.clock > w.clock
),
newest AS (
    SELECT
        hash_space, kv_group, block, clock,
        max(version) OVER (PARTITION BY hash_space, kv_group, block ORDER BY clock) AS version
    FROM writes
),
outdated AS (
    SELECT r.* FROM placed AS r
    ASOF JOIN newest AS n
        ON n.hash_space = r.hash_space AND n.kv_group = r.kv_group AND n.block = r.block
        AND r.clock > n.clock
    WHERE n.version > r.version
)
SELECT
    r.reader, r.holder, r.version, r.stamp AS read, arg_min(r.block, (w.seq, r.block)) AS block,
    arg_min(w.holder, w.seq) AS writer, arg_min(w.version, w.seq) AS newer,
    arg_min(
        {event_id: store.event_id(w.source, w.epoch, w.seq), clock: w.clock, inferred: w.inferred},
        w.seq
    ) AS write
FROM outdated AS r
JOIN writes AS w USING (hash_space, kv_group, block)
WHERE w.version > r.version AND w.clock < r.clock
GROUP BY r.reader, r.holder, r.version, r.stamp, w.source, w.epoch
ORDER BY r.stamp.clock, r.stamp, w.source, w.epoch
