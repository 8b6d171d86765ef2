SELECT DISTINCT reader FROM kv_reads AS r
WHERE holder IN (FROM pools) AND reader <> holder
