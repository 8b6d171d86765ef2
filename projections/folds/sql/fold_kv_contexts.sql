-- Sorting is the cost of the KV fold, and text doubles it. So a number stands for each mix of
-- texts, from 0 up. `owner`, `cache` and `writer` keep the order of what they stand for.
SELECT
    *,
    (row_number() OVER () - 1)::INTEGER AS context,
    (dense_rank() OVER (ORDER BY holder))::INTEGER AS owner,
    (dense_rank() OVER (ORDER BY holder, tier, kv_group))::INTEGER AS cache,
    (dense_rank() OVER (ORDER BY source, epoch))::INTEGER AS writer,
    bool_or(clears) OVER (PARTITION BY holder) AS is_ever_cleared
FROM (
    SELECT
        holder, coalesce(tier, '') AS tier, coalesce("group", '') AS kv_group, bytes,
        coalesce(hash_space, '') AS hash_space, model, source, epoch,
        bool_or(type = 'kv.cleared') AS clears
    FROM (
        SELECT holder, tier, "group", bytes, hash_space, model, source, epoch, type FROM steps
        UNION ALL
        SELECT holder, tier, kv_group, bytes, hash_space, model, from_source, from_epoch, ''
        FROM seeds
    )
    GROUP BY ALL
)
