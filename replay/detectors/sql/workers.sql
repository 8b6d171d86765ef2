-- Each worker that reports step_ms, for each attempt of its job: its usual step and its noise, as
-- logarithms. A sample's job is its attr `job`, else the job that held its resource or its host.
WITH samples AS MATERIALIZED (
    SELECT
        coalesce(a.resource, m.resource) AS resource, m.id, m.clock, ln(m.value) AS level,
        m.attrs['job'] AS job, coalesce(m.attrs['stage'], m.attrs['pp_rank']) AS stage
    FROM metric_events AS m
    LEFT JOIN aliases AS a ON a.alias = m.resource
        AND a.from_clock <= m.clock AND coalesce(a.to_clock, store.never()) > m.clock
    WHERE m.effective AND m.name = 'step_ms' AND m.value > 0 AND isfinite(m.value)
), hosts AS MATERIALIZED (
    SELECT resource, host FROM resource_hosts WHERE resource IN (SELECT resource FROM samples)
), claims AS MATERIALIZED (
    SELECT resource, coalesce(job, allocation) AS job, from_clock, coalesce(to_clock, store.never()) AS to_clock
    FROM resolved_allocation_history
    WHERE resource IN (SELECT resource FROM samples UNION SELECT host FROM hosts)
), owned AS (
    SELECT s.* REPLACE (
        coalesce(
            s.job, CASE WHEN own.to_clock > s.clock THEN own.job END,
            CASE WHEN whole.to_clock > s.clock THEN whole.job END
        ) AS job
    )
    FROM samples AS s
    LEFT JOIN hosts AS h USING (resource)
    ASOF LEFT JOIN claims AS own ON own.resource = s.resource AND s.clock >= own.from_clock
    ASOF LEFT JOIN claims AS whole ON whole.resource = h.host AND s.clock >= whole.from_clock
)
SELECT
    o.job, a.attempt, o.stage, o.resource, count(*) AS samples, median(level) AS level,
    stddev_samp(level) AS noise, [arg_min(id, clock), arg_max(id, clock)] AS events,
    min(clock) AS clock, max(clock) AS last_clock,
    max(a.to_clock) FILTER (a.to_clock > clock) AS to_clock
FROM owned AS o
ASOF LEFT JOIN job_attempts AS a ON a.job = o.job AND o.clock >= a.from_clock
GROUP BY o.job, a.attempt, o.stage, o.resource
ORDER BY o.job, a.attempt, o.stage, o.resource
