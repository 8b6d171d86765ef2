-- Stranded GPUs: idle, but in pieces that the usual requests cannot use.

-- The workload's mix: what one allocation holds on one host, or waits for.
CREATE TEMP TABLE shapes AS
WITH wanted AS (
    SELECT allocation, sum(gpu_milli) AS gpu_milli, sum(cpu_milli) AS cpu_milli
    FROM placed_claims
    WHERE placement <> 'undeclared'
    GROUP BY allocation, from_event, host
    UNION ALL
    SELECT allocation, coalesce(sum(claim.gpu_milli), 0), coalesce(sum(claim.cpu_milli), 0)
    FROM (
        SELECT allocation, from_event, unnest(claims) AS claim
        FROM queue_history
        WHERE from_clock <= $to_clock AND coalesce(to_clock > $from_clock, true)
            AND allocation NOT IN (SELECT allocation FROM placed_claims)
    ) AS q
    LEFT JOIN hosts AS h ON h.resource = q.claim.resource
    GROUP BY allocation, from_event, h.host
), largest AS (
    SELECT max(capacity) AS host_milli FROM host_levels
)
-- What is larger than any host runs on whole hosts.
SELECT
    least(gpu_milli, host_milli)::BIGINT AS milli,
    (cpu_milli * least(host_milli / greatest(gpu_milli, 1), 1))::BIGINT AS cpu,
    count(DISTINCT allocation) AS weight
FROM wanted, largest
WHERE gpu_milli > 0 OR cpu_milli > 0
GROUP BY milli, cpu
ORDER BY weight DESC, milli, cpu
LIMIT 200;

-- The idle GPU that each shape cannot use, times the shape's weight (Weng et al., ATC 2023).
CREATE TEMP TABLE host_fragments AS
WITH partly_idle AS (
    SELECT host, moment, next_moment, (capacity - held) % 1000 AS sliver
    FROM unit_levels
    WHERE resource <> host AND NOT is_out AND NOT is_silent AND (capacity - held) % 1000 > 0
), with_slivers AS (
    SELECT
        h.host, h.moment, h.idle::BIGINT AS idle, h.idle_cpu,
        list_sort(coalesce(list(p.sliver::BIGINT) FILTER (p.sliver > 0), [])) AS known,
        greatest(h.idle - coalesce(sum(p.sliver), 0), 0)::BIGINT AS packed
    FROM host_levels AS h
    LEFT JOIN partly_idle AS p
        ON p.host = h.host AND p.moment <= h.moment AND h.moment < p.next_moment
    WHERE h.idle > 0
    GROUP BY h.host, h.moment, h.idle, h.idle_cpu
), layouts AS (
    SELECT
        idle, idle_cpu, packed // 1000 AS whole_gpus, list_append(known, packed % 1000) AS slivers,
        list({host: host, moment: moment}) AS places
    FROM with_slivers
    GROUP BY idle, idle_cpu, packed, known
), numbered AS MATERIALIZED (
    SELECT *, row_number() OVER () AS layout FROM layouts
), judged AS (
    SELECT
        layout,
        sum(weight * CASE
            WHEN milli = 0 OR cpu > idle_cpu THEN idle
            WHEN milli < 1000 THEN least(idle, coalesce(list_sum([x FOR x IN slivers IF x < milli]), 0))
            WHEN whole_gpus * 1000 < milli THEN idle
            ELSE idle - whole_gpus * 1000
        END) AS weighted
    FROM numbered, shapes
    GROUP BY layout
)
SELECT place.host AS host, place.moment AS moment, weighted
FROM (SELECT unnest(places) AS place, weighted FROM numbered JOIN judged USING (layout));

CREATE TEMP TABLE cluster_fragments AS
WITH changes AS (
    SELECT edge AS moment, sum(sign * weighted) AS change
    FROM (
        SELECT weighted, unnest([moment, next_moment]) AS edge, unnest([1, -1]) AS sign
        FROM host_levels JOIN host_fragments USING (host, moment)
    )
    GROUP BY edge
)
SELECT * EXCLUDE (change), coalesce(sum(change) OVER (ORDER BY moment ROWS UNBOUNDED PRECEDING), 0) AS weighted
FROM cluster_levels LEFT JOIN changes USING (moment);
