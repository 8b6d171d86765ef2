-- One row for each grant, however many claims it has, with the verdict on its release.
SELECT
    coalesce(job, allocation) AS job, g.* EXCLUDE (job, allocation, from_time, to_time), verdict, cause,
    epoch_us(from_time) AS from_time, epoch_us(to_time) AS to_time
FROM (
    SELECT
        job, allocation, tenant, from_event, to_event, from_clock, to_clock, from_time, to_time,
        left(to_reason, 400) AS reason, sum(gpu_milli)::DOUBLE AS gpu_milli, sum(bytes)::DOUBLE AS bytes
    FROM allocation_history
    WHERE to_clock IS NULL OR to_clock > $start
    GROUP BY ALL
) AS g
LEFT JOIN verdicts USING (to_event)
ORDER BY from_clock, from_event
