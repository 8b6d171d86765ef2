-- How each total changes from one stop to the next. These count every event, listed or not.
WITH tiers AS (SELECT tier FROM kv_history GROUP BY tier ORDER BY count(*) DESC, tier LIMIT 3),
spans AS (
    SELECT 'allocations' AS name, '' AS key, from_clock, to_clock, 1 AS amount
    FROM (SELECT DISTINCT from_event, from_clock, to_clock FROM allocation_history)
    UNION ALL
    SELECT 'queued', '', from_clock, to_clock, 1 FROM queue_history
    UNION ALL
    SELECT 'kv', CASE WHEN tier IN (FROM tiers) THEN tier ELSE 'others' END, from_clock, to_clock, count(*)
    FROM kv_history GROUP BY ALL
),
changes AS (
    SELECT name, key, unnest([from_clock, to_clock]) AS clock, unnest([amount, -amount]) AS amount
    FROM spans
    UNION ALL SELECT 'events', '', clock, count(*) FROM events GROUP BY clock
),
by_stop AS (
    SELECT name, key, stop, sum(amount)::BIGINT AS amount
    FROM (FROM changes WHERE clock IS NOT NULL) AS c
    ASOF JOIN page_stops AS s ON c.clock <= s.clock
    GROUP BY ALL HAVING sum(amount) <> 0
)
SELECT name, key, list(stop ORDER BY stop) AS stops, list(amount ORDER BY stop) AS changes
FROM by_stop GROUP BY ALL ORDER BY name, key
