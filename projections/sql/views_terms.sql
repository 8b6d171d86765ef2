-- Terms that the other views, and the questions above them, share.

-- A clock above any that an event can have: the end of a span that is still open.
CREATE MACRO store.never() AS 4611686018427387904;

CREATE MACRO store.event_id(source, epoch, seq) AS source || '/' || epoch || '#' || seq;
