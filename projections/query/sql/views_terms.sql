-- Terms that the other views, and the questions above them, share.

-- A clock above any that an event can have: the end of a span that is still open.
CREATE MACRO store.never() AS 4611686018427387904;

CREATE MACRO store.event_id(source, epoch, seq) AS source || '/' || epoch || '#' || seq;

-- A read may list all the blocks that a request wanted. Only its hits were read, and those lead.
CREATE MACRO store.hit_blocks(blocks, tokens, hit_tokens) AS
CASE WHEN hit_tokens < tokens
    THEN blocks[:(len(blocks)::HUGEINT * hit_tokens // tokens)::BIGINT] ELSE blocks END;
