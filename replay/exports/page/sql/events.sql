-- The listed events, each with the resource and the job that it is about.
WITH arrows AS (
    -- An arrow needs both of its ends on the page.
    SELECT effect.row, list_sort(list(DISTINCT cause.row))[:16] AS cites
    FROM (SELECT row, unnest(causes) AS id FROM lines) AS effect
    JOIN lines AS cause USING (id)
    GROUP BY effect.row
),
subjects AS (
    SELECT id, min(written) AS written, min(job) AS job
    FROM (
        SELECT id, resource AS written, NULL::VARCHAR AS job FROM topology_events
        UNION ALL SELECT id, resource, NULL FROM metric_events
        UNION ALL SELECT id, resource, map_extract(attrs, 'job')[1] FROM control_events
        UNION ALL SELECT id, resource, NULL FROM fault_events
        UNION ALL SELECT to_event, resource, NULL FROM fault_history SEMI JOIN
            (SELECT id AS to_event FROM lines WHERE type = 'fault.cleared') USING (to_event)
        UNION ALL SELECT id, NULL, job FROM job_events
        UNION ALL SELECT from_event, NULL, coalesce(job, allocation) FROM queue_history
    )
    WHERE id IN (SELECT id FROM lines)
    GROUP BY id
),
named AS (
    SELECT
        l.*, coalesce(a.resource, s.written) AS resource, s.job,
        CASE WHEN starts_with(l.text, s.written)
            THEN coalesce(labels.label, labels.name, s.written) || substr(l.text, length(s.written) + 1)
            ELSE l.text END AS words
    FROM lines AS l
    LEFT JOIN subjects AS s USING (id)
    LEFT JOIN aliases AS a ON a.alias = s.written
        AND a.from_clock <= l.clock AND coalesce(a.to_clock, store.never()) > l.clock
    LEFT JOIN labels ON labels.name = coalesce(a.resource, s.written)
)
SELECT
    stop::INTEGER AS stop, source, epoch::VARCHAR AS epoch, seq::VARCHAR AS seq, type, resource, job, cites,
    -- An inventory with no time is imported at time 0.
    CASE WHEN epoch_us(time) <> 0 OR type NOT LIKE '%.declared' THEN epoch_us(time) END AS time,
    CASE WHEN length(words) > 400 THEN left(words, 400) || '…' ELSE words END AS text
FROM named JOIN page_stops USING (clock) LEFT JOIN arrows USING (row)
ORDER BY row
