-- A declaration replaces the fields that it gives. Retiring a resource forgets them all.
WITH changes AS (
    SELECT
        resource, type = 'resource.retired' AS retires,
        CASE WHEN type = 'link.declared' THEN 'link' ELSE kind END AS kind,
        parent, domains, aliases, gpu_milli, cpu_milli, bytes, bandwidth_mbps,
        "from" AS from_resource, "to" AS to_resource, medium, one_way,
        CASE WHEN cardinality(attrs) > 0 THEN attrs END AS attrs,
        source, epoch, seq, clock, time
    FROM steps
    WHERE type IN ('resource.declared', 'link.declared', 'resource.retired')
    UNION ALL
    SELECT
        resource, false, kind,
        parent, domains, aliases, gpu_milli, cpu_milli, bytes, bandwidth_mbps,
        from_resource, to_resource, medium, one_way, attrs,
        from_source, from_epoch, from_seq, from_clock, from_time
    FROM seeds
),
lives AS (
    SELECT *, count(*) FILTER (retires) OVER earlier AS life
    FROM changes
    WINDOW earlier AS (
        PARTITION BY resource ORDER BY clock, source, epoch, seq
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT
    resource,
    last_value(COLUMNS([
        'kind', 'parent', 'gpu_milli', 'cpu_milli', 'bytes', 'bandwidth_mbps',
        'from_resource', 'to_resource', 'medium', 'one_way', 'attrs'
    ]) IGNORE NULLS) OVER so_far AS '\0',
    list_sort(list_distinct(last_value(domains IGNORE NULLS) OVER so_far)) AS domains,
    list_sort(list_distinct(last_value(aliases IGNORE NULLS) OVER so_far)) AS aliases,
    COLUMNS('^(source|epoch|seq|clock|time)$') AS 'from_\1',
    lead(COLUMNS('^(source|epoch|seq|clock|time)$')) OVER so_far AS 'to_\1',
    false AS unmatched
FROM lives
WINDOW so_far AS (
    PARTITION BY resource, life ORDER BY clock, source, epoch, seq ROWS UNBOUNDED PRECEDING
)
QUALIFY NOT retires
