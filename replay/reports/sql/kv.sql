CREATE TEMP TABLE holder_models AS
SELECT holder, min(model) AS model, min(model) < max(model) AS is_mixed
FROM kv_events
WHERE type = 'kv.written' AND effective AND model IS NOT NULL AND clock <= $to_clock
GROUP BY holder;

-- A read names no model. It has its holder's, if there is one only. If not, it has that of the
-- holder's write of its first block, or of the writes of its request.
CREATE TEMP TABLE read_totals AS
WITH writes AS NOT MATERIALIZED (
    SELECT holder, blocks, request, model
    FROM kv_events
    WHERE type = 'kv.written' AND effective AND model IS NOT NULL AND clock <= $to_clock
), lookups AS NOT MATERIALIZED (
    SELECT
        r.holder, r.tokens, r.hit_tokens, r.tokens IS NOT NULL AND r.hit_tokens IS NOT NULL AS counts,
        coalesce(r.model, CASE WHEN NOT h.is_mixed THEN h.model END) AS known,
        CASE WHEN known IS NULL THEN r.request END AS asked_by,
        CASE WHEN known IS NULL THEN r.blocks[1] END AS first_block
    FROM kv_events AS r
    LEFT JOIN holder_models AS h ON h.holder = r.holder
    WHERE r.type = 'kv.read' AND r.effective AND clock > $from_clock AND clock <= $to_clock
), by_block AS (
    SELECT holder, block, min(model) AS model
    FROM (
        SELECT holder, unnest(blocks) AS block, model
        FROM writes
        WHERE holder IN (SELECT holder FROM holder_models WHERE is_mixed)
    )
    WHERE block IN (SELECT first_block FROM lookups)
    GROUP BY holder, block
    HAVING min(model) = max(model)
), by_request AS (
    SELECT request, min(model) AS model
    FROM writes
    WHERE request IN (SELECT asked_by FROM lookups)
    GROUP BY request
    HAVING min(model) = max(model)
)
SELECT
    coalesce(a.resource, r.holder) AS holder, coalesce(r.known, b.model, q.model) AS model,
    count(*) AS reads, count(*) FILTER (NOT counts) AS uncounted,
    sum(tokens) FILTER (counts) AS tokens,
    sum(store.tokens_found(tokens, hit_tokens)) FILTER (counts) AS hit_tokens
FROM lookups AS r
LEFT JOIN by_block AS b ON b.holder = r.holder AND b.block = r.first_block
LEFT JOIN by_request AS q ON q.request = r.asked_by
LEFT JOIN aliases_at($to_clock) AS a ON a.alias = r.holder
GROUP BY 1, 2;

CREATE TEMP TABLE hit_totals AS
SELECT
    CASE WHEN grouping(holder) = 0 THEN 'holder' WHEN grouping(model) = 0 THEN 'model' END AS split_by,
    holder, model, coalesce(sum(reads), 0)::BIGINT AS reads, TRY_CAST(sum(tokens) AS BIGINT) AS tokens,
    TRY_CAST(sum(hit_tokens) AS BIGINT) AS hit_tokens, sum(hit_tokens) / nullif(sum(tokens), 0) AS hit_ratio,
    coalesce(sum(uncounted), 0)::BIGINT AS reads_without_counts
FROM read_totals
GROUP BY GROUPING SETS ((), (holder), (model));

CREATE TEMP TABLE kv_hits AS
SELECT * EXCLUDE (split_by, holder, model) FROM hit_totals WHERE split_by IS NULL;

CREATE TEMP TABLE kv_holders AS
SELECT * EXCLUDE (split_by, model) FROM hit_totals WHERE split_by = 'holder'
ORDER BY tokens DESC NULLS LAST, holder;

CREATE TEMP TABLE kv_models AS
SELECT * EXCLUDE (split_by, holder) FROM hit_totals WHERE split_by = 'model'
ORDER BY tokens DESC NULLS LAST, model NULLS LAST;

CREATE TEMP TABLE kv_residency AS
SELECT
    tier, end_blocks AS blocks,
    CASE WHEN unsized < spans THEN coalesce(end_bytes, CASE WHEN end_blocks = 0 THEN 0 END)::DOUBLE
    END AS bytes,
    CASE WHEN untimed < spans THEN coalesce(block_micros, 0) / nullif($ends - $starts, 0) END
        AS mean_blocks,
    byte_micros / nullif($ends - $starts, 0) AS mean_bytes,
    CASE WHEN untimed < spans THEN coalesce(block_micros, 0) / 3.6e9 END AS block_hours
FROM kv_presence
ORDER BY block_micros DESC NULLS LAST, tier;

CREATE TEMP TABLE kv_churn AS
WITH moved AS (
    SELECT
        coalesce(tier, '') AS tier,
        coalesce(sum(len(blocks)) FILTER (type = 'kv.written'), 0)::BIGINT AS written,
        coalesce(sum(len(blocks)) FILTER (type = 'kv.evicted'), 0)::BIGINT AS evicted
    FROM kv_events
    WHERE type IN ('kv.written', 'kv.evicted') AND effective AND clock > $from_clock AND clock <= $to_clock
    GROUP BY 1
), clears AS (
    SELECT holder, clock, id FROM kv_events
    WHERE type = 'kv.cleared' AND effective AND clock > $from_clock AND clock <= $to_clock
), dropped AS (
    SELECT h.tier, sum(h.copies)::BIGINT AS cleared
    FROM kv_history AS h
    JOIN clears AS c ON c.holder = h.holder AND c.clock = h.to_clock AND c.id = h.to_event
    GROUP BY h.tier
), joined AS (
    SELECT
        tier, coalesce(written, 0) AS written, coalesce(evicted, 0) AS evicted,
        coalesce(cleared, 0) AS cleared
    FROM moved FULL JOIN dropped USING (tier)
)
SELECT
    tier, written, evicted, cleared,
    written * 1e6 / nullif($ends - $starts, 0) AS written_per_second,
    evicted * 1e6 / nullif($ends - $starts, 0) AS evicted_per_second,
    (evicted + cleared) * 3.6e9 / nullif(block_micros, 0) AS turnover_per_hour
FROM joined LEFT JOIN kv_presence USING (tier)
ORDER BY written DESC, tier;

-- A block that a cache wrote is written back by a pool's first write of that version or a later
-- one. If the pool had it first, the cache was only filling itself.
CREATE TEMP TABLE write_backs AS
WITH pools AS (
    SELECT resource AS holder FROM hosts WHERE kind IN ('pool', 'storage')
    UNION
    SELECT a.alias FROM aliases_at($to_clock) AS a JOIN hosts AS l ON l.resource = a.resource
    WHERE l.kind IN ('pool', 'storage')
), writes AS NOT MATERIALIZED (
    SELECT
        blocks, coalesce(hash_space, '') AS hash_space, coalesce("group", '') AS kv_group,
        coalesce(version, 0) AS version, clock, hash(source) AS writer,
        CASE WHEN store.time_key(clock, time) NOT IN (FROM wrong_kv_keys) THEN epoch_us(time) END AS moment,
        time IS NOT NULL AS is_dated,
        holder IN (SELECT holder FROM pools) OR coalesce(tier, '') IN ('pool', 'storage') AS is_pool
    FROM kv_events
    WHERE type = 'kv.written' AND effective AND clock <= $to_clock
), pooled AS (
    SELECT
        unnest(blocks) AS block, hash_space, kv_group,
        {version: version, clock: clock, moment: moment, writer: writer, is_dated: is_dated} AS earliest
    FROM writes
    WHERE is_pool
), cached AS (
    -- `lowest` sorts before every write of its version, so one sort finds the version and its first write.
    SELECT
        * EXCLUDE (blocks), unnest(blocks) AS block,
        {version: version, clock: -1::BIGINT, moment: 0::BIGINT, writer: 0::UBIGINT, is_dated: false} AS lowest
    FROM writes
    WHERE NOT is_pool AND clock > $from_clock AND EXISTS (FROM writes WHERE is_pool AND len(blocks) > 0)
)
SELECT
    p.block IS NULL AS is_pending, p.earliest.moment - c.moment AS micros,
    p.earliest.writer <> c.writer AS is_shared, p.earliest.is_dated AND c.is_dated AS is_dated
FROM cached AS c
ASOF LEFT JOIN pooled AS p ON p.block = c.block AND p.hash_space = c.hash_space
    AND p.kv_group = c.kv_group AND c.lowest <= p.earliest
WHERE coalesce(p.earliest.clock >= c.clock, true);

CREATE TEMP TABLE kv_write_back AS
SELECT
    CASE WHEN count(*) > 0 THEN count(*) FILTER (NOT is_pending) END AS blocks,
    CASE WHEN count(*) > 0 THEN count(*) FILTER (is_pending) END AS pending,
    sum(delay) / count(delay) / 1e6 AS mean_seconds, median(delay) / 1e6 AS median_seconds,
    quantile_cont(delay, 0.95) / 1e6 AS p95_seconds, max(delay) / 1e6 AS max_seconds
FROM (SELECT *, CASE WHEN micros >= 0 THEN micros END AS delay FROM write_backs);

CREATE TEMP TABLE kv_timing AS
SELECT
    'cached blocks' AS what, coalesce(sum(spans), 0)::BIGINT AS spans,
    coalesce(sum(untimed), 0)::BIGINT AS untimed, coalesce(sum(disbelieved), 0)::BIGINT AS disbelieved,
    coalesce(sum(backward), 0)::BIGINT AS backward, NULL::BIGINT AS across_sources
FROM kv_presence
UNION ALL
SELECT
    'write-backs', count(*), count(*) FILTER (micros IS NULL), count(*) FILTER (micros IS NULL AND is_dated),
    count(*) FILTER (micros < 0), count(*) FILTER (is_shared)
FROM write_backs
WHERE NOT is_pending
ORDER BY what;
