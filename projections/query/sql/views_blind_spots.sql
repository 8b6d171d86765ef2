-- When collectors could not see.

-- Each run of a collector says once that it is blind, so a stretch is all such events of a stream
-- up to the next recovery, which may come from any run.
CREATE VIEW store.blind_stretches AS
WITH marks AS (
    SELECT
        store.event_id(source, epoch, seq) AS id,
        source, epoch, seq, clock, type, causes, time, stream, topics, message, caught_up,
        try_cast(map_extract(attrs, 'since')[1] AS TIMESTAMP) AS since,
        len(map_extract(attrs, 'never_seen')) > 0 AS never_seen,
        row_number() OVER in_order AS place,
        count(*) FILTER (type = 'source.recovered') OVER in_order
            - (type = 'source.recovered')::INTEGER AS nth
    FROM store.control_events
    ANTI JOIN store.voided USING (source, epoch)
    WHERE type IN ('source.blinded', 'source.recovered')
    WINDOW in_order AS (PARTITION BY source, stream ORDER BY clock, epoch, seq)
),
stretches AS (
    SELECT
        source, stream, nth,
        CASE WHEN bool_and(topics IS NOT NULL)
            THEN list_sort(list_distinct(flatten(list(topics)))) END AS topics,
        arg_max(message, place) AS message,
        min(clock) AS from_clock,
        min(least(since, time)) AS from_time,
        arg_min(id, place) AS from_event,
        arg_max(epoch, place) AS last_epoch,
        bool_and(never_seen) AS never_seen
    FROM marks
    WHERE type = 'source.blinded'
    GROUP BY source, stream, nth
),
-- History that was placed afterwards is vouched for by a recovery that cites the stretch.
made_good AS (
    SELECT DISTINCT unnest(causes) AS from_event
    FROM marks
    WHERE type = 'source.recovered' AND caught_up
)
SELECT
    s.* EXCLUDE (nth),
    g.from_event IS NOT NULL AS is_made_good,
    CASE WHEN coalesce(r.id, c.id) IS NOT NULL
        THEN coalesce(r.caught_up, false) OR g.from_event IS NOT NULL END AS caught_up,
    coalesce(r.clock, c.clock) AS to_clock,
    coalesce(r.time, c.time) AS to_time,
    coalesce(r.id, c.id) AS to_event
FROM stretches AS s
LEFT JOIN (FROM marks WHERE type = 'source.recovered') AS r
    ON r.source = s.source AND r.stream = s.stream AND r.nth = s.nth
-- What never answered, such as a mistyped address, is not waited for once its collector has stopped.
LEFT JOIN (
    SELECT source, epoch, min(clock) AS clock, arg_min(time, seq) AS time,
        store.event_id(source, epoch, min(seq)) AS id
    FROM store.control_events WHERE type = 'source.closed' GROUP BY source, epoch
) AS c ON c.source = s.source AND c.epoch = CASE WHEN s.never_seen AND r.id IS NULL THEN s.last_epoch END
LEFT JOIN made_good AS g ON g.from_event = s.from_event;

CREATE VIEW blind_spots AS
SELECT
    source, stream, topics, message, caught_up,
    from_clock, to_clock, from_time, to_time, from_event, to_event
FROM store.blind_stretches;
