-- Grants of several GPUs by name.
SELECT allocation, from_event, from_clock, to_clock, list(DISTINCT resource) AS resources
FROM allocation_history
WHERE resource IS NOT NULL
    AND (gpu_milli > 0 OR resource IN (SELECT resource FROM resource_history WHERE kind = 'gpu'))
GROUP BY ALL
HAVING len(resources) > 1
ORDER BY from_clock, from_event
