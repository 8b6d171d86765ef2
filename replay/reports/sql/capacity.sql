-- One GPU-hour is 3.6e12 milli-GPU-microseconds. Sums stay whole numbers until the last division.

-- Stranded GPUs cannot be told from free ones once over 5% of what is held has no placement.
CREATE TEMP TABLE capacity_gpu_hours AS
WITH held AS (
    SELECT
        coalesce(sum(gpu_milli::HUGEINT * (ends - starts)), 0) AS total,
        coalesce(sum(gpu_milli::HUGEINT * (ends - starts)) FILTER (placement = 'unplaced'), 0)
            AS unplaced
    FROM placed_claims
), mix AS (
    SELECT greatest(sum(weight), 1) AS weight FROM shapes
), summed AS (
    SELECT
        nullif(sum(capacity * micros), 0) AS room, sum(allocated * micros) AS taken,
        sum(is_idle * micros) AS spare, sum(is_out * micros) AS down,
        sum(is_unknown * micros) AS silent, sum(allocated_out * micros) AS taken_down,
        sum(least(weighted, is_idle * weight) * micros) / any_value(weight) AS fragments
    FROM cluster_fragments, mix
    HAVING sum(capacity * micros) > 0
), judged AS (
    SELECT
        * EXCLUDE (fragments), CASE WHEN unplaced * 20 <= total THEN fragments END AS fragments
    FROM held LEFT JOIN summed ON true
)
SELECT
    room / 3.6e12 AS capacity, taken / 3.6e12 AS allocated,
    (spare - coalesce(fragments, 0)) / 3.6e12 AS free, fragments / 3.6e12 AS stranded,
    down / 3.6e12 AS out_of_service, silent / 3.6e12 AS unknown,
    taken / room AS utilisation, fragments / nullif(spare, 0) AS fragmentation,
    CASE WHEN $is_timed THEN total / 3.6e12 END AS held,
    CASE WHEN $is_timed THEN total / 1e9 END AS held_gpu_seconds,
    CASE WHEN $is_timed THEN unplaced / 3.6e12 END AS held_unplaced,
    (total - taken) / 3.6e12 AS held_beyond_capacity,
    taken_down / 3.6e12 AS allocated_while_out_of_service
FROM judged;

CREATE TEMP TABLE capacity_tenants AS
WITH used AS (
    SELECT
        tenant, count(DISTINCT allocation) AS allocations,
        sum(gpu_milli::HUGEINT * greatest(ends - starts, 0)) FILTER (starts + ends IS NOT NULL)
            AS total
    FROM claim_spans
    WHERE gpu_milli > 0
    GROUP BY tenant
)
SELECT
    tenant, allocations, total / 3.6e12 AS gpu_hours, total / 1e9 AS gpu_seconds,
    total / nullif(sum(total) OVER (), 0) AS share
FROM used
ORDER BY total DESC NULLS LAST, tenant NULLS LAST;

-- A wait counts, in full, in the window in which it ended.
CREATE TEMP TABLE waits_ended AS
SELECT
    tenant, CASE WHEN is_open THEN 'waiting' ELSE outcome END AS outcome,
    CASE WHEN NOT is_open AND outcome = 'granted' AND to_time >= from_time
        THEN epoch_us(to_time) - epoch_us(from_time) END AS micros,
    CASE WHEN starts + ends IS NOT NULL THEN greatest(ends - starts, 0) END AS micros_in_window
FROM wait_spans;

CREATE TEMP TABLE wait_totals AS
SELECT
    grouping(tenant) = 1 AS is_total, tenant, count(*) FILTER (outcome = 'granted') AS granted,
    count(*) FILTER (outcome = 'withdrawn') AS withdrawn,
    count(*) FILTER (outcome = 'waiting') AS waiting,
    sum(micros) / count(micros) / 1e6 AS mean_seconds, median(micros) / 1e6 AS median_seconds,
    quantile_cont(micros, 0.95) / 1e6 AS p95_seconds, max(micros) / 1e6 AS max_seconds,
    sum(micros_in_window) / 3.6e9 AS queued_hours
FROM waits_ended
GROUP BY ROLLUP (tenant);

CREATE TEMP TABLE capacity_queue AS
SELECT * EXCLUDE (is_total, tenant) FROM wait_totals WHERE is_total;

CREATE TEMP TABLE capacity_queue_by_tenant AS
SELECT * EXCLUDE (is_total) FROM wait_totals WHERE NOT is_total
ORDER BY queued_hours DESC NULLS LAST, tenant NULLS LAST;

CREATE TEMP TABLE capacity_pools AS
WITH pools AS (
    SELECT resource, first(bytes ORDER BY bytes IS NULL, from_clock DESC) AS size
    FROM declarations
    WHERE kind IN ('pool', 'storage') AND coalesce(to_clock > $from_clock, true)
    GROUP BY resource
), terms AS (
    SELECT resource, starts, ends, bytes AS claimed FROM timed_claims WHERE bytes > 0
    UNION ALL BY NAME
    SELECT resource, starts, ends, bytes AS size FROM declarations WHERE bytes > 0
), changes AS (
    SELECT resource, moment, sum(sign * claimed) AS claimed, sum(sign * size) AS size
    FROM (
        SELECT *, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign
        FROM terms
        WHERE starts < ends AND resource IN (SELECT resource FROM pools)
    )
    GROUP BY resource, moment
), levels AS (
    SELECT
        resource, (lead(moment) OVER so_far - moment)::HUGEINT AS micros,
        coalesce(sum(claimed) OVER so_far, 0) AS claimed,
        nullif(sum(size) OVER so_far, 0) AS size
    FROM changes
    WINDOW so_far AS (PARTITION BY resource ORDER BY moment ROWS UNBOUNDED PRECEDING)
), over_time AS (
    SELECT
        resource, sum(claimed * micros) FILTER (size > 0) / sum(size * micros) AS mean_fill,
        max(claimed / size) AS peak_fill, max(claimed)::DOUBLE AS peak_bytes
    FROM levels
    WHERE micros > 0
    GROUP BY resource
), at_end AS (
    SELECT resource, sum(bytes) AS claimed FROM claim_spans WHERE is_open GROUP BY resource
), sampled AS (
    SELECT coalesce(a.resource, m.resource) AS resource, max(m.value) AS used
    FROM metric_events AS m
    LEFT JOIN aliases_at($to_clock) AS a ON a.alias = m.resource
    WHERE m.name = 'used_bytes' AND m.effective AND clock > $from_clock AND clock <= $to_clock
    GROUP BY 1
)
SELECT
    resource AS pool, size AS bytes, mean_fill, peak_fill,
    coalesce(claimed, 0) / nullif(size, 0) AS end_fill, peak_bytes,
    used / nullif(size, 0) AS peak_used
FROM pools
LEFT JOIN over_time USING (resource)
LEFT JOIN at_end USING (resource)
LEFT JOIN sampled USING (resource)
ORDER BY greatest(peak_fill, peak_used, end_fill) DESC NULLS LAST, pool;

-- Demand is the GPUs held, weighted by how long each level lasted.
CREATE TEMP TABLE capacity_demand AS
WITH changes AS (
    SELECT moment, sum(sign * gpu_milli) AS change
    FROM (
        SELECT gpu_milli, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign
        FROM (
            SELECT gpu_milli, starts, ends FROM timed_claims WHERE gpu_milli > 0
            UNION ALL SELECT 0, $starts, $ends WHERE $starts < $ends
        )
    )
    GROUP BY moment
), levels AS (
    SELECT
        (lead(moment) OVER so_far - moment)::HUGEINT AS micros, sum(change) OVER so_far AS level
    FROM changes
    WINDOW so_far AS (ORDER BY moment ROWS UNBOUNDED PRECEDING)
), ranked AS (
    SELECT
        level, sum(micros) AS lasted, sum(sum(micros)) OVER (ORDER BY level) AS up_to,
        sum(sum(micros)) OVER () AS total
    FROM levels
    WHERE micros > 0
    GROUP BY level
), moments AS (
    SELECT
        sum(level * lasted) / sum(lasted) AS mean, max(level) AS peak,
        sum(level::DOUBLE * level * lasted) / sum(lasted) AS mean_square,
        min(level) FILTER (up_to * 100 >= total * 95) AS high
    FROM ranked
)
SELECT
    mean / 1000 AS mean_gpus, high / 1000 AS p95_gpus, peak / 1000 AS peak_gpus,
    round(sqrt(greatest(mean_square - mean * mean, 0)) / nullif(mean, 0), 6) AS variation
FROM moments;

CREATE TEMP TABLE kv_presence AS
SELECT
    tier, count(*) AS spans, count(*) FILTER (starts + ends IS NULL) AS untimed,
    count(*) FILTER (starts + ends IS NULL AND has_wrong_time) AS disbelieved,
    count(*) FILTER (is_backward) AS backward,
    count(*) FILTER (bytes IS NULL) AS unsized,
    sum((ends - starts)::HUGEINT) FILTER (starts < ends) AS block_micros,
    sum((ends - starts)::HUGEINT * bytes * copies) FILTER (starts < ends) AS byte_micros,
    count(*) FILTER (is_open) AS end_blocks,
    sum(bytes::HUGEINT * copies) FILTER (is_open) AS end_bytes
FROM (
    SELECT
        tier, bytes, copies, has_wrong_time, to_clock <= $to_clock AND to_time < from_time AS is_backward,
        coalesce(to_clock > $to_clock, true) AS is_open,
        store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
        store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
    FROM (SELECT * $believed_kv FROM kv_history)
    WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true)
)
GROUP BY tier;

-- Means over the window. The bytes that allocations claim on GPUs and pools stand for the models.
CREATE TEMP TABLE capacity_memory AS
WITH sized AS (
    SELECT
        sum(bytes::HUGEINT * (ends - starts)) AS byte_micros, coalesce(sum(ends - starts), 0) AS micros
    FROM declarations
    WHERE kind = 'gpu' AND starts < ends AND bytes IS NOT NULL
), fleet AS (
    SELECT sum(capacity * micros) / 1000 AS micros FROM cluster_levels
), totals AS (
    SELECT
        nullif($ends - $starts, 0) AS span,
        greatest(coalesce(fleet.micros, 0) - sized.micros, 0) AS unsized_micros,
        CASE WHEN unsized_micros = 0 THEN sized.byte_micros
            ELSE coalesce(sized.byte_micros, 0) + unsized_micros * $assumed_gpu_bytes END AS memory,
        (
            SELECT sum(c.bytes::HUGEINT * (c.ends - c.starts))
            FROM timed_claims AS c JOIN hosts AS l ON l.resource = c.resource
            WHERE l.kind IN ('gpu', 'pool') AND c.bytes > 0
        ) AS model,
        (SELECT sum(byte_micros) FROM kv_presence) AS kv
    FROM sized, fleet
)
SELECT
    fleet.micros / span AS gpus, memory / span AS gpu_bytes, model / span AS model_bytes,
    kv / span AS kv_bytes,
    coalesce(model + kv, model, kv) / nullif(memory, 0) AS density,
    (SELECT coalesce(sum(unsized), 0)::BIGINT FROM kv_presence) AS kv_spans_without_bytes
FROM totals, (SELECT nullif(micros, 0) AS micros FROM fleet) AS fleet;

-- How many spans of each kind have times that cannot be trusted. An allocation counts once, however
-- many claims it has.
CREATE TEMP TABLE capacity_timing AS
WITH spans AS (
    SELECT 'allocations' AS what, * FROM claim_spans
    UNION ALL BY NAME SELECT 'waits' AS what, * FROM wait_spans
    UNION ALL BY NAME SELECT 'failures' AS what, * FROM failure_spans
    UNION ALL BY NAME SELECT 'cordons' AS what, * FROM cordon_spans
), judged AS (
    SELECT DISTINCT
        what, from_event, CASE WHEN what <> 'allocations' THEN row_number() OVER () END AS span,
        starts + ends IS NULL AS is_untimed, has_wrong_time,
        NOT is_open AND to_time < from_time AS is_backward,
        NOT is_open AND regexp_replace(from_event, '/[0-9]+#[0-9]+$', '')
            <> regexp_replace(to_event, '/[0-9]+#[0-9]+$', '') AS is_shared
    FROM spans
)
SELECT
    what, count(*) AS spans, count(*) FILTER (is_untimed) AS untimed,
    count(*) FILTER (is_untimed AND has_wrong_time) AS disbelieved,
    count(*) FILTER (is_backward) AS backward, count(*) FILTER (is_shared) AS across_sources
FROM judged
GROUP BY what
ORDER BY what;
