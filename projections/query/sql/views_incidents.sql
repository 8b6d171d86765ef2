-- Incidents, and how old they and the views are. `model_sets.py` says where incidents come from.

CREATE VIEW incidents AS
SELECT * REPLACE (make_timestamp(time) AS time) FROM store.root_causes;

CREATE VIEW incident_losses AS
SELECT
    incident, event, clock, make_timestamp(time) AS time, job, attempt, name, "user", tenant, verdict,
    cause, gpu_milli, gpu_hours AS gpu_hours_lost, cut, cut_clock
FROM store.losses;

-- For each set of the model's rows, a text that changes with the events that it rests on. It is empty
-- where the set can have no rows.
CREATE VIEW store.model_marks AS
WITH counted AS (
    SELECT topic, count(*) AS events, sum(clock) AS clocks, bool_or(inferred) AS is_imported
    FROM events
    WHERE effective AND topic <> 'kv' AND topic <> 'metrics' AND NOT regexp_matches(type, '^(source|round)')
    GROUP BY topic
), marks AS (
    SELECT
        coalesce(sum(events) || '/' || sum(clocks), '0') AS of_cluster,
        coalesce(
            sum(events) FILTER (topic IN ('topology', 'faults')) || '/'
                || sum(clocks) FILTER (topic IN ('topology', 'faults')),
            '0'
        ) AS of_hardware,
        of_cluster || '/' || (SELECT count(*) FROM store.kv_events) || '/' || (SELECT count(*) FROM store.metrics_events)
            AS of_all,
        coalesce(bool_or(topic = 'faults'), false) AS has_faults,
        coalesce(bool_or(topic = 'faults' AND is_imported), false) AS has_imported_faults,
        EXISTS (FROM store.topology_spans WHERE kind IN ('link', 'nic', 'port', 'switch')) AS has_fabric
    FROM counted
)
SELECT
    unnest(['isolations', 'mended', 'hardware_failures', 'link_downs', 'losses', 'root_causes']) AS name,
    unnest([
        CASE WHEN has_faults AND has_fabric THEN of_hardware ELSE '' END,
        CASE WHEN has_imported_faults THEN of_cluster ELSE '' END,
        CASE WHEN has_faults THEN of_cluster ELSE of_hardware END,
        CASE WHEN has_faults THEN of_hardware ELSE '' END,
        of_all,
        of_all
    ]) AS mark
FROM marks;

CREATE VIEW store.model_ages AS
SELECT name, now.mark, CASE WHEN now.mark <> '' THEN saved.content END AS content, now.mark IN ('', coalesce(saved.mark, '')) AS is_current
FROM store.model_marks AS now
LEFT JOIN store.model AS saved USING (name);

CREATE VIEW freshness AS
SELECT
    published_at, to_microseconds(epoch_us(now()) - epoch_us(published_at)) AS age,
    (SELECT coalesce(sum(events), 0)::BIGINT FROM store.frontier) AS events,
    (SELECT max(last_clock) FROM store.frontier) AS clock,
    (SELECT is_current FROM store.model_ages WHERE name = 'root_causes') AS incidents_are_current,
    has_kv_history
FROM store.publication;
