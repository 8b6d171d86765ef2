-- The only blocks that can have been read stale: before their last versioned read, someone wrote a
-- higher version than the lowest that was read.
WITH reads AS (
    SELECT block, min(version) AS version, max(clock) AS clock
    FROM (SELECT unnest(blocks) AS block, version, clock FROM kv_hits WHERE version IS NOT NULL)
    GROUP BY block
),
writes AS (
    SELECT unnest(blocks) AS block, version, clock FROM store.kv_events
    WHERE type = 'kv.written' AND version > (SELECT min(version) FROM kv_hits)
)
SELECT DISTINCT block FROM writes AS w JOIN reads AS r USING (block)
WHERE w.version > r.version AND w.clock < r.clock
