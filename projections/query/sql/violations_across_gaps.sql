SELECT * FROM (
    SELECT
        source, epoch, from_seq AS seq, from_clock AS clock,
        source AS earlier_source, epoch AS earlier_epoch,
        lag(to_seq) OVER in_order AS earlier_seq, lag(to_clock) OVER in_order AS earlier_clock
    FROM {runs}
    WINDOW in_order AS (PARTITION BY source, epoch ORDER BY from_seq)
)
WHERE clock <= earlier_clock
