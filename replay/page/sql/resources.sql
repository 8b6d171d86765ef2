-- Each thing once, under its resolved name. What is only claimed or faulty has no kind.
WITH names AS MATERIALIZED (FROM aliases_at(4611686018427387904)),
declared AS MATERIALIZED (
    SELECT
        coalesce(own.resource, h.resource) AS resource, arg_max(kind, from_clock) AS kind,
        arg_max(coalesce(up.resource, parent), from_clock) AS parent,
        nullif(arg_max(domains, from_clock), []) AS domains,
        arg_max(gpu_milli, from_clock) AS gpu_milli, arg_max(bytes, from_clock)::DOUBLE AS bytes,
        min(from_clock) AS from_clock, arg_max_null(to_clock, from_clock) AS to_clock
    FROM resource_history AS h
    LEFT JOIN names AS own ON own.alias = h.resource
    LEFT JOIN names AS up ON up.alias = h.parent
    WHERE kind <> 'link'
    GROUP BY 1
)
FROM declared
UNION ALL BY NAME
SELECT DISTINCT resource, 0::BIGINT AS from_clock
FROM (
    SELECT resource FROM resolved_allocation_history UNION SELECT resource FROM resolved_fault_history
)
WHERE resource NOT IN (SELECT resource FROM declared UNION SELECT resource FROM link_history)
