-- One row for each epoch and kind of error.
SELECT
    source, epoch, reason, error_seconds > 0 AS is_ahead, count(*) AS times,
    min(seq) AS first_seq, max(seq) AS last_seq, min(clock) AS clock, max(clock) AS last_clock,
    arg_min(time, seq) AS first_time, arg_min(type, seq) AS first_type,
    abs(arg_min(error_seconds, seq)) AS seconds
FROM wrong_times
GROUP BY ALL
