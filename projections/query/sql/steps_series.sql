-- Figures over time. Spans are split at the edges of buckets, which are aligned in UTC. What has no
-- time that is believed, and can be counted without one, is in a row whose bucket is null.

CREATE TEMP TABLE series_gpu_hours AS
SELECT bucket, tenant, job, sum(gpu_milli * store.overlap(starts, ends, bucket, $every)) / 3.6e12 AS gpu_hours
FROM (
    SELECT *, unnest(store.buckets_of(starts, ends, $every)) AS bucket
    FROM (
        SELECT tenant, job, starts, ends, sum(gpu_milli) AS gpu_milli FROM gpu_spans
        WHERE what = 'claim' AND gpu_milli > 0 AND starts < ends
        GROUP BY tenant, job, starts, ends
    )
)
GROUP BY bucket, tenant, job
ORDER BY bucket, tenant, job;

-- In GPU-hours. Where no capacity is declared, all that was claimed counts as allocated.
CREATE TEMP TABLE series_utilisation AS
WITH parts AS (
    SELECT *, (moment + micros)::BIGINT AS until, unnest(store.buckets_of(moment, (moment + micros)::BIGINT, $every)) AS bucket
    FROM cluster_levels
), summed AS (
    SELECT
        bucket, nullif(sum(capacity * lasted), 0) AS room, sum(allocated * lasted) AS taken,
        sum(claimed * lasted) AS held, sum(is_out * lasted) AS down
    FROM (SELECT *, store.overlap(moment, until, bucket, $every) AS lasted FROM parts)
    GROUP BY bucket
)
SELECT
    bucket, room / 3.6e12 AS capacity, CASE WHEN room IS NULL THEN held ELSE taken END / 3.6e12 AS allocated,
    CASE WHEN room IS NOT NULL AND $knows_repairs THEN down / 3.6e12 END AS out_of_service,
    taken / room AS utilisation
FROM summed
ORDER BY bucket;

-- With no node declared there is no rate: one among only the nodes that failed would be far too high.
CREATE TEMP TABLE series_failure_rate AS
WITH terms AS (
    SELECT time_bucket($every, make_timestamp(time)) AS bucket, 1 AS failure FROM hardware_failures
    UNION ALL BY NAME
    SELECT
        CASE WHEN store.time_key(from_clock, from_time) NOT IN (FROM wrong_keys) THEN time_bucket($every, from_time) END
            AS bucket,
        1 AS fault
    FROM failures
    WHERE from_clock > $from_clock AND from_clock <= $to_clock
    UNION ALL BY NAME
    SELECT
        bucket,
        store.overlap(starts, ends, bucket, $every)
            * CASE WHEN what = 'window' THEN $assumed_nodes WHEN $assumed_nodes IS NULL THEN 1 END AS node_micros
    FROM (
        SELECT what, starts, ends, unnest(store.buckets_of(starts, ends, $every)) AS bucket FROM gpu_spans
        WHERE starts < ends AND (what = 'window' OR (what = 'declared' AND kind = 'node'))
    )
), summed AS (
    SELECT bucket, count(failure) AS counted, count(fault) AS faults, sum(node_micros) / 8.64e10 AS node_days
    FROM terms GROUP BY bucket
)
SELECT bucket, failures, faults, node_days, 1000 * failures / node_days AS per_1000_node_days
FROM (SELECT *, CASE WHEN $knows_failures THEN counted END AS failures FROM summed)
ORDER BY bucket;

CREATE TEMP TABLE series_hit_ratio AS
SELECT
    bucket, TRY_CAST(sum(tokens) AS BIGINT) AS tokens, TRY_CAST(sum(hit_tokens) AS BIGINT) AS hit_tokens,
    sum(hit_tokens) / nullif(sum(tokens), 0) AS hit_ratio
FROM (
    SELECT
        CASE WHEN store.time_key(clock, time) NOT IN (FROM wrong_kv_keys) THEN time_bucket($every, time) END AS bucket,
        tokens, store.tokens_found(tokens, hit_tokens) AS hit_tokens
    FROM kv_reads
    WHERE tokens IS NOT NULL AND hit_tokens IS NOT NULL AND clock > $from_clock AND clock <= $to_clock
)
GROUP BY bucket
ORDER BY bucket;
