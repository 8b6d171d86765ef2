-- Views for analysis. A history starts a new span at every event that sets a row. These join the
-- spans again into what people count: one failure, one wait, one attempt.

CREATE VIEW failures AS
WITH spans AS (
    SELECT
        *,
        from_event IS DISTINCT FROM lag(to_event) OVER in_order
            OR resource <> lag(resource) OVER in_order AS is_first
    FROM resolved_fault_history
    WHERE severity = 'fatal'
    WINDOW in_order AS (PARTITION BY fault ORDER BY from_clock, to_clock, from_event)
), numbered AS (
    SELECT
        *, row_number() OVER in_order AS place, sum(is_first::INTEGER) OVER in_order AS nth
    FROM spans
    WINDOW in_order AS (PARTITION BY fault ORDER BY from_clock, to_clock, from_event)
)
SELECT
    fault, resource, first(kind ORDER BY place) AS kind, first(code ORDER BY place) AS code,
    first(message ORDER BY place) AS message,
    min(from_clock) AS from_clock, last(to_clock ORDER BY place) AS to_clock,
    first(from_time ORDER BY place) AS from_time, last(to_time ORDER BY place) AS to_time,
    first(from_event ORDER BY place) AS from_event, last(to_event ORDER BY place) AS to_event
FROM numbered
GROUP BY fault, resource, nth;

CREATE VIEW queue_waits AS
WITH spans AS (
    SELECT *, from_event IS DISTINCT FROM lag(to_event) OVER in_order AS is_first
    FROM queue_history
    WINDOW in_order AS (PARTITION BY allocation ORDER BY from_clock, to_clock, from_event)
), numbered AS (
    SELECT
        *, row_number() OVER in_order AS place, sum(is_first::INTEGER) OVER in_order AS nth
    FROM spans
    WINDOW in_order AS (PARTITION BY allocation ORDER BY from_clock, to_clock, from_event)
), waits AS (
    SELECT
        allocation, last(job ORDER BY place) AS job, last(tenant ORDER BY place) AS tenant,
        min(from_clock) AS from_clock, last(to_clock ORDER BY place) AS to_clock,
        first(from_time ORDER BY place) AS from_time, last(to_time ORDER BY place) AS to_time,
        first(from_event ORDER BY place) AS from_event, last(to_event ORDER BY place) AS to_event
    FROM numbered
    GROUP BY allocation, nth
)
SELECT
    w.allocation, coalesce(e.job, w.job) AS job, coalesce(e.tenant, w.tenant) AS tenant,
    CASE e.type WHEN 'allocation.granted' THEN 'granted' WHEN 'allocation.released' THEN 'withdrawn'
        ELSE 'waiting' END AS outcome,
    w.from_clock, w.to_clock, w.from_time, w.to_time, w.from_event, w.to_event
FROM waits AS w
LEFT JOIN allocation_events AS e ON e.id = w.to_event;

CREATE VIEW job_attempts AS
WITH spans AS (
    SELECT
        coalesce(job, allocation) AS job, tenant,
        from_clock, to_clock, from_time, to_time, from_event, to_event, to_reason
    FROM allocation_history
    WHERE gpu_milli > 0
    GROUP BY ALL
), marked AS (
    SELECT
        *,
        from_clock > coalesce(max(coalesce(to_clock, 9223372036854775807)) OVER earlier, 0)
            AS is_first
    FROM spans
    WINDOW earlier AS (
        PARTITION BY job ORDER BY from_clock, from_event
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
), numbered AS (
    SELECT
        *,
        row_number() OVER in_order AS place,
        row_number() OVER (PARTITION BY job ORDER BY to_clock NULLS LAST, to_event) AS end_place,
        sum(is_first::INTEGER) OVER in_order::BIGINT AS attempt
    FROM marked
    WINDOW in_order AS (PARTITION BY job ORDER BY from_clock, from_event)
)
SELECT
    job, attempt, min(tenant) AS tenant,
    min(from_clock) AS from_clock, last(to_clock ORDER BY end_place) AS to_clock,
    first(from_time ORDER BY place) AS from_time, last(to_time ORDER BY end_place) AS to_time,
    first(from_event ORDER BY place) AS from_event, last(to_event ORDER BY end_place) AS to_event,
    last(to_reason ORDER BY end_place) AS to_reason
FROM numbered
GROUP BY job, attempt;
