-- The only readers that can have swept a pool. A sweep is a share of at least a quarter of the most
-- that the pool held, and it held no less than one of its caches does now.
WITH totals AS MATERIALIZED (
    SELECT reader, holder, sum(len(blocks)) AS blocks FROM kv_hits
    WHERE holder IN (FROM pools) AND reader <> holder
    GROUP BY reader, holder
    HAVING sum(len(blocks)) >= $blocks
),
held AS (
    SELECT holder, max(blocks) AS blocks
    FROM (
        SELECT holder, count(*) AS blocks FROM store.kv_live
        WHERE holder IN (SELECT holder FROM totals) GROUP BY holder, tier, kv_group
    )
    GROUP BY holder
)
SELECT reader, holder AS pool FROM totals AS t LEFT JOIN held AS h USING (holder)
WHERE t.blocks >= $share * coalesce(h.blocks, 0) / 4
