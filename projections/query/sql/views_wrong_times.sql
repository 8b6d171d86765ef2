-- Recorded times that are not believed. Every duration leaves them out, and nothing else changes:
-- order, cuts and digests never depended on them. docs/findings.md gives the rules to users.
--
-- The whole log is the evidence, also at an earlier cut. Times are microseconds.

-- More than sound clocks differ by, NTP steps them, or a command takes to append.
CREATE MACRO store.slack() AS 600000000::BIGINT;

-- More than a zone's error, or a report's delay: 30 days.
CREATE MACRO store.far() AS 2592000000000::BIGINT;

-- An event's time may be one that it only tells of. A live producer's rounds, heartbeats and close
-- are sure to be *readings* of its own clock. *News* is what happened in the cluster. The rest are
-- remarks, such as notes and declarations, which may well be about last year.
CREATE MACRO store.time_role(topic, type, inferred) AS
CASE
    WHEN topic = 'topology' THEN 'declaration'
    WHEN topic <> 'control' OR type = 'operator.acted' THEN 'news'
    WHEN type IN ('round.announced', 'source.heartbeat', 'source.closed') AND NOT inferred THEN 'reading'
    WHEN type = 'note' THEN 'note'
    ELSE 'upkeep'
END;

CREATE MACRO store.dated_events(with_kv) AS TABLE
SELECT
    source, epoch, seq, clock, type, inferred, fact IS NOT NULL AS has_fact, epoch_us(time) AS micros,
    store.time_role(topic, type, inferred) AS role
FROM store.stamps_at_head
WHERE time IS NOT NULL AND (with_kv OR topic <> 'kv');

-- Each epoch's events by five minutes of recorded time. Sorting every event would be slow, and these
-- are enough to tell the few epochs that need it.
CREATE MACRO store.time_slots(with_kv) AS TABLE
WITH slots AS (
    SELECT
        source, epoch, inferred, role, micros // (store.slack() // 2) AS slot, count(*) AS events,
        min(seq) AS first_seq, max(seq) AS last_seq, min(clock) AS first_clock, max(clock) AS last_clock,
        min(micros) AS earliest, max(micros) AS latest, bool_or(has_fact) AS has_fact,
        bool_or(type = 'source.heartbeat') AS has_heartbeat,
        bool_and(type IN ('allocation.released', 'fault.cleared')) AS are_ends
    FROM store.dated_events(with_kv)
    GROUP BY source, epoch, inferred, role, slot
)
SELECT
    *, min(earliest) FILTER (role = 'reading') OVER its AS first_reading,
    max(latest) FILTER (role = 'reading') OVER its AS last_reading
FROM slots ANTI JOIN store.voided USING (source, epoch)
WINDOW its AS (PARTITION BY source, epoch);

CREATE MACRO store.wrong_times_among(with_kv) AS TABLE
WITH slots AS MATERIALIZED (FROM store.time_slots(with_kv)),
scales AS (SELECT unnest([store.slack(), store.far()]) AS allowed),

-- Reset: a clock that starts in 1970, beside real dates. Traces with relative times have none.
resets AS (
    SELECT
        source, epoch, min(earliest) FILTER (is_reset) AS earliest, max(latest) FILTER (is_reset) AS latest,
        latest_reset - min(earliest) FILTER (is_dated) AS error
    FROM (
        SELECT
            *, latest < epoch_us(TIMESTAMP '1980-01-01') AS is_reset,
            earliest > epoch_us(TIMESTAMP '2000-01-01') AS is_dated,
            max(latest) FILTER (is_reset) OVER (PARTITION BY source, epoch, role) AS latest_reset
        FROM slots WHERE role IN ('reading', 'news')
    )
    GROUP BY source, epoch, role, latest_reset
    HAVING bool_or(is_reset) AND bool_or(is_dated)
),

-- Outvoted: an epoch's times are split into stretches at each leap, and each stretch is held against
-- what the longest-running sources said at the same clocks. A producer that was cut off from the log
-- stamped too early, and so cannot be compared.
clocks AS MATERIALIZED (
    FROM slots
    ANTI JOIN (FROM store.control_at_head WHERE len(cut_off) > 0) USING (source, epoch)
    WHERE NOT inferred AND role = CASE WHEN first_reading IS NULL THEN 'news' ELSE 'reading' END
), stretches AS MATERIALIZED (
    -- Only readings keep closely in step with clocks, so news is compared on the far scale alone.
    SELECT
        source, epoch, allowed, min(earliest) AS earliest, max(latest) AS latest,
        min(first_clock) AS first_clock, max(last_clock) AS last_clock,
        coalesce(max(max(pause)) OVER (PARTITION BY source, epoch), 0) AS leap
    FROM (
        SELECT *, count(*) FILTER (pause > allowed) OVER (PARTITION BY source, epoch, allowed ORDER BY slot) AS nth
        FROM (SELECT *, earliest - lag(latest) OVER (PARTITION BY source, epoch ORDER BY slot) AS pause FROM clocks)
        JOIN scales ON role = 'reading' OR allowed = store.far()
    )
    GROUP BY source, epoch, allowed, nth
), witnesses AS MATERIALIZED (
    SELECT source AS witness, role, first_clock, last_clock, earliest, latest FROM clocks
    WHERE source IN (SELECT source FROM clocks GROUP BY source ORDER BY count(*) DESC, source LIMIT 7)
), testimony AS (
    -- The lesser error of the stretch's two ends, by each witness that wrote during it.
    SELECT
        s.source, s.epoch, s.allowed, s.earliest, s.latest, s.leap,
        min(s.micros - next.latest) AS ahead, min(prior.earliest - s.micros) AS behind
    FROM (
        SELECT *, unnest([first_clock, last_clock]) AS clock, unnest([earliest, latest]) AS micros
        FROM stretches JOIN (SELECT DISTINCT witness FROM witnesses) ON witness <> source
    ) AS s
    ASOF LEFT JOIN witnesses AS next ON next.witness = s.witness AND s.clock <= next.last_clock
    ASOF LEFT JOIN witnesses AS prior ON prior.witness = s.witness AND s.clock >= prior.first_clock
    GROUP BY s.source, s.epoch, s.allowed, s.earliest, s.latest, s.leap, s.witness
    HAVING ahead IS NOT NULL AND behind IS NOT NULL
        AND (s.allowed = store.far() OR bool_and(coalesce(next.role, prior.role) = 'reading'))
), outvoted AS (
    -- A clock that is steadily off still measures durations, unless it is far off. Of two sources
    -- alone, only one that leapt can be blamed.
    SELECT source, epoch, earliest - store.slack() // 2, latest + store.slack() // 2, error
    FROM (
        SELECT
            source, epoch, allowed, earliest, latest, leap, count(*) AS votes,
            CASE WHEN 2 * count(*) FILTER (ahead > allowed) > votes THEN min(ahead) FILTER (ahead > allowed)
                WHEN 2 * count(*) FILTER (behind > allowed) > votes THEN -min(behind) FILTER (behind > allowed)
            END AS error
        FROM testimony GROUP BY source, epoch, allowed, earliest, latest, leap
    )
    QUALIFY error IS NOT NULL AND CASE allowed
        WHEN store.far() THEN 2 * leap >= abs(error) OR votes > 1
        ELSE 2 * leap >= abs(error) AND bool_or(error IS NULL) OVER (PARTITION BY source, epoch, allowed)
    END
),

-- Stray: an epoch's first or last few events, half a year from everything else in the log. An old
-- start is no error where a file or a collector tells of it, as a pod may run for years.
eras AS MATERIALIZED (
    SELECT
        *, count(*) FILTER (pause > 6 * store.far()) OVER (ORDER BY earliest) AS era,
        first_seq = min(first_seq) OVER (PARTITION BY source, epoch, role) AS opens,
        last_seq = max(last_seq) OVER (PARTITION BY source, epoch, role) AS closes
    FROM (
        SELECT *, earliest - max(latest) OVER (ORDER BY earliest ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS pause
        FROM slots WHERE role = 'news' OR (role = 'reading' AND has_heartbeat)
    )
), main_era AS (
    SELECT era, sum(events) AS events, min(earliest) AS earliest, max(latest) AS latest
    FROM eras GROUP BY era ORDER BY sum(events) DESC, era LIMIT 1
), strays AS (
    SELECT
        min(e.source), min(e.epoch), min(e.earliest), max(e.latest),
        CASE WHEN e.era > m.era THEN min(e.earliest) - m.latest ELSE max(e.latest) - m.earliest END AS error
    FROM eras AS e JOIN main_era AS m ON e.era <> m.era
    GROUP BY e.era, m.era, m.events, m.earliest, m.latest
    HAVING count(DISTINCT (e.source, e.epoch)) = 1 AND bool_and(e.role = 'news')
        AND sum(e.events) <= 10 AND 2 * sum(e.events) < m.events AND abs(error) > m.latest - m.earliest
        AND bool_or(e.closes) = (e.era > m.era) AND bool_or(e.opens) = (e.era < m.era)
        AND (min(e.source), min(e.epoch), m.era) IN (SELECT (source, epoch, era) FROM eras)
        AND CASE WHEN e.era > m.era
            THEN bool_and(CASE WHEN e.inferred THEN e.are_ends
                ELSE NOT coalesce(e.latest BETWEEN e.first_reading AND e.last_reading + store.slack(), false) END)
            ELSE NOT bool_or(e.inferred OR e.has_fact) END
),

ranges AS MATERIALIZED (
    SELECT *, 'reset' AS reason, 1 AS turn FROM resets
    UNION ALL SELECT *, 'outvoted', 2 FROM outvoted
    UNION ALL SELECT *, 'stray', 3 FROM strays
),
suspects AS (
    SELECT source, epoch FROM ranges
    UNION ALL
    SELECT source, epoch FROM slots WHERE NOT inferred
    QUALIFY latest > last_reading + store.far() OR last_seq > min(first_seq) OVER (
        PARTITION BY source, epoch ORDER BY slot RANGE BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING
    )
),
examined AS MATERIALIZED (
    SELECT DISTINCT ON (e.source, e.epoch, seq)
        e.*, r.reason, r.error, bool_or(role = 'reading') OVER (PARTITION BY e.source, e.epoch) AS has_readings
    FROM (FROM store.dated_events(with_kv) SEMI JOIN suspects USING (source, epoch)) AS e
    LEFT JOIN ranges AS r ON r.source = e.source AND r.epoch = e.epoch AND micros BETWEEN r.earliest AND r.latest
    -- An inventory with no time is imported at time 0.
    WHERE NOT (micros = 0 AND role = 'declaration')
    ORDER BY e.source, e.epoch, seq, r.turn
),

-- Jumps: time falls from one event to the next. Either those before were ahead, or those after are
-- behind, and the side that is further from its place in the order of times is the wrong one.
-- Readings must never fall. News may come late, so a source that has readings, gives facts or falls
-- often is held only to falls that are far.
ordered AS MATERIALIZED (
    SELECT
        source, epoch, seq, micros, role, allowed,
        row_number() OVER (PARTITION BY source, epoch, role, allowed ORDER BY micros, seq)
            - row_number() OVER in_order AS displaced,
        lag(micros) OVER in_order AS before, count(*) OVER whole AS events,
        first_value(micros) OVER whole AS opening, last_value(micros) OVER whole AS closing
    FROM examined, scales
    WHERE reason IS NULL AND NOT inferred AND CASE role
        WHEN 'reading' THEN allowed = store.slack()
        WHEN 'news' THEN CASE WHEN allowed = store.far() THEN NOT (has_readings AND has_fact)
            ELSE NOT (has_readings OR has_fact) END
        WHEN 'note' THEN allowed = store.far() AND NOT has_readings
    END
    WINDOW
        in_order AS (PARTITION BY source, epoch, role, allowed ORDER BY seq),
        whole AS (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
), falls AS (
    SELECT
        *, before - micros > allowed AS is_fall, -displaced AS ahead, lag(displaced) OVER in_order AS behind,
        CASE
            WHEN NOT coalesce(is_fall, false) THEN NULL
            WHEN before > greatest(opening, closing) + store.far() THEN 'ahead'
            WHEN micros < least(opening, closing) - store.far() THEN 'behind'
            WHEN role = 'reading' OR allowed = store.far() THEN CASE WHEN ahead < behind THEN 'ahead' ELSE 'behind' END
            WHEN count(*) FILTER (is_fall) OVER (PARTITION BY source, epoch, role, allowed) > 2 + events // 100 THEN NULL
            WHEN 3 * ahead <= behind THEN 'ahead'
            -- A few old events are a late report. A stretch that is lived through twice is a step.
            WHEN behind >= 5 AND 2 * behind >= ahead THEN 'behind'
        END AS wrong_side
    FROM ordered
    WINDOW in_order AS (PARTITION BY source, epoch, role, allowed ORDER BY seq)
), jumps AS (
    SELECT source, epoch, seq, arg_max(error, abs(error)) AS error
    FROM (
        SELECT
            *,
            micros - min(micros) FILTER (wrong_side = 'ahead')
                OVER (in_order ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS above,
            max(before) FILTER (wrong_side = 'behind') OVER in_order - micros AS below,
            CASE WHEN above > allowed THEN above WHEN below > allowed AND role <> 'note' THEN -below END AS error
        FROM falls
        WINDOW in_order AS (PARTITION BY source, epoch, role, allowed ORDER BY seq)
    )
    WHERE error IS NOT NULL
    GROUP BY source, epoch, seq
),

-- Each other event is held against the readings around it. It shares the error of a wrong one that
-- it agrees with, and cannot have been written before it happened.
read AS (
    SELECT
        e.* EXCLUDE (reason, error), coalesce(e.reason, CASE WHEN j.error IS NOT NULL THEN 'jump' END) AS found,
        coalesce(e.error, j.error) AS found_error,
        CASE WHEN role = 'reading' THEN {micros: micros, reason: found, error: found_error} END AS reading,
        CASE WHEN role = 'reading' AND found IS NULL THEN micros END AS believed
    FROM examined AS e LEFT JOIN jumps AS j USING (source, epoch, seq)
), bracketed AS (
    SELECT
        *, last_value(reading IGNORE NULLS) OVER forwards AS prior,
        last_value(reading IGNORE NULLS) OVER backwards AS next,
        last_value(believed IGNORE NULLS) OVER backwards AS written_by
    FROM read
    WINDOW
        forwards AS (PARTITION BY source, epoch ORDER BY seq),
        backwards AS (PARTITION BY source, epoch ORDER BY seq DESC)
), compared AS (
    SELECT
        *, role <> 'reading' AND NOT inferred AS is_told,
        CASE WHEN abs(micros - next.micros) < abs(micros - prior.micros) OR prior IS NULL
            THEN next ELSE prior END AS nearest,
        CASE WHEN is_told AND abs(micros - nearest['micros']) <= store.slack() AND nearest['reason'] IS NOT NULL
            THEN nearest END AS shared,
        micros - coalesce(written_by, CASE WHEN has_readings THEN log_end END) AS early,
        is_told AND early > CASE WHEN written_by IS NULL THEN store.far() ELSE store.slack() END AS is_early
    FROM bracketed, (SELECT max(last_reading) AS log_end FROM slots)
), judged AS (
    SELECT
        *,
        -- All that a source tells of may be dated by another clock than its own, steadily.
        is_early AND NOT (
            coalesce(bool_and(is_early) FILTER (role = 'news') OVER its, true)
                AND (count(*) FILTER (role = 'news') OVER its <> 1 OR role <> 'news')
        ) AS is_future
    FROM compared
    WINDOW its AS (PARTITION BY source, epoch)
)
SELECT
    store.event_id(source, epoch, seq) AS id, source, epoch, seq, clock, type, make_timestamp(micros) AS time,
    coalesce(found, shared.reason, 'future') AS reason,
    coalesce(found_error, shared.error, early) / 1e6 AS error_seconds
FROM judged
WHERE found IS NOT NULL OR shared IS NOT NULL OR is_future;

-- The other events are judged without the KV stream, so that most questions need not read it.
CREATE VIEW store.wrong_cluster_times AS
FROM store.wrong_times_among(false);

CREATE VIEW store.wrong_kv_times AS
FROM store.wrong_times_among(true) WHERE starts_with(type, 'kv.');

CREATE VIEW wrong_times AS
SELECT w.* FROM (FROM store.wrong_cluster_times UNION ALL FROM store.wrong_kv_times) AS w
JOIN store.frontier AS f ON f.source = w.source AND f.epoch = w.epoch AND w.seq <= f.last_seq;

-- Spans keep a clock beside each time, also where they keep no event's id.
CREATE MACRO store.time_key(clock, time) AS hash(clock::BIGINT, time::TIMESTAMP);

-- The time of an event that is not a KV event, or null if it is not believed.
CREATE MACRO store.believed(at_clock, recorded) AS
CASE WHEN store.time_key(at_clock, recorded) NOT IN (
    SELECT store.time_key(wrong.clock, wrong.time) FROM store.wrong_cluster_times AS wrong
) THEN recorded END;
