"""Joins the parts of large grants and requests, as SQL over subqueries of allocation events.

`schemas/split_claims` has how they are written. A closing event is *whole* when the `parts` events
directly before it in its epoch are its parts, in order, and none has a higher clock. So a cut by
clock that has a whole closing event has its parts too, and stays a filter on the stored spans.
"""

from fabriclog.schemas.model import CLOSING_TYPE_OF, CLOSING_TYPES, PART_TYPE, SPLIT_TYPES

IS_SPLIT = f"type IN {SPLIT_TYPES}"
IS_CLOSING = f"type IN {CLOSING_TYPES}"

CLOSING_SEQ = f"CASE type WHEN '{PART_TYPE}' THEN seq + (parts - part) + 1 ELSE seq END"
"""The seq of the closing event that an event belongs to."""

JOINED_TYPE = "CASE type {} ELSE type END".format(
    " ".join(f"WHEN '{closing}' THEN '{plain}'" for plain, closing in CLOSING_TYPE_OF.items())
)
"""An event's type, or for a closing event the type that it stands for."""


def whole_closings(closings: str, events: str, *, with_claims: bool = False) -> str:
    """The source, epoch and seq of those of `closings` that have all their parts in `events`."""
    claims = ", flatten(list(p.claims ORDER BY p.part)) AS claims" if with_claims else ""
    return f"""(
        SELECT c.source, c.epoch, c.seq{claims}
        FROM (
            SELECT *, {CLOSING_SEQ} AS closing_seq FROM {events}
            WHERE type = '{PART_TYPE}' AND part <= parts
        ) AS p
        JOIN (FROM {closings} WHERE {IS_CLOSING}) AS c
            ON p.source = c.source AND p.epoch = c.epoch AND p.closing_seq = c.seq
            AND p.allocation = c.allocation AND p.parts = c.parts
        WHERE p.clock <= c.clock
        GROUP BY c.source, c.epoch, c.seq, c.parts
        HAVING count(*) = c.parts
    )"""


def joined(chosen: str, events: str) -> str:
    """The rows of `chosen`, with each whole closing event as the grant or request that it stands for.

    Their parts are looked for in `events`. Parts, and closing events that lack some, are left out.
    """
    return f"""(
        FROM {chosen} WHERE NOT {IS_SPLIT}
        UNION ALL BY NAME
        SELECT e.* REPLACE ({JOINED_TYPE} AS type, w.claims AS claims, NULL::BIGINT AS parts)
        FROM (FROM {chosen} WHERE {IS_CLOSING}) AS e
        JOIN {whole_closings(chosen, events, with_claims=True)} AS w USING (source, epoch, seq)
    )"""
