SELECT job, save, rank, ranks, step, time, {event_id: id, clock: clock, inferred: inferred} AS stamp
FROM job_events
WHERE type = 'job.saved' AND effective AND coalesce(list_contains($jobs::VARCHAR[], job), true)
ORDER BY clock, source, epoch, seq
