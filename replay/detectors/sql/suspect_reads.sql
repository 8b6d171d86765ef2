-- A row for each hit on one of the `suspect_blocks`.
SELECT
    coalesce(reader, holder) AS reader, holder, tier, coalesce("group", '') AS kv_group, version, clock,
    {event_id: store.event_id(source, epoch, seq), clock: clock, inferred: inferred} AS stamp, block
FROM (
    SELECT *, unnest(store.hit_blocks(blocks, tokens, hit_tokens)) AS block
    FROM kv_events WHERE type = 'kv.read' AND effective
)
SEMI JOIN suspect_blocks USING (block)
