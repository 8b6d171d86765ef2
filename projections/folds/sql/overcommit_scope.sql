-- What to judge again after the `touched_resources` changed, and from which clock: all that ever
-- contained one of them. Judging those needs the spans of all their parts.
WITH RECURSIVE containment AS MATERIALIZED (
    SELECT DISTINCT resource AS part, parent FROM resource_spans WHERE parent IS NOT NULL
),
above(resource, since) AS (
    SELECT resource, min(since) FROM touched_resources GROUP BY ALL
    UNION
    SELECT parent, since FROM above JOIN containment ON part = above.resource
),
-- A rack that has no capacity of its own, and is never claimed, is never judged. Leaving it out
-- keeps one grant from pulling in the whole cluster.
judged AS MATERIALIZED (
    SELECT resource, min(since) AS since
    FROM above
    WHERE resource IN (
        SELECT resource FROM touched_resources
        UNION ALL
        SELECT resource FROM resource_spans
        WHERE kind = 'node' OR coalesce(gpu_milli, cpu_milli, bytes, bandwidth_mbps) IS NOT NULL
        UNION ALL
        SELECT unnest(claims).resource FROM allocation_spans WHERE held
    )
    GROUP BY ALL
),
below(resource, since) AS (
    FROM judged
    UNION
    SELECT part, since FROM below JOIN containment ON parent = below.resource
)
SELECT resource, min(below.since) AS needed_since, any_value(judged.since) AS judged_since
FROM below
LEFT JOIN judged USING (resource)
GROUP BY ALL
