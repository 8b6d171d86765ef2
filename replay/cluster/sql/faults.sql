-- The raises of faults, joined into bursts. A burst is an episode, or the part of one between
-- pauses of ten minutes: an error that comes back hours later can end another job. A program's
-- own errors need only 20 seconds, as its owner's next try draws the same one.
--
-- One machine can log a million Xid lines, each a fault of its own. Those that are alike and never
-- cleared are one burst for each ten minutes, but the first and the last few stay apart.
WITH stretches AS MATERIALIZED (FROM cut_offs),
believed AS (
    SELECT * REPLACE (store.believed(from_clock, from_time) AS from_time, store.believed(to_clock, to_time) AS to_time)
    FROM store.fault_raises WHERE fault = coalesce($name, fault)
), raises AS MATERIALIZED (
    SELECT *, sum(begins::INTEGER) OVER (PARTITION BY fault ORDER BY turn) AS burst
    FROM (
        SELECT
            *, is_first OR coalesce(epoch_us(from_time) - lag(last_time) OVER in_order
                > CASE WHEN severity = 'app' THEN $app_pause ELSE $pause END, false) AS begins
        FROM (
            SELECT *, greatest(epoch_us(from_time), try_cast(attrs['last_us'] AS BIGINT)) AS last_time
            FROM believed
        )
        WINDOW in_order AS (PARTITION BY fault ORDER BY turn)
    )
), bursts AS MATERIALIZED (
    SELECT
        head.* EXCLUDE (last_time, to_event, to_clock, to_time), e.repeats, e.is_storm,
        tail.from_event AS last_event, tail.from_clock AS last_clock,
        CASE WHEN head.from_time IS NOT NULL THEN e.last_time END AS last_time,
        tail.to_event, tail.to_clock, tail.to_time
    FROM (
        SELECT
            fault, min(turn) AS first_turn, max(turn) AS last_turn, max(last_time) AS last_time,
            greatest(count(*), max(try_cast(attrs['count'] AS BIGINT))) AS repeats,
            bool_or(attrs['storm'] IS NOT NULL) AS is_storm
        FROM raises GROUP BY fault, burst
    ) AS e
    JOIN raises AS head ON head.fault = e.fault AND head.turn = e.first_turn
    JOIN raises AS tail ON tail.fault = e.fault AND tail.turn = e.last_turn
), folds AS (
    SELECT
        arg_min(from_event, from_clock) AS from_event, sum(repeats)::BIGINT AS repeats,
        arg_max(last_event, last_clock) AS last_event, max(last_clock) AS last_clock,
        max(last_time) AS last_time
    FROM (
        SELECT
            *,
            CASE WHEN to_event IS NULL AND since IS NULL AND row_number() OVER alike > $apart
                AND row_number() OVER alike + $apart
                    <= count(*) OVER (PARTITION BY resource, severity, kind, code)
                THEN (epoch_us(from_time) // $pause)::VARCHAR ELSE from_event END AS fold
        FROM bursts
        WINDOW alike AS (PARTITION BY resource, severity, kind, code ORDER BY from_clock, from_event)
    )
    GROUP BY resource, severity, kind, code, fold
), stamps AS (
    SELECT store.event_id(source, epoch, seq) AS id, source, epoch, seq, type, causes, inferred
    FROM store.faults_events
)
SELECT DISTINCT ON (b.from_clock, b.from_event)
    b.fault, b.resource, b.severity, b.kind, b.code, b.message,
    coalesce(b.attrs['job'], b.attrs['service']) AS job, b.attrs['port'] AS port, b.attrs['server'] AS server,
    b.from_event, b.from_clock, epoch_us(b.from_time) AS time, b.since,
    coalesce(raise.causes, []) AS causes, raise.inferred, NOT b.is_first AS is_repeat,
    f.repeats, b.is_storm, f.last_event, f.last_clock, f.last_time,
    b.to_event, b.to_clock, epoch_us(b.to_time) AS to_time,
    coalesce(clear.type = 'fault.raised', false) AS is_raised_again,
    -- A producer that was cut off stamps too early: its events may belong as late as to_clock.
    unsure.source IS NULL AS order_known,
    greatest(b.from_clock, unsure.to_clock) AS latest,
    greatest(coalesce(b.to_clock, store.never()), unsure_end.to_clock) AS ended,
    CASE WHEN list_has_all(map_keys(b.attrs), ['job', 'allocation', 'basis']) THEN b.attrs END AS account
FROM bursts AS b
JOIN folds AS f USING (from_event)
JOIN stamps AS raise ON raise.id = b.from_event
LEFT JOIN stamps AS clear ON clear.id = b.to_event
LEFT JOIN stretches AS unsure ON unsure.source = raise.source AND unsure.epoch = raise.epoch
    AND raise.seq BETWEEN unsure.from_seq AND unsure.to_seq
LEFT JOIN stretches AS unsure_end ON unsure_end.source = clear.source
    AND unsure_end.epoch = clear.epoch AND clear.seq BETWEEN unsure_end.from_seq AND unsure_end.to_seq
ORDER BY b.from_clock, b.from_event
