-- A failure is a fatal fault. It counts in the window in which it began.
CREATE TABLE begun AS
SELECT
    f.*, coalesce(h.host, f.resource) AS host, coalesce(h.is_machine, true) AS is_machine,
    CASE WHEN NOT is_open AND to_time >= from_time THEN epoch_us(to_time) - epoch_us(from_time) END
        AS repair_micros
FROM failure_spans AS f LEFT JOIN hosts AS h USING (resource)
WHERE from_clock > $from_clock;

-- Where no node is declared, only those that failed are known, and the rate comes out too high.
CREATE TABLE exposure AS
WITH declared AS (
    SELECT count(*) AS nodes, sum(micros) AS micros
    FROM (
        SELECT resource, max(micros) AS micros
        FROM (
            SELECT resource, sum(greatest(ends - starts, 0)) AS micros FROM declarations
            WHERE kind = 'node' GROUP BY resource, written
        )
        GROUP BY resource
    )
), counted AS (
    SELECT *, coalesce($assumed_nodes, CASE WHEN nodes = 0 THEN (SELECT count(DISTINCT host) FROM begun) END)
        AS assumed
    FROM declared
)
SELECT
    coalesce(assumed, nodes) AS nodes,
    nullif(coalesce(assumed::HUGEINT * ($ends - $starts), micros), 0) / 8.64e10 AS node_days,
    CASE WHEN $assumed_nodes IS NOT NULL THEN 'assumed' WHEN assumed IS NULL THEN 'declared'
        ELSE 'only the nodes that failed' END AS nodes_from
FROM counted;

-- The interval is Byar's approximation to the exact one of a Poisson count. Its lower end is poor
-- for up to four, so those come from the chi-squared table.
CREATE VIEW reliability_mttf AS
WITH counts AS (
    SELECT
        count(*) AS failures,
        CASE WHEN failures <= 4 THEN [NULL, 0.0253, 0.2422, 0.6187, 1.0899][failures + 1]
            ELSE failures * pow(1 - 1 / (9 * failures) - 1.96 / (3 * sqrt(failures)), 3) END AS low,
        (failures + 1) * pow(1 - 1 / (9 * (failures + 1)) + 1.96 / (3 * sqrt(failures + 1)), 3) AS high,
        nullif($ends - $starts, 0) / 3.6e9 AS hours
    FROM begun
)
SELECT
    failures, nodes, nodes_from, node_days, 1000 * failures / node_days AS per_1000_node_days,
    1000 * coalesce(low, 0) / node_days AS rate_low, 1000 * high / node_days AS rate_high,
    node_days / nullif(failures, 0) AS node_mttf_days, hours / nullif(failures, 0) AS mttf_hours,
    hours / high AS mttf_low_hours, hours / low AS mttf_high_hours
FROM counts, exposure;

CREATE VIEW reliability_repair AS
SELECT
    count(repair_micros) AS repaired, count(*) FILTER (is_open) AS still_open,
    avg(repair_micros) / 8.64e10 AS mean_days, avg(repair_micros) / 3.6e9 AS mean_hours,
    median(repair_micros) / 3.6e9 AS median_hours, quantile_cont(repair_micros, 0.95) / 3.6e9 AS p95_hours
FROM begun;

CREATE VIEW reliability_causes AS
SELECT
    kind, code, count(*) AS failures, failures / sum(failures) OVER () AS share,
    avg(repair_micros) / 3.6e9 AS mean_repair_hours
FROM begun GROUP BY kind, code ORDER BY failures DESC, kind, code;

-- `chance` is that of so many failures at one node, were all nodes alike.
CREATE VIEW reliability_lemons AS
WITH by_node AS (
    SELECT host AS node, count(*) AS failures FROM begun WHERE is_machine GROUP BY host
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

CREATE VIEW reliability_flapping_links AS
WITH downs AS (
    SELECT resource, from_time, to_time, from_clock
    FROM resolved_fault_history
    WHERE severity IN ('degraded', 'fatal') AND from_clock <= $to_clock
        AND resource IN (SELECT resource FROM resource_history WHERE kind IN ('link', 'nic', 'port'))
    QUALIFY from_clock > $from_clock AND from_clock > coalesce(max(coalesce(to_clock, 9223372036854775807))
        OVER (PARTITION BY resource ORDER BY from_clock ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0)
)
SELECT
    resource AS link, count(*) AS downs, max(lately) AS most_in_12_hours,
    sum(epoch(to_time - from_time)) FILTER (to_time >= from_time) AS seconds_down
FROM (
    SELECT *, count(*) OVER (
        PARTITION BY resource ORDER BY from_time RANGE INTERVAL 12 HOURS PRECEDING
    ) AS lately FROM downs
)
GROUP BY resource HAVING most_in_12_hours >= 3
ORDER BY downs DESC, link;

-- A failed attempt redoes what it did since its last whole save.
CREATE TABLE attempts AS
WITH clipped AS (
    SELECT job, attempt, from_clock, to_clock, to_reason, $clipped
    FROM job_attempts WHERE $in_window
), whole AS (
    SELECT job, max(clock) AS clock, max(epoch_us(time)) AS moment
    FROM job_events
    WHERE type = 'job.saved' AND effective AND clock <= $to_clock
    GROUP BY job, save, step
    HAVING count(DISTINCT rank) >= max(ranks) AND NOT list_has_any(list(id), $torn_saves)
), sized AS (
    SELECT a.job, a.attempt, sum(c.gpu_milli * (c.ends - c.starts)::HUGEINT) / 1000 AS gpu_micros
    FROM clipped AS a JOIN timed_claims AS c ON c.job = a.job AND c.from_clock >= a.from_clock
        AND coalesce(c.from_clock <= a.to_clock, true)
    GROUP BY ALL
)
SELECT
    a.job, a.ends - a.starts AS micros, gpu_micros,
    NOT is_open AND regexp_matches(coalesce(to_reason, ''), $bad_ending) AS has_failed,
    savers.job IS NOT NULL AS has_saves,
    CASE WHEN NOT has_failed THEN 0
        WHEN has_saves THEN greatest(a.ends - greatest(a.starts, w.moment), 0)
        ELSE least(micros, $assumed_save_seconds * 500000) END AS redone,
    least(micros - redone, CASE WHEN a.attempt > 1 THEN $assumed_restart_seconds * 1000000 ELSE 0 END)
        AS restarting
FROM clipped AS a
ASOF LEFT JOIN whole AS w ON w.job = a.job AND a.to_clock >= w.clock
LEFT JOIN (
    SELECT DISTINCT job FROM job_events WHERE type = 'job.saved' AND effective AND clock <= $to_clock
) AS savers ON savers.job = a.job
LEFT JOIN sized ON sized.job = a.job AND sized.attempt = a.attempt
WHERE a.starts < a.ends;

CREATE TABLE runs AS
SELECT
    job, count(*) AS attempts, count(*) FILTER (has_failed) AS failed,
    sum(micros - redone - restarting) / 3.6e9 AS productive_hours,
    sum(redone + restarting) / 3.6e9 AS unproductive_hours,
    coalesce(any_value(queued), 0) / 3.6e9 AS queued_hours,
    productive_hours / (productive_hours + unproductive_hours + queued_hours) AS ettr,
    sum(gpu_micros * (redone + restarting) / micros) / 3.6e9 AS gpu_hours_lost,
    sum(gpu_micros) / 3.6e9 AS gpu_hours,
    CASE WHEN bool_or(has_saves) THEN 'recorded' ELSE 'assumed' END AS saves
FROM attempts
LEFT JOIN (SELECT job, sum(ends - starts) AS queued FROM wait_spans WHERE starts < ends GROUP BY job) USING (job)
GROUP BY job;

CREATE VIEW reliability_work_lost AS
SELECT
    count(*) AS jobs, coalesce(sum(failed), 0)::BIGINT AS failed_attempts,
    sum(gpu_hours_lost) AS gpu_hours_lost, sum(gpu_hours_lost) / nullif(sum(gpu_hours), 0) AS share,
    sum(ettr * gpu_hours) / nullif(sum(gpu_hours), 0) AS ettr
FROM runs;

CREATE VIEW reliability_ettr AS
SELECT * FROM runs ORDER BY gpu_hours_lost DESC NULLS LAST, gpu_hours DESC NULLS LAST, job;

CREATE VIEW reliability_timing AS
SELECT * FROM capacity_timing WHERE what <> 'cordons' ORDER BY what;
