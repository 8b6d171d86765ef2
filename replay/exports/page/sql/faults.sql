SELECT
    resource, severity, from_event AS event,
    left(coalesce(nullif(concat_ws(' ', kind, code, message), ''), fault), 240) AS text,
    false AS is_isolation, from_clock, to_clock
FROM resolved_fault_history
UNION ALL
SELECT resource, 'fatal', event, left('no path, as ' || cause || ' has failed', 240), true, from_clock, to_clock
FROM page_isolations
