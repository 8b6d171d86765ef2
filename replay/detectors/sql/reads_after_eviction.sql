-- Reads of a block that the holder once had, and had in no tier that the read could mean.
WITH reads AS MATERIALIZED (FROM suspect_reads),
spans AS MATERIALIZED (
    SELECT holder, tier, kv_group, block, from_clock, to_source, to_epoch, to_seq, to_clock
    FROM store.kv_spans SEMI JOIN reads USING (holder, kv_group, block)
),
tiers AS (SELECT DISTINCT holder, tier FROM spans),
gone AS (
    SELECT
        r.reader, r.holder, r.stamp, r.block, max(s.to_clock) AS clock,
        arg_max((s.to_source, s.to_epoch, s.to_seq), s.to_clock) AS ender
    FROM (
        SELECT reads.* REPLACE (tiers.tier AS tier) FROM reads JOIN tiers USING (holder)
        WHERE coalesce(reads.tier = tiers.tier, true)
    ) AS r
    ASOF JOIN spans AS s
        ON s.holder = r.holder AND s.tier = r.tier AND s.kv_group = r.kv_group AND s.block = r.block
        AND r.clock >= s.from_clock
    GROUP BY r.reader, r.holder, r.stamp, r.block
    HAVING bool_and(coalesce(s.to_clock < r.clock, false))
)
SELECT
    reader, holder, stamp AS read, block,
    {event_id: store.event_id(ender[1], ender[2], ender[3]), clock: clock, inferred: i.source IS NOT NULL}
        AS eviction
FROM gone
LEFT JOIN store.inferred_epochs AS i ON i.source = ender[1] AND i.epoch = ender[2]
QUALIFY row_number() OVER (PARTITION BY stamp ORDER BY clock, block) = 1
ORDER BY stamp.clock, stamp
