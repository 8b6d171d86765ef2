"""A window's events in replay order, each in a few words."""

from fabriclog.projections.folds.large_grants import JOINED_TYPE
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import sql_file


def keep_lines(snapshot: Snapshot, chosen: str) -> int:
    """Keep the table `lines` for the events that a subquery of source, epoch and seq names."""
    query = sql_file("lines", __package__).replace("{joined_type}", JOINED_TYPE)
    return snapshot.keep("lines", query.replace("{chosen}", chosen))


def window_events(start: int) -> str:
    return f"(SELECT source, epoch, seq FROM events WHERE clock > {start} AND NOT voided)"
