-- Faults as people count them. A history starts a new span at every raise; these join them again.

-- Each raise, numbered within its fault. Raising a fault again while it is open is a repeat, and
-- stays in the episode unless its resource or severity changes.
CREATE VIEW store.fault_raises AS
WITH raises AS (
    SELECT
        *, row_number() OVER in_order AS turn,
        NOT coalesce(
            lag(to_event) OVER in_order = from_event AND lag(resource) OVER in_order = resource
                AND lag(severity) OVER in_order = severity,
            false
        ) AS is_first
    FROM resolved_fault_history
    WINDOW in_order AS (PARTITION BY fault ORDER BY from_clock, to_clock, from_event)
)
SELECT *, sum(is_first::INTEGER) OVER (PARTITION BY fault ORDER BY turn)::BIGINT AS episode
FROM raises;

CREATE VIEW fault_episodes AS
WITH raises AS MATERIALIZED (FROM store.fault_raises),
extents AS (
    SELECT fault, min(turn) AS first_turn, max(turn) AS last_turn, count(*) AS raises
    FROM raises GROUP BY fault, episode
)
SELECT
    e.fault, head.resource, head.kind, head.severity, head.code, head.message, e.raises,
    head.from_clock, tail.to_clock, head.from_time, tail.to_time, head.from_event, tail.to_event
FROM extents AS e
JOIN raises AS head ON head.fault = e.fault AND head.turn = e.first_turn
JOIN raises AS tail ON tail.fault = e.fault AND tail.turn = e.last_turn;

-- A rank that holds up a collective is fatal to its job, and is no failure of the cluster.
CREATE VIEW failures AS
SELECT * EXCLUDE (severity, raises) FROM fault_episodes
WHERE severity = 'fatal' AND NOT (kind IS NOT DISTINCT FROM 'collective' AND starts_with(resource, 'rank-'));

-- A scheduler gives a host no work while it reports the host as down, drained or cordoned, or from
-- an operator's cordon to the action that undoes it. An action that a fault cites ends with that
-- fault, and so needs no row of its own. Nor does one from sacctmgr, whose fault may have come first.
CREATE VIEW cordons AS
WITH acts AS (
    SELECT
        coalesce(a.resource, e.resource) AS resource, e.id, e.clock, e.time, e.message,
        lower(e.action) AS action
    FROM control_events AS e
    LEFT JOIN aliases AS a ON a.alias = e.resource
        AND a.from_clock <= e.clock AND coalesce(a.to_clock, store.never()) > e.clock
    WHERE e.type = 'operator.acted' AND e.effective AND e.resource IS NOT NULL
        AND NOT starts_with(coalesce(e.fact, ''), 'sacctmgr/')
        AND lower(e.action) IN ('cordon', 'drain', 'uncordon', 'undrain', 'resume', 'return')
), reported AS MATERIALIZED (
    FROM fault_episodes
    WHERE lower(kind) IN (
        'down', 'not_responding', 'notready', 'failing', 'drain', 'cordon', 'cordoned',
        'maintenance', 'reboot', 'out_of_service'
    )
)
SELECT
    resource, lower(kind) AS state, message AS reason,
    from_clock, to_clock, from_time, to_time, from_event, to_event
FROM reported
UNION ALL
SELECT * FROM (
    SELECT
        resource, action AS state, message, clock, lead(clock) OVER in_order,
        time, lead(time) OVER in_order, id, lead(id) OVER in_order
    FROM acts
    WINDOW in_order AS (PARTITION BY resource ORDER BY clock, id)
)
WHERE state IN ('cordon', 'drain') AND id NOT IN (
    SELECT unnest(causes) FROM fault_events WHERE id IN (SELECT from_event FROM reported)
);
