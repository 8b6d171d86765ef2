-- The spans that touch the window, and the shape of the cluster. Times are microseconds.

-- The times that are not believed: the rows of `wrong_times`, in its two parts.
CREATE TEMP TABLE wrong_keys AS
SELECT store.time_key(clock, time) FROM store.wrong_cluster_times;

CREATE TEMP TABLE wrong_kv_keys AS
SELECT store.time_key(clock, time) FROM store.wrong_kv_times;

CREATE TEMP TABLE period AS
SELECT epoch_us(min(time)) AS starts, epoch_us(max(time)) AS ends
FROM (
    SELECT time FROM store.period_events WHERE store.time_key(clock, time) NOT IN (FROM wrong_keys)
    UNION ALL
    SELECT unnest([earliest, latest]) FROM store.kv_period
);

CREATE TEMP TABLE edges AS
SELECT $starts AS opens, $ends AS closes;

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

CREATE TEMP TABLE declarations AS
SELECT
    resource, kind, gpu_milli, cpu_milli, bytes, from_event, from_clock, to_clock,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.declared_start(max(from_time) OVER so_far, $starts) AS starts,
    store.declared_end(to_clock, to_time, max(from_time) OVER so_far, $to_clock, $starts, $ends) AS ends
FROM (SELECT * $believed FROM resolved_resource_history)
WHERE kind <> 'link' AND from_clock <= $to_clock
WINDOW so_far AS (PARTITION BY resource ORDER BY from_clock);

-- Whatever is no part of a machine stands for itself.
CREATE TEMP TABLE hosts AS
SELECT resource, kind, coalesce(host, resource) AS host, host IS NOT NULL AS is_machine
FROM resource_hosts;

-- A fatal fault of an import may have been mended, though no event cleared it.
CREATE TEMP TABLE mended_failures AS
SELECT f.* REPLACE (
    coalesce(m.from_clock, f.from_clock) AS from_clock, coalesce(m.to_clock, f.to_clock) AS to_clock,
    coalesce(make_timestamp(m.from_time), f.from_time) AS from_time,
    coalesce(make_timestamp(m.to_time), f.to_time) AS to_time
)
FROM failures AS f LEFT JOIN mended AS m USING (from_event);

CREATE TEMP TABLE failure_spans AS
SELECT
    fault, resource, kind, code, from_clock, to_clock, from_time, to_time, from_event, to_event,
    has_wrong_time,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
    store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
FROM (SELECT * $believed FROM mended_failures)
WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);

CREATE TEMP TABLE cordon_spans AS
SELECT
    resource, from_time, to_time, from_event, to_event, has_wrong_time,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
    store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
FROM (SELECT * $believed FROM cordons)
WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);

CREATE TEMP TABLE wait_spans AS
SELECT
    allocation, coalesce(job, allocation) AS job, tenant, outcome, from_time, to_time, from_event, to_event,
    has_wrong_time,
    coalesce(to_clock > $to_clock, true) AS is_open,
    store.clipped_start(from_clock, from_time, $from_clock, $starts) AS starts,
    store.clipped_end(to_clock, to_time, $to_clock, $ends) AS ends
FROM (SELECT * $believed FROM queue_waits)
WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true);
