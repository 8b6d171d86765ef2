"""Events summed up by epoch, so that questions about recorded times share one pass over KV."""

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import TIME_MAX

_STRETCHES = """
SELECT
    source, epoch, inferred, {keys}, count(*) AS events, min(clock) AS first_clock,
    max(clock) AS last_clock, epoch_us(min(time)) AS earliest, epoch_us(max(time)) AS latest, {after}
FROM {events} WHERE time IS NOT NULL AND {condition}
GROUP BY ALL
"""
_AFTER = "epoch_us(time) > {0} AS is_after, min(seq) FILTER (epoch_us(time) > {0}) AS seq_after"
_NONE_AFTER = "bool_or(false) AS is_after, NULL::BIGINT AS seq_after"


def stretches_query(events: str, keys: str, condition: str = "true", around: int = TIME_MAX) -> str:
    """A row for the timed events of each epoch that are alike in `keys` and on one side of a time.

    Its times are microseconds.
    """
    after = _NONE_AFTER if around == TIME_MAX else _AFTER.format(around)
    return _STRETCHES.format(events=events, keys=keys, condition=condition, after=after)


def kv_stretches(
    snapshot: Snapshot, believed: str = "true", *, clock: int = CLOCK_LIMIT, around: int = TIME_MAX
) -> pa.Table:
    """The stretches of the KV events up to a clock that meet a condition, void ones included."""
    if believed == "true" and around == TIME_MAX:
        whole = snapshot.remembered("kv_stretches", _kv_query())
        if (pc.max(whole["last_clock"]).as_py() or 0) <= clock:
            return whole
    return snapshot.arrow(_kv_query(f"clock <= {clock} AND {believed}", around))


def _kv_query(condition: str = "true", around: int = TIME_MAX) -> str:
    return stretches_query("store.kv_events", "'news' AS role", condition, around)
