"""Reads the recorded times that are not believed, which `views_wrong_times.sql` defines."""

from collections.abc import Iterable
from functools import cached_property

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.stretches import kv_stretches
from fabriclog.replay.phrases import some
from fabriclog.schemas.ids import CLOCK_LIMIT

SEE_FINDINGS = "`fabriclog findings --kind wrong_time` says why"

WRONG_CLUSTER_TIMES = "store.wrong_cluster_times"
_ALL_WRONG_TIMES = "FROM store.wrong_cluster_times UNION ALL FROM store.wrong_kv_times"
_KV_STICKS_OUT = """
WITH kv AS (
    SELECT min(earliest) AS earliest, max(latest) AS latest FROM kv_stretches
), others AS (
    SELECT min(micros) AS earliest, max(micros) AS latest FROM store.dated_events(false)
    ANTI JOIN store.wrong_cluster_times USING (source, epoch, seq)
    ANTI JOIN store.voided USING (source, epoch)
    WHERE clock <= $clock AND (role = 'news' OR type = 'source.heartbeat')
)
SELECT kv.latest IS NOT NULL AND coalesce(
    kv.earliest < others.earliest - store.slack() OR kv.latest > others.latest + store.slack(), true
)
FROM kv, others
"""


def wrong_times_at_edges(snapshot: Snapshot, clock: int = CLOCK_LIMIT) -> str:
    """A table of the wrong times that could pass for the first or last time up to a clock.

    Judging the KV stream takes a pass over it, which is spared while it lies within the rest.
    """
    kv = kv_stretches(snapshot, clock=clock)
    if (
        not kv
        or not snapshot.arrow(_KV_STICKS_OUT, {"clock": clock}, kv_stretches=kv)[0][0].as_py()
    ):
        return WRONG_CLUSTER_TIMES
    snapshot.keep("all_wrong_times", _ALL_WRONG_TIMES)
    return "all_wrong_times"


def is_believed(snapshot: Snapshot, wrong: str) -> str:
    """A condition on events: that the table `wrong` lacks them. It costs nothing if that is empty."""
    if not snapshot.rows(f"FROM {wrong} LIMIT 1"):
        return "true"
    return f"store.time_key(clock, time) NOT IN (SELECT store.time_key(clock, time) FROM {wrong})"


class WrongTimes:
    """The events, other than KV events, whose times are not believed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @cached_property
    def events(self) -> frozenset[str]:
        """Their ids. Those of rounds and heartbeats are left out, as no answer shows them."""
        query = f"""SELECT id FROM {WRONG_CLUSTER_TIMES}
            WHERE store.time_role('control', type, false) <> 'reading'"""
        return frozenset(self._snapshot.arrow(query)["id"].to_pylist())

    def among(self, events: Iterable[str | None]) -> list[str]:
        return [each for each in dict.fromkeys(events) if each and each in self.events]

    def notes(self, events: Iterable[str | None]) -> tuple[str, ...]:
        """What an answer that rests on these events must say, if any has a wrong time."""
        if not (wrong := self.among(events)):
            return ()
        which = f"time of {wrong[0]} is" if len(wrong) == 1 else f"times of {some(wrong)} are"
        return (f"the {which} not believed, and left out of all durations: {SEE_FINDINGS}",)
