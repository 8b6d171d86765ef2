-- A viewer draws an arrow from the earlier slice to the later one, so skewed times would reverse
-- some. Each event therefore gets ten microseconds of its own, in replay order.
WITH lanes AS MATERIALIZED (
    SELECT source, row_number() OVER (ORDER BY source) AS tid FROM (SELECT DISTINCT source FROM lines)
),
placed AS MATERIALIZED (SELECT *, 10 * (row + 1) AS ts FROM lines JOIN lanes USING (source)),
arrows AS MATERIALIZED (
    SELECT
        row_number() OVER (ORDER BY effect.ts, cause.ts) AS id, cause.ts AS from_ts,
        cause.tid AS from_tid, effect.ts AS to_ts, effect.tid AS to_tid
    FROM (SELECT ts, tid, unnest(list_distinct(causes)) AS id FROM placed) AS effect
    JOIN placed AS cause USING (id)
    WHERE cause.ts < effect.ts
),
spans AS MATERIALIZED (
    SELECT
        s.* EXCLUDE (from_event), row_number() OVER (ORDER BY pid, from_event) AS id,
        coalesce(opening.ts, 0) AS from_ts,
        coalesce(closing.ts, (SELECT 10 * (count(*) + 1) FROM lines)) AS to_ts
    FROM (
        SELECT 2 AS pid, coalesce(job, allocation) AS name, from_event, to_event, sum(gpu_milli) AS gpu_milli
        FROM allocation_history WHERE coalesce(to_clock > $start, true) GROUP BY ALL
        UNION ALL
        SELECT 3, concat_ws(' ', resource, kind, code), from_event, to_event, 0
        FROM fault_history WHERE coalesce(to_clock > $start, true)
    ) AS s
    LEFT JOIN placed AS opening ON opening.id = s.from_event
    LEFT JOIN placed AS closing ON closing.id = s.to_event
)
SELECT entry FROM (
    SELECT -1 AS ts, pid AS turn, to_json({ph: 'M', name: 'process_name', pid: pid, args: {name: name}}) AS entry
    FROM (VALUES (1, 'Sources, in replay order'), (2, 'Allocations'), (3, 'Faults')) AS v(pid, name)
    UNION ALL
    SELECT -1, 3 + tid, to_json({ph: 'M', name: 'thread_name', pid: 1, tid: tid, args: {name: source}}) FROM lanes
    UNION ALL
    SELECT ts, 0, to_json({
        ph: 'X', name: type, cat: 'event', pid: 1, tid: tid, ts: ts, dur: 8,
        args: {id: id, clock: clock::VARCHAR, time: strftime(time, '%Y-%m-%dT%H:%M:%S.%fZ'), what: text}
    }) FROM placed
    UNION ALL
    SELECT from_ts, 1, to_json({ph: 's', name: 'cause', cat: 'cause', id: id, pid: 1, tid: from_tid, ts: from_ts})
    FROM arrows
    UNION ALL
    SELECT to_ts, 1, to_json({ph: 'f', bp: 'e', name: 'cause', cat: 'cause', id: id, pid: 1, tid: to_tid, ts: to_ts})
    FROM arrows
    UNION ALL
    SELECT ts, 2, to_json({ph: ph, name: name, cat: 'span', id: id, pid: pid, tid: 0, ts: ts})
    FROM (SELECT *, unnest(['b', 'e']) AS ph, unnest([from_ts, to_ts]) AS ts FROM spans)
    UNION ALL
    SELECT ts, 3, to_json({
        ph: 'C', name: 'GPUs', pid: 2, ts: ts, args: {held: sum(sum(change)) OVER (ORDER BY ts) / 1000}
    })
    FROM (SELECT unnest([from_ts, to_ts]) AS ts, unnest([gpu_milli, -gpu_milli]) AS change FROM spans WHERE pid = 2)
    GROUP BY ts
)
ORDER BY ts, turn, entry::VARCHAR
