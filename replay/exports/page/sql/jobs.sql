-- Those that held or awaited something in the window. An allocation that names no job is one by itself.
SELECT id, any_value(r.name) AS name, any_value(r."user") AS "user", min(h.tenant) AS tenant
FROM (
    SELECT coalesce(job, allocation) AS id, tenant, to_clock FROM allocation_history
    UNION SELECT coalesce(job, allocation), tenant, to_clock FROM queue_history
) AS h
LEFT JOIN job_runs AS r ON r.job = h.id
WHERE h.to_clock IS NULL OR h.to_clock > $start
GROUP BY id ORDER BY id
