-- For each source that cites another: by how many seconds an effect is most dated before its cause.
WITH effects AS MATERIALIZED (
    SELECT *, store.key_of_id(cause) AS key
    FROM (
        SELECT source, epoch, seq, clock, time, unnest(causes) AS cause FROM events
        WHERE time IS NOT NULL AND NOT voided
    )
),
-- Ids are compared only where the keys match.
matches AS MATERIALIZED (
    SELECT
        e.source AS citing, c.source AS cited, e.epoch, e.seq, e.clock, e.cause,
        epoch(c.time - e.time) AS seconds, store.event_id(c.source, c.epoch, c.seq) AS found
    FROM events AS c JOIN effects AS e ON e.key = store.event_key(c.source, c.seq)
    WHERE c.source <> e.source AND c.time IS NOT NULL AND NOT c.voided
),
pairs AS (
    SELECT
        citing, cited, max(seconds) AS seconds, min(clock) FILTER (seconds > 0) AS clock,
        arg_max({cause: cause, epoch: epoch, seq: seq}, (seconds, -clock)) AS worst
    FROM matches WHERE found = cause
    GROUP BY citing, cited
)
SELECT citing, cited, seconds, [worst.cause, store.event_id(citing, worst.epoch, worst.seq)] AS events, clock
FROM pairs
