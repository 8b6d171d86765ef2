-- What went wrong, in the cluster or in its record. Evidence is causal only where the events that
-- decide it are ordered by one source's own seqs or by a cause. Otherwise replay order had a say.

CREATE VIEW store.inferred_epochs AS
SELECT DISTINCT source, epoch FROM store.runs WHERE inferred;

CREATE VIEW store.overcommit_findings AS
WITH onsets AS MATERIALIZED (
    SELECT *, store.event_id(source, epoch, seq) AS id FROM store.proven_overcommit
),
witnesses AS (
    SELECT row_id, source, epoch, seq, claimants, claimant_epochs, unnest(witnesses) AS witness
    FROM onsets
),
judged AS (
    SELECT
        w.row_id,
        list(g.id ORDER BY g.clock, g.source, g.epoch, g.seq) AS grants,
        string_agg(g.allocation, ', ' ORDER BY g.clock, g.source, g.epoch, g.seq) AS names,
        bool_and(
            (w.claimants <= 8 OR w.claimant_epochs = 1)
            AND (
                (g.source = w.source AND g.epoch = w.epoch AND i.source IS NULL)
                OR (g.source = w.source AND g.epoch = w.epoch AND g.seq = w.seq AND w.claimants > 1)
                OR coalesce(list_contains(onset.causes, g.id), false)
            )
            -- Had another source's release come first, nothing would have been exceeded.
            AND (
                g.to_source IS NULL
                OR (g.source = w.source AND g.epoch = w.epoch AND g.seq = w.seq)
                OR (g.to_source = w.source AND g.to_epoch = w.epoch AND i.source IS NULL)
            )
        ) AS is_causal
    FROM witnesses AS w
    JOIN (
        SELECT
            allocation, store.event_id(from_source, from_epoch, from_seq) AS id,
            from_source AS source, from_epoch AS epoch, from_seq AS seq, from_clock AS clock,
            to_source, to_epoch
        FROM store.allocations_spans
    ) AS g ON g.source = w.witness.source AND g.epoch = w.witness.epoch AND g.seq = w.witness.seq
    LEFT JOIN store.allocations_events AS onset
        ON onset.source = w.source AND onset.epoch = w.epoch AND onset.seq = w.seq
    LEFT JOIN store.inferred_epochs AS i ON i.source = w.source AND i.epoch = w.epoch
    GROUP BY w.row_id
)
SELECT
    'overcommit' AS kind, resource AS subject,
    excess || ', by ' || names
        || CASE WHEN claimants > 8 THEN ' and ' || (claimants - 8) || ' more' ELSE '' END AS message,
    CASE WHEN is_causal THEN 'causal' ELSE 'inferred' END AS evidence,
    CASE WHEN list_contains(grants, id) THEN grants ELSE list_append(grants, id) END AS events,
    clock
FROM onsets
JOIN judged USING (row_id);

CREATE VIEW store.unmatched_findings AS
WITH endings AS (
    SELECT
        'unmatched_release' AS kind, allocation AS subject,
        'released, but neither held nor queued' AS message,
        from_source AS source, from_epoch AS epoch, from_seq AS seq, from_clock AS clock
    FROM store.allocations_unmatched
    UNION ALL
    SELECT 'unmatched_clear', fault, 'cleared, but not open',
        from_source, from_epoch, from_seq, from_clock
    FROM store.faults_unmatched
    UNION ALL
    SELECT
        'unmatched_evict', holder,
        'evicted block ' || min(block)
            || CASE WHEN count(*) > 1 THEN ' and ' || (count(*) - 1) || ' more' ELSE '' END
            || ', which it did not hold',
        from_source, from_epoch, from_seq, from_clock
    FROM store.kv_unmatched
    GROUP BY holder, from_source, from_epoch, from_seq, from_clock
),
shared AS (
    SELECT kind, subject
    FROM (
        SELECT 'unmatched_release' AS kind, allocation AS subject, source, epoch, inferred
        FROM store.allocations_events WHERE allocation IN (SELECT allocation FROM store.allocations_unmatched)
        UNION ALL
        SELECT 'unmatched_clear', fault, source, epoch, inferred
        FROM store.faults_events WHERE fault IN (SELECT fault FROM store.faults_unmatched)
        UNION ALL
        SELECT 'unmatched_evict', holder, source, epoch, inferred
        FROM store.kv_events WHERE holder IN (SELECT holder FROM store.kv_unmatched) AND type <> 'kv.read'
    )
    GROUP BY kind, subject
    HAVING min(source) < max(source) OR min(epoch) < max(epoch) OR bool_or(inferred)
)
SELECT
    e.kind, e.subject, message,
    CASE WHEN shared.kind IS NULL THEN 'causal' ELSE 'inferred' END AS evidence,
    [store.event_id(source, epoch, seq)] AS events, clock
FROM endings AS e
LEFT JOIN shared ON shared.kind = e.kind AND shared.subject = e.subject;

CREATE VIEW store.record_findings AS
SELECT
    'conflicting_duplicate' AS kind, store.event_id(source, epoch, seq) AS subject,
    'this id came with different contents; the one kept is '
        || left(first(canonical ORDER BY clock, canonical), 200) AS message,
    'causal' AS evidence, [store.event_id(source, epoch, seq)] AS events, min(clock) AS clock
FROM store.conflicts
ANTI JOIN store.voided USING (source, epoch)
GROUP BY source, epoch, seq
UNION ALL
SELECT
    'clock_violation', id,
    'its clock ' || clock || ' is not above the ' || max(earlier_clock) || ' of '
        || first(earlier ORDER BY earlier_clock DESC, earlier) || ', which it follows',
    'causal', [first(earlier ORDER BY earlier_clock DESC, earlier), id], clock
FROM (
    SELECT
        store.event_id(source, epoch, seq) AS id, clock, earlier_clock,
        store.event_id(earlier_source, earlier_epoch, earlier_seq) AS earlier
    FROM store.violations
    ANTI JOIN store.voided USING (source, epoch)
)
GROUP BY id, clock;

CREATE VIEW findings AS
SELECT * FROM store.overcommit_findings
UNION ALL
SELECT * FROM store.unmatched_findings
UNION ALL
SELECT * FROM store.record_findings;

CREATE VIEW saved_findings AS
SELECT kind, subject, message, evidence, events, clock, "position" FROM store.saved_findings;
