-- The events that the page lists: a sample of each strand, all that lie near the focus, the
-- evidence of the incident and the findings, and what those last two kinds cite.
WITH candidates AS NOT MATERIALIZED ({candidates}),
near AS (
    (FROM candidates WHERE strand IN ('faults', 'allocations', 'other') AND clock >= $focus
        ORDER BY clock, source, epoch, seq LIMIT $near)
    UNION ALL
    (FROM candidates WHERE strand IN ('faults', 'allocations', 'other') AND clock < $focus
        ORDER BY clock DESC, source, epoch, seq LIMIT $near)
),
wanted AS MATERIALIZED (SELECT source, epoch, seq FROM near UNION SELECT source, epoch, seq FROM evidence),
cited AS (
    SELECT DISTINCT cause_source AS source, cause_epoch AS epoch, cause_seq AS seq
    FROM causes SEMI JOIN wanted USING (source, epoch, seq)
    ORDER BY ALL LIMIT 2 * $near
)
SELECT source, epoch, seq, clock
FROM candidates JOIN quotas USING (strand)
WHERE hash(source, epoch, seq) % total < quota
UNION
SELECT source, epoch, seq, clock
FROM events SEMI JOIN (FROM wanted UNION FROM cited) USING (source, epoch, seq)
WHERE clock > $start
