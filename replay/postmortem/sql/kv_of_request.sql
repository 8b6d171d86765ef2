SELECT
    id, clock, time, type, tier, holder, to_holder AS peer, 1 AS events, len(blocks) AS blocks, bytes, duration_us,
    CASE WHEN hit_tokens IS NOT NULL THEN tokens END AS tokens,
    store.tokens_found(kv_events.tokens, hit_tokens) AS hit_tokens
FROM kv_events
WHERE effective AND request = $request
ORDER BY clock, source, epoch, seq
