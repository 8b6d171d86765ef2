-- For each save in `windows`, each writer's first word of a rank at a later step.
SELECT
    number, rank, arg_min(e.step, seq) AS step,
    arg_min({event_id: id, clock: clock, inferred: inferred}, seq) AS stamp
FROM job_events AS e
JOIN windows AS w ON w.job = e.job AND e.step > w.step AND e.clock BETWEEN w.low AND w.high
WHERE effective
GROUP BY number, source, epoch, rank
ORDER BY min(clock), stamp
