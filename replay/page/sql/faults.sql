SELECT
    resource, severity, from_event AS event,
    left(coalesce(nullif(concat_ws(' ', kind, code, message), ''), fault), 240) AS text,
    from_clock, to_clock
FROM resolved_fault_history
