-- When collectors could not see.

CREATE VIEW blind_spots AS
SELECT
    source, stream, topics, message, NULL::BOOLEAN AS caught_up,
    clock AS from_clock, NULL::BIGINT AS to_clock, time AS from_time, NULL::TIMESTAMP AS to_time,
    id AS from_event, NULL::VARCHAR AS to_event
FROM control_events
WHERE type = 'source.blinded' AND effective;
