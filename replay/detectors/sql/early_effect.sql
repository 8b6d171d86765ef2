-- A row if some effect may be dated over `seconds` before its cause, and none if no effect is.
WITH effects AS MATERIALIZED (
    SELECT store.key_of_id(cause) AS key, epoch_us(time) AS micros
    FROM (SELECT time, unnest(causes) AS cause FROM events)
)
SELECT true FROM events AS c JOIN effects AS e ON e.key = store.event_key(c.source, c.seq)
WHERE epoch_us(c.time) - e.micros >= floor($seconds::DOUBLE * 1e6)
LIMIT 1
