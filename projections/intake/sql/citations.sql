-- The causes of the `citing` events and those that were `dangling` (these have a row_id),
-- and whether each is present now.
WITH parsed AS (
    SELECT
        source, epoch, seq, clock,
        regexp_extract(cause, '(?s)^(.+)/([0-9]+)#([0-9]+)$', ['source', 'epoch', 'seq']) AS cause
    FROM (
        SELECT source, epoch, seq, clock, unnest(list_distinct(causes)) AS cause
        FROM citing
        WHERE len(causes) > 0
    )
),
cited AS (
    SELECT
        NULL::BIGINT AS row_id, source, epoch, seq, clock,
        cause.source AS cause_source,
        cause.epoch::BIGINT AS cause_epoch,
        cause.seq::BIGINT AS cause_seq
    FROM parsed
    UNION ALL BY NAME
    FROM dangling
)
SELECT cited.*, coalesce(cited.cause_seq <= runs.to_seq, false) AS present
FROM cited
ASOF LEFT JOIN runs
    ON runs.source = cited.cause_source
    AND runs.epoch = cited.cause_epoch
    AND cited.cause_seq >= runs.from_seq
