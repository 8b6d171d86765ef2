-- For each numbered loss: the blocks that its holders had from `low` to `high`, and how many of
-- them another holder then had at no lower version. A holder that is `dead` by then does not count.
WITH held AS NOT MATERIALIZED (
    SELECT holder, block, coalesce(hash_space, '') AS hash_space, version, from_clock, to_clock FROM $spans
), gone AS MATERIALIZED (
    SELECT number, high, hash_space, block, max(version) AS version
    FROM held JOIN lost USING (holder)
    WHERE from_clock <= high AND (to_clock IS NULL OR to_clock >= low)
    GROUP BY number, high, hash_space, block
), kept AS (
    SELECT number, count(DISTINCT (hash_space, block)) AS surviving
    FROM (
        SELECT number, high, holder, hash_space, block FROM held JOIN gone USING (hash_space, block)
        WHERE from_clock <= high AND (to_clock IS NULL OR to_clock > high)
            AND coalesce(held.version >= gone.version, true)
    ) AS copies
    ANTI JOIN lost USING (number, holder)
    ANTI JOIN dead ON dead.holder = copies.holder AND dead.low <= copies.high
        AND (dead.high > copies.high OR dead.high = store.never())
    GROUP BY number
)
SELECT number, lost, coalesce(surviving, 0) AS surviving
FROM (SELECT number, count(*) AS lost FROM gone GROUP BY number) LEFT JOIN kept USING (number)
