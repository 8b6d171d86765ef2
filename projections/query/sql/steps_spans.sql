-- The spans that touch the window, and the shape of the cluster. Times are microseconds.

CREATE TEMP TABLE period AS
FROM store.period;

-- The times that are not believed: the rows of `wrong_times`, in its two parts.
CREATE TEMP TABLE wrong_keys AS
SELECT store.time_key(clock, time) FROM store.wrong_cluster_times;

CREATE TEMP TABLE wrong_kv_keys AS
SELECT store.time_key(clock, time) FROM store.wrong_kv_times;

-- Claims, clipped to the window. A null start or end is a time that is missing or not believed.
CREATE TEMP TABLE claim_spans AS
SELECT
    allocation, coalesce(job, allocation) AS job, tenant, resource, gpu_milli, cpu_milli, bytes,
    from_clock, to_clock, from_time, to_time, from_event, to_event, has_wrong_time,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
    store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
FROM (SELECT * $believed FROM resolved_allocation_history)
WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);

CREATE TEMP TABLE timed_claims AS
SELECT * FROM claim_spans WHERE starts < ends;

-- An inventory often has no time. It then holds from the resource's last change that had one.
CREATE TEMP TABLE declarations AS
SELECT
    resource, kind, gpu_milli, cpu_milli, bytes, from_event, from_clock, to_clock,
    coalesce(to_clock > $to_clock, true) AS is_open,
    greatest(max(epoch_us(from_time)) OVER so_far, $starts) AS starts,
    CASE WHEN coalesce(to_clock > $to_clock, true) THEN $ends
        ELSE least(coalesce(epoch_us(coalesce(to_time, max(from_time) OVER so_far)), $starts), $ends)
    END AS ends
FROM (SELECT * $believed FROM resolved_resource_history)
WHERE kind <> 'link' AND from_clock <= $to_clock
WINDOW so_far AS (PARTITION BY resource ORDER BY from_clock);

-- Whatever is no part of a machine stands for itself.
CREATE TEMP TABLE hosts AS
SELECT resource, kind, coalesce(host, resource) AS host, host IS NOT NULL AS is_machine
FROM resource_hosts;

-- Each resource with itself and all that it fails with, while it does.
CREATE TEMP TABLE failure_domains AS
SELECT resource, resource AS above, $starts AS starts, $ends AS ends FROM hosts
UNION ALL
SELECT
    resource, above, greatest(epoch_us(from_time), $starts),
    CASE WHEN coalesce(to_clock > $to_clock, true) THEN $ends
        ELSE least(coalesce(epoch_us(coalesce(to_time, from_time)), $starts), $ends) END
FROM (SELECT * $believed FROM fails_with)
WHERE from_clock <= $to_clock;

CREATE TEMP TABLE failure_spans AS
SELECT
    fault, resource, kind, code, from_clock, to_clock, from_time, to_time, from_event, to_event,
    has_wrong_time,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
    store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
FROM (
    SELECT f.* REPLACE (
        coalesce(m.from_clock, f.from_clock) AS from_clock, coalesce(m.to_clock, f.to_clock) AS to_clock,
        coalesce(make_timestamp(m.from_time), f.from_time) AS from_time,
        coalesce(make_timestamp(m.to_time), f.to_time) AS to_time
    )
    FROM (SELECT * $believed FROM failures) AS f LEFT JOIN mended AS m USING (from_event)
)
WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);

CREATE TEMP TABLE cordon_spans AS
SELECT
    resource, from_time, to_time, from_event, to_event, has_wrong_time,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
    store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
FROM (SELECT * $believed FROM cordons)
WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);

-- A resource is out of service under a fatal fault or a cordon, and while the fabric has lost it.
CREATE TEMP TABLE outage_spans AS
SELECT resource, starts, ends FROM failure_spans WHERE starts < ends
UNION ALL
SELECT resource, starts, ends FROM cordon_spans WHERE starts < ends
UNION ALL
SELECT resource, greatest(from_time, $starts), CASE WHEN is_open THEN $ends ELSE least(to_time, $ends) END
FROM isolations
WHERE from_time IS NOT NULL AND (is_open OR to_time IS NOT NULL);

CREATE TEMP TABLE wait_spans AS
SELECT
    allocation, coalesce(job, allocation) AS job, tenant, outcome, from_time, to_time, from_event, to_event,
    has_wrong_time,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
    store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
FROM (SELECT * $believed FROM queue_waits)
WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);

-- Where no node is declared, only those that failed are known, and the rate comes out too high.
CREATE TEMP TABLE exposure AS
WITH declared AS (
    SELECT count(DISTINCT resource) AS nodes, sum(greatest(ends - starts, 0)) AS micros
    FROM declarations WHERE kind = 'node'
), counted AS (
    SELECT *, coalesce($assumed_nodes, CASE WHEN nodes = 0 THEN (SELECT count(DISTINCT host) FROM hardware_failures) END)
        AS assumed
    FROM declared
)
SELECT
    coalesce(assumed, nodes) AS nodes,
    nullif(coalesce(assumed::HUGEINT * ($ends - $starts), micros), 0) / 8.64e10 AS node_days,
    CASE WHEN $assumed_nodes IS NOT NULL THEN 'assumed' WHEN assumed IS NULL THEN 'declared'
        ELSE 'only the nodes that failed' END AS nodes_from
FROM counted;
