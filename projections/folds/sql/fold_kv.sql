-- Copies are a running sum that never goes below zero. That equals the plain running sum less its
-- lowest earlier value, so windows give it with no recursion. Texts come and go as `contexts`.
WITH numbered AS MATERIALIZED (
    SELECT
        context, owner, cache, writer, is_ever_cleared,
        CASE type WHEN 'kv.written' THEN 1 WHEN 'kv.evicted' THEN -1 ELSE 0 END AS delta,
        CASE WHEN type = 'kv.written' THEN version END AS version, seq, clock, time, blocks
    FROM steps AS s
    JOIN contexts AS x
        ON s.holder = x.holder AND coalesce(s.tier, '') = x.tier
        AND coalesce(s."group", '') = x.kv_group AND s.bytes IS NOT DISTINCT FROM x.bytes
        AND coalesce(s.hash_space, '') = x.hash_space AND s.model IS NOT DISTINCT FROM x.model
        AND s.source = x.source AND s.epoch = x.epoch
    UNION ALL
    SELECT
        context, owner, cache, writer, is_ever_cleared, copies::INTEGER, version,
        from_seq, from_clock, from_time, [block]
    FROM seeds AS s
    JOIN contexts AS x
        ON s.holder = x.holder AND s.tier = x.tier AND s.kv_group = x.kv_group
        AND s.bytes IS NOT DISTINCT FROM x.bytes AND s.hash_space = x.hash_space
        AND s.model IS NOT DISTINCT FROM x.model
        AND s.from_source = x.source AND s.from_epoch = x.epoch
),
clears AS MATERIALIZED (
    SELECT context, owner, writer, seq, clock, time, (row_number() OVER ())::INTEGER AS era
    FROM numbered
    WHERE delta = 0
),
-- An era is named for the clear that ends it, and is 0 if none does.
eras AS (
    SELECT context, cache, writer, unnest(blocks) AS block, delta, version, seq, clock, time, 0 AS era
    FROM numbered
    WHERE NOT is_ever_cleared
    UNION ALL
    SELECT n.context, n.cache, n.writer, unnest(n.blocks), n.delta, n.version, n.seq, n.clock, n.time,
        coalesce(c.era, 0)
    FROM (FROM numbered WHERE is_ever_cleared AND delta <> 0) AS n
    ASOF LEFT JOIN clears AS c
        ON n.owner = c.owner AND (n.clock, n.writer, n.seq) < (c.clock, c.writer, c.seq)
),
-- One sort, and then windows that stream over it. Partitioned windows would each sort again, at
-- four times the cost. So a residency's first row is marked, and running sums never reset.
neighbours AS (
    SELECT
        *,
        lag(block) OVER () = block AND lag(cache) OVER () = cache AND lag(era) OVER () = era
            AS continues
    FROM (FROM eras ORDER BY block, cache, era, clock, writer, seq)
),
-- A count starts at a residency's first row, and again at each versioned write. At each start the
-- running sum drops by more than any count can reach, which makes it a new lowest value.
summed AS (
    SELECT
        context, block, era, delta, seq, clock, time,
        sum(delta - CASE WHEN continues AND version IS NULL THEN 0 ELSE 4294967296 END)
            OVER so_far::BIGINT AS total,
        last_value(CASE WHEN delta > 0 THEN context END IGNORE NULLS) OVER so_far AS written,
        version,
        coalesce(lead(continues) OVER (), false) AS has_next,
        lead(COLUMNS('^(context|seq|clock|time)$')) OVER () AS 'next_\1'
    FROM neighbours
    WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
),
counted AS (
    SELECT *, total - min(total - delta) OVER (ROWS UNBOUNDED PRECEDING) AS copies FROM summed
),
-- The write that finds no copy, or a versioned one, sets the version.
versioned AS (
    SELECT
        * EXCLUDE (version, next_context, next_seq, next_clock, next_time),
        CASE WHEN has_next THEN COLUMNS('^next_.*') END AS '\0',
        last_value(CASE WHEN copies = delta THEN version IS NOT NULL END IGNORE NULLS) OVER so_far
            AS is_versioned,
        last_value(version IGNORE NULLS) OVER so_far AS version
    FROM counted
    WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
)
SELECT
    c.context, c.written, c.block, c.copies,
    CASE WHEN c.is_versioned THEN c.version END AS version,
    c.seq AS from_seq, c.clock AS from_clock, c.time AS from_time,
    coalesce(c.next_context, clears.context) AS ender,
    coalesce(c.next_seq, clears.seq) AS to_seq,
    coalesce(c.next_clock, clears.clock) AS to_clock,
    CASE WHEN c.next_seq IS NULL THEN clears.time ELSE c.next_time END AS to_time,
    c.copies < 0 AS unmatched
FROM versioned AS c
LEFT JOIN clears ON clears.era = c.era
WHERE c.copies < 0
    -- An event that names a block twice makes one span.
    OR (c.copies > 0 AND NOT coalesce(c.next_context = c.context AND c.next_seq = c.seq, false))
