-- The events at which a resource in `scope` came to have more claimed than it has.
WITH RECURSIVE
resource_rows AS MATERIALIZED (
    SELECT s.*
    FROM resource_spans AS s
    JOIN scope USING (resource)
    WHERE to_clock IS NULL OR to_clock >= needed_since
),
claim_rows AS MATERIALIZED (
    SELECT s.*
    FROM (
        SELECT allocation, COLUMNS('^(from|to)_(source|epoch|seq|clock)$'),
            unnest(claims, recursive := true)
        FROM allocation_spans
        WHERE held
    ) AS s
    JOIN scope USING (resource)
    WHERE to_clock IS NULL OR to_clock >= needed_since
),
-- Replay order as one number, so that spans intersect by greatest and least.
moments AS MATERIALIZED (
    SELECT *, row_number() OVER (ORDER BY clock, source, epoch, seq) AS moment
    FROM (
        SELECT COLUMNS('^from_(source|epoch|seq|clock)$') AS '\1' FROM resource_rows
        UNION BY NAME SELECT COLUMNS('^to_(source|epoch|seq|clock)$') AS '\1' FROM resource_rows
        UNION BY NAME SELECT COLUMNS('^from_(source|epoch|seq|clock)$') AS '\1' FROM claim_rows
        UNION BY NAME SELECT COLUMNS('^to_(source|epoch|seq|clock)$') AS '\1' FROM claim_rows
    )
    WHERE clock IS NOT NULL
),
timed AS MATERIALIZED (
    SELECT
        s.allocation, s.resource, s.parent, s.kind,
        [s.gpu_milli, s.cpu_milli, s.bytes, s.bandwidth_mbps] AS amounts,
        first.moment AS starts, coalesce(last.moment, 4294967295) AS ends
    FROM (FROM resource_rows UNION ALL BY NAME FROM claim_rows) AS s
    JOIN moments AS first
        ON first.source = s.from_source AND first.epoch = s.from_epoch AND first.seq = s.from_seq
    LEFT JOIN moments AS last
        ON last.source = s.to_source AND last.epoch = s.to_epoch AND last.seq = s.to_seq
),
declared AS MATERIALIZED (FROM timed WHERE allocation IS NULL),
within(part, kind, amounts, whole, next_up, starts, ends, path) AS (
    SELECT resource, kind, amounts, resource, parent, starts, ends, [resource] FROM declared
    UNION ALL
    SELECT
        w.part, w.kind, w.amounts, up.resource, up.parent,
        greatest(w.starts, up.starts), least(w.ends, up.ends), list_append(w.path, up.resource)
    FROM within AS w
    JOIN declared AS up ON up.resource = w.next_up AND up.starts < w.ends AND w.starts < up.ends
    WHERE NOT list_contains(w.path, up.resource)
),
quantities(quantity, name) AS (
    VALUES (1, 'gpu_milli'), (2, 'cpu_milli'), (3, 'bytes'), (4, 'bandwidth_mbps')
),
accounts AS MATERIALIZED (
    SELECT resource, judged_since, quantity, name, row_number() OVER () AS account
    FROM scope, quantities
    WHERE judged_since IS NOT NULL
),
parts AS MATERIALIZED (
    SELECT account, quantity, part, kind, part = whole AS is_whole,
        amounts[quantity] AS capacity, starts, ends
    FROM within
    JOIN accounts ON accounts.resource = whole
    -- Where no capacity is ever known, there is nothing to exceed.
    QUALIFY count(capacity) OVER (PARTITION BY account) > 0
),
claims AS MATERIALIZED (
    SELECT
        p.account, c.allocation, c.starts AS granted, c.amounts[p.quantity] AS amount, p.is_whole,
        p.capacity IS NULL AND NOT p.is_whole AS is_blind,
        greatest(c.starts, p.starts) AS starts, least(c.ends, p.ends) AS ends
    FROM timed AS c
    JOIN parts AS p ON p.part = c.resource AND c.starts < p.ends AND p.starts < c.ends
    WHERE c.allocation IS NOT NULL AND c.amounts[p.quantity] > 0
),
-- `own`: it declares the quantity itself. `pooled`: it is a node, or is claimed directly, so its
-- parts' capacity counts as its own. `blind`: one of those parts has an unknown capacity.
-- Under WITH RECURSIVE, a union takes its types from its first branch.
terms AS (
    SELECT
        account, starts, ends, 0::BIGINT AS load, coalesce(capacity, 0) AS capacity,
        capacity IS NOT NULL AS known, is_whole AND capacity IS NOT NULL AS own,
        is_whole AND kind = 'node' AS pooled,
        NOT is_whole AND capacity IS NULL AND kind = 'gpu' AND quantity = 1 AS blind
    FROM parts
    UNION ALL
    SELECT account, starts, ends, amount, 0, false, false, is_whole, is_blind FROM claims
),
changes AS (
    SELECT account, moment,
        sum(sign * COLUMNS('^(load|capacity|known|own|pooled|blind)$')::BIGINT) AS '\1'
    FROM (SELECT *, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign FROM terms)
    GROUP BY account, moment
),
-- Each account's changes add up to zero, so one running sum over all of them needs no partition,
-- and streams.
levels AS (
    SELECT
        account, moment,
        sum(COLUMNS('^(load|capacity|known|own|pooled|blind)$'))
            OVER (ROWS UNBOUNDED PRECEDING) AS '\1',
        lag(moment) OVER () AS previous
    FROM (FROM changes ORDER BY account, moment)
),
exceeded AS MATERIALIZED (
    FROM levels WHERE load > capacity AND known > 0 AND (own > 0 OR (pooled > 0 AND blind = 0))
),
onsets AS MATERIALIZED (
    SELECT e.account, e.moment, e.load, e.capacity, a.resource, a.name, a.quantity
    FROM exceeded AS e
    ANTI JOIN exceeded AS before ON before.account = e.account AND before.moment = e.previous
    JOIN accounts AS a ON a.account = e.account
    JOIN moments AS m ON m.moment = e.moment AND m.clock >= a.judged_since
),
-- With the account in the high bits this is a pure range join, which DuckDB does by sorting.
claimants AS (
    SELECT DISTINCT o.resource, o.moment, c.allocation, c.granted
    FROM onsets AS o
    JOIN (FROM claims SEMI JOIN onsets USING (account)) AS c
        ON (c.account << 32) + c.starts <= (o.account << 32) + o.moment
        AND (c.account << 32) + c.ends > (o.account << 32) + o.moment
),
witnessed AS (
    SELECT
        c.resource, c.moment,
        count(*) AS claimants,
        count(DISTINCT (g.source, g.epoch)) AS claimant_epochs,
        list_reverse(arg_max(
            {allocation: c.allocation, source: g.source, epoch: g.epoch, seq: g.seq, clock: g.clock},
            c.granted, 8
        )) AS witnesses
    FROM claimants AS c
    JOIN moments AS g ON g.moment = c.granted
    GROUP BY ALL
)
SELECT source, epoch, seq, clock, resource, excess, claimants, claimant_epochs, witnesses
FROM (
    SELECT resource, moment,
        string_agg(load || ' ' || name || ' claimed of ' || capacity, ', ' ORDER BY quantity) AS excess
    FROM onsets
    GROUP BY ALL
)
JOIN witnessed USING (resource, moment)
JOIN moments USING (moment)
