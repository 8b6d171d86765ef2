"""Finds the spools that wait in a home, and sends them."""

from fabriclog.log.protocol import Log
from fabriclog.operations.location import Location
from fabriclog.replay.cuts.doubt import Doubt


def spool_doubts(where: Location, log: Log | None) -> list[Doubt]:
    """What the home's spools have that the log may lack. `log` is None if it is out of reach."""
    return []
