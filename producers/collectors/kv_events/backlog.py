"""Holds the batches that one rank replays of the past, and drafts them as an import would."""

from fabriclog.producers.importers.format import Draft, ImportContext, Options
from fabriclog.producers.importers.kv import recordings
from fabriclog.producers.importers.kv.frames import END_OF_REPLAY, WRITTEN, Batch
from fabriclog.producers.importers.kv.recordings import Recorded


class ReplayedBatches:
    """Replayed batches of one run of an engine. `written` has the fields of every `kv.written`."""

    def __init__(self, engine: str, written: dict[str, str | int]) -> None:
        self._engine, self._written = engine, written
        self._batches: list[Recorded] = []
        self._last_time = 0
        self._tiers: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(
        self, seq: int, time: int, batch: Batch, tiers: set[str], *, has_restarted: bool
    ) -> None:
        """Hold a batch. With `has_restarted`, its holder's cache is cleared just before it.

        `tiers` are those that the engine has used until now.
        """
        if not self._batches:
            self._tiers = set(tiers)
        # The numbers give the order, also where the engine's clock was set back.
        self._last_time = time = max(time, self._last_time + has_restarted)
        if has_restarted:
            # An import sees a restart where a number falls.
            self._batches.append(Recorded(time - 1, END_OF_REPLAY - 1, batch.rank))
        self._batches.append(Recorded(time, seq, batch.rank, batch, self._engine))

    def take_drafts(self) -> list[Draft]:
        """The events of the batches held. The importer's gaps are left to the sequence."""
        batches, self._batches = self._batches, []
        drafts = recordings.drafts_of(self._engine, batches, ImportContext(Options()), self._tiers)
        return [
            one._replace(event=one.event | self._written) if one.event["type"] == WRITTEN else one
            for one in drafts
            if "seq" not in one.event
        ]
