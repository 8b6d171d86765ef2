-- The spans that touch the window, and the shape of the cluster. Times are microseconds.

-- Claims, clipped to the window. A null start or end is a time that was not recorded.
CREATE TABLE claim_spans AS
SELECT
    allocation, coalesce(job, allocation) AS job, tenant, resource, gpu_milli, cpu_milli, bytes,
    from_clock, to_clock, from_event,
    $clipped,
    $doubts
FROM resolved_allocation_history
WHERE $in_window;

CREATE VIEW timed_claims AS
SELECT * FROM claim_spans WHERE starts < ends;

-- Declarations under their resolved names. One for a slot is split where the part in it changes.
CREATE TABLE declarations AS
WITH named AS (
    SELECT
        coalesce(a.resource, h.resource) AS resource, h.resource AS written,
        h.kind, h.parent, h.domains, h.gpu_milli, h.cpu_milli, h.bytes, h.from_event,
        greatest(h.from_clock, coalesce(a.from_clock, 0)) AS from_clock,
        least(h.to_clock, a.to_clock) AS to_clock,
        CASE WHEN a.from_clock > h.from_clock THEN a.from_time ELSE h.from_time END AS from_time,
        CASE WHEN h.to_clock IS NULL OR a.to_clock < h.to_clock THEN a.to_time ELSE h.to_time END
            AS to_time
    FROM resource_history AS h
    LEFT JOIN aliases AS a ON a.alias = h.resource
        AND coalesce(a.to_clock, 9223372036854775807) > h.from_clock
        AND a.from_clock < coalesce(h.to_clock, 9223372036854775807)
    WHERE h.kind <> 'link' AND h.from_clock <= $to_clock
)
-- An inventory often has no time. It then holds from the resource's last change that had one.
SELECT
    * EXCLUDE (from_time, to_time), coalesce(to_clock > $to_clock, true) AS is_open,
    greatest(max(epoch_us(from_time)) OVER so_far, $starts) AS starts,
    CASE WHEN coalesce(to_clock > $to_clock, true) THEN $ends
        ELSE least(coalesce(epoch_us(coalesce(to_time, max(from_time) OVER so_far)), $starts), $ends)
    END AS ends
FROM named
WINDOW so_far AS (PARTITION BY written ORDER BY from_clock);

-- Each resource as it was last declared.
CREATE TABLE latest AS
SELECT d.resource, d.kind, coalesce(a.resource, d.parent) AS parent
FROM (
    SELECT
        resource, first(kind ORDER BY written <> resource, from_clock DESC, written) AS kind,
        first(parent ORDER BY parent IS NULL, from_clock DESC, written) AS parent
    FROM declarations
    GROUP BY resource
) AS d
LEFT JOIN aliases_at($to_clock) AS a ON a.alias = d.parent;

-- A resource's host is the node that contains it. A GPU outside any node has its parent.
CREATE TABLE hosts AS
WITH RECURSIVE climbed(resource, above) AS (
    SELECT resource, resource FROM latest
    UNION
    SELECT c.resource, l.parent
    FROM climbed AS c
    JOIN latest AS l ON l.resource = c.above AND l.kind <> 'node' AND l.parent IS NOT NULL
), nodes AS (
    SELECT c.resource, min(c.above) AS node
    FROM climbed AS c
    JOIN latest AS l ON l.resource = c.above AND l.kind = 'node'
    GROUP BY c.resource
)
SELECT
    l.resource, l.kind,
    coalesce(n.node, CASE WHEN l.kind = 'gpu' THEN l.parent END, l.resource) AS host,
    n.node IS NOT NULL OR l.kind = 'gpu' AS is_machine
FROM latest AS l
LEFT JOIN nodes AS n ON n.resource = l.resource;

-- All that a resource fails with: itself, what contains it and their domains, while they do.
CREATE TABLE bearers AS
WITH RECURSIVE edges AS (
    SELECT e.resource, coalesce(a.resource, e.above) AS above, e.starts, e.ends
    FROM (
        SELECT resource, unnest(list_append(domains, parent)) AS above, starts, ends
        FROM declarations
        WHERE starts < ends
    ) AS e
    LEFT JOIN aliases_at($to_clock) AS a ON a.alias = e.above
    WHERE e.above IS NOT NULL
), climbed(resource, above, starts, ends) AS (
    SELECT resource, resource, $starts, $ends
    FROM (
        SELECT resource FROM latest
        UNION SELECT host FROM hosts
        UNION SELECT resource FROM claim_spans WHERE resource IS NOT NULL
    )
    UNION
    SELECT c.resource, e.above, greatest(c.starts, e.starts), least(c.ends, e.ends)
    FROM climbed AS c
    JOIN edges AS e ON e.resource = c.above AND e.starts < c.ends AND c.starts < e.ends
)
SELECT * FROM climbed;

CREATE TABLE failure_spans AS
SELECT
    fault, resource, kind, code, from_clock, to_clock, from_time, to_time,
    $clipped,
    $doubts
FROM failures
WHERE $in_window;

CREATE TABLE wait_spans AS
SELECT
    allocation, coalesce(job, allocation) AS job, tenant, outcome, from_time, to_time,
    $clipped,
    $doubts
FROM queue_waits
WHERE $in_window;
