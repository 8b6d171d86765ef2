-- Versions that a holder had when it was cleared or a fault in `faults_of` hit it. A pool has one
-- if it got that version at any time, or a higher one before the loss. What was written before the
-- horizon is not judged, as the pools' writes of that time are gone too.
WITH deaths AS MATERIALIZED (
    FROM (
        SELECT *, false AS is_clear FROM faults_of
        UNION ALL
        SELECT holder, clock, id, true FROM kv_events WHERE type = 'kv.cleared' AND effective
    ) AS d
    WHERE holder NOT IN (FROM pools)
),
held AS MATERIALIZED (
    SELECT d.*, s.kv_group, s.hash_space, s.block, s.version, s.from_event
    FROM kv_history AS s JOIN deaths AS d USING (holder)
    WHERE version IS NOT NULL AND from_clock <= d.clock
        AND from_clock > (SELECT coalesce(max(clock), 0) FROM horizons WHERE topic = 'kv')
        AND (to_clock IS NULL OR to_clock > d.clock OR to_event = d.event)
        -- A clear of one tier leaves the others.
        AND (NOT is_clear OR to_event = d.event)
    QUALIFY row_number() OVER (
        PARTITION BY holder, kv_group, hash_space, block, version ORDER BY d.clock, d.event, from_clock DESC
    ) = 1
),
pooled AS (
    SELECT
        coalesce("group", '') AS kv_group, coalesce(hash_space, '') AS hash_space, version, clock,
        unnest(blocks) AS block
    FROM kv_events WHERE type = 'kv.written' AND effective AND holder IN (FROM pools)
    UNION ALL
    SELECT kv_group, hash_space, version, from_clock, block FROM store.kv_spans
    WHERE from_clock <= (SELECT clock FROM horizons WHERE topic = 'kv') AND holder IN (FROM pools)
)
SELECT
    holder, event, clock, is_clear, count(DISTINCT block) AS blocks, min(block) AS block,
    arg_min(version, (block, version)) AS version, arg_min(from_event, (block, version, from_event)) AS write
FROM held AS h
ANTI JOIN (FROM pooled SEMI JOIN held USING (block)) AS p
    ON p.block = h.block AND p.kv_group = h.kv_group AND p.hash_space = h.hash_space
    AND (p.version = h.version OR (p.version > h.version AND p.clock <= h.clock))
GROUP BY holder, event, clock, is_clear
