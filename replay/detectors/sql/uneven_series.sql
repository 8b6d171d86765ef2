-- The series that could hold an outlier, each in replay order.
WITH samples AS MATERIALIZED (
    SELECT resource, name, value, id, clock, source, epoch, seq
    FROM metric_events AS m
    WHERE effective AND list_contains($gauges, name)
),
uneven AS (
    SELECT resource, name FROM samples GROUP BY ALL
    HAVING CASE name
        WHEN 'loss_ratio' THEN max(value) >= $loss
        ELSE max(value) >= 0.999 * $factor * min(value)
    END
)
SELECT resource, name, list(COLUMNS('^(value|id|clock)$') ORDER BY clock, source, epoch, seq) AS '\1s'
FROM samples SEMI JOIN uneven USING (resource, name)
GROUP BY resource, name
