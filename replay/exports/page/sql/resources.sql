-- Each thing once, as it was last declared. What is only claimed or faulty has no kind.
SELECT
    resource, arg_max(kind, from_clock) AS kind, arg_max(parent, from_clock) AS parent,
    nullif(arg_max(domains, from_clock), []) AS domains,
    arg_max(gpu_milli, from_clock) AS gpu_milli, arg_max(bytes, from_clock)::DOUBLE AS bytes,
    min(from_clock) AS from_clock, arg_max_null(to_clock, from_clock) AS to_clock
FROM resolved_resource_history
WHERE kind <> 'link'
GROUP BY resource
UNION ALL BY NAME
SELECT DISTINCT resource, 0::BIGINT AS from_clock
FROM (
    SELECT resource FROM resolved_allocation_history UNION SELECT resource FROM resolved_fault_history
)
WHERE resource NOT IN (SELECT resource FROM resolved_resource_history)
