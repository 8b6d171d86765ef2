-- Where a job gave up the last of what it held, or a rank's progress went back.
WITH spans AS MATERIALIZED (
    SELECT
        coalesce(job, allocation) AS job, from_clock, to_clock,
        to_source || '/' || to_epoch || '#' || to_seq AS to_event
    FROM store.allocations_spans WHERE held AND coalesce(job, allocation) IN (FROM jobs)
)
SELECT job, to_clock AS clock, to_event AS id FROM spans AS s
WHERE to_clock IS NOT NULL AND NOT EXISTS (
    FROM spans AS other
    WHERE other.job = s.job AND other.from_clock <= s.to_clock
        AND coalesce(other.to_clock > s.to_clock, true)
)
UNION
(
    SELECT job, clock, id FROM job_events
    WHERE type = 'job.progressed' AND effective AND step IS NOT NULL AND job IN (FROM jobs)
    QUALIFY step < lag(step) OVER (PARTITION BY job, rank ORDER BY clock, source, epoch, seq)
)
ORDER BY clock, id
