-- The only blocks that can have been read after they were gone: before the last read of one, its
-- holder evicted it or was cleared. Keys that collide only add to these.
WITH reads AS MATERIALIZED (
    SELECT hash(holder) AS cache, block, max(clock) AS clock
    FROM (SELECT holder, unnest(blocks) AS block, clock FROM kv_hits)
    GROUP BY cache, block
),
evictions AS (
    SELECT hash(holder) AS cache, unnest(blocks) AS block, clock FROM store.kv_events
    WHERE type = 'kv.evicted' AND holder IN (SELECT holder FROM kv_hits)
),
clears AS (
    SELECT hash(holder) AS cache, min(clock) AS clock FROM store.kv_events
    WHERE type = 'kv.cleared' GROUP BY cache
)
SELECT block FROM evictions AS e JOIN reads AS r USING (cache, block) WHERE e.clock < r.clock
UNION
SELECT block FROM reads AS r JOIN clears AS c USING (cache) WHERE c.clock < r.clock
