-- Every GPU-hour in exactly one state. Changes are summed into levels for each GPU, then for each
-- host, then for the cluster. At each step, claims that name no finer place take what is idle.

-- A GPU with no declared capacity counts only as one of those that its node declares.
CREATE TEMP TABLE declared_capacity AS
SELECT d.resource, h.host, coalesce(d.gpu_milli, 1000) AS gpu_milli, d.starts, d.ends
FROM declarations AS d
JOIN hosts AS h ON h.resource = d.resource
LEFT JOIN (
    SELECT resource, min(starts) AS starts FROM declarations WHERE gpu_milli > 0 GROUP BY resource
) AS own ON own.resource = h.host
WHERE d.starts < d.ends
    AND (d.gpu_milli > 0 OR (d.gpu_milli IS NULL AND d.kind = 'gpu' AND own.starts < d.ends));

-- Under --assume-gpus, the hosts that were ever out of service are taken out of the assumed total,
-- each with the most GPUs that it is known to have.
CREATE TEMP TABLE assumed_capacity AS
WITH hit AS (
    SELECT DISTINCT h.resource, h.kind, h.host
    FROM outage_spans AS o JOIN failure_domains AS b ON b.above = o.resource
    JOIN hosts AS h ON h.resource = b.resource
    WHERE h.is_machine AND $assumed_gpus > 0 AND NOT EXISTS (SELECT 1 FROM declared_capacity)
), sized AS (
    SELECT host, gpu_milli FROM host_sizes WHERE gpu_milli > 0 AND host IN (SELECT host FROM hit)
)
SELECT host AS resource, host, gpu_milli, $starts AS starts, $ends AS ends FROM sized
UNION ALL
SELECT resource, host, 1000, $starts, $ends FROM hit SEMI JOIN sized USING (host)
WHERE kind = 'gpu' AND resource <> host;

CREATE TEMP TABLE gpu_capacity AS
SELECT * FROM declared_capacity UNION ALL SELECT * FROM assumed_capacity;

CREATE TEMP TABLE units AS
SELECT resource, host FROM gpu_capacity UNION SELECT host, host FROM gpu_capacity;

-- A claim on a rack, like one with no resource, does not say which GPUs it has.
CREATE TEMP TABLE placed_claims AS
SELECT
    c.allocation, c.from_event, c.gpu_milli, c.cpu_milli, c.starts, c.ends,
    coalesce(u.resource, h.host) AS resource, coalesce(u.host, h.host) AS host,
    CASE
        WHEN u.resource IS NOT NULL OR h.host IS NOT NULL THEN 'placed'
        WHEN c.resource IS NULL OR $assumed_gpus > 0 AND NOT EXISTS (SELECT 1 FROM declared_capacity)
            OR c.resource IN (SELECT above FROM failure_domains SEMI JOIN units USING (resource))
            THEN 'unplaced'
        ELSE 'undeclared'
    END AS placement
FROM timed_claims AS c
LEFT JOIN (SELECT resource, min(host) AS host FROM units GROUP BY resource) AS u
    ON u.resource = c.resource
LEFT JOIN (SELECT resource, host FROM hosts WHERE host IN (SELECT host FROM units)) AS h
    ON h.resource = c.resource
WHERE c.gpu_milli > 0 OR c.cpu_milli > 0;

-- A host's agent is a source that has its name, or that declared parts of this host alone. It is
-- silent from a heartbeat to its next sign of life, if that is five usual pauses and a minute later.
CREATE TEMP TABLE silences AS
WITH beats AS (
    -- A heartbeat whose time is not believed is still a sign of life.
    SELECT
        source, epoch, seq, type, epoch_us(time) AS moment, is_wrong,
        lead(is_wrong, 1, false) OVER (PARTITION BY source ORDER BY clock) AS is_next_wrong
    FROM (SELECT *, store.time_key(clock, time) IN (FROM wrong_keys) AS is_wrong FROM control_events)
    WHERE type IN ('source.heartbeat', 'source.closed') AND effective AND NOT inferred
        AND time IS NOT NULL AND clock <= $to_clock
), pauses AS (
    SELECT
        source, type, is_next_wrong, moment AS starts,
        lead(moment) OVER (PARTITION BY source ORDER BY moment, epoch, seq) AS next_beat
    FROM beats
    WHERE NOT is_wrong
), usual AS (
    SELECT source, quantile_disc(next_beat - starts, 0.5) AS pause
    FROM pauses
    WHERE type = 'source.heartbeat' AND next_beat > starts
    GROUP BY source
    HAVING count(*) >= 2
), agents AS (
    SELECT u.source, h.host FROM usual AS u JOIN hosts AS h ON h.resource = u.source
    UNION
    SELECT a.alias, h.host
    FROM aliases_at($to_clock) AS a JOIN hosts AS h ON h.resource = a.resource
    UNION
    SELECT regexp_replace(d.from_event, '/[0-9]+#[0-9]+$', '') AS source, min(h.host)
    FROM declarations AS d JOIN hosts AS h ON h.resource = d.resource
    WHERE h.is_machine
    GROUP BY source
    HAVING min(h.host) = max(h.host)
)
SELECT a.host, greatest(p.starts, $starts) AS starts, least(p.next_beat, $ends) AS ends
FROM pauses AS p
JOIN usual AS u ON u.source = p.source
JOIN agents AS a ON a.source = p.source
WHERE p.type = 'source.heartbeat' AND NOT p.is_next_wrong
    AND coalesce(p.next_beat, $ends) - p.starts > greatest(5 * u.pause, 60000000);

CREATE TEMP TABLE unit_levels AS
WITH terms AS (
    SELECT resource, host, starts, ends, gpu_milli AS capacity FROM gpu_capacity
    UNION ALL BY NAME
    SELECT resource, host, starts, ends, gpu_milli AS held, cpu_milli AS cpu_held
    FROM placed_claims
    WHERE placement = 'placed'
    UNION ALL BY NAME
    SELECT u.resource, u.host, d.starts, d.ends, d.cpu_milli AS cpu, 1 AS cpu_names
    FROM units AS u
    JOIN declarations AS d ON d.resource = u.resource AND u.resource = u.host
    WHERE d.cpu_milli IS NOT NULL
    UNION ALL BY NAME
    SELECT
        u.resource, u.host, greatest(b.starts, o.starts) AS starts, least(b.ends, o.ends) AS ends,
        1 AS outages
    FROM outage_spans AS o
    JOIN failure_domains AS b ON b.above = o.resource
    JOIN units AS u ON u.resource = b.resource
    UNION ALL BY NAME
    SELECT u.resource, u.host, s.starts, s.ends, 1 AS silent
    FROM units AS u JOIN silences AS s ON s.host = u.host
), changes AS (
    SELECT
        resource, host, moment,
        sum(sign * coalesce(capacity, 0)) AS capacity,
        sum(sign * coalesce(cpu, 0)) AS cpu, sum(sign * coalesce(cpu_names, 0)) AS cpu_names,
        sum(sign * coalesce(held, 0)) AS held, sum(sign * coalesce(cpu_held, 0)) AS cpu_held,
        sum(sign * coalesce(outages, 0)) AS outages, sum(sign * coalesce(silent, 0)) AS silent
    FROM (
        SELECT *, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign
        FROM terms
        WHERE starts < ends
    )
    GROUP BY resource, host, moment
)
SELECT
    resource, host, moment, lead(moment) OVER so_far AS next_moment,
    sum(capacity) OVER so_far AS capacity,
    sum(cpu) OVER so_far // nullif(sum(cpu_names) OVER so_far, 0) AS cpu,
    sum(held) OVER so_far AS held, sum(cpu_held) OVER so_far AS cpu_held,
    sum(outages) OVER so_far > 0 AS is_out, sum(silent) OVER so_far > 0 AS is_silent
FROM changes
WINDOW so_far AS (PARTITION BY resource, host ORDER BY moment ROWS UNBOUNDED PRECEDING);

CREATE TEMP TABLE host_levels AS
WITH terms AS (
    SELECT
        host, moment AS starts, next_moment AS ends, cpu_held,
        CASE WHEN resource = host THEN {
            own: capacity, counted: held, outages: is_out::INTEGER, silent: is_silent::INTEGER,
            cpu: cpu, has_cpu: (cpu IS NOT NULL)::INTEGER
        } END AS whole,
        CASE WHEN resource <> host THEN {
            parts: capacity, used: least(held, capacity),
            -- While a GPU has no capacity on record, a claim on it is one on its host.
            counted: CASE WHEN capacity = 0 THEN held END,
            used_out: CASE WHEN is_out THEN least(held, capacity) END,
            idle_out: CASE WHEN is_out THEN capacity - least(held, capacity) END,
            idle_silent: CASE WHEN is_silent AND NOT is_out THEN capacity - least(held, capacity) END
        } END AS part
    FROM unit_levels
    WHERE next_moment IS NOT NULL
), changes AS (
    SELECT
        host, moment, sum(sign * cpu_held) AS cpu_held,
        sum(sign * whole.own) AS own, sum(sign * coalesce(whole.counted, part.counted)) AS counted,
        sum(sign * whole.outages) AS outages, sum(sign * whole.silent) AS silent,
        sum(sign * whole.cpu) AS cpu, sum(sign * whole.has_cpu) AS has_cpu,
        sum(sign * part.parts) AS parts, sum(sign * part.used) AS used,
        sum(sign * part.used_out) AS used_out, sum(sign * part.idle_out) AS idle_out,
        sum(sign * part.idle_silent) AS idle_silent
    FROM (SELECT *, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign FROM terms)
    GROUP BY host, moment
), levels AS (
    SELECT
        host, moment, lead(moment) OVER so_far AS next_moment,
        coalesce(sum(COLUMNS(* EXCLUDE (host, moment))) OVER so_far, 0) AS '\0'
    FROM changes
    WINDOW so_far AS (PARTITION BY host ORDER BY moment ROWS UNBOUNDED PRECEDING)
), joined AS (
    -- A node's own count and its GPUs describe the same hardware, so the larger stands.
    SELECT
        host, moment, next_moment, counted, used, used_out, greatest(own, parts) AS capacity,
        CASE WHEN has_cpu > 0 THEN cpu - cpu_held END AS idle_cpu,
        idle_out + CASE WHEN outages > 0 THEN greatest(own - parts, 0) ELSE 0 END AS spare_out,
        idle_silent + CASE WHEN silent > 0 AND outages = 0 THEN greatest(own - parts, 0) ELSE 0 END
            AS spare_silent
    FROM levels
    WHERE next_moment IS NOT NULL
), left_over AS (
    SELECT *, greatest(capacity - used - counted, 0) AS unheld FROM joined
)
-- Claims by count take healthy GPUs first, then unknown ones, then those out of service.
SELECT
    host, moment, next_moment, capacity, idle_cpu,
    least(unheld, spare_out) AS out_of_service,
    least(greatest(unheld - spare_out, 0), spare_silent) AS unknown,
    greatest(unheld - spare_out - spare_silent, 0) AS idle,
    used_out + spare_out - least(unheld, spare_out) AS held_out
FROM left_over;

CREATE TEMP TABLE cluster_levels AS
WITH terms AS (
    SELECT moment AS starts, next_moment AS ends, capacity, idle, unknown, out_of_service, held_out
    FROM host_levels
    UNION ALL BY NAME
    SELECT starts, ends, gpu_milli AS unplaced FROM placed_claims WHERE placement = 'unplaced'
    UNION ALL BY NAME
    SELECT $starts AS starts, $ends AS ends, $assumed_gpus * 1000 - taken AS capacity, capacity AS idle
    FROM (SELECT coalesce(sum(gpu_milli), 0) AS taken FROM assumed_capacity WHERE resource = host)
    WHERE $assumed_gpus > 0 AND NOT EXISTS (SELECT 1 FROM declared_capacity)
), changes AS (
    SELECT moment, sum(sign * COLUMNS(* EXCLUDE (starts, ends, moment, sign))) AS '\0'
    FROM (SELECT *, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign FROM terms)
    GROUP BY moment
), levels AS (
    SELECT
        moment, (lead(moment) OVER so_far - moment)::HUGEINT AS micros,
        coalesce(sum(COLUMNS(* EXCLUDE (moment))) OVER so_far, 0) AS '\0'
    FROM changes
    WINDOW so_far AS (ORDER BY moment ROWS UNBOUNDED PRECEDING)
), left_over AS (
    SELECT *, greatest(idle + unknown + out_of_service - unplaced, 0) AS unheld FROM levels
)
SELECT
    moment, micros, capacity, capacity - unheld AS allocated,
    least(unheld, out_of_service) AS is_out,
    least(greatest(unheld - out_of_service, 0), unknown) AS is_unknown,
    greatest(unheld - out_of_service - unknown, 0) AS is_idle,
    held_out + out_of_service - least(unheld, out_of_service) AS allocated_out
FROM left_over
WHERE micros > 0;
