WITH own AS (
    SELECT
        id, clock, time, type, tier, len(blocks) AS blocks, bytes, duration_us,
        NOT list_contains($names, holder) AS is_received,
        CASE WHEN is_received THEN to_holder ELSE holder END AS own_name,
        CASE WHEN is_received THEN holder ELSE to_holder END AS peer,
        CASE WHEN hit_tokens IS NOT NULL THEN tokens END AS asked,
        CASE WHEN tokens IS NOT NULL THEN store.tokens_found(tokens, hit_tokens) END AS found,
        count(*) FILTER (type = 'kv.cleared') OVER (ORDER BY clock, source, epoch, seq) AS stretch
    FROM kv_events
    WHERE effective AND (list_contains($names, holder) OR list_contains($names, to_holder))
)
SELECT
    arg_min(id, own.clock) AS id, min(clock) AS clock, arg_min(time, own.clock) AS time, type, tier, is_received,
    min(own_name) AS holder, count(*) AS events, sum(blocks)::BIGINT AS blocks, sum(bytes)::DOUBLE AS bytes,
    TRY_CAST(sum(asked) AS BIGINT) AS tokens, TRY_CAST(sum(found) AS BIGINT) AS hit_tokens,
    sum(duration_us)::DOUBLE AS duration_us,
    CASE WHEN count(DISTINCT peer) > 1 THEN count(DISTINCT peer) || ' holders' ELSE min(peer) END AS peer
FROM own
GROUP BY stretch, type, tier, is_received
ORDER BY clock, id
