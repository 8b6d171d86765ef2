-- The rows of `pruned` for one topic: those of `pruned_before` with the `going` events added.
-- Runs may have joined since the last time, so all are grouped by the run that they are in now.
WITH split_epochs AS (SELECT source, epoch, true AS is_split FROM runs GROUP BY ALL HAVING count(*) > 1),
pieces AS (
    SELECT
        topic, source, epoch, bool_or(inferred) AS inferred, min(seq) AS from_seq, max(seq) AS to_seq,
        arg_min(clock, seq) AS from_clock, arg_max(clock, seq) AS to_clock,
        arg_min_null(prev, seq) AS from_prev,
        min(clock) AS first_clock, max(clock) AS last_clock,
        min(time) AS first_time, max(time) AS last_time, count(*) AS events,
        count(*) FILTER (changes_state AND is_effective) AS folded,
        count(*) FILTER (changes_state AND is_unfolded) AS unfolded,
        sum(hash_high) AS hash_high, sum(hash_low) AS hash_low
    FROM going
    LEFT JOIN split_epochs USING (source, epoch)
    -- An epoch with no gap is one piece, which spares finding the run of each event.
    GROUP BY topic, source, epoch, CASE WHEN is_split THEN seq END
    UNION ALL BY NAME
    SELECT * EXCLUDE (row_id, causes) FROM pruned_before
),
summed AS (
    SELECT
        topic, p.source, p.epoch, r.from_seq AS run, bool_or(p.inferred) AS inferred,
        min(p.from_seq) AS from_seq, max(p.to_seq) AS to_seq,
        arg_min(p.from_clock, p.from_seq) AS from_clock, arg_max(p.to_clock, p.to_seq) AS to_clock,
        arg_min_null(p.from_prev, p.from_seq) AS from_prev,
        min(first_clock) AS first_clock, max(last_clock) AS last_clock,
        min(first_time) AS first_time, max(last_time) AS last_time,
        sum(events)::BIGINT AS events, sum(folded)::BIGINT AS folded, sum(unfolded)::BIGINT AS unfolded,
        ((sum(hash_high) + (sum(hash_low) >> 64)) & 18446744073709551615)::UBIGINT AS hash_high,
        (sum(hash_low) & 18446744073709551615)::UBIGINT AS hash_low
    FROM pieces AS p
    ASOF JOIN runs AS r ON r.source = p.source AND r.epoch = p.epoch AND p.from_seq >= r.from_seq
    GROUP BY topic, p.source, p.epoch, run
),
citations AS (
    SELECT source, epoch, seq, regexp_extract(cause, '(?s)^(.+)#([0-9]+)$', ['epoch', 'seq']) AS cited
    FROM (
        SELECT source, epoch, seq, unnest(causes) AS cause FROM going
        UNION ALL SELECT source, epoch, to_seq, unnest(causes) FROM pruned_before
    )
),
last_cited AS (
    SELECT c.source, c.epoch, r.from_seq AS run, cited.epoch || '#' || max(cited.seq::BIGINT) AS cause
    FROM citations AS c
    ASOF JOIN runs AS r ON r.source = c.source AND r.epoch = c.epoch AND c.seq >= r.from_seq
    GROUP BY c.source, c.epoch, run, cited.epoch
)
SELECT summed.*, coalesce(causes, []) AS causes
FROM summed
LEFT JOIN (
    SELECT source, epoch, run, list(cause ORDER BY cause) AS causes FROM last_cited GROUP BY ALL
) USING (source, epoch, run)
