-- A raise opens a span, and the fault's next event ends it.
WITH changes AS (
    SELECT
        fault, type = 'fault.cleared' AS clears, resource, kind,
        coalesce(severity, 'fatal') AS severity, code, message, since, attrs,
        source, epoch, seq, clock, time
    FROM steps
    WHERE type IN ('fault.raised', 'fault.cleared')
    UNION ALL
    SELECT
        fault, false, resource, kind, severity, code, message, since, attrs,
        from_source, from_epoch, from_seq, from_clock, from_time
    FROM seeds
)
SELECT
    fault, resource, kind, severity, code, message, since, attrs,
    COLUMNS('^(source|epoch|seq|clock|time)$') AS 'from_\1',
    lead(COLUMNS('^(source|epoch|seq|clock|time)$')) OVER in_order AS 'to_\1',
    clears AS unmatched
FROM changes
WINDOW in_order AS (PARTITION BY fault ORDER BY clock, source, epoch, seq)
QUALIFY NOT clears OR lag(clears, 1, true) OVER in_order
