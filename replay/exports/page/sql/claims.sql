SELECT
    coalesce(job, allocation) AS job, tenant, resource, gpu_milli, bytes::DOUBLE AS bytes,
    from_clock, to_clock
FROM resolved_allocation_history
