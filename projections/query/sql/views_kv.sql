-- Why reads missed. docs/kv.md gives the rules to users.

-- `holders` is a list of names, or null for all.
CREATE MACRO store.kv_misses_of(holders, low, high) AS TABLE
WITH asked AS MATERIALIZED (
    SELECT
        * EXCLUDE (missed, hits), unnest(missed) AS block, hits + generate_subscripts(missed, 1) AS place,
        hash(tier, kv_group, hash_space) AS scope
    FROM (
        SELECT
            id, request, holder, tenant, model, clock, time, tier, "group" AS kv_group, hash_space,
            len(store.hit_blocks(blocks, tokens, hit_tokens)) AS hits, blocks[hits + 1:] AS missed
        FROM kv_events
        WHERE type = 'kv.read' AND effective AND hit_tokens < tokens AND clock BETWEEN low AND high
            AND (holders IS NULL OR list_contains(holders, holder))
    )
), spans AS MATERIALIZED (
    SELECT
        holder, block, tier, kv_group, hash_space, from_clock, coalesce(to_clock, store.never()) AS until,
        to_source, to_epoch, to_seq
    FROM store.kv_spans
    WHERE from_clock <= high AND block IN (SELECT block FROM asked)
), spaces AS (
    -- A read that names no hash space is in its holder's, if that has only one.
    SELECT holder, min(hash_space) AS own_space
    FROM (SELECT holder, coalesce(hash_space, '') AS hash_space FROM store.kv_events WHERE type = 'kv.written')
    GROUP BY holder
    HAVING min(hash_space) = max(hash_space)
), misses AS MATERIALIZED (
    SELECT asked.*, coalesce(hash_space, own_space) AS space, hash(space) AS space_key
    FROM asked LEFT JOIN spaces USING (holder)
), own AS (
    -- What a read leaves out matches all.
    SELECT
        w.holder, w.block, w.scope, s.from_clock AS clock,
        {until: until, source: to_source, epoch: to_epoch, seq: to_seq} AS own_copy
    FROM (SELECT DISTINCT holder, block, scope, tier, kv_group, hash_space FROM misses) AS w
    JOIN spans AS s ON s.holder = w.holder AND s.block = w.block
    WHERE coalesce(w.tier = s.tier, true) AND coalesce(w.kv_group = s.kv_group, true)
        AND coalesce(w.hash_space = s.hash_space, true)
), anyones AS (
    SELECT w.block, w.space_key, s.from_clock AS clock, until
    FROM (SELECT DISTINCT block, space, space_key FROM misses) AS w
    JOIN spans AS s ON s.block = w.block
    WHERE coalesce(w.space = s.hash_space, true)
), with_own AS (
    -- Of the spans that began by each miss, the last to end. An ASOF join would say this too, but
    -- DuckDB expects few misses, and with its own settings then takes quadratic time.
    SELECT *, max(own_copy) OVER (PARTITION BY holder, block, scope ORDER BY clock) AS last_copy
    FROM (FROM misses UNION ALL BY NAME FROM own)
    QUALIFY id IS NOT NULL
), with_anyones AS (
    SELECT *, max(until) OVER (PARTITION BY block, space_key ORDER BY clock) AS anyones_until
    FROM (FROM with_own UNION ALL BY NAME FROM anyones)
    QUALIFY id IS NOT NULL
), judged AS (
    SELECT
        *, coalesce(last_copy.until > clock, false) AS was_held,
        store.event_id(last_copy.source, last_copy.epoch, last_copy.seq) AS taken_by,
        CASE
            WHEN was_held THEN NULL
            WHEN taken_by IS NOT NULL THEN {reason: 'evicted', lost_event: taken_by}
            WHEN anyones_until > clock THEN {reason: 'elsewhere', lost_event: NULL}
            ELSE {reason: 'never_seen', lost_event: NULL}
        END AS verdict
    FROM with_anyones
), explained AS (
    -- A block that is there is of no use behind one that is not, and has missed for that one's reason.
    SELECT *, last_value(verdict IGNORE NULLS) OVER (PARTITION BY id ORDER BY place) AS why FROM judged
)
SELECT
    id, request, holder, block,
    CASE WHEN why.lost_event IN (SELECT id FROM kv_events WHERE type = 'kv.cleared') THEN 'cleared'
        ELSE coalesce(why.reason, 'unknown') END AS reason,
    why.lost_event AS lost_event, place, was_held, tenant, model, clock, time
FROM explained;

CREATE VIEW kv_misses AS
FROM store.kv_misses_of(NULL::VARCHAR[], 0, store.never());

CREATE VIEW kv_transfers AS
SELECT id, holder, to_holder, blocks, bytes, duration_us, request, clock, time
FROM kv_events
WHERE type = 'kv.transferred' AND effective;
