-- Turns the clocks of a history into stops. A row holds from "from" up to, but not at, "to".
-- One that comes and goes between two stops is never seen, and is dropped.
SELECT
    h.* EXCLUDE (from_clock, to_clock), opening.stop AS "from",
    coalesce(closing.stop, (SELECT count(*) FROM page_stops)) AS "to"
FROM (
    SELECT * REPLACE (coalesce(to_clock, store.never()) AS to_clock) FROM ({history})
) AS h
ASOF JOIN page_stops AS opening ON h.from_clock <= opening.clock
ASOF LEFT JOIN page_stops AS closing ON h.to_clock <= closing.clock
WHERE closing.stop IS NULL OR opening.stop < closing.stop
ORDER BY "from", 1, 2, 3
