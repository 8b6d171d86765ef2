-- How the `shadowed` table must change for the `touched_facts`. A row with a row_id leaves it,
-- and one without joins it.
WITH holders AS (
    SELECT
        topic, row_id AS event_row, fact,
        row_number() OVER (PARTITION BY fact ORDER BY clock, source, epoch, seq) > 1 AS is_shadowed
    FROM fact_holders
    SEMI JOIN touched_facts USING (fact)
    -- A pruned event has no row, and still holds its fact.
    QUALIFY row_id IS NOT NULL
)
SELECT before.row_id, topic, event_row, fact
FROM holders
FULL JOIN (FROM shadowed SEMI JOIN touched_facts USING (fact)) AS before USING (event_row, fact)
WHERE coalesce(is_shadowed, false) <> (before.row_id IS NOT NULL)
