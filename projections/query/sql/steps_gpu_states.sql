-- Every GPU-hour in exactly one state. Changes are summed into levels for each GPU, then for each
-- host, then for the cluster. At each step, claims that name no finer place take what is idle.
--
-- DuckDB 1.0 works out a step of a stored macro anew each time that it is named. So from `gpu_spans`
-- to `cluster_levels` each step names the one before once, and windows stand in for joins.

-- All that bears on GPUs, clipped to the window: declarations, claims, outages, what each resource
-- fails with, and the window itself.
CREATE TEMP TABLE gpu_spans AS
WITH recorded AS (
    SELECT 'declared' AS what, resource, kind, gpu_milli, cpu_milli, from_clock, to_clock, from_time, to_time
    FROM resolved_resource_history WHERE kind <> 'link'
    UNION ALL BY NAME
    SELECT 'domain' AS what, resource, above, from_clock, to_clock, from_time, to_time FROM fails_with
    UNION ALL BY NAME
    SELECT
        'claim' AS what, allocation, coalesce(job, allocation) AS job, tenant, from_event, resource, gpu_milli,
        cpu_milli, from_clock, to_clock, from_time, to_time
    FROM resolved_allocation_history WHERE gpu_milli > 0 OR cpu_milli > 0
    -- A resource is out of service under a fatal fault or a cordon, and while the fabric has lost it.
    UNION ALL BY NAME
    SELECT 'outage' AS what, resource, from_clock, to_clock, from_time, to_time FROM mended_failures
    UNION ALL BY NAME
    SELECT 'outage' AS what, resource, from_clock, to_clock, from_time, to_time FROM cordons
    UNION ALL BY NAME
    SELECT
        'outage' AS what, resource, 0 AS from_clock, CASE WHEN NOT is_open THEN clock END AS to_clock,
        make_timestamp(from_time) AS from_time, make_timestamp(to_time) AS to_time
    FROM isolations WHERE isolations.from_time IS NOT NULL
    UNION ALL BY NAME
    SELECT 'window' AS what, 0 AS from_clock
), believed AS (
    SELECT * REPLACE (
        CASE WHEN store.time_key(from_clock, from_time) NOT IN (FROM wrong_keys) THEN from_time END AS from_time,
        CASE WHEN store.time_key(to_clock, to_time) NOT IN (FROM wrong_keys) THEN to_time END AS to_time
    )
    FROM recorded
    WHERE from_clock <= $to_clock AND (what IN ('declared', 'domain') OR coalesce(to_clock > $from_clock, true))
), clipped AS (
    SELECT
        * EXCLUDE (from_clock, to_clock, from_time, to_time, opens, closes, last_time),
        CASE WHEN what IN ('declared', 'domain') THEN store.declared_start(last_time, opens)
            ELSE store.clipped_start(from_clock, from_time, $from_clock, opens) END AS starts,
        CASE WHEN what IN ('declared', 'domain')
            THEN store.declared_end(to_clock, to_time, last_time, $to_clock, opens, closes)
            ELSE store.clipped_end(to_clock, to_time, $to_clock, closes) END AS ends
    FROM (
        SELECT *, max(from_time) OVER (PARTITION BY what, resource, above ORDER BY from_clock) AS last_time
        FROM believed
    )
    CROSS JOIN edges
)
SELECT
    s.*, h.host,
    -- A GPU with no declared capacity counts only as one of those that its node declares.
    CASE WHEN what = 'declared' AND h.host IS NOT NULL AND starts < ends AND coalesce(
        gpu_milli > 0,
        s.kind = 'gpu' AND ends > min(starts) FILTER (what = 'declared' AND s.resource = h.host AND gpu_milli > 0)
            OVER (PARTITION BY h.host)
    ) THEN coalesce(gpu_milli, 1000) END AS capacity
FROM clipped AS s LEFT JOIN hosts AS h ON h.resource = s.resource;

CREATE TEMP TABLE assumption AS
SELECT $assumed_gpus > 0 AND NOT EXISTS (FROM gpu_spans WHERE capacity > 0) AS applies;

-- Under --assume-gpus, the hosts that were ever out of service are taken out of the assumed total,
-- each with the most GPUs that it is known to have.
CREATE TEMP TABLE assumed_capacity AS
WITH failed AS (
    SELECT resource FROM gpu_spans WHERE what = 'outage' AND starts < ends AND (FROM assumption)
), hit AS (
    SELECT resource, kind, host FROM hosts
    WHERE is_machine AND resource IN (FROM failed UNION SELECT resource FROM gpu_spans WHERE above IN (FROM failed))
), sized AS (
    SELECT host, gpu_milli FROM host_sizes WHERE gpu_milli > 0 AND host IN (SELECT host FROM hit)
)
SELECT 'assumed' AS what, host AS resource, host, gpu_milli AS capacity, $starts AS starts, $ends AS ends FROM sized
UNION ALL
SELECT 'assumed', resource, host, 1000, $starts, $ends FROM hit SEMI JOIN sized USING (host)
WHERE kind = 'gpu' AND resource <> host;

-- The rest of the assumed total, which is idle but for claims.
CREATE TEMP TABLE assumed_rest AS
SELECT $starts AS starts, $ends AS ends, $assumed_gpus * 1000 - taken AS capacity, capacity AS idle
FROM (SELECT coalesce(sum(capacity), 0) AS taken FROM assumed_capacity WHERE resource = host)
WHERE (FROM assumption);

-- A *unit* is what has capacity, or a host of such. Each claim is placed on a unit if it can be, and each
-- outage on every unit that fails with it. A claim on a rack, like one with no resource, does not say
-- which GPUs it has.
CREATE TEMP TABLE gpu_terms AS
WITH marked AS (
    SELECT
        *, host IS NOT NULL AND count(capacity) OVER (PARTITION BY host) > 0 AS is_in_unit,
        is_in_unit AND (resource = host OR count(capacity) OVER (PARTITION BY resource) > 0) AS is_unit,
        $assumed_gpus > 0 AND count(capacity) FILTER (what = 'declared') OVER () = 0 AS is_assumed
    FROM (FROM gpu_spans UNION ALL BY NAME FROM assumed_capacity)
), spread AS (
    SELECT
        *, count(above) FILTER (is_unit) OVER same > 0 AS has_units,
        list({starts: starts, ends: ends}) FILTER (what = 'outage' AND starts < ends) OVER same AS outages
    FROM marked
    WINDOW same AS (PARTITION BY coalesce(above, resource))
)
SELECT
    CASE what WHEN 'domain' THEN 'outage' ELSE what END AS what, allocation, from_event, gpu_milli, cpu_milli,
    capacity, CASE WHEN is_unit THEN resource WHEN is_in_unit THEN host END AS resource,
    CASE WHEN is_in_unit THEN host END AS host,
    CASE WHEN what <> 'claim' THEN NULL WHEN is_in_unit THEN 'placed'
        WHEN resource IS NULL OR is_assumed OR has_units THEN 'unplaced' ELSE 'undeclared' END AS placement,
    greatest(starts, span.starts) AS starts, least(ends, span.ends) AS ends
FROM (
    SELECT * EXCLUDE (outages), unnest(CASE what WHEN 'domain' THEN outages ELSE [{starts: starts, ends: ends}] END) AS span
    FROM spread
    WHERE starts < ends AND (is_unit OR what IN ('claim', 'window'))
);

CREATE TEMP TABLE placed_claims AS
FROM gpu_terms WHERE what = 'claim';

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

CREATE TEMP TABLE silent_units AS
SELECT 'silent' AS what, u.resource, u.host, s.starts, s.ends
FROM (SELECT resource, host FROM gpu_terms WHERE capacity > 0 UNION SELECT host, host FROM gpu_terms) AS u
JOIN silences AS s ON s.host = u.host;

-- What is on no unit passes through with a null resource and host.
CREATE TEMP TABLE unit_levels AS
WITH terms AS (
    SELECT
        resource, host, starts, ends, capacity,
        CASE WHEN placement = 'placed' THEN gpu_milli END AS held,
        CASE WHEN placement = 'placed' THEN cpu_milli END AS cpu_held,
        CASE WHEN placement = 'unplaced' THEN gpu_milli END AS unplaced,
        CASE WHEN what = 'claim' THEN gpu_milli END AS claimed,
        CASE WHEN what = 'declared' AND resource = host THEN cpu_milli END AS cpu,
        (cpu IS NOT NULL)::INTEGER AS cpu_names,
        (what = 'outage')::INTEGER AS outages, (what = 'silent')::INTEGER AS silent
    FROM (FROM gpu_terms UNION ALL BY NAME FROM silent_units)
), changes AS (
    SELECT
        resource, host, moment,
        sum(sign * coalesce(capacity, 0)) AS capacity,
        sum(sign * coalesce(cpu, 0)) AS cpu, sum(sign * coalesce(cpu_names, 0)) AS cpu_names,
        sum(sign * coalesce(held, 0)) AS held, sum(sign * coalesce(cpu_held, 0)) AS cpu_held,
        sum(sign * coalesce(unplaced, 0)) AS unplaced, sum(sign * coalesce(claimed, 0)) AS claimed,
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
    sum(unplaced) OVER so_far AS unplaced, sum(claimed) OVER so_far AS claimed,
    sum(outages) OVER so_far > 0 AS is_out, sum(silent) OVER so_far > 0 AS is_silent
FROM changes
WINDOW so_far AS (PARTITION BY resource, host ORDER BY moment ROWS UNBOUNDED PRECEDING);

CREATE TEMP TABLE host_levels AS
WITH terms AS (
    SELECT
        host, moment AS starts, next_moment AS ends, cpu_held, unplaced, claimed,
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
        sum(sign * unplaced) AS unplaced, sum(sign * claimed) AS claimed,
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
        host, moment, next_moment, unplaced, claimed, counted, used, used_out, greatest(own, parts) AS capacity,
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
    host, moment, next_moment, capacity, idle_cpu, unplaced, claimed,
    least(unheld, spare_out) AS out_of_service,
    least(greatest(unheld - spare_out, 0), spare_silent) AS unknown,
    greatest(unheld - spare_out - spare_silent, 0) AS idle,
    used_out + spare_out - least(unheld, spare_out) AS held_out
FROM left_over;

CREATE TEMP TABLE cluster_levels AS
WITH terms AS (
    SELECT
        moment AS starts, next_moment AS ends, capacity, idle, unknown, out_of_service, held_out, unplaced, claimed
    FROM host_levels
    UNION ALL BY NAME
    FROM assumed_rest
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
    moment, micros, capacity, capacity - unheld AS allocated, claimed,
    least(unheld, out_of_service) AS is_out,
    least(greatest(unheld - out_of_service, 0), unknown) AS is_unknown,
    greatest(unheld - out_of_service - unknown, 0) AS is_idle,
    held_out + out_of_service - least(unheld, out_of_service) AS allocated_out
FROM left_over
WHERE micros > 0;
