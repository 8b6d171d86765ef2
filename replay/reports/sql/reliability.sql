-- `hardware_failures`, `link_downs` and `losses` come from the incidents: see model_sets.py.

-- The interval is Byar's approximation to the exact one of a Poisson count. Its lower end is poor
-- for up to four, so those come from the chi-squared table.
CREATE TEMP TABLE reliability_mttf AS
WITH counts AS (
    SELECT
        count(*) AS failures,
        CASE WHEN failures <= 4 THEN [NULL, 0.0253, 0.2422, 0.6187, 1.0899][failures + 1]
            ELSE failures * pow(1 - 1 / (9 * failures) - 1.96 / (3 * sqrt(failures)), 3) END AS low,
        (failures + 1) * pow(1 - 1 / (9 * (failures + 1)) + 1.96 / (3 * sqrt(failures + 1)), 3) AS high,
        nullif($ends - $starts, 0) / 3.6e9 AS hours
    FROM hardware_failures
)
SELECT
    failures, nodes, nodes_from, node_days, 1000 * failures / node_days AS per_1000_node_days,
    1000 * coalesce(low, 0) / node_days AS rate_low, 1000 * high / node_days AS rate_high,
    node_days / nullif(failures, 0) AS node_mttf_days, hours / nullif(failures, 0) AS mttf_hours,
    hours / high AS mttf_low_hours, hours / low AS mttf_high_hours
FROM counts, exposure;

CREATE TEMP TABLE reliability_repair AS
SELECT
    count(repair_micros) AS repaired, count(*) FILTER (is_open) AS still_open,
    avg(repair_micros) / 8.64e10 AS mean_days, avg(repair_micros) / 3.6e9 AS mean_hours,
    median(repair_micros) / 3.6e9 AS median_hours, quantile_cont(repair_micros, 0.95) / 3.6e9 AS p95_hours
FROM (
    SELECT
        is_open,
        CASE WHEN NOT is_open AND to_time >= from_time THEN epoch_us(to_time) - epoch_us(from_time) END
            AS repair_micros
    FROM failure_spans WHERE from_clock > $from_clock
);

CREATE TEMP TABLE reliability_causes AS
SELECT
    kind, code, count(*) AS failures, failures / sum(failures) OVER () AS share,
    avg(repair_micros) / 3.6e9 AS mean_repair_hours
FROM hardware_failures GROUP BY kind, code ORDER BY failures DESC, kind, code;

-- `chance` is that of so many failures at one node, were all nodes alike.
CREATE TEMP TABLE reliability_lemons AS
WITH by_node AS (
    SELECT host AS node, count(*) AS failures FROM hardware_failures WHERE host IS NOT NULL GROUP BY host
), judged AS (
    SELECT *, sum(failures) OVER () / greatest(nodes, count(*) OVER ()) AS expected FROM by_node, exposure
)
SELECT
    node, failures, expected,
    least(list_sum([exp(n * ln(expected) - expected - lgamma(n + 1)) FOR n IN range(failures, failures + 200)]), 1)
        AS chance,
    chance * nodes < 0.05 AS is_lemon
FROM judged WHERE failures >= 3 AND failures > expected
ORDER BY failures DESC, node;

CREATE TEMP TABLE reliability_flapping_links AS
SELECT
    link, sum(downs)::BIGINT AS downs, max(lately)::BIGINT AS most_in_12_hours,
    sum(to_time - from_time) FILTER (to_time >= from_time) / 1e6 AS seconds_down
FROM (
    SELECT *, sum(downs) OVER (PARTITION BY link ORDER BY from_time RANGE $flap_micros PRECEDING) AS lately
    FROM link_downs
)
GROUP BY link HAVING most_in_12_hours >= $flap_downs
ORDER BY downs DESC, link;

CREATE TEMP TABLE attempts AS
WITH clipped AS (
    SELECT
        job, attempt, from_clock, to_clock,
        store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
        store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
    FROM (SELECT * $believed FROM job_attempts)
    WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true)
), sized AS (
    SELECT a.job, a.attempt, sum(c.gpu_milli * (c.ends - c.starts)::HUGEINT) / 1000 AS gpu_micros
    FROM clipped AS a JOIN timed_claims AS c ON c.job = a.job AND c.from_clock >= a.from_clock
        AND coalesce(c.from_clock <= a.to_clock, true)
    GROUP BY ALL
)
SELECT
    a.job, a.ends - a.starts AS micros, gpu_micros,
    least(
        micros, coalesce(l.wasted, 0) + CASE WHEN a.attempt > 1 THEN $assumed_restart_seconds * 1000000 ELSE 0 END
    ) AS unproductive
FROM clipped AS a
LEFT JOIN (SELECT job, attempt, sum(wasted) AS wasted FROM losses GROUP BY ALL) AS l
    ON l.job = a.job AND l.attempt = a.attempt
LEFT JOIN sized ON sized.job = a.job AND sized.attempt = a.attempt
WHERE a.starts < a.ends;

CREATE TEMP TABLE runs AS
SELECT
    job, count(*) AS attempts, coalesce(any_value(failures), 0) AS failed,
    sum(micros - unproductive) / 3.6e9 AS productive_hours,
    sum(unproductive) / 3.6e9 AS unproductive_hours,
    coalesce(any_value(queued), 0) / 3.6e9 AS queued_hours,
    productive_hours / (productive_hours + unproductive_hours + queued_hours) AS ettr,
    coalesce(any_value(cost), 0) AS gpu_hours_lost, sum(gpu_micros) / 3.6e9 AS gpu_hours,
    CASE WHEN job IN (
        SELECT job FROM job_events WHERE type = 'job.saved' AND effective AND clock <= $to_clock
    ) THEN 'recorded' ELSE 'assumed' END AS saves
FROM attempts
LEFT JOIN (SELECT job, sum(ends - starts) AS queued FROM wait_spans WHERE starts < ends GROUP BY job) USING (job)
LEFT JOIN (SELECT job, count(*) AS failures, sum(gpu_hours) AS cost FROM losses GROUP BY job) USING (job)
GROUP BY job;

CREATE TEMP TABLE reliability_work_lost AS
SELECT
    count(*) AS jobs, (SELECT count(*) FROM losses) AS failed_attempts,
    CASE WHEN count(*) > 0 THEN (SELECT coalesce(sum(gpu_hours), 0) FROM losses) END AS gpu_hours_lost,
    (SELECT coalesce(sum(gpu_hours), 0) FROM losses) / nullif(sum(gpu_hours), 0) AS share,
    sum(ettr * gpu_hours) / nullif(sum(gpu_hours), 0) AS ettr
FROM runs;

CREATE TEMP TABLE reliability_lost_by_verdict AS
SELECT verdict, count(*) AS failed_attempts, sum(gpu_hours) AS gpu_hours_lost,
    gpu_hours_lost / nullif(sum(gpu_hours_lost) OVER (), 0) AS share
FROM losses GROUP BY verdict ORDER BY gpu_hours_lost DESC, verdict;

CREATE TEMP TABLE reliability_lost_by_cause AS
SELECT cause, count(*) AS failed_attempts, sum(gpu_hours) AS gpu_hours_lost,
    gpu_hours_lost / nullif(sum(gpu_hours_lost) OVER (), 0) AS share
FROM losses GROUP BY cause ORDER BY gpu_hours_lost DESC, cause;

CREATE TEMP TABLE reliability_lost_by_tenant AS
SELECT tenant, count(*) AS failed_attempts, sum(gpu_hours) AS gpu_hours_lost,
    gpu_hours_lost / nullif(sum(gpu_hours_lost) OVER (), 0) AS share
FROM losses GROUP BY tenant ORDER BY gpu_hours_lost DESC, tenant;

CREATE TEMP TABLE reliability_ettr AS
SELECT * FROM runs ORDER BY gpu_hours_lost DESC NULLS LAST, gpu_hours DESC NULLS LAST, job;

CREATE TEMP TABLE reliability_timing AS
SELECT * FROM capacity_timing WHERE what <> 'cordons'
UNION ALL BY NAME
SELECT
    'losses of work' AS what, count(*) AS spans, count(*) FILTER (has_wrong_time) AS untimed,
    untimed AS disbelieved
FROM losses
ORDER BY what;
