-- For each drop, the reason whose share of the blocks that were asked for grew most, and its events.
WITH reads AS MATERIALIZED (
    SELECT d.number, r.id, r.clock, r.clock >= d.began AS is_after, coalesce(len(r.blocks), 0) AS blocks
    FROM drops AS d JOIN kv_reads AS r ON r.holder = d.holder AND r.clock BETWEEN d.low AND d.high
), asked AS (
    SELECT
        number, sum(blocks) FILTER (NOT is_after) AS before, sum(blocks) FILTER (is_after) AS after,
        arg_min(id, clock) FILTER (is_after) AS first_read
    FROM reads GROUP BY number
), missed AS (
    SELECT
        number, reason, count(*) FILTER (NOT is_after) AS before, count(*) FILTER (is_after) AS after,
        mode(lost_event ORDER BY m.clock, place) FILTER (is_after) AS lost_event
    FROM store.kv_misses_of($holders, $low, $high) AS m JOIN reads USING (id)
    GROUP BY number, reason
), grown AS (
    SELECT number, reason, lost_event, m.before / a.before AS share_before, m.after / a.after AS share_after
    FROM missed AS m JOIN asked AS a USING (number)
    WHERE a.before > 0 AND a.after > 0
    QUALIFY row_number() OVER (PARTITION BY number ORDER BY share_after - share_before DESC, reason) = 1
), clears AS (
    SELECT d.number, arg_max(e.id, e.clock) AS clear
    FROM drops AS d JOIN kv_events AS e ON e.holder = d.holder AND e.clock BETWEEN d.lately AND d.began
    WHERE e.type = 'kv.cleared' AND e.effective
    GROUP BY d.number
)
SELECT number, first_read, reason, lost_event, share_before, share_after, clear
FROM asked LEFT JOIN grown USING (number) LEFT JOIN clears USING (number)
ORDER BY number
