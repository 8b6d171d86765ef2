-- An arrow needs both of its ends on the page.
WITH arrows AS (
    SELECT effect.row, list_sort(list(DISTINCT cause.row))[:16] AS cites
    FROM (SELECT row, unnest(causes) AS id FROM lines) AS effect
    JOIN lines AS cause USING (id)
    GROUP BY effect.row
)
SELECT
    stop, source, epoch::VARCHAR AS epoch, seq::VARCHAR AS seq, type, epoch_ms(time) AS time,
    CASE WHEN length(text) > 240 THEN left(text, 240) || '…' ELSE text END AS text, cites
FROM lines JOIN page_stops USING (clock) LEFT JOIN arrows USING (row)
ORDER BY row
