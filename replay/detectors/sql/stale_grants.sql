-- For each allocation and term, the first grant that came after one with a higher term.
WITH grants AS MATERIALIZED (
    SELECT allocation, term, clock, claims, {event_id: id, clock: clock, inferred: inferred} AS stamp
    FROM store.joined_allocation_events WHERE effective AND term IS NOT NULL
),
terms AS (SELECT term, min(clock) AS clock, arg_min(stamp, clock) AS stamp FROM grants GROUP BY term),
-- The earliest grant of any higher term is the one most likely to have been known.
successors AS (
    SELECT term, arg_min(stamp, clock) OVER higher AS newer, arg_min(term, clock) OVER higher AS newer_term
    FROM terms
    WINDOW higher AS (ORDER BY term DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT
    allocation, term, stamp AS "grant", newer, newer_term,
    [claim.resource FOR claim IN claims] AS resources
FROM grants JOIN successors USING (term)
WHERE clock > newer.clock
QUALIFY row_number() OVER (PARTITION BY allocation, term ORDER BY clock, stamp) = 1
