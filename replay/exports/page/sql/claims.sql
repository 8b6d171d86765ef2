SELECT from_event AS "grant", resource, gpu_milli, bytes::DOUBLE AS bytes, from_clock, to_clock
FROM resolved_allocation_history
WHERE to_clock IS NULL OR to_clock > $start
ORDER BY from_clock, from_event, resource, gpu_milli, bytes
