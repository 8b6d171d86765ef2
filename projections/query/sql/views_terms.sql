-- Terms that the other views, and the questions above them, share.

-- A clock above any that an event can have: the end of a span that is still open.
CREATE MACRO store.never() AS 4611686018427387904;

CREATE MACRO store.event_id(source, epoch, seq) AS source || '/' || epoch || '#' || seq;

-- A number to join events by, which costs less to make than an id. Several events may share one.
CREATE MACRO store.event_key(source, seq) AS xor(hash(split_part(source, '/', 1)), seq::UBIGINT);

CREATE MACRO store.key_of_id(id) AS store.event_key(id, split_part(id, '#', -1));

-- The tokens that a read found. It cannot have found more than it asked for, whatever it reports.
CREATE MACRO store.tokens_found(tokens, hit_tokens) AS
CASE WHEN hit_tokens > tokens THEN tokens ELSE hit_tokens END;

-- A read may list all the blocks that a request wanted. Only its hits were read, and those lead.
-- Some engines list only full blocks. That shows where a power of two fits as their size, but among
-- fewer than three blocks half the true size would fit too.
CREATE MACRO store.full_block_tokens(blocks, tokens) AS
1::BIGINT << floor(log2(greatest(tokens // greatest(len(blocks), 3), 1)))::BIGINT;

CREATE MACRO store.hit_blocks(blocks, tokens, hit_tokens) AS
CASE WHEN hit_tokens < tokens THEN blocks[:CASE
    WHEN len(blocks) >= 3 AND tokens // store.full_block_tokens(blocks, tokens) = len(blocks)
        THEN hit_tokens // store.full_block_tokens(blocks, tokens)
    ELSE (len(blocks)::HUGEINT * hit_tokens // tokens)::BIGINT
END] ELSE blocks END;

-- Where a span begins and ends within a window, in microseconds. Each takes the span's clock and
-- time, and then the window's. Null stands for a time that was not recorded.
CREATE MACRO store.clipped_start(from_clock, from_time, window_clock, window_micros) AS
CASE WHEN from_time IS NOT NULL OR from_clock <= window_clock
    THEN greatest(epoch_us(from_time), window_micros) END;

CREATE MACRO store.clipped_end(to_clock, to_time, window_clock, window_micros) AS
CASE WHEN coalesce(to_clock > window_clock, true) THEN window_micros
    WHEN to_time IS NOT NULL THEN least(epoch_us(to_time), window_micros) END;

-- The same for a declaration. An inventory often has no time. It then holds from `last_time`, that
-- of the resource's last change that had one.
CREATE MACRO store.declared_start(last_time, window_starts) AS greatest(epoch_us(last_time), window_starts);

CREATE MACRO store.declared_end(to_clock, to_time, last_time, window_clock, window_starts, window_ends) AS
CASE WHEN coalesce(to_clock > window_clock, true) THEN window_ends
    ELSE least(coalesce(epoch_us(coalesce(to_time, last_time)), window_starts), window_ends) END;

-- The buckets that a span touches, and for how many microseconds it lies in one of them.
CREATE MACRO store.buckets_of(starts, ends, width) AS
generate_series(time_bucket(width, make_timestamp(starts)), make_timestamp(ends - 1), width);

CREATE MACRO store.overlap(starts, ends, bucket, width) AS
(least(ends, epoch_us(bucket + width)) - greatest(starts, epoch_us(bucket)))::HUGEINT;
