SELECT
    citation.source, citation.epoch, citation.seq, citation.clock,
    cause.source AS earlier_source,
    cause.epoch AS earlier_epoch,
    cause.seq AS earlier_seq,
    cause.clock AS earlier_clock
FROM possible_causes AS cause
JOIN citations AS citation
    ON cause.source = citation.cause_source
    AND cause.epoch = citation.cause_epoch
    AND cause.seq = citation.cause_seq
WHERE citation.present AND cause.clock >= citation.clock
