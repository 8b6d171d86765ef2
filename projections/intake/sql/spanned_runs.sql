-- The `pruned_ranges` of all topics, joined where they overlap or touch.
WITH marked AS (
    SELECT *, from_seq > 1 + coalesce(max(to_seq) OVER earlier, -1) AS starts_run
    FROM pruned_ranges
    WINDOW earlier AS (
        PARTITION BY source, epoch ORDER BY from_seq, topic
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT
    source, epoch, bool_or(inferred) AS inferred, min(from_seq) AS from_seq, max(to_seq) AS to_seq,
    arg_min(from_clock, from_seq) AS from_clock, arg_max(to_clock, to_seq) AS to_clock
FROM (
    SELECT *, count(*) FILTER (starts_run) OVER (PARTITION BY source, epoch ORDER BY from_seq, topic) AS nth
    FROM marked
)
GROUP BY source, epoch, nth
