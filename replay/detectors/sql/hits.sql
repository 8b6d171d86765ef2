-- The reads that found something, with the blocks that they found. It has those with no effect too,
-- so it can only narrow a search.
SELECT reader, holder, version, clock, store.hit_blocks(blocks, tokens, hit_tokens) AS blocks
FROM store.kv_events
WHERE type = 'kv.read' AND NOT coalesce(hit_tokens = 0 AND tokens > 0, false)
