-- For each source that cites another: by how many seconds an effect is most dated before its cause.
WITH effects AS MATERIALIZED (
    SELECT id, source, clock, time, unnest(causes) AS cause FROM events
    WHERE len(causes) > 0 AND time IS NOT NULL AND NOT voided
),
edges AS (
    SELECT e.source AS citing, c.source AS cited, e.clock, [c.id, e.id] AS events,
        epoch(c.time - e.time) AS seconds
    FROM events AS c JOIN effects AS e ON c.id = e.cause
    WHERE c.source <> e.source AND c.time IS NOT NULL AND NOT c.voided
)
SELECT
    citing, cited, max(seconds) AS seconds, arg_max(events, (seconds, -clock)) AS events,
    min(clock) FILTER (seconds > 0) AS clock
FROM edges
GROUP BY citing, cited
