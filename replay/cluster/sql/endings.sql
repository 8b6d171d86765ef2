-- The endings of jobs, each with what its releases cite and say of a failed node. A release that
-- cites its own grant says nothing by that.
WITH endings AS MATERIALIZED (FROM store.believed_endings),
releases AS MATERIALIZED (
    SELECT ending, id, allocation, causes, attrs['failed_node'] AS failed_node, inferred
    FROM (SELECT event AS ending, unnest(releases) AS id FROM endings)
    JOIN allocation_events USING (id)
), cited AS (
    SELECT ending, list(DISTINCT [r.id, r.cause]) AS citations
    FROM (SELECT ending, id, allocation, unnest(causes) AS cause FROM releases) AS r
    ANTI JOIN allocation_events AS own ON own.id = r.cause AND own.allocation = r.allocation
    GROUP BY ending
), said AS (
    SELECT ending, min(failed_node) AS failed_node, bool_or(inferred) AS inferred
    FROM releases GROUP BY ending
)
SELECT
    e.job, e.run, e.attempt, e.is_whole, e.outcome, e.reason, e.event, list_sort(e.allocations),
    e.releases, list_sort(coalesce(c.citations, [])), s.failed_node, s.inferred, e.gpu_milli,
    e.from_clock, epoch_us(e.from_time), e.clock, epoch_us(e.time), e.to_clock, epoch_us(e.to_time),
    e.restart_clock, epoch_us(e.restart_time), e.restart_job
FROM endings AS e
JOIN said AS s ON s.ending = e.event
LEFT JOIN cited AS c ON c.ending = e.event
ORDER BY e.clock, e.event
