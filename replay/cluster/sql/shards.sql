SELECT
    job, save, rank, ranks, step, epoch_us(store.believed(clock, time)) AS time,
    {event_id: id, clock: clock, inferred: inferred} AS stamp
FROM job_events
WHERE type = 'job.saved' AND effective AND job IN (FROM jobs)
ORDER BY clock, source, epoch, seq
