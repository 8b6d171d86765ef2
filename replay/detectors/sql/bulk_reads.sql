-- At each read, how many of the blocks that a pool then holds has that reader read?
WITH reads AS MATERIALIZED (
    SELECT reader, holder AS pool, id, clock, request, unnest(store.hit_blocks(blocks, tokens, hit_tokens)) AS block
    FROM kv_reads AS r
    WHERE holder IN (SELECT pool FROM heavy_readers) AND reader <> holder
),
heavy AS MATERIALIZED (FROM reads SEMI JOIN heavy_readers USING (reader, pool)),
served AS (
    SELECT DISTINCT request FROM store.kv_events
    WHERE type = 'kv.written' AND request IN (SELECT request FROM heavy)
),
-- What most of a pool's readers read, such as a model's weights, is there to be read whole.
popular AS (
    SELECT pool, block FROM reads
    JOIN (SELECT pool, count(DISTINCT reader) AS readers FROM reads GROUP BY pool) USING (pool)
    GROUP BY pool, block, readers
    HAVING count(DISTINCT reader) > greatest(readers / 2, 2)
),
sweeping AS MATERIALIZED (
    FROM heavy ANTI JOIN served USING (request) ANTI JOIN popular USING (pool, block)
    QUALIFY count(DISTINCT block) OVER (PARTITION BY reader, pool) >= $blocks
),
-- A block is held from a write that finds no copy until the last one goes.
stays AS MATERIALIZED (
    SELECT pool, block, min(from_clock) AS from_clock, max(to_clock) AS to_clock
    FROM (
        SELECT *, count(*) FILTER (is_first) OVER (PARTITION BY pool, block ORDER BY from_clock) AS nth
        FROM (
            SELECT
                holder AS pool, block, from_clock, coalesce(to_clock, store.never()) AS to_clock,
                from_clock > coalesce(max(coalesce(to_clock, store.never())) OVER earlier, 0)
                    AS is_first
            FROM store.kv_spans WHERE holder IN (SELECT pool FROM sweeping)
            WINDOW earlier AS (
                PARTITION BY holder, block ORDER BY from_clock
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
        )
    )
    GROUP BY pool, block, nth
),
sizes AS MATERIALIZED (
    SELECT *, max(held) OVER (PARTITION BY pool) AS most
    FROM (
        SELECT pool, clock, sum(sum(change)) OVER (PARTITION BY pool ORDER BY clock)::BIGINT AS held
        FROM (SELECT pool, unnest([from_clock, to_clock]) AS clock, unnest([1, -1]) AS change FROM stays)
        GROUP BY pool, clock
    )
),
seen AS MATERIALIZED (
    SELECT r.reader, r.pool, min(r.clock) AS clock, arg_min(r.id, r.clock) AS id, s.to_clock
    FROM sweeping AS r
    ASOF JOIN stays AS s ON s.pool = r.pool AND s.block = r.block AND r.clock >= s.from_clock
    WHERE r.clock < s.to_clock
    GROUP BY r.reader, r.pool, r.block, s.to_clock
),
coverage AS (
    SELECT reader, pool, clock, min(id) AS id,
        sum(sum(change)) OVER (PARTITION BY reader, pool ORDER BY clock)::BIGINT AS swept
    FROM (
        SELECT reader, pool, clock, id, 1 AS change FROM seen
        UNION ALL SELECT reader, pool, to_clock, NULL, -1 FROM seen
    )
    GROUP BY reader, pool, clock
)
SELECT
    c.reader, c.pool, min(c.clock) AS clock, max(c.clock) AS to_clock, max(swept) AS swept,
    arg_max(held, swept) AS held, [arg_min(id, c.clock), arg_max(id, swept)] AS events
FROM coverage AS c
ASOF JOIN sizes AS s ON s.pool = c.pool AND c.clock >= s.clock
-- A pool that is still filling is small, and anyone reads most of it.
WHERE id IS NOT NULL AND swept >= $blocks AND swept > $share * held AND 4 * held >= most
GROUP BY c.reader, c.pool
