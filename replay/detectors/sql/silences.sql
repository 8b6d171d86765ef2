-- A source has a rhythm if it sent heartbeats, or else many events of a kind that comes regularly.
-- A silence is measured by one clock at a time, so that skew between sources cannot make one.
WITH live AS MATERIALIZED (FROM $sources WHERE NOT inferred AND NOT voided),
heartbeats AS MATERIALIZED (
    SELECT source, epoch, seq, clock, time FROM store.control_events WHERE type = 'source.heartbeat'
),
beating AS MATERIALIZED (SELECT source, epoch FROM heartbeats GROUP BY source, epoch HAVING count(*) > 1),
regular AS (
    SELECT
        source, epoch, seq, clock, store.believed(clock, time) AS time,
        store.event_id(source, epoch, seq) AS id, is_heartbeat
    FROM (
        SELECT *, true AS is_heartbeat FROM heartbeats SEMI JOIN beating USING (source, epoch)
        UNION ALL
        SELECT *, false
        FROM (
            SELECT source, epoch, seq, clock, time FROM store.control_events WHERE type = 'note'
            UNION ALL SELECT source, epoch, seq, clock, time FROM store.metrics_events
            UNION ALL SELECT source, epoch, seq, clock, time FROM store.jobs_events
            WHERE type = 'job.progressed'
        )
        ANTI JOIN beating USING (source, epoch)
    )
    SEMI JOIN live USING (source, epoch)
),
beats AS MATERIALIZED (
    SELECT
        *, lead(id) OVER turns AS next_id, lead(seq) OVER turns AS next_seq,
        lead(clock) OVER turns AS next_clock, epoch(lead(time) OVER turns - time) AS seconds
    FROM regular
    WINDOW turns AS (PARTITION BY source, epoch ORDER BY seq)
),
-- Other events than heartbeats come in bursts, so their longest pause is their rhythm.
rhythms AS MATERIALIZED (
    SELECT
        source, epoch, is_heartbeat AS has_heartbeats,
        $missed * CASE WHEN is_heartbeat THEN 1 ELSE 2 END AS missed_min,
        nullif(CASE WHEN is_heartbeat THEN quantile_disc(seconds, 0.5) ELSE max(seconds) END, 0)
            AS beat_seconds,
        CASE WHEN is_heartbeat THEN quantile_disc(next_clock - clock, 0.5)
            ELSE max(next_clock - clock) END AS beat_clocks
    FROM beats GROUP BY source, epoch, is_heartbeat
    HAVING is_heartbeat OR count(*) >= 5
),
tails AS MATERIALIZED (
    SELECT r.*, s.last_clock AS clock, store.event_id(s.source, s.epoch, s.last_seq) AS last,
        min(later.first_clock) AS to_clock,
        arg_min(store.event_id(later.source, later.epoch, later.first_seq), later.first_clock) AS resumed
    FROM rhythms AS r JOIN live AS s USING (source, epoch)
    LEFT JOIN live AS later ON later.source = s.source AND later.last_clock > s.last_clock
    WHERE NOT s.closed
    GROUP BY ALL
),
witnesses AS MATERIALIZED (
    SELECT source, epoch, clock, time FROM events
    SEMI JOIN (FROM live ORDER BY last_clock DESC, source, epoch LIMIT 5) USING (source, epoch)
    WHERE clock > (SELECT min(clock) FROM tails) AND store.believed(clock, time) IS NOT NULL
),
elapsed AS (
    SELECT last, quantile_disc(seconds, 0.5) AS seconds
    FROM (
        SELECT t.last, epoch(until.time - since.time) AS seconds
        FROM (
            SELECT last, clock, coalesce(to_clock, store.never()) AS to_clock, w.*
            FROM tails, (SELECT DISTINCT source, epoch FROM witnesses) AS w
        ) AS t
        ASOF JOIN witnesses AS since
            ON since.source = t.source AND since.epoch = t.epoch AND t.clock < since.clock
        ASOF JOIN witnesses AS until
            ON until.source = t.source AND until.epoch = t.epoch AND t.to_clock >= until.clock
        WHERE until.clock > since.clock
        -- One that has only just started, or come back, saw too little of the silence to measure it.
        QUALIFY until.clock - since.clock >= max(until.clock - since.clock) OVER (PARTITION BY t.last) / 2
    )
    GROUP BY last
),
silences AS (
    SELECT
        t.*, CASE WHEN beat_seconds > 0 THEN e.seconds END AS seconds,
        CASE WHEN beat_seconds > 0 THEN e.seconds / beat_seconds
            ELSE (coalesce(to_clock, (SELECT max(last_clock) FROM live)) - clock) / beat_clocks
        END AS missed
    FROM tails AS t LEFT JOIN elapsed AS e USING (last)
    UNION ALL BY NAME
    SELECT
        r.*, clock, id AS last, next_clock AS to_clock, next_id AS resumed, seconds,
        seconds / beat_seconds AS missed
    FROM beats JOIN rhythms AS r USING (source, epoch)
    WHERE has_heartbeats AND next_seq = seq + 1 AND beat_seconds > 0
)
FROM silences WHERE missed >= missed_min AND coalesce(seconds >= $seconds, true)
