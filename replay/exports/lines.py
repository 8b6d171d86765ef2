"""A window's events in replay order, each in a few words."""

from fabriclog.projections.database import sql_file
from fabriclog.projections.snapshot import Snapshot


def keep_lines(snapshot: Snapshot, chosen: str) -> int:
    """Keep the table `lines` for the events that a subquery of source, epoch and seq names."""
    query = sql_file("lines", "fabriclog.replay.exports")
    return snapshot.keep("lines", query.replace("{chosen}", chosen))


def window_events(start: int) -> str:
    return f"(SELECT source, epoch, seq FROM events WHERE clock > {start} AND NOT voided)"
