-- Where a job's attempt ended, or a rank's progress went back.
WITH jobs AS MATERIALIZED (SELECT DISTINCT job FROM store.jobs_events WHERE type = 'job.saved')
SELECT job, max(to_clock) AS clock, arg_max(to_event, to_clock) AS id
FROM store.holdings
WHERE is_work AND job IN (FROM jobs)
GROUP BY job, attempt
HAVING clock < store.never()
UNION
(
    SELECT job, clock, id FROM job_events
    WHERE type = 'job.progressed' AND effective AND step IS NOT NULL AND job IN (FROM jobs)
    QUALIFY step < lag(step) OVER (PARTITION BY job, rank ORDER BY clock, source, epoch, seq)
)
ORDER BY clock, id
