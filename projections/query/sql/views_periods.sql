-- From recorded times to clocks, and the stretch of time that a log covers. Times are microseconds.

-- The events, other than KV events, whose times say for how long the cluster was watched. An inventory
-- with no time is put at time 0, and a checkpoint or a void may be made months later.
CREATE VIEW store.period_events AS
SELECT source, clock, time, inferred FROM events
WHERE NOT voided AND time IS NOT NULL AND topic <> 'topology' AND topic <> 'kv'
    AND NOT (regexp_matches(type, '^(source|round|checkpoint)') AND (inferred OR (source, epoch) IN (
        SELECT (source, epoch) FROM control_events WHERE type IN ('checkpoint.marked', 'source.voided')
    )));

CREATE VIEW store.period AS
SELECT epoch_us(min(time)) AS starts, epoch_us(max(time)) AS ends
FROM (
    SELECT store.believed(clock, time) AS time FROM store.period_events
    UNION ALL
    SELECT time FROM store.kv_events
    ANTI JOIN store.voided USING (source, epoch)
    ANTI JOIN store.wrong_kv_times USING (source, epoch, seq)
);

-- The vote of `replay/cuts/time_cut.py`, without its map of rounds. Imports are exact. Each live source
-- allows the clocks from its last event by that time to just before its next, and the median wins.
CREATE MACRO clock_at(moment) AS (
    WITH epochs AS MATERIALIZED (
        SELECT
            source, epoch, inferred,
            max(clock) FILTER (micros <= epoch_us(moment)) AS clock_before,
            min(clock) FILTER (micros > epoch_us(moment)) AS clock_after,
            min(clock) FILTER (micros > epoch_us(moment) AND role = 'news') AS news_after,
            -- By its own clock it began to write later, as when last month's history is appended.
            coalesce(min(micros) FILTER (role = 'reading') > epoch_us(moment), false) AS began_later
        FROM store.dated_events(true)
        ANTI JOIN store.voided USING (source, epoch)
        ANTI JOIN store.wrong_cluster_times USING (source, epoch, seq)
        GROUP BY source, epoch, inferred
    ), brackets AS MATERIALIZED (
        SELECT least(since, until) AS low, greatest(since, until) AS high
        FROM (
            SELECT coalesce(max(clock_before), 0) AS since, coalesce(min(clock_after), store.never()) - 1 AS until
            FROM epochs WHERE NOT inferred AND NOT began_later GROUP BY source
        )
    ), middle AS (
        SELECT DISTINCT edge FROM (SELECT unnest([low, high]) AS edge FROM brackets)
        QUALIFY row_number() OVER (ORDER BY edge) - count(*) OVER () // 2 IN (0, 1)
    ), votes AS (
        SELECT max(low) AS clock FROM middle JOIN brackets ON edge BETWEEN low AND high
        GROUP BY edge ORDER BY count(*) DESC, edge LIMIT 1
    )
    SELECT coalesce(max(clock), 0) FROM (
        FROM votes
        UNION ALL SELECT clock_before FROM epochs WHERE inferred
        -- What was written later counts only where it carries the record on.
        UNION ALL SELECT late.clock_before FROM epochs AS late
        WHERE late.began_later AND NOT EXISTS (
            FROM epochs AS other
            WHERE other.news_after < late.clock_before AND (other.source, other.epoch) <> (late.source, late.epoch)
        )
    )
);
