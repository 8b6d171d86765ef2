-- Jobs as people count them: one wait, one attempt, one failure, one run. A history starts a new
-- span at every event that sets a row, and these join the spans again.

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
    CASE store.joined_type(e.type)
        WHEN 'allocation.granted' THEN 'granted' WHEN 'allocation.released' THEN 'withdrawn'
        ELSE 'waiting' END AS outcome,
    w.from_clock, w.to_clock, w.from_time, w.to_time, w.from_event, w.to_event
FROM waits AS w
LEFT JOIN allocation_events AS e ON e.id = w.to_event;

-- What each reason of a release means. Reasons are free text, so they are matched by whole words,
-- with CamelCase and snake_case taken apart. A reason that begins with success is one, whatever
-- names follow.
CREATE VIEW store.outcomes AS
WITH reasons AS (
    SELECT
        reason,
        regexp_replace(
            ' ' || trim(regexp_replace(lower(regexp_replace(
                regexp_replace(reason, '([a-z0-9])([A-Z])', '\1 \2', 'g'), '([A-Z])([A-Z][a-z])', '\1 \2', 'g'
            )), '[^a-z0-9]+', ' ', 'g')) || ' ',
            ' (no|without|zero|0) (errors?|failures?|faults?)\b', '', 'g'
        ) AS words
    FROM (SELECT DISTINCT reason FROM store.allocations_events WHERE reason IS NOT NULL)
)
SELECT
    reason,
    CASE
        WHEN regexp_matches(words, '^ (completed?|done|finished) with (\w+ )?(errors?|failures?) ')
            THEN 'failed'
        WHEN regexp_matches(words, '^ (completed?|done|succeeded|success\w*|finished|ok) ') THEN 'succeeded'
        WHEN regexp_matches(words, ' (oom|oomkilled|out of mem|out of memory) ') THEN 'out_of_memory'
        WHEN regexp_matches(
            words, ' ((node|host|boot) (fail\w*|lost|down|shutdown|not ready)|nodefail|taint manager) '
        ) THEN 'node_failed'
        WHEN regexp_matches(words, ' (preempt\w*|evict(ed|ion)|revoked|reclaimed) ') THEN 'preempted'
        WHEN regexp_matches(
            words, '^ (timeout|deadline) $| (time ?limit|wall ?time) |^ (failed )?deadline exceeded '
        ) THEN 'time_limit'
        WHEN regexp_matches(words, '^ (cancel\w*|deleted|abandoned) | (killed|stopped) by (user|owner) ')
            THEN 'cancelled'
        WHEN regexp_matches(
            words,
            ' (fail(s|ed|ure|ures)?|errors?|time ?outs?|timed out|abort(ed)?|crash\w*|kill(ed)?|lost'
            || '|(seg)?faults?|hangs?|hung|exception|panic|died|xid|deadline|limit exceeded'
            || '|unsuccessful|incomplete) '
        ) THEN 'failed'
        WHEN regexp_matches(words, ' cancel\w* ') THEN 'cancelled'
        WHEN regexp_matches(words, ' requeue\w* ') THEN 'requeued'
        WHEN regexp_matches(words, ' (completed?|done|succeeded|success\w*|finished) ')
            AND NOT regexp_matches(words, ' (not|never) ') THEN 'succeeded'
        ELSE 'ended'
    END AS outcome
FROM reasons;

-- A holding is one allocation from its grant to its release, across resizes. A job's attempts are
-- made of those with GPUs, so a launcher or a lease of memory neither begins nor ends one. Only a
-- job that never had a GPU has attempts of other holdings. Slurm ends a job's record as RESIZING and
-- begins another, and the attempt goes on through both.
CREATE VIEW store.holdings AS
WITH grants AS (
    SELECT
        allocation, coalesce(job, allocation) AS job, tenant, attrs, from_clock, from_time,
        store.event_id(from_source, from_epoch, from_seq) AS from_event, to_clock, to_time,
        store.event_id(to_source, to_epoch, to_seq) AS to_event, to_reason,
        coalesce(list_sum([claim.gpu_milli FOR claim IN claims]), 0)::BIGINT AS gpu_milli
    FROM store.allocations_spans WHERE held
), marked AS (
    SELECT
        *, row_number() OVER in_order AS turn,
        NOT coalesce(lag(to_event) OVER in_order = from_event AND lag(job) OVER in_order = job, false)
            AS is_first
    FROM grants
    WINDOW in_order AS (PARTITION BY allocation ORDER BY from_clock, to_clock, from_event)
), numbered AS MATERIALIZED (
    SELECT *, sum(is_first::INTEGER) OVER (PARTITION BY allocation ORDER BY turn) AS life FROM marked
), lives AS (
    SELECT
        allocation, min(turn) AS first_turn, max(turn) AS last_turn,
        coalesce(arg_max(gpu_milli, turn) FILTER (gpu_milli > 0), 0) AS gpu_milli,
        arg_max(tenant, turn) AS tenant, arg_max(map_extract(attrs, 'name')[1], turn) AS name,
        arg_max(map_extract(attrs, 'user')[1], turn) AS owner
    FROM numbered GROUP BY allocation, life
), holdings AS (
    SELECT
        l.allocation, head.job, l.tenant, l.name, l.owner, l.gpu_milli,
        head.from_clock, head.from_time, head.from_event,
        coalesce(tail.to_clock, store.never()) AS to_clock, tail.to_time, tail.to_event, tail.to_reason,
        CASE WHEN tail.to_clock IS NULL THEN 'running' ELSE coalesce(o.outcome, 'ended') END AS outcome,
        l.gpu_milli > 0 OR max(l.gpu_milli) OVER (PARTITION BY head.job) = 0 AS is_work
    FROM lives AS l
    JOIN numbered AS head ON head.allocation = l.allocation AND head.turn = l.first_turn
    JOIN numbered AS tail ON tail.allocation = l.allocation AND tail.turn = l.last_turn
    LEFT JOIN store.outcomes AS o ON o.reason = tail.to_reason
), placed AS (
    SELECT
        * REPLACE (
            CASE WHEN to_reason = 'RESIZING' AND lead(from_clock) OVER in_order IS NOT NULL THEN 'resized'
                ELSE outcome END AS outcome
        ),
        row_number() OVER in_order AS place,
        from_clock > coalesce(max(to_clock) OVER (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0)
            AND lag(to_reason) OVER in_order IS DISTINCT FROM 'RESIZING' AS begins_attempt
    FROM holdings
    WINDOW in_order AS (PARTITION BY job, is_work ORDER BY from_clock, from_event)
)
SELECT
    * EXCLUDE (begins_attempt),
    CASE WHEN is_work THEN
        sum(begins_attempt::INTEGER) OVER (PARTITION BY job, is_work ORDER BY place)::BIGINT
    END AS attempt
FROM placed;

-- A run is a job, and the jobs that continue it: each is the next that its user started under the
-- same name, within a day of the last one's end, if that did not succeed and had from half to
-- twice its GPUs. The tasks of one array continue nothing, and nor do jobs with a default name.
CREATE VIEW job_runs AS
WITH jobs AS (
    SELECT
        job, arg_max(name, place) AS name, arg_max(owner, place) AS "user", min(tenant) AS tenant,
        max(gpu_milli) AS gpu_milli,
        min(from_clock) AS from_clock, arg_min(from_time, place) AS from_time,
        max(to_clock) AS to_clock, arg_max(to_time, to_clock) AS to_time,
        arg_max(outcome, to_clock) AS outcome, nullif(regexp_extract(job, '^(.+)_[0-9]+$', 1), '') AS array_id
    FROM store.holdings WHERE is_work GROUP BY job
), marked AS (
    SELECT
        *, row_number() OVER alike AS turn,
        NOT coalesce(
            name NOT IN ('wrap', 'sbatch', 'interactive', 'bash', 'sh', 'zsh')
                AND coalesce("user", tenant) IS NOT NULL
                AND 2 * gpu_milli >= lag(gpu_milli) OVER alike AND gpu_milli <= 2 * lag(gpu_milli) OVER alike
                AND lag(to_clock) OVER alike < from_clock AND lag(outcome) OVER alike <> 'succeeded'
                AND coalesce(epoch(from_time - lag(to_time) OVER alike) <= 86400, true)
                AND coalesce(lag(array_id) OVER alike <> array_id, true),
            false
        ) AS begins_run
    FROM jobs
    WINDOW alike AS (PARTITION BY name, coalesce("user", tenant) ORDER BY from_clock, job)
)
SELECT
    job, name, "user", tenant,
    last_value(CASE WHEN begins_run THEN job END IGNORE NULLS) OVER (
        PARTITION BY name, coalesce("user", tenant) ORDER BY turn ROWS UNBOUNDED PRECEDING
    ) AS run
FROM marked;

-- An ending is work that was given up without success: by the whole job, or by one replica while
-- the others went on. A release ends the whole job if all that the job then held goes too, without
-- success, within five minutes. After a failure the rest may take an hour, if nothing new is granted
-- meanwhile, as the peers of a dead worker wait for their timeout. Those later releases belong to
-- the same ending.
CREATE VIEW store.endings AS
WITH holdings AS MATERIALIZED (FROM store.holdings WHERE is_work),
-- At each grant: the holding that will be the last to go, of those granted so far.
horizons AS (
    SELECT
        job, from_clock, lead(from_clock, 1, store.never()) OVER in_order AS next_grant,
        max({to_clock: to_clock, to_time: to_time, outcome: outcome}) OVER in_order AS longest
    FROM holdings
    WINDOW in_order AS (PARTITION BY job ORDER BY place)
    QUALIFY next_grant > from_clock
), releases AS MATERIALIZED (
    SELECT
        h.*, z.longest.to_clock AS last_clock,
        z.longest.outcome NOT IN ('running', 'succeeded') AND h.outcome <> 'succeeded' AND CASE
            WHEN z.next_grant > z.longest.to_clock THEN coalesce(
                epoch(z.longest.to_time - h.to_time)
                    <= CASE WHEN h.outcome IN ('ended', 'cancelled') THEN 300 ELSE 3600 END,
                true
            )
            ELSE coalesce(epoch(z.longest.to_time - h.to_time) <= 300, false)
        END AS stops_all
    FROM holdings AS h
    ASOF JOIN horizons AS z ON z.job = h.job AND h.to_clock >= z.from_clock
    WHERE h.outcome NOT IN ('running', 'resized')
), stops AS (
    SELECT job, min(to_clock) AS first_clock, last_clock FROM releases WHERE stops_all GROUP BY job, last_clock
), members AS (
    SELECT
        r.*, coalesce(r.to_clock <= s.last_clock AND r.from_clock <= s.first_clock, false) AS is_whole,
        CASE WHEN is_whole THEN s.first_clock::VARCHAR ELSE r.to_event END AS ending,
        -- The reason that says most stands for them all. Among equals the first does.
        (
            CASE r.outcome WHEN 'node_failed' THEN 0 WHEN 'out_of_memory' THEN 1 WHEN 'preempted' THEN 2
                WHEN 'time_limit' THEN 3 WHEN 'failed' THEN 4 WHEN 'cancelled' THEN 4 WHEN 'requeued' THEN 5
                WHEN 'ended' THEN 6 ELSE 7 END,
            r.to_clock, r.to_event
        ) AS telling
    FROM releases AS r
    ASOF LEFT JOIN stops AS s ON s.job = r.job AND r.to_clock >= s.first_clock
), endings AS (
    SELECT
        job, min(attempt) AS attempt, is_whole, first(outcome ORDER BY telling) AS outcome,
        first(to_reason ORDER BY telling) AS reason, first(to_event ORDER BY telling) AS event,
        list(allocation) AS allocations, list(to_event) AS releases, sum(gpu_milli)::BIGINT AS gpu_milli,
        min(from_clock) AS from_clock, min(from_time) AS from_time,
        min(to_clock) AS clock, min(to_time) AS time, max(to_clock) AS to_clock, max(to_time) AS to_time
    FROM members
    WHERE is_whole OR outcome <> 'succeeded'
    GROUP BY job, is_whole, ending
), runs AS MATERIALIZED (FROM job_runs)
SELECT e.*, r.run, g.from_clock AS restart_clock, g.from_time AS restart_time, g.job AS restart_job
FROM endings AS e
JOIN runs AS r USING (job)
ASOF LEFT JOIN (SELECT run, job, from_clock, from_time FROM holdings JOIN runs USING (job)) AS g
    ON g.run = r.run AND e.clock < g.from_clock;

CREATE VIEW job_attempts AS
WITH holdings AS MATERIALIZED (FROM store.holdings WHERE gpu_milli > 0),
attempts AS MATERIALIZED (
    SELECT
        job, attempt, min(tenant) AS tenant, min(from_clock) AS from_clock, max(to_clock) AS to_clock,
        arg_min({time: from_time, event: from_event}, place) AS head,
        last({time: to_time, event: to_event, reason: to_reason, outcome: outcome} ORDER BY to_clock, to_event)
            AS tail
    FROM holdings GROUP BY job, attempt
), levels AS (
    SELECT job, clock, sum(sum(change)) OVER (PARTITION BY job ORDER BY clock) AS held
    FROM (
        SELECT
            coalesce(job, allocation) AS job, unnest([from_clock, to_clock]) AS clock,
            unnest([gpu_milli, -gpu_milli]) AS change
        FROM allocation_history WHERE gpu_milli > 0
    )
    WHERE clock IS NOT NULL
    GROUP BY job, clock
), peaks AS (
    SELECT a.job, a.attempt, max(l.held)::BIGINT AS gpu_milli
    FROM levels AS l ASOF JOIN attempts AS a ON a.job = l.job AND l.clock >= a.from_clock
    GROUP BY a.job, a.attempt
), stops AS (
    SELECT job, to_clock, arg_min(outcome, clock) AS outcome FROM store.endings WHERE is_whole
    GROUP BY job, to_clock
)
SELECT
    a.job, a.attempt, a.tenant, a.from_clock, nullif(a.to_clock, store.never()) AS to_clock,
    a.head.time AS from_time, a.tail.time AS to_time, a.head.event AS from_event,
    a.tail.event AS to_event, a.tail.reason AS to_reason,
    coalesce(s.outcome, a.tail.outcome) AS outcome, p.gpu_milli
FROM attempts AS a
LEFT JOIN peaks AS p USING (job, attempt)
LEFT JOIN stops AS s ON s.job = a.job AND s.to_clock = a.to_clock;

-- What the post-mortems read. `views.py` also writes runs and endings over it. The public views
-- keep to recorded times, as DuckDB 1.0 would plan the wrong times anew for each use of a holding.
CREATE VIEW store.believed_holdings AS
SELECT * REPLACE (store.believed(from_clock, from_time) AS from_time, store.believed(to_clock, to_time) AS to_time)
FROM store.holdings;
