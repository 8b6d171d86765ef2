-- The record itself: who wrote it, and what it lacks.

-- What producers dropped on purpose, with ranges that meet joined.
CREATE VIEW store.dropped AS
WITH listed AS (
    SELECT DISTINCT source, epoch, item.from_seq AS from_seq, item.to_seq AS to_seq
    FROM (SELECT source, epoch, unnest(dropped) AS item FROM store.control_at_head)
),
marked AS (
    SELECT *, from_seq > 1 + coalesce(max(to_seq) OVER earlier, -1) AS starts_range
    FROM listed
    WINDOW earlier AS (
        PARTITION BY source, epoch ORDER BY from_seq, to_seq
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT source, epoch, min(from_seq) AS from_seq, max(to_seq) AS to_seq
FROM (
    SELECT
        *,
        sum(starts_range::INTEGER) OVER (PARTITION BY source, epoch ORDER BY from_seq, to_seq) AS nth
    FROM marked
)
GROUP BY source, epoch, nth;

-- The ranges whose loss was accepted, cut so that none overlap. Of two that cover an event, the one
-- that begins first has it, and then the earlier. Text that is no range accepts nothing.
CREATE VIEW store.accepted AS
WITH written AS (
    SELECT
        store.event_id(source, epoch, seq) AS accepted_by, clock,
        regexp_extract(
            unnest(left_out), '(?s)^(.+)/([0-9]+)#([0-9]+)(?:(?:-|\.\.)([0-9]+))?$',
            ['source', 'epoch', 'first_seq', 'last_seq']
        ) AS parts
    FROM store.control_at_head
    ANTI JOIN store.voided USING (source, epoch)
    WHERE type = 'gap.accepted'
),
ranges AS (
    SELECT
        parts.source AS source, try_cast(parts.epoch AS BIGINT) AS epoch,
        try_cast(parts.first_seq AS BIGINT) AS first_seq,
        try_cast(coalesce(nullif(parts.last_seq, ''), parts.first_seq) AS BIGINT) AS last_seq,
        -- A WHERE would be pushed down, and run the pattern again for each column that it names.
        CASE WHEN epoch IS NOT NULL AND first_seq <= last_seq AND last_seq < 4611686018427387904
            THEN last_seq
        END AS to_seq,
        accepted_by, clock
    FROM written
)
SELECT
    source, epoch, greatest(first_seq, coalesce(max(to_seq) OVER earlier, 0) + 1) AS from_seq,
    to_seq, accepted_by
FROM ranges
WINDOW earlier AS (
    PARTITION BY source, epoch ORDER BY first_seq, clock, accepted_by, to_seq
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
)
QUALIFY from_seq <= to_seq;

-- Every range that the log is known to lack. A cited seq past the last one present ends a range,
-- so it enters as an empty run just after itself.
CREATE VIEW store.holes AS
WITH cited AS (
    SELECT cause_source AS source, cause_epoch AS epoch, max(cause_seq) AS seq
    FROM store.dangling_at_head
    ANTI JOIN store.voided USING (source, epoch)
    GROUP BY cause_source, cause_epoch
),
bounds AS (
    SELECT source, epoch, from_seq AS first_seq, to_seq AS last_seq FROM store.runs
    UNION ALL
    SELECT source, epoch, seq + 1, seq
    FROM cited
    LEFT JOIN (
        SELECT source, epoch, max(to_seq) AS last_seq FROM store.runs GROUP BY source, epoch
    ) AS present USING (source, epoch)
    WHERE seq > coalesce(last_seq, 0)
),
between_runs AS (
    SELECT
        source, epoch,
        lag(last_seq, 1, 0) OVER (PARTITION BY source, epoch ORDER BY first_seq) + 1 AS from_seq,
        first_seq - 1 AS to_seq
    FROM bounds
    ANTI JOIN store.voided USING (source, epoch)
)
SELECT * FROM between_runs WHERE from_seq <= to_seq;

-- What the cut lacks, parted where an acceptance begins or ends. A hole that the cut reaches counts
-- whole. Of one that it only cites, the parts past the cited event do not count.
CREATE VIEW gaps AS
WITH cited AS (
    SELECT cause_source AS source, cause_epoch AS epoch, max(cause_seq) AS seq
    FROM store.dangling
    ANTI JOIN store.voided USING (source, epoch)
    GROUP BY cause_source, cause_epoch
),
lacking AS (
    SELECT
        h.source, h.epoch, h.from_seq, h.to_seq,
        CASE WHEN h.from_seq <= f.reach THEN h.to_seq ELSE c.seq END AS reach
    FROM store.holes AS h
    LEFT JOIN store.frontier AS f ON f.source = h.source AND f.epoch = h.epoch
    LEFT JOIN cited AS c ON c.source = h.source AND c.epoch = h.epoch
    ASOF LEFT JOIN store.left_out AS l
        ON l.source = h.source AND l.epoch = h.epoch AND h.from_seq >= l.from_seq
    WHERE h.from_seq > coalesce(l.to_seq, 0)
    UNION ALL
    SELECT source, epoch, from_seq, to_seq, to_seq
    FROM store.left_out
    ANTI JOIN store.voided USING (source, epoch)
),
edges AS (
    SELECT source, epoch, seq, lead(seq) OVER (PARTITION BY source, epoch ORDER BY seq) AS next_seq
    FROM (
        SELECT source, epoch, from_seq AS seq FROM lacking
        UNION
        SELECT source, epoch, unnest([from_seq, to_seq + 1]) FROM store.accepted
    )
),
parts AS (
    SELECT e.source, e.epoch, e.seq AS from_seq, least(e.next_seq - 1, l.to_seq) AS to_seq
    FROM edges AS e
    ASOF LEFT JOIN lacking AS l ON l.source = e.source AND l.epoch = e.epoch AND e.seq >= l.from_seq
    -- DuckDB 1.0 would move a bare comparison into the join, and then refuse that.
    WHERE coalesce(e.seq <= l.to_seq AND e.seq <= l.reach, false)
)
SELECT
    p.*, coalesce(d.to_seq >= p.to_seq, false) AS dropped,
    coalesce(a.to_seq >= p.to_seq, false) AS accepted,
    CASE WHEN a.to_seq >= p.to_seq THEN a.accepted_by END AS accepted_by
FROM parts AS p
ASOF LEFT JOIN store.dropped AS d
    ON d.source = p.source AND d.epoch = p.epoch AND p.from_seq >= d.from_seq
ASOF LEFT JOIN store.accepted AS a
    ON a.source = p.source AND a.epoch = p.epoch AND p.from_seq >= a.from_seq;

CREATE VIEW causes AS
SELECT
    id, cause, source, epoch, seq, clock,
    parts.source AS cause_source, parts.epoch::BIGINT AS cause_epoch, parts.seq::BIGINT AS cause_seq
FROM (
    SELECT *, regexp_extract(cause, '(?s)^(.+)/([0-9]+)#([0-9]+)$', ['source', 'epoch', 'seq']) AS parts
    FROM (SELECT id, source, epoch, seq, clock, unnest(causes) AS cause FROM events WHERE len(causes) > 0)
);

CREATE VIEW sources AS
WITH stretches AS (
    SELECT
        source, epoch, count(*) AS events, min(seq) AS from_seq, max(seq) AS to_seq,
        min(clock) AS first_clock, max(clock) AS last_clock,
        min(time) AS first_time, max(time) AS last_time,
        bool_or(type = 'source.closed') AS closed, bool_or(inferred) AS inferred
    FROM events
    GROUP BY source, epoch
    UNION ALL
    SELECT
        source, epoch, events, from_seq, to_seq, first_clock, last_clock, first_time, last_time,
        false, inferred
    FROM store.pruned
)
SELECT
    source, epoch, sum(events)::BIGINT AS events, min(from_seq) AS first_seq, max(to_seq) AS last_seq,
    min(first_clock) AS first_clock, max(last_clock) AS last_clock,
    min(first_time) AS first_time, max(last_time) AS last_time,
    bool_or(closed) AS closed, bool_or(inferred) AS inferred, count(v.row_id) > 0 AS voided
FROM stretches
LEFT JOIN store.voided AS v USING (source, epoch)
GROUP BY source, epoch;

CREATE VIEW horizons AS
SELECT topic, max(last_clock) AS clock, sum(events)::BIGINT AS events, max(last_time) AS time
FROM store.pruned_at_head
GROUP BY topic;

-- Stretches in which a producer heard no rounds: its events may belong anywhere in the clocks.
CREATE VIEW cut_offs AS
SELECT
    source, epoch, item.from_seq AS from_seq, max(item.to_seq) AS to_seq,
    min(item.from_clock) AS from_clock, max(item.to_clock) AS to_clock
FROM (SELECT source, epoch, unnest(cut_off) AS item FROM store.control_at_head)
ANTI JOIN store.voided USING (source, epoch)
GROUP BY source, epoch, item.from_seq;

CREATE VIEW rejects AS
SELECT "partition", "offset", reason, record FROM store.rejects;
