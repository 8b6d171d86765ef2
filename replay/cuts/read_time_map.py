"""Reads a log's map between recorded times and clocks."""

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.model import FIRST_LIVE_CLOCK, FIRST_ROUND, ROUND_BITS
from fabriclog.schemas.time_map import ROUND_CREDIBLE_MAX, Dispute, TimeMap

_READINGS = f"""
SELECT
    source, coalesce("round", clock >> {ROUND_BITS}) AS "round", min(epoch_us(time)) AS time,
    store.believed(clock, time) IS NULL AS is_wrong
FROM control_events
WHERE store.time_role(topic, type, inferred) = 'reading' AND time IS NOT NULL AND NOT voided
    AND coalesce("round", clock >> {ROUND_BITS}) BETWEEN {FIRST_ROUND} AND {ROUND_CREDIBLE_MAX}
GROUP BY 1, 2, 4
"""
_IMPORTED_UNTIL = f"""
SELECT max(epoch_us(store.believed(clock, time))) FROM control_events
WHERE type = 'source.closed' AND inferred AND NOT voided AND clock < {FIRST_LIVE_CLOCK}
"""
_WRONG = """
SELECT source, (arg_max(error_seconds, abs(error_seconds)) * 1e6)::BIGINT, max(clock)
FROM store.wrong_cluster_times GROUP BY source
"""


def read_time_map(head: Snapshot) -> TimeMap:
    """The map that places imports and resolves `time:` positions. Void epochs have no say in it."""
    return TimeMap(
        head.arrow(_READINGS),
        imported_until=head.value(_IMPORTED_UNTIL),
        known_disputes=map(Dispute._make, head.rows(_WRONG)),
    )
