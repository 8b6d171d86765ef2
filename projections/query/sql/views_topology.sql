-- Where each resource stands: what contains it, what it fails with, and which machine it is in.

-- Names that claims, faults or other declarations use, and that nobody declared. One such as
-- n1/gpu3 lies in the host that it begins with.
-- It reads names as they were written, since DuckDB 1.0 plans a view anew for each use of it.
CREATE VIEW store.undeclared AS
WITH declared AS MATERIALIZED (SELECT unnest(list_append(aliases, resource)) AS resource FROM store.topology_spans),
uses AS MATERIALIZED (
    SELECT DISTINCT
        resource, CASE WHEN bytes > 0 AND gpu_milli = 0 AND cpu_milli = 0 THEN 'memory' ELSE 'work' END AS role
    FROM allocation_history
    UNION SELECT resource, 'fault' FROM store.faults_spans
    UNION SELECT parent, CASE WHEN kind IN ('gpu', 'nic') THEN 'devices' ELSE 'shared' END FROM store.topology_spans
    UNION SELECT unnest(list_concat([from_resource, to_resource], domains)), 'shared' FROM store.topology_spans
), names AS MATERIALIZED (
    SELECT
        u.resource, u.role,
        CASE WHEN u.prefix IN (SELECT resource FROM uses UNION ALL SELECT resource FROM declared)
            OR regexp_matches(u.resource, './(gpu[0-9]+|[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}(\.[0-7])?)$')
            THEN coalesce(a.resource, u.prefix) END AS parent
    FROM (
        SELECT *, nullif(regexp_extract(resource, '^([^/]+)/', 1), '') AS prefix
        FROM uses ANTI JOIN declared USING (resource)
        WHERE resource IS NOT NULL
    ) AS u
    LEFT JOIN aliases_at(store.never()) AS a ON a.alias = u.prefix
)
SELECT
    resource, max(parent) AS parent,
    max(parent) IS NULL AND (bool_or(role IN ('devices', 'work')) OR bool_and(role = 'fault')) AS is_machine
FROM (
    SELECT resource, role, parent FROM names
    UNION ALL
    SELECT parent, 'devices', NULL FROM names
    WHERE parent IS NOT NULL AND parent NOT IN (SELECT resource FROM declared)
)
GROUP BY resource;

-- The topology with hindsight. An inventory that is taken after an outage also says where things
-- stood during it, so a resource's first parent and domains hold from clock 0. The `known_` clocks
-- say when the log learnt them.
--
-- A resource's host is the nearest of the lowest `host_rank` among itself and what contains it: a
-- node, else whatever holds GPUs or NICs and is no rack, else a lone GPU itself.
CREATE VIEW store.placements AS
WITH declared AS (
    SELECT
        *, min(from_clock) OVER whole AS first_clock,
        first_value(parent IGNORE NULLS) OVER whole AS first_parent,
        min(CASE WHEN parent IS NOT NULL THEN from_clock END) OVER whole AS parent_clock,
        first_value(CASE WHEN len(domains) > 0 THEN domains END IGNORE NULLS) OVER whole AS first_domains,
        min(CASE WHEN len(domains) > 0 THEN from_clock END) OVER whole AS domains_clock
    FROM resolved_resource_history
    WINDOW whole AS (
        PARTITION BY resource ORDER BY from_clock ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    )
), holders AS (
    SELECT coalesce(a.resource, t.parent) FROM store.topology_spans AS t
    LEFT JOIN aliases AS a ON a.alias = t.parent
    WHERE t.kind IN ('gpu', 'nic') AND t.parent IS NOT NULL
), slots AS (
    -- People know a GPU by its index, else by its PCI address, and by the host's short name.
    SELECT resource, first(alias ORDER BY NOT regexp_matches(alias, '/gpu[0-9]+$'), length(alias), alias) AS slot
    FROM aliases WHERE contains(alias, '/') GROUP BY resource
)
SELECT
    d.resource, d.kind,
    CASE WHEN d.from_clock < d.parent_clock THEN d.first_parent ELSE d.parent END AS parent,
    CASE WHEN d.from_clock < d.domains_clock THEN d.first_domains ELSE d.domains END AS domains,
    d.gpu_milli, d.from_resource, d.to_resource, lower(d.medium) AS medium, d.one_way,
    try_cast(map_extract(d.attrs, 'data_shards')[1] AS UINTEGER) AS data_shards,
    try_cast(map_extract(d.attrs, 'parity_shards')[1] AS UINTEGER) AS parity_shards,
    CASE
        WHEN d.kind IN ('node', 'host') THEN 1
        WHEN d.kind NOT IN ('rack', 'pdu', 'switch', 'pool', 'storage', 'gpu', 'nic')
            AND d.resource IN (FROM holders) THEN 2
        WHEN d.kind = 'gpu' THEN 3
    END AS host_rank,
    CASE WHEN NOT contains(d.resource, '/') THEN s.slot END AS slot,
    CASE WHEN d.from_clock = d.first_clock THEN 0 ELSE d.from_clock END AS from_clock, d.to_clock,
    CASE WHEN d.from_clock > d.first_clock THEN d.from_time END AS from_time, d.to_time,
    d.first_clock AS known_from, d.parent_clock AS known_parent_from, d.domains_clock AS known_domains_from
FROM declared AS d
LEFT JOIN slots AS s USING (resource)
UNION ALL BY NAME
SELECT
    resource, parent, []::VARCHAR[] AS domains, false AS one_way,
    CASE WHEN is_machine THEN 2 END AS host_rank, 0::BIGINT AS from_clock,
    0::BIGINT AS known_from, 0::BIGINT AS known_parent_from
FROM store.undeclared;

CREATE VIEW resource_hosts AS
WITH RECURSIVE latest AS MATERIALIZED (
    SELECT resource, kind, parent, host_rank, slot FROM store.placements
    QUALIFY row_number() OVER (PARTITION BY resource ORDER BY from_clock DESC) = 1
), climbed(resource, above, depth) AS (
    SELECT resource, resource, 0 FROM latest
    UNION ALL
    -- The limit on the depth ends a cycle.
    SELECT c.resource, l.parent, c.depth + 1
    FROM climbed AS c JOIN latest AS l ON l.resource = c.above
    WHERE l.parent IS NOT NULL AND l.host_rank IS DISTINCT FROM 1 AND c.depth < 16
), hosts AS (
    SELECT c.resource, arg_min(c.above, 100 * l.host_rank + c.depth) AS host
    FROM climbed AS c JOIN latest AS l ON l.resource = c.above
    WHERE l.host_rank IS NOT NULL
    GROUP BY c.resource
)
SELECT resource, kind, host, slot FROM latest LEFT JOIN hosts USING (resource);

CREATE VIEW fails_with AS
WITH RECURSIVE edges AS MATERIALIZED (
    SELECT *
    FROM (
        SELECT
            resource, unnest(list_append(domains, parent)) AS above, from_clock,
            coalesce(to_clock, store.never()) AS to_clock, from_time, to_time
        FROM store.placements
    )
    WHERE above IS NOT NULL
), climbed(resource, above, from_clock, to_clock, from_time, to_time) AS (
    SELECT resource, above, from_clock, to_clock, from_time, to_time FROM edges
    UNION
    SELECT
        c.resource, e.above, greatest(c.from_clock, e.from_clock), least(c.to_clock, e.to_clock),
        CASE WHEN e.from_clock > c.from_clock THEN e.from_time ELSE c.from_time END,
        CASE WHEN e.to_clock < c.to_clock THEN e.to_time ELSE c.to_time END
    FROM climbed AS c
    JOIN edges AS e ON e.resource = c.above AND e.from_clock < c.to_clock AND c.from_clock < e.to_clock
)
SELECT resource, above, from_clock, nullif(to_clock, store.never()) AS to_clock, from_time, to_time
FROM climbed
WHERE resource <> above;

-- How many GPUs a host has. A kernel log declares only the GPUs that failed, and accounting none,
-- so where no count is declared, the most that the host ever held at once stands in. A host that
-- was never full is taken to be like most others.
CREATE VIEW host_sizes AS
WITH terms AS (
    SELECT resource, gpu_milli AS capacity FROM resolved_resources_at(store.never())
    UNION ALL BY NAME
    SELECT resource, unnest([from_clock, to_clock]) AS clock, unnest([gpu_milli, -gpu_milli]) AS change
    FROM resolved_allocation_history WHERE gpu_milli > 0
), levels AS (
    SELECT
        host, sum(capacity) FILTER (resource = host) AS own, sum(capacity) FILTER (resource <> host) AS parts,
        CASE WHEN clock IS NOT NULL THEN sum(sum(change)) OVER (PARTITION BY host ORDER BY clock) END AS held
    FROM resource_hosts LEFT JOIN terms USING (resource)
    WHERE host IS NOT NULL
    GROUP BY host, clock
), sizes AS (
    SELECT
        host, greatest(coalesce(max(own), 0), coalesce(max(parts), 0)) AS declared,
        coalesce(max(held), 0) AS peak, count(max(held)) OVER (PARTITION BY max(held)) AS alike
    FROM levels GROUP BY host
)
SELECT
    host, declared > 0 AS is_declared,
    CASE WHEN declared > 0 THEN declared
        ELSE greatest(peak, first_value(peak) OVER (ORDER BY alike DESC, peak DESC))
    END::BIGINT AS gpu_milli
FROM sizes;
