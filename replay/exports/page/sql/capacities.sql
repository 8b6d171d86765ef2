SELECT resource, bytes::DOUBLE AS bytes, from_clock, to_clock FROM resolved_resource_history
WHERE kind IN ('pool', 'storage') AND bytes > 0
ORDER BY resource, from_clock
