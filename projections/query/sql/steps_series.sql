-- Figures over time. Spans are split at the edges of buckets, which are aligned in UTC. What has no
-- time that is believed, and can be counted without one, is in a row whose bucket is null.

CREATE TEMP TABLE buckets AS
SELECT bucket, greatest(epoch_us(bucket), $starts) AS starts, least(epoch_us(bucket + $every), $ends) AS ends
FROM (
    SELECT unnest(generate_series(time_bucket($every, make_timestamp($starts)), make_timestamp($ends), $every))
        AS bucket
);

CREATE TEMP TABLE series_gpu_hours AS
SELECT
    bucket, tenant, job,
    sum(gpu_milli * (least(c.ends, b.ends) - greatest(c.starts, b.starts))::HUGEINT) / 3.6e12 AS gpu_hours
FROM (
    SELECT tenant, job, starts, ends, sum(gpu_milli) AS gpu_milli FROM timed_claims WHERE gpu_milli > 0 GROUP BY ALL
) AS c
JOIN buckets AS b ON c.starts < b.ends AND c.ends > b.starts
GROUP BY bucket, tenant, job
ORDER BY bucket, tenant, job;

-- In GPU-hours. Where no capacity is declared, all that was held counts as allocated.
CREATE TEMP TABLE series_utilisation AS
WITH declared AS (
    SELECT
        bucket, nullif(sum(capacity * overlap), 0) AS room, sum(allocated * overlap) AS taken,
        sum(is_out * overlap) AS down
    FROM (
        SELECT *, least(moment + micros, b.ends) - greatest(moment, b.starts) AS overlap
        FROM cluster_levels JOIN buckets AS b ON moment < b.ends AND (moment + micros)::BIGINT > b.starts
    )
    GROUP BY bucket
), claimed AS (
    SELECT bucket, sum(gpu_hours) AS held FROM series_gpu_hours GROUP BY bucket
)
SELECT
    bucket, room / 3.6e12 AS capacity,
    CASE WHEN room IS NULL THEN coalesce(held, 0) ELSE taken / 3.6e12 END AS allocated,
    CASE WHEN room IS NOT NULL AND $knows_repairs THEN down / 3.6e12 END AS out_of_service,
    taken / room AS utilisation
FROM buckets LEFT JOIN declared USING (bucket) LEFT JOIN claimed USING (bucket)
WHERE starts < ends
ORDER BY bucket;

CREATE TEMP TABLE series_failure_rate AS
WITH began AS (
    SELECT time_bucket($every, make_timestamp(time)) AS bucket, 1 AS failures, 0 AS faults FROM hardware_failures
    UNION ALL
    SELECT time_bucket($every, store.believed(from_clock, from_time)), 0, 1 FROM failures
    WHERE from_clock > $from_clock AND from_clock <= $to_clock
    UNION ALL
    SELECT bucket, 0, 0 FROM buckets WHERE starts < ends
), counts AS (
    SELECT bucket, CASE WHEN $knows_failures THEN sum(failures)::BIGINT END AS failures, sum(faults)::BIGINT AS faults
    FROM began GROUP BY bucket
), declared AS (
    SELECT bucket, sum(least(d.ends, b.ends) - greatest(d.starts, b.starts)) AS micros
    FROM (FROM declarations WHERE kind = 'node' AND starts < ends) AS d
    JOIN buckets AS b ON d.starts < b.ends AND d.ends > b.starts
    GROUP BY bucket
), exposed AS (
    -- A rate among only the nodes that failed would be far too high.
    SELECT
        bucket,
        CASE nodes_from WHEN 'declared' THEN micros WHEN 'assumed' THEN nodes::HUGEINT * (ends - starts) END / 8.64e10
            AS node_days
    FROM buckets LEFT JOIN declared USING (bucket) CROSS JOIN exposure
)
SELECT bucket, failures, faults, node_days, 1000 * failures / nullif(node_days, 0) AS per_1000_node_days
FROM counts LEFT JOIN exposed USING (bucket)
ORDER BY bucket;

CREATE TEMP TABLE series_hit_ratio AS
SELECT
    bucket, sum(tokens)::BIGINT AS tokens, sum(hit_tokens)::BIGINT AS hit_tokens,
    sum(hit_tokens) / nullif(sum(tokens), 0) AS hit_ratio
FROM (
    SELECT
        CASE WHEN store.time_key(clock, time) NOT IN (FROM wrong_kv_keys) THEN time_bucket($every, time) END AS bucket,
        tokens, hit_tokens
    FROM kv_reads
    WHERE tokens IS NOT NULL AND hit_tokens IS NOT NULL AND clock > $from_clock AND clock <= $to_clock
)
GROUP BY bucket
ORDER BY bucket;
