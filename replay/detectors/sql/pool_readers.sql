-- Who read which pool, and between which clocks.
SELECT reader, holder, min(clock) AS first_clock, max(clock) AS last_clock FROM kv_reads
WHERE holder IN (FROM pools) AND reader <> holder
GROUP BY reader, holder
