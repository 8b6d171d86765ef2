-- The faults that `state` lists. One that was never cleared may have been mended all the same.
SELECT
    f.fault AS name, f.resource, f.severity, map_extract(f.attrs, 'job')[1] AS job,
    left(concat_ws(': ',
        nullif(concat_ws(' ', f.kind, CASE WHEN lower(trim(f.code, '*')) IS DISTINCT FROM lower(f.kind) THEN f.code END), ''),
        nullif(f.message, '')), 400) AS summary,
    f.from_event, f.to_event, f.from_clock, f.to_clock, r.mended_clock,
    epoch_us(f.from_time) AS from_time, epoch_us(f.to_time) AS to_time,
    coalesce(f.to_event IN (SELECT from_event FROM fault_history), false) AS is_raised_again
FROM resolved_fault_history AS f
ASOF LEFT JOIN repairs AS r ON r.resource = f.resource AND r.severity = f.severity
    AND r.kind = coalesce(f.kind, '') AND r.code = coalesce(f.code, '') AND f.from_clock >= r.clock
WHERE f.to_clock IS NULL OR f.to_clock > $start
ORDER BY f.from_clock, f.from_event
