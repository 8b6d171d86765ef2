WITH own AS (
    SELECT
        id, clock, time, type, holder, row_number() OVER (ORDER BY clock, source, epoch, seq) AS turn,
        CASE type
            WHEN 'kv.written' THEN 'writes it'
            WHEN 'kv.evicted' THEN 'evicts it'
            WHEN 'kv.cleared' THEN 'loses it in a clear'
            WHEN 'kv.transferred' THEN 'sends it to ' || to_holder
            ELSE CASE WHEN tokens IS NULL OR hit_tokens IS NULL THEN 'is asked for it'
                WHEN list_contains(store.hit_blocks(blocks, tokens, hit_tokens), $block::UBIGINT) THEN 'finds it'
                ELSE 'misses it' END
        END || coalesce(' (' || nullif(tier, '') || ')', '') AS summary
    FROM kv_events
    WHERE effective AND (
        list_contains(blocks, $block::UBIGINT)
        OR (type = 'kv.cleared' AND id IN (SELECT to_event FROM kv_history WHERE block = $block::UBIGINT))
    )
), runs AS (
    SELECT
        *, row_number() OVER (PARTITION BY holder ORDER BY turn)
            - row_number() OVER (PARTITION BY holder, summary ORDER BY turn) AS run
    FROM own
)
SELECT
    arg_min(id, turn) AS id, min(clock) AS clock, arg_min(time, turn) AS time, type, holder, summary,
    count(*) AS events
FROM runs
GROUP BY holder, type, summary, run
ORDER BY min(turn)
