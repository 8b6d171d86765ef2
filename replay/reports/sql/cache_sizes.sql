-- What LRU caches of every size would have hit, from one pass (Mattson et al., IBM Systems Journal
-- 1970): a block is still there if fewer other blocks than the size came since its last use.

CREATE TEMP TABLE kv_references AS
SELECT coalesce(sum(len(blocks)), 0)::BIGINT AS blocks FROM kv_reads WHERE clock <= $to_clock;

-- Reads before the window warm the caches. Places count blocks, one cache after another.
CREATE TEMP TABLE lookups_in_order AS
SELECT
    dense_rank() OVER (ORDER BY holder, tier, kv_group)::INTEGER AS cache,
    row_number() OVER in_order::INTEGER AS lookup,
    (sum(len(blocks)) OVER in_order - len(blocks))::INTEGER AS first_place,
    blocks, len(blocks) AS length, tokens, hit_tokens, clock > $from_clock AS counts
FROM (
    SELECT
        coalesce(a.resource, e.holder) AS holder, coalesce(tier, '') AS tier,
        coalesce("group", '') AS kv_group, blocks, tokens, hit_tokens, clock, source, epoch, seq
    FROM kv_events AS e
    LEFT JOIN aliases_at($to_clock) AS a ON a.alias = e.holder
    WHERE type = 'kv.read' AND effective AND clock <= $to_clock AND len(blocks) > 0
)
WINDOW in_order AS (
    ORDER BY holder, tier, kv_group, clock, source, epoch, seq ROWS UNBOUNDED PRECEDING
);

CREATE TEMP TABLE reuses AS
SELECT lookup, place, lag(place) OVER (PARTITION BY cache, block ORDER BY place) AS previous
FROM (
    SELECT
        cache, lookup, unnest(blocks) AS block,
        (first_place + generate_subscripts(blocks, 1))::INTEGER AS place
    FROM lookups_in_order
)
QUALIFY previous IS NOT NULL;

-- How many different blocks came between two uses of one: all that came between, less the reuses
-- that lie wholly inside. Those came earlier with a higher `previous`, and are counted at the
-- highest bit in which it differs.
CREATE TEMP TABLE distances AS
SELECT place, (place - any_value(previous) - 1 - coalesce(sum(inside), 0))::INTEGER AS distance
FROM (
    SELECT
        place, previous,
        CASE WHEN (previous >> shift) & 1 = 0 THEN sum((previous >> shift) & 1) OVER (
            PARTITION BY shift, previous >> (shift + 1) ORDER BY place ROWS UNBOUNDED PRECEDING
        ) END AS inside
    FROM reuses, (
        SELECT shift::INTEGER AS shift FROM range(31) AS bits(shift)
        WHERE 1 << shift <= (SELECT max(previous) FROM reuses)
    )
)
GROUP BY place;

-- A cache's block size is the one that best fits its reads' tokens, if it fits half of them.
CREATE TEMP TABLE block_sizes AS
WITH latest AS (
    SELECT
        cache, tokens, length,
        CASE WHEN hit_tokens > 0 AND hit_tokens < tokens THEN hit_tokens END AS part_hit
    FROM lookups_in_order
    WHERE tokens > 0
    QUALIFY row_number() OVER (PARTITION BY cache ORDER BY lookup DESC) <= 1000
), samples AS (
    SELECT *, count(*) AS reads FROM latest GROUP BY cache, tokens, length, part_hit
), candidates AS (
    SELECT cache, 1 << shift AS size FROM (SELECT DISTINCT cache FROM samples), range(17) AS r(shift)
    UNION SELECT cache, max(tokens // length) FROM samples GROUP BY cache
    UNION SELECT cache, min(tokens // length) FROM samples GROUP BY cache
), scored AS (
    SELECT
        cache, size,
        sum(if(abs(length::HUGEINT * size - tokens) < size, reads, 0)) * 2 >= sum(reads) AS fits,
        sum(reads * (
            if((tokens - 1) // size + 1 = length, 2, 0) + if(tokens // size = length, 1, 0)
                + if(part_hit % size = 0, 4, 0)
        )) AS score
    FROM candidates JOIN samples USING (cache)
    WHERE size > 0
    GROUP BY cache, size
)
SELECT
    cache, coalesce($assumed_block_tokens, first(size ORDER BY score DESC, size) FILTER (fits))
        AS block_tokens
FROM scored
GROUP BY cache;

-- Only an unbroken prefix is a hit, so a block needs the largest cache that any before it needs.
CREATE TEMP TABLE needs AS
SELECT
    l.cache, l.counts, d.distance,
    CASE WHEN r.place - l.first_place = row_number() OVER so_far
        THEN max(d.distance) OVER so_far END AS prefix_distance,
    CASE WHEN l.tokens IS NOT NULL AND b.block_tokens IS NOT NULL THEN greatest(
        least(l.tokens - (r.place - l.first_place - 1)::HUGEINT * b.block_tokens, b.block_tokens), 0
    )::BIGINT END AS tokens
FROM reuses AS r
JOIN distances AS d ON d.place = r.place
JOIN (SELECT * EXCLUDE (blocks) FROM lookups_in_order) AS l ON l.lookup = r.lookup
LEFT JOIN block_sizes AS b ON b.cache = l.cache
WINDOW so_far AS (PARTITION BY r.lookup ORDER BY r.place ROWS UNBOUNDED PRECEDING);

CREATE TEMP TABLE caches AS
SELECT
    cache, block_tokens, asked, tokens,
    before - coalesce(reused_before, 0) AS distinct_before,
    before + asked - coalesce(reused, 0) AS distinct_blocks
FROM (
    SELECT
        cache, coalesce(sum(length) FILTER (NOT counts), 0) AS before,
        sum(length) FILTER (counts) AS asked, sum(tokens) FILTER (counts) AS tokens
    FROM lookups_in_order
    GROUP BY cache
)
LEFT JOIN (
    SELECT cache, count(*) AS reused, count(*) FILTER (NOT counts) AS reused_before
    FROM needs
    GROUP BY cache
) USING (cache)
LEFT JOIN block_sizes USING (cache)
WHERE asked > 0;

-- Unless sizes are named: the six largest of 1, 5, 10, 50 ... that some cache would outgrow.
-- The last one stands for a cache with no limit.
CREATE TEMP TABLE sizes AS
SELECT unnest($cache_blocks) AS size
UNION (
    SELECT (factor * 10 ** exponent)::BIGINT AS size
    FROM range(10) AS r(exponent), (VALUES (1), (5)) AS v(factor)
    WHERE len($cache_blocks) = 0 AND size < (SELECT max(distinct_blocks) FROM caches)
    ORDER BY size DESC
    LIMIT 6
)
UNION SELECT store.never();

CREATE TEMP TABLE outcomes AS
WITH hits AS (
    SELECT
        cache, size, count(*) AS found, count(*) FILTER (prefix_distance < size) AS hit_blocks,
        sum(tokens) FILTER (prefix_distance < size) AS hit_tokens
    FROM needs JOIN sizes ON distance < size
    WHERE counts
    GROUP BY cache, size
)
SELECT
    nullif(s.size, store.never()) AS cache_blocks, c.block_tokens, c.asked,
    coalesce(h.hit_blocks, 0) AS hit_blocks,
    CASE WHEN c.block_tokens IS NOT NULL THEN c.tokens END AS tokens,
    CASE WHEN c.block_tokens IS NOT NULL THEN coalesce(h.hit_tokens, 0) END AS hit_tokens,
    c.asked - coalesce(h.found, 0)
        - (least(s.size, c.distinct_blocks) - least(s.size, c.distinct_before)) AS evictions
FROM caches AS c
CROSS JOIN sizes AS s
LEFT JOIN hits AS h ON h.cache = c.cache AND h.size = s.size;

CREATE TEMP TABLE kv_cache_sizes AS
SELECT
    cache_blocks, sum(hit_tokens) / nullif(sum(tokens), 0) AS hit_ratio,
    TRY_CAST(sum(hit_tokens) AS BIGINT) AS hit_tokens, sum(hit_blocks) / sum(asked) AS block_hit_ratio,
    sum(hit_blocks)::BIGINT AS hit_blocks, sum(evictions)::BIGINT AS evictions,
    CASE WHEN min(block_tokens) = max(block_tokens) THEN min(block_tokens) END AS block_tokens
FROM outcomes
GROUP BY cache_blocks
ORDER BY cache_blocks NULLS LAST;
