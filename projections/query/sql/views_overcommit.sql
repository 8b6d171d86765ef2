-- The overcommits that the record proves. The fold takes claims and capacities at their word, and
-- two kinds are less sure than they look:
--
-- * sacct gives a job's totals, and the claims on its hosts are only an even spread of those.
-- * A scrape declares a host's GPUs one by one, so the capacity is too low until the last.
--
-- An episode that rests on either is judged again here, against the most capacity that each
-- resource ever has. It stands from the first moment at which no spread could fit: on the resource
-- itself, or on all the hosts of one job that is spread over it.
--
-- DuckDB 1.0 does not see MATERIALIZED in a newer version's catalog, and copies a step to each
-- place that names it. So a step must give the same rows each time, and be named seldom.

CREATE VIEW store.proven_overcommit AS
WITH RECURSIVE
exceeded AS MATERIALIZED (
    SELECT row_id, resource, quantity, name,
        {clock: clock, source: source, epoch: epoch, seq: seq} AS began
    FROM store.overcommit,
        (VALUES (1, 'gpu_milli'), (2, 'cpu_milli'), (3, 'bytes'), (4, 'bandwidth_mbps'))
            AS quantities(quantity, name)
    WHERE contains(excess, ' ' || name || ' ')
),
quantities AS MATERIALIZED (SELECT DISTINCT quantity, name FROM exceeded),
spread_grants AS MATERIALIZED (
    SELECT source, epoch, seq, claims
    FROM store.joined_allocation_events
    WHERE type = 'allocation.granted' AND starts_with(fact, 'sacct/') AND len(claims) > 1
        AND EXISTS (FROM store.overcommit)
),
family(whole, part) AS (
    SELECT resource, resource
    FROM (
        SELECT resource FROM store.overcommit
        UNION SELECT unnest(claims).resource FROM spread_grants
    )
    UNION
    SELECT whole, resource FROM family JOIN store.topology_spans ON parent = part
),
-- An account is one quantity of one resource. With its number in the high bits, a join on it and on
-- moments is a pure range join. `first_known` has the events that first gave a part's capacity.
accounts AS MATERIALIZED (
    SELECT whole, quantity, name, max(level) AS peak,
        list(event) FILTER (WHERE is_first_known) AS first_known,
        row_number() OVER (ORDER BY whole, quantity) << 32 AS account
    FROM (
        SELECT whole, quantity, name, event,
            sum(change) OVER (PARTITION BY whole, quantity ORDER BY event) AS level,
            part <> whole
                AND row_number() OVER (PARTITION BY whole, part, quantity ORDER BY event) = 1
                AS is_first_known
        FROM (
            SELECT whole, part, quantity, name,
                unnest([
                    {clock: from_clock, source: from_source, epoch: from_epoch, seq: from_seq},
                    {clock: to_clock, source: to_source, epoch: to_epoch, seq: to_seq}
                ]) AS event,
                unnest([1, -1]) * [gpu_milli, cpu_milli, bytes, bandwidth_mbps][quantity] AS change
            FROM family
            JOIN store.topology_spans ON resource = part, quantities
        )
        WHERE change IS NOT NULL AND event.clock IS NOT NULL
    )
    GROUP BY whole, quantity, name
),
-- `room` is what the claimed resource can hold, and is beyond any total where that is unknown. A
-- grant's `slack` is the room that its total leaves empty, so it holds at least `room - slack` of
-- any resources, however it is spread.
claims AS (
    SELECT *, sum(room - amount) OVER whole_grant AS slack,
        sum(room) OVER whole_grant AS capacity, count(*) OVER whole_grant AS hosts
    FROM (
        SELECT allocation, c.resource, q.quantity, g.source IS NOT NULL AS is_spread,
            {clock: from_clock, source: from_source, epoch: from_epoch, seq: from_seq} AS began,
            {clock: to_clock, source: to_source, epoch: to_epoch, seq: to_seq} AS ended,
            coalesce([gpu_milli, cpu_milli, bytes, bandwidth_mbps][q.quantity], 0) AS amount,
            coalesce(peak, 1::HUGEINT << 96) AS room
        FROM (
            SELECT allocation, COLUMNS('^(from|to)_(source|epoch|seq|clock)$'),
                unnest(claims, recursive := true)
            FROM store.allocations_spans
            WHERE held AND EXISTS (FROM store.overcommit)
        ) AS c
        CROSS JOIN quantities AS q
        LEFT JOIN spread_grants AS g
            ON g.source = from_source AND g.epoch = from_epoch AND g.seq = from_seq
        LEFT JOIN accounts AS a ON a.whole = c.resource AND a.quantity = q.quantity
    )
    WINDOW whole_grant AS (PARTITION BY began, quantity)
    QUALIFY sum(amount) OVER whole_grant > 0
),
-- What each grant holds in each account, and the fold's onsets, which are the rows with a `row_id`.
-- Moments are replay order as one number, as in the fold, so `starts` also names a grant.
timeline AS MATERIALIZED (
    SELECT * EXCLUDE (event, moment), min(moment) AS starts, max(moment) AS ends
    FROM (
        SELECT *, dense_rank() OVER (ORDER BY event.clock, event.source, event.epoch, event.seq)
            AS moment
        FROM (
            SELECT * EXCLUDE (first_known, ended), unnest([began, ended]) AS event,
                row_id IS NOT NULL AND list_contains(first_known, began) AS is_of_new_part
            FROM (
                SELECT whole, quantity, allocation, is_spread, began, ended, slack, capacity, hosts,
                    sum(amount) AS amount, sum(room) AS room, bool_or(part = whole) AS is_host
                FROM claims
                JOIN family ON part = resource
                GROUP BY ALL
                UNION ALL BY NAME
                SELECT resource AS whole, quantity, row_id, began FROM exceeded
            )
            JOIN accounts USING (whole, quantity)
        )
    )
    GROUP BY ALL
),
-- Each account's load as spread, and the least that it could be, from one moment to the next.
levels AS (
    SELECT account, whole, name, peak, moment AS starts, lead(moment) OVER so_far AS ends,
        max(row_id) FILTER (WHERE sign = 1) AS row_id,
        sum(sum(sign * amount)) OVER so_far AS load,
        sum(sum(sign * CASE WHEN is_spread THEN greatest(room - slack, 0) ELSE amount END))
            OVER so_far AS least,
        bool_or(is_of_new_part) OR sum(sum(sign * is_spread::INTEGER)) OVER so_far > 0 AS is_unsure
    FROM (SELECT *, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign FROM timeline)
    GROUP BY account, whole, name, peak, moment
    WINDOW so_far AS (PARTITION BY account ORDER BY moment)
),
-- The stretches of the episodes that are judged again. An episode lasts until the next onset.
doubted AS MATERIALIZED (
    SELECT *, last_value(row_id IGNORE NULLS) OVER so_far AS episode
    FROM (
        SELECT *, CASE WHEN row_id IS NOT NULL
            THEN bool_or(is_unsure IS TRUE) OVER (PARTITION BY row_id) END AS is_doubted
        FROM levels
    )
    WINDOW so_far AS (PARTITION BY account ORDER BY starts)
    QUALIFY last_value(is_doubted IGNORE NULLS) OVER so_far
),
-- Where a resource alone proves nothing, the jobs that are spread over it.
suspects AS MATERIALIZED (
    SELECT d.episode, d.account, d.whole, d.name, d.starts, d.ends, t.starts AS granted
    FROM (FROM doubted WHERE load > peak AND least <= peak) AS d
    JOIN (FROM timeline WHERE is_spread) AS t
        ON t.account + t.starts < d.account + d.ends AND t.account + t.ends > d.account + d.starts
),
-- A pool is all the hosts of one such job, for as long as it runs.
pool_holdings AS (
    SELECT p.starts AS granted, p.name, p.allocation, p.capacity, p.hosts,
        greatest(t.starts, p.starts) AS starts, least(t.ends, p.ends) AS ends,
        CASE WHEN t.is_spread THEN greatest(sum(t.room) - t.slack, 0) ELSE sum(t.amount) END
            AS amount
    FROM (
        SELECT h.*
        FROM timeline AS h
        SEMI JOIN suspects AS s ON s.granted = h.starts AND s.name = h.name
        WHERE is_host
    ) AS p
    JOIN (FROM timeline WHERE row_id IS NULL) AS t
        ON t.account + t.starts < p.account + p.ends AND t.account + t.ends > p.account + p.starts
    GROUP BY p.starts, p.ends, p.name, p.allocation, p.capacity, p.hosts,
        t.starts, t.ends, t.is_spread, t.slack
),
overfull AS (
    SELECT granted, name, allocation, capacity, hosts, moment AS starts,
        lead(moment) OVER so_far AS ends, sum(sum(sign * amount)) OVER so_far AS least
    FROM (SELECT *, unnest([starts, ends]) AS moment, unnest([1, -1]) AS sign FROM pool_holdings)
    GROUP BY granted, name, allocation, capacity, hosts, moment
    WINDOW so_far AS (PARTITION BY granted, name ORDER BY moment)
    QUALIFY least > capacity
),
proofs AS (
    SELECT whole, name, account, moment, granted,
        prefix || least || ' ' || name || ' claimed of ' || capacity || suffix AS excess
    FROM (
        SELECT episode, account, whole, name, starts AS moment, NULL::BIGINT AS granted, least,
            peak AS capacity, CASE WHEN least < load THEN 'at least ' ELSE '' END AS prefix,
            '' AS suffix
        FROM doubted
        WHERE load > peak AND least > peak
        UNION ALL
        SELECT episode, account, whole, s.name, greatest(s.starts, o.starts), o.granted, least,
            capacity, 'at least ', ' on the ' || hosts || ' hosts of ' || allocation
        FROM suspects AS s
        JOIN overfull AS o
            ON o.granted = s.granted AND o.name = s.name AND o.starts < s.ends AND s.starts < o.ends
    )
    QUALIFY row_number() OVER (PARTITION BY episode, account ORDER BY moment, granted NULLS FIRST) = 1
),
-- The grants that are held at a proof's moment, on its resource or in its pool.
claimants AS (
    SELECT p.whole, p.moment, excesses, t.allocation, t.began, t.starts, min(p.account) AS account
    FROM (
        SELECT p.*, coalesce(h.account, p.account) AS member
        FROM (
            SELECT *, string_agg(excess, ', ') OVER (
                PARTITION BY whole, moment ORDER BY account
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
            ) AS excesses
            FROM proofs
        ) AS p
        LEFT JOIN (FROM timeline WHERE is_host) AS h ON h.starts = granted AND h.name = p.name
    ) AS p
    JOIN (FROM timeline WHERE amount > 0 OR is_spread) AS t
        ON t.account + t.starts <= member + moment AND t.account + t.ends > member + moment
    GROUP BY ALL
),
judged_again AS (
    SELECT -(min(account) + moment) AS row_id, whole AS resource, moment, excesses AS excess,
        count(*) AS claimants, count(DISTINCT (began.source, began.epoch)) AS claimant_epochs,
        list(
            {
                allocation: allocation, source: began.source, epoch: began.epoch, seq: began.seq,
                clock: began.clock
            }
            ORDER BY starts DESC
        )[:8] AS witnesses
    FROM claimants
    GROUP BY whole, moment, excesses
)
SELECT row_id, source, epoch, seq, clock, resource, excess, claimants, claimant_epochs, witnesses
FROM store.overcommit
ANTI JOIN doubted USING (row_id)
UNION ALL
SELECT row_id, began.source, began.epoch, began.seq, began.clock,
    resource, excess, claimants, claimant_epochs, witnesses
FROM judged_again
JOIN (SELECT DISTINCT starts AS moment, began FROM timeline) USING (moment);
