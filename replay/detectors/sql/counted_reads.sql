-- Each holder's reads in order, as far as they say what they found.
SELECT holder, clock, tokens, store.tokens_found(tokens, hit_tokens) AS hit_tokens
FROM kv_events
WHERE type = 'kv.read' AND effective AND tokens > 0 AND hit_tokens IS NOT NULL
ORDER BY holder, clock
