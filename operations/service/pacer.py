"""Decides when a follower's next pass is worth its cost.

A pass checks the store's files, and ends in a commit and a new `state.duckdb`. An idle cluster
writes only heartbeats and round announcements, which change no state, so they wait for company.
"""

import math
import time
from contextlib import suppress

from fabriclog.log.protocol import Log, Offsets, topic_of
from fabriclog.schemas.errors import LogDamaged, LogUnavailable

# Even with nothing new, a pass finds a damaged file or a log that was restored.
PASS_SECONDS_MAX = 30.0

_CAN_WAIT = {"source.heartbeat", "round.announced"}
# More than these are worth a pass, which reads them anyway.
_WAITING_RECORDS_MAX = 10_000


class Pacer:
    """Watches the end of a log between a follower's passes."""

    def __init__(self) -> None:
        self._projected: Offsets = {}
        self._seen: Offsets = {}
        self._due_at = -math.inf
        self._is_eager = False

    @property
    def waiting(self) -> int:
        """How many records are held back."""
        return sum(self._seen.values()) - sum(self._projected.values())

    def passed(self, offsets: Offsets, *, is_eager: bool) -> None:
        """Note how far a pass got. With `is_eager`, no record waits."""
        self._projected, self._seen, self._is_eager = offsets, offsets, is_eager
        self._due_at = time.monotonic() + PASS_SECONDS_MAX

    def is_due(self, log: Log) -> bool:
        """Whether to make a pass now. Once true, it stays so until `passed`."""
        # If the log fails, the pass says how, or mends it.
        with suppress(LogDamaged, LogUnavailable):
            if time.monotonic() < self._due_at and self._can_wait_until(log, log.end()):
                return False
        self._due_at = -math.inf
        return True

    def _can_wait_until(self, log: Log, end: Offsets) -> bool:
        start, self._seen = self._seen, end
        distances = {name: offset - start.get(name, 0) for name, offset in end.items()}
        if not (moved := {name: by for name, by in distances.items() if by}):
            return True
        if self._is_eager or self.waiting > _WAITING_RECORDS_MAX:
            return False
        if any(topic_of(name) != "control" or by < 0 for name, by in moved.items()):
            return False
        for records in log.read(start, end, ["control"]):
            table, rejects = log.codec.decode("control", records.values)
            if rejects or not _CAN_WAIT.issuperset(table["type"].unique().to_pylist()):
                return False
        return True
