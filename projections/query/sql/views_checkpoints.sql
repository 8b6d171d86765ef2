-- A checkpoint's record lists the last seq of every epoch, or only those that differ from an earlier
-- record, its base. The lists are large, so the views that only find records do not read them.

-- A record counts once all its parts are there. A base stands for part 1.
CREATE VIEW store.checkpoint_records AS
SELECT
    name, store.event_id(source, epoch, min(seq)) AS id, min(clock) AS clock, min(time) AS time,
    events, digest, events_hash, folds_version, base, source, epoch, min(seq) AS seq, parts
FROM (SELECT *, map_extract(attrs, 'base')[1] AS base FROM store.control_at_head)
WHERE type = 'checkpoint.marked'
GROUP BY name, source, epoch, parts, events, digest, events_hash, folds_version, base
HAVING count(DISTINCT part) + count(DISTINCT base) = parts;

CREATE VIEW store.checkpoint_parts AS
SELECT r.id AS record, part, vector, left_out, voided_epochs
FROM store.control_at_head
JOIN store.checkpoint_records AS r
    USING (name, source, epoch, parts, events, digest, events_hash, folds_version)
WHERE type = 'checkpoint.marked';

-- Each record with itself, its base, that one's base and so on. A record whose base is missing has
-- no rows. Nor have those of a circle, as the search goes up from the records without a base.
CREATE VIEW store.checkpoint_layers AS
WITH RECURSIVE records AS MATERIALIZED (SELECT id, base FROM store.checkpoint_records),
chains(id, layers) AS (
    SELECT id, [id] FROM records WHERE base IS NULL
    UNION ALL
    SELECT r.id, list_append(layers, r.id) FROM records AS r JOIN chains ON r.base = chains.id
)
SELECT id, unnest(layers) AS record, generate_subscripts(layers, 1) AS level FROM chains;

-- Of two with one name, the first stands.
CREATE VIEW store.named_checkpoints AS
SELECT name, id, clock, time, events, digest, events_hash, folds_version
FROM store.checkpoint_records
WHERE id IN (SELECT id FROM store.checkpoint_layers)
QUALIFY row_number() OVER (PARTITION BY name ORDER BY clock, source, epoch, seq) = 1;

CREATE VIEW store.checkpoint_exceptions AS
SELECT
    record AS id, flatten(list(coalesce(left_out, []) ORDER BY part)) AS left_out,
    flatten(list(coalesce(voided_epochs, []) ORDER BY part)) AS voided_epochs
FROM store.checkpoint_parts
GROUP BY record;

CREATE VIEW checkpoints AS
WITH entries AS (
    SELECT name, level, unnest(vector) AS entry
    FROM store.named_checkpoints
    JOIN store.checkpoint_layers USING (id)
    JOIN store.checkpoint_parts USING (record)
), latest AS (
    SELECT
        name, regexp_extract(entry, '(?s)^(.*)/\d+#\d+$', 1) AS of_source,
        try_cast(regexp_extract(entry, '(\d+)#\d+$', 1) AS BIGINT) AS of_epoch,
        arg_max(entry, level) AS entry
    FROM entries
    GROUP BY ALL
), vectors AS (
    SELECT name, list(entry ORDER BY of_source, of_epoch) AS vector FROM latest GROUP BY name
)
SELECT c.*, coalesce(vector, []) AS vector, left_out, voided_epochs
FROM store.named_checkpoints AS c
LEFT JOIN vectors USING (name)
JOIN store.checkpoint_exceptions USING (id);
