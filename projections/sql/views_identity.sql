-- One identity for one thing. State keeps names as they were written; these views resolve aliases.

-- An alias belongs to the resource that last listed it. Before anyone had, it belongs to the first
-- that did, so that an inventory taken this morning also names the parts in last night's logs.
CREATE VIEW store.alias_steps AS
WITH listed AS (
    SELECT unnest(aliases) AS alias, resource, clock, source, epoch, seq, time
    FROM main.topology_events WHERE effective AND aliases IS NOT NULL
), moves AS (
    SELECT * FROM listed WHERE alias <> resource
    QUALIFY resource IS DISTINCT FROM
        lag(resource) OVER (PARTITION BY alias ORDER BY clock, source, epoch, seq)
)
SELECT
    alias, resource,
    CASE WHEN row_number() OVER turns = 1 THEN 0 ELSE clock END AS from_clock,
    lead(clock) OVER turns AS to_clock,
    CASE WHEN row_number() OVER turns > 1 THEN time END AS from_time,
    lead(time) OVER turns AS to_time
FROM moves
WINDOW turns AS (PARTITION BY alias ORDER BY clock, source, epoch, seq);

-- A resource may be an alias of another in turn, as a slot is of the GPU in it. Two steps are
-- followed, which also ends a cycle.
CREATE VIEW aliases AS
SELECT * FROM (
    SELECT
        near.alias, coalesce(far.resource, near.resource) AS resource,
        greatest(near.from_clock, coalesce(far.from_clock, 0)) AS from_clock,
        CASE WHEN near.to_clock IS NULL OR far.to_clock < near.to_clock
            THEN far.to_clock ELSE near.to_clock END AS to_clock,
        CASE WHEN far.from_clock > near.from_clock
            THEN far.from_time ELSE near.from_time END AS from_time,
        CASE WHEN near.to_clock IS NULL OR far.to_clock < near.to_clock
            THEN far.to_time ELSE near.to_time END AS to_time
    FROM store.alias_steps AS near
    LEFT JOIN store.alias_steps AS far ON far.alias = near.resource
)
WHERE alias <> resource AND (to_clock IS NULL OR from_clock < to_clock);

CREATE MACRO aliases_at(at_clock) AS TABLE
SELECT alias, resource FROM aliases
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

-- Declarations under several names of one thing become one row.
CREATE MACRO resolved_resources_at(at_clock) AS TABLE
WITH names AS MATERIALIZED (FROM aliases_at(at_clock)),
declared AS MATERIALIZED (
    SELECT
        r.* EXCLUDE (resource, parent), r.resource AS written,
        coalesce(own.resource, r.resource) AS resource,
        coalesce(up.resource, r.parent) AS parent
    FROM resources_at(at_clock) AS r
    LEFT JOIN names AS own ON own.alias = r.resource
    LEFT JOIN names AS up ON up.alias = r.parent
), shared AS (
    SELECT d.resource, list_sort(list(DISTINCT coalesce(names.resource, d.domain))) AS domains
    FROM (SELECT resource, unnest(domains) AS domain FROM declared) AS d
    LEFT JOIN names ON names.alias = d.domain
    GROUP BY d.resource
), merged AS (
    SELECT
        resource, first(kind ORDER BY written <> resource, from_clock DESC, written) AS kind,
        first(parent ORDER BY parent IS NULL, written <> resource, from_clock DESC, written) AS parent,
        max(gpu_milli) AS gpu_milli, max(cpu_milli) AS cpu_milli, max(bytes) AS bytes,
        max(bandwidth_mbps) AS bandwidth_mbps,
        first(attrs ORDER BY written <> resource, from_clock DESC, written) AS attrs
    FROM declared GROUP BY resource
)
SELECT merged.*, coalesce(shared.domains, []) AS domains
FROM merged LEFT JOIN shared ON shared.resource = merged.resource;

CREATE MACRO resolved_links_at(at_clock) AS TABLE
WITH names AS MATERIALIZED (FROM aliases_at(at_clock))
SELECT l.* REPLACE (
    coalesce(own.resource, l.resource) AS resource,
    coalesce(near.resource, l.from_resource) AS from_resource,
    coalesce(far.resource, l.to_resource) AS to_resource
)
FROM links_at(at_clock) AS l
LEFT JOIN names AS own ON own.alias = l.resource
LEFT JOIN names AS near ON near.alias = l.from_resource
LEFT JOIN names AS far ON far.alias = l.to_resource;

-- A claim on a slot is split where another part is put in that slot.
CREATE VIEW resolved_allocation_history AS
SELECT
    h.* REPLACE (
        coalesce(a.resource, h.resource) AS resource,
        greatest(h.from_clock, coalesce(a.from_clock, 0)) AS from_clock,
        CASE WHEN h.to_clock IS NULL OR a.to_clock < h.to_clock
            THEN a.to_clock ELSE h.to_clock END AS to_clock,
        CASE WHEN a.from_clock > h.from_clock THEN a.from_time ELSE h.from_time END AS from_time,
        CASE WHEN h.to_clock IS NULL OR a.to_clock < h.to_clock
            THEN a.to_time ELSE h.to_time END AS to_time
    ),
    h.resource AS written
FROM allocation_history AS h
LEFT JOIN aliases AS a ON a.alias = h.resource
    AND coalesce(a.to_clock, 9223372036854775807) > h.from_clock
    AND a.from_clock < greatest(coalesce(h.to_clock, 9223372036854775807), h.from_clock + 1);

CREATE VIEW resolved_fault_history AS
SELECT h.* REPLACE (coalesce(a.resource, h.resource) AS resource), h.resource AS written
FROM fault_history AS h
LEFT JOIN aliases AS a ON a.alias = h.resource
    AND a.from_clock <= h.from_clock AND coalesce(a.to_clock, 9223372036854775807) > h.from_clock;
