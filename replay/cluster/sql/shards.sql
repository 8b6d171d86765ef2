SELECT
    job, save, rank, ranks, step, epoch_us(store.believed(clock, time)) AS time,
    source, epoch, seq, clock, inferred
FROM job_events
WHERE type = 'job.saved' AND effective
ORDER BY clock, source, epoch, seq
