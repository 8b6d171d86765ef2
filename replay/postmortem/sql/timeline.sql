-- Neighbours of one type and `likeness` are folded by the caller. Saves are folded here, as other
-- events come between their shards.
WITH owners AS MATERIALIZED (
    SELECT allocation, any_value(job) AS job FROM allocation_events
    WHERE allocation IN (
        SELECT allocation FROM allocation_events WHERE job IN (FROM holders)
        UNION SELECT allocation FROM resolved_allocation_history WHERE resource IN (FROM claimed)
        UNION FROM holders
    )
    GROUP BY allocation
),
spans AS MATERIALIZED (
    FROM resolved_fault_history
    WHERE resource IN (FROM places) OR fault IN (FROM named_faults) OR from_event IN (FROM chosen)
),
lines AS (
    SELECT
        id, type, resource, concat_ws(' ', severity, kind, code) AS likeness,
        concat_ws(': ', concat_ws(' ', severity, kind, CASE WHEN lower(trim(code, '*')) IS DISTINCT FROM lower(kind) THEN code END),
            nullif(message, '')) AS text
    FROM (SELECT from_event AS id, 'fault.raised' AS type, * FROM spans)
    UNION ALL BY NAME
    SELECT id, type, s.resource, s.from_event AS clears, concat_ws(' ', s.kind, s.code) AS likeness,
        concat_ws(' ', 'cleared', nullif(likeness, '')) AS text
    FROM spans AS s JOIN fault_events AS e ON e.id = s.to_event
    WHERE type = 'fault.cleared'
    UNION ALL BY NAME
    SELECT
        id, type, CASE type WHEN 'allocation.granted' THEN allocation END AS likeness, claims,
        allocation, o.job,
        CASE WHEN contains('/' || allocation, '/' || o.job || '@') THEN o.job
            ELSE allocation || coalesce(' (' || nullif(o.job, allocation) || ')', '') END || CASE type
            WHEN 'allocation.requested' THEN ' asks for'
            WHEN 'allocation.granted' THEN ' gets'
            ELSE ' is released' || coalesce(': ' || reason, '')
        END AS text
    FROM store.joined_allocation_events JOIN owners AS o USING (allocation)
    WHERE effective
    UNION ALL BY NAME
    SELECT id, type, resource, type || coalesce(kind, '') AS likeness,
        CASE type WHEN 'resource.retired' THEN 'retired'
            ELSE 'declared as ' || coalesce(kind, 'link') || coalesce(' in ' || parent, '') END AS text
    FROM (
        SELECT t.* REPLACE (coalesce(a.resource, t.resource) AS resource) FROM topology_events AS t
        LEFT JOIN aliases_at(store.never()) AS a ON a.alias = t.resource
    )
    WHERE effective AND resource IN (FROM places)
    UNION ALL BY NAME
    SELECT id, type, coalesce(a.resource, c.resource) AS resource, action AS likeness,
        concat_ws(': ', action || coalesce(' by ' || actor, ''), message) AS text
    FROM control_events AS c
    LEFT JOIN aliases AS a ON a.alias = c.resource
        AND a.from_clock <= c.clock AND coalesce(a.to_clock, store.never()) > c.clock
    WHERE effective AND type IN ('operator.acted', 'note')
        AND (id IN (FROM chosen) OR coalesce(a.resource, c.resource) IN (FROM places))
    UNION ALL BY NAME
    SELECT id, type, resource, name AS likeness, name || ' is ' || printf('%.4g', value) AS text
    FROM metric_events WHERE id IN (FROM chosen)
    UNION ALL BY NAME
    SELECT
        arg_min(id, clock) AS id, 'job.saved' AS type, job,
        job || ' saves ' || save || ' at step ' || step || ': ' || count(DISTINCT rank) || ' of '
            || max(ranks) || ' ranks' AS text
    FROM job_events WHERE effective AND type = 'job.saved' AND job IN (FROM holders)
    GROUP BY job, save, step
    UNION ALL BY NAME
    SELECT
        arg_max(id, (step, clock)) AS id, 'job.progressed' AS type, job,
        job || ' reaches step ' || max(step) || ', the last of this attempt' AS text
    FROM (
        SELECT e.*, attempt FROM job_events AS e
        ASOF LEFT JOIN job_attempts AS a ON a.job = e.job AND e.clock >= a.from_clock
        WHERE effective AND type = 'job.progressed' AND step IS NOT NULL AND e.job IN (FROM holders)
    )
    GROUP BY job, attempt
),
stamps AS (
    SELECT id, source, epoch, seq, clock, time FROM events
    WHERE topic <> 'kv'
)
SELECT DISTINCT ON (clock, s.source, s.epoch, seq)
    -- An inventory with no time is imported at time 0.
    lines.*, clock, CASE WHEN epoch_us(time) <> 0 OR type NOT LIKE '%.declared' THEN time END AS time,
    c.source IS NULL AS order_known, id IN (SELECT id FROM store.wrong_cluster_times) AS is_time_wrong
FROM stamps AS s
JOIN lines USING (id)
LEFT JOIN cut_offs AS c ON c.source = s.source AND c.epoch = s.epoch AND seq BETWEEN c.from_seq AND c.to_seq
ORDER BY clock, s.source, s.epoch, seq
