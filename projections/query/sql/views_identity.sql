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
CREATE VIEW store.alias_spans AS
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

CREATE VIEW aliases AS
FROM store.alias_spans;

CREATE MACRO aliases_at(at_clock) AS TABLE
SELECT alias, resource FROM aliases
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

-- Each declaration with all its names resolved. It is split where one of those names moved.
CREATE VIEW store.declarations AS
WITH names AS MATERIALIZED (
    SELECT alias, resource, from_clock, coalesce(to_clock, store.never()) AS to_clock, from_time
    FROM aliases
), written AS MATERIALIZED (
    SELECT
        *, store.event_id(from_source, from_epoch, from_seq) AS from_event,
        store.event_id(to_source, to_epoch, to_seq) AS to_event
    FROM store.topology_spans
), starts AS (
    SELECT from_event, from_clock AS clock, from_time AS time FROM written
    UNION ALL
    SELECT w.from_event, a.from_clock, min(a.from_time)
    FROM (
        SELECT
            from_event, from_clock, coalesce(to_clock, store.never()) AS to_clock,
            unnest(list_concat([resource, parent, from_resource, to_resource], coalesce(domains, [])))
                AS name
        FROM written
    ) AS w
    JOIN names AS a ON a.alias = w.name AND a.from_clock > w.from_clock AND a.from_clock < w.to_clock
    GROUP BY w.from_event, a.from_clock
), pieces AS MATERIALIZED (
    SELECT w.* REPLACE (
        s.clock AS from_clock, s.time AS from_time, coalesce(s.next_clock, w.to_clock) AS to_clock,
        CASE WHEN s.next_clock IS NULL THEN w.to_time ELSE s.next_time END AS to_time
    )
    FROM written AS w
    JOIN (
        SELECT *, lead(clock) OVER in_order AS next_clock, lead(time) OVER in_order AS next_time
        FROM starts
        WINDOW in_order AS (PARTITION BY from_event ORDER BY clock)
    ) AS s USING (from_event)
), shared AS (
    SELECT d.from_event, d.from_clock, list(coalesce(a.resource, d.domain)) AS domains
    FROM (SELECT from_event, from_clock, unnest(domains) AS domain FROM pieces) AS d
    LEFT JOIN names AS a
        ON a.alias = d.domain AND a.from_clock <= d.from_clock AND d.from_clock < a.to_clock
    GROUP BY d.from_event, d.from_clock
)
SELECT
    coalesce(own.resource, p.resource) AS resource, p.resource AS written, p.kind,
    coalesce(up.resource, p.parent) AS parent, coalesce(shared.domains, []) AS domains,
    p.gpu_milli, p.cpu_milli, p.bytes, p.bandwidth_mbps, p.attrs,
    coalesce(near.resource, p.from_resource) AS from_resource,
    coalesce(far.resource, p.to_resource) AS to_resource, p.medium, p.one_way,
    p.from_clock, p.to_clock, p.from_time, p.to_time, p.from_event, p.to_event
FROM pieces AS p
LEFT JOIN shared USING (from_event, from_clock)
LEFT JOIN names AS own
    ON own.alias = p.resource AND own.from_clock <= p.from_clock AND p.from_clock < own.to_clock
LEFT JOIN names AS up
    ON up.alias = p.parent AND up.from_clock <= p.from_clock AND p.from_clock < up.to_clock
LEFT JOIN names AS near
    ON near.alias = p.from_resource AND near.from_clock <= p.from_clock AND p.from_clock < near.to_clock
LEFT JOIN names AS far
    ON far.alias = p.to_resource AND far.from_clock <= p.from_clock AND p.from_clock < far.to_clock
WHERE p.from_clock < coalesce(p.to_clock, store.never());

-- Declarations under several names of one thing become one row. What is said under its own name
-- overrides what is said under an alias, and the later overrides the earlier.
CREATE VIEW store.resource_spans AS
WITH declared AS MATERIALIZED (
    SELECT *, row_number() OVER (ORDER BY written <> resource, from_clock DESC, written) AS precedence
    FROM store.declarations
), changes AS (
    SELECT resource, clock, max(time) AS time, max(event) AS event
    FROM (
        SELECT
            resource, unnest([from_clock, to_clock]) AS clock, unnest([from_time, to_time]) AS time,
            unnest([from_event, to_event]) AS event
        FROM declared
    )
    WHERE clock IS NOT NULL
    GROUP BY resource, clock
), spans AS (
    SELECT
        resource, clock AS from_clock, lead(clock) OVER in_order AS to_clock,
        time AS from_time, lead(time) OVER in_order AS to_time,
        event AS from_event, lead(event) OVER in_order AS to_event
    FROM changes
    WINDOW in_order AS (PARTITION BY resource ORDER BY clock)
)
SELECT
    s.resource, arg_min(kind, precedence) AS kind,
    arg_min(nullif(parent, s.resource), precedence) AS parent,
    list_sort(list_distinct(flatten(list(domains)))) AS domains,
    max(gpu_milli) AS gpu_milli, max(cpu_milli) AS cpu_milli, max(bytes) AS bytes,
    max(bandwidth_mbps) AS bandwidth_mbps, arg_min(attrs, precedence) AS attrs,
    arg_min(from_resource, precedence) AS from_resource,
    arg_min(to_resource, precedence) AS to_resource, arg_min(medium, precedence) AS medium,
    coalesce(arg_min(one_way, precedence), false) AS one_way,
    s.from_clock, s.to_clock, s.from_time, s.to_time, s.from_event, s.to_event
FROM spans AS s
JOIN declared AS d ON d.resource = s.resource
    AND d.from_clock <= s.from_clock AND s.from_clock < coalesce(d.to_clock, store.never())
GROUP BY s.resource, s.from_clock, s.to_clock, s.from_time, s.to_time, s.from_event, s.to_event;

CREATE VIEW resolved_resource_history AS
FROM store.resource_spans;

CREATE MACRO resolved_resources_at(at_clock) AS TABLE
SELECT resource, kind, parent, gpu_milli, cpu_milli, bytes, bandwidth_mbps, attrs, domains
FROM resolved_resource_history
WHERE from_clock <= at_clock AND (to_clock IS NULL OR to_clock > at_clock);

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
    AND coalesce(a.to_clock, store.never()) > h.from_clock
    AND a.from_clock < greatest(coalesce(h.to_clock, store.never()), h.from_clock + 1);

CREATE VIEW resolved_fault_history AS
SELECT h.* REPLACE (coalesce(a.resource, h.resource) AS resource), h.resource AS written
FROM fault_history AS h
LEFT JOIN aliases AS a ON a.alias = h.resource
    AND a.from_clock <= h.from_clock AND coalesce(a.to_clock, store.never()) > h.from_clock;
