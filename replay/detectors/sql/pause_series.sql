WITH samples AS (FROM metric_events WHERE effective AND name = 'pause_frames')
SELECT
    resource, bool_or(inferred) AS inferred,
    list(COLUMNS('^(value|id|clock)$') ORDER BY clock, source, epoch, seq) AS '\1s'
FROM samples
WHERE resource IN (SELECT resource FROM samples WHERE value >= $frames)
GROUP BY resource
