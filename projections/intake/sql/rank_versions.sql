-- Of the `versions` of one id, the lowest clock wins, then the lowest canonical form.
-- The time is no part of the content, but is chosen too, so that arrival order shows nowhere.
SELECT
    *,
    row_number() OVER by_rank = 1 AS wins,
    first_value(canonical) OVER by_rank AS winning_form,
    count(DISTINCT canonical) OVER (PARTITION BY source, epoch, seq) AS forms
FROM versions
WINDOW by_rank AS (
    PARTITION BY source, epoch, seq ORDER BY clock, canonical, time NULLS LAST, stored DESC
)
