-- An episode is a fault from its raise to its clear. Raising it again while it is open is a repeat.
WITH stretches AS MATERIALIZED (FROM cut_offs),
spans AS (
    SELECT
        f.*, coalesce(a.resource, f.resource) AS owner,
        from_source || '/' || from_epoch || '#' || from_seq AS event,
        NOT coalesce(
            (lag(to_source) OVER turns, lag(to_epoch) OVER turns, lag(to_seq) OVER turns)
                = (from_source, from_epoch, from_seq)
            AND lag(f.resource) OVER turns = f.resource AND lag(severity) OVER turns = severity,
            false
        ) AS is_first
    FROM store.faults_spans AS f
    LEFT JOIN aliases AS a ON a.alias = f.resource AND a.from_clock <= f.from_clock
        AND coalesce(a.to_clock, $never) > f.from_clock
    WINDOW turns AS (PARTITION BY fault ORDER BY f.from_clock, from_source, from_epoch, from_seq)
),
numbered AS (
    SELECT
        *,
        row_number() OVER turns AS turn, sum(is_first::INTEGER) OVER turns AS episode
    FROM spans
    WINDOW turns AS (PARTITION BY fault ORDER BY from_clock, from_source, from_epoch, from_seq)
),
extents AS (
    SELECT
        fault, min(turn) AS first_turn, max(turn) AS last_turn, count(*) AS repeats,
        arg_min(since, turn) AS since
    FROM numbered GROUP BY fault, episode
),
episodes AS (
    SELECT
        head.* EXCLUDE (since, to_source, to_epoch, to_seq, to_clock, to_time),
        e.since, e.repeats, tail.event AS last_event, tail.from_clock AS last_clock,
        tail.to_source, tail.to_epoch, tail.to_seq, tail.to_clock, tail.to_time
    FROM extents AS e
    JOIN numbered AS head ON head.fault = e.fault AND head.turn = e.first_turn
    JOIN numbered AS tail ON tail.fault = e.fault AND tail.turn = e.last_turn
)
SELECT
    e.fault, e.owner AS resource, e.resource AS written, e.severity,
    concat_ws(' ', e.kind, e.code) AS label, e.message, e.event, e.from_clock AS clock,
    e.from_time AS time, e.since, coalesce(raise.causes, []) AS causes, raise.inferred,
    e.repeats, e.last_event, e.last_clock,
    e.to_source || '/' || e.to_epoch || '#' || e.to_seq AS to_event, e.to_clock, e.to_time,
    -- A producer that was cut off stamps too early: its events may belong as late as to_clock.
    unsure.source IS NULL AS order_known,
    greatest(e.from_clock, unsure.to_clock) AS latest,
    greatest(coalesce(e.to_clock, $never), unsure_end.to_clock) AS ended
FROM episodes AS e
JOIN store.faults_events AS raise
    ON raise.source = e.from_source AND raise.epoch = e.from_epoch AND raise.seq = e.from_seq
LEFT JOIN stretches AS unsure ON unsure.source = e.from_source AND unsure.epoch = e.from_epoch
    AND e.from_seq BETWEEN unsure.from_seq AND unsure.to_seq
LEFT JOIN stretches AS unsure_end ON unsure_end.source = e.to_source
    AND unsure_end.epoch = e.to_epoch AND e.to_seq BETWEEN unsure_end.from_seq AND unsure_end.to_seq
