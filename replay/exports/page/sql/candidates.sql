-- The window's events, each in a strand. When not all fit, every strand is thinned on its own,
-- so that ten million KV writes never crowd out a fault.
WITH first_use AS (
    SELECT min(clock) AS clock
    FROM (
        SELECT from_clock AS clock FROM allocation_history
        UNION ALL SELECT from_clock FROM fault_history
    )
)
SELECT
    source, epoch, seq, clock,
    CASE
        WHEN topic = 'faults' OR type = 'operator.acted' THEN 'faults'
        WHEN topic = 'topology' AND clock < (SELECT clock FROM first_use) THEN 'inventory'
        WHEN topic IN ('topology', 'allocations', 'kv') THEN topic
        ELSE 'other'
    END AS strand
FROM events
WHERE clock > $start AND effective
    AND type NOT IN ('round.announced', 'source.heartbeat', 'allocation.part')
