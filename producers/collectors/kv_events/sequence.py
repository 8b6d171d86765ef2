"""Tracks the batch numbers of one engine rank, and tells a repeat from a restart. No sockets."""

import zlib
from array import array
from typing import NamedTuple

from fabriclog.producers.collectors.kv_events.backlog import ReplayedBatches
from fabriclog.producers.collectors.kv_events.rows import KvRows
from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.session import Recording
from fabriclog.producers.collectors.streams import Stream
from fabriclog.producers.importers.kv.frames import LOST_BATCHES_MAX, Batch, holder_of
from fabriclog.producers.importers.kv.tiers import Tiers

# More than an engine's default replay buffer.
_FINGERPRINTS = 16_384
_FINGERPRINTS_SAVED = 64
_CHANGE_BYTES = 64


class ReceivedBatch(NamedTuple):
    """A decoded batch. `fingerprint` covers its number and payload, so a restart changes it."""

    seq: int
    fingerprint: int
    size_bytes: int
    batch: Batch


def fingerprint_of(seq: int, payload: bytes) -> int:
    return _tag(seq) << 32 | zlib.crc32(payload)


def _tag(seq: int) -> int:
    return seq % (2**32 - 1) + 1


class BatchSequence:
    """The next batch that is due from a rank, with the fingerprints of the recent ones.

    What is replayed while its stream is behind is history, up to the first live batch.
    """

    def __init__(
        self,
        engine: str,
        position: StreamPosition,
        stream: Stream,
        rows: KvRows,
        recording: Recording,
    ) -> None:
        self.engine = engine
        self.next: int = position.get("next", 0)
        self.stream = stream
        self._position = position
        self._replayed = ReplayedBatches(engine, rows.written)
        # History sorts before a commit's live rows, and needs a floor to stay above earlier ones.
        self._must_stay_live = self.next > 0 and not stream.floor
        # The holders that a restart has emptied, whose clears wait for a time to go by.
        self._emptied: set[str] = set()
        # Since the stream fell behind: why something cannot be replayed, and the first time seen.
        self._loss: str | None = None
        self._first_time: int | None = None
        self._rows = rows
        self._recording = recording
        self._holders: set[str] = set(position.get("holders", ()))
        self._tiers = Tiers(position.get("tiers", ()))
        self._fingerprints = array("Q", bytes(8 * _FINGERPRINTS))
        for seq, fingerprint in position.get("marks", ()):
            self._fingerprints[seq % _FINGERPRINTS] = fingerprint
        self._has_moved = False

    @property
    def holds_history(self) -> bool:
        return bool(self._replayed or self._emptied)

    def has_same(self, seq: int, fingerprint: int) -> bool | None:
        """Whether the batch recorded under this number was that one. None if it is not known."""
        known = self._fingerprints[seq % _FINGERPRINTS]
        return known == fingerprint if known >> 32 == _tag(seq) else None

    def take(self, message: ReceivedBatch, *, is_replayed: bool = False) -> None:
        """Record a batch, and expect the one after it."""
        batch = message.batch
        holder = holder_of(self.engine, batch.rank)
        self._holders.add(holder)
        may_be_history = is_replayed and self.stream.is_behind and not self._must_stay_live
        if may_be_history and batch.time is not None and self._emptied <= {holder}:
            tiers, has_restarted = self._tiers.seen, bool(self._emptied)
            self._replayed.add(message.seq, batch.time, batch, tiers, has_restarted=has_restarted)
            self._tiers.recorded(batch.changes)
            # Not the message's size, which is mostly token ids: each commit of history is dear.
            self._rows.size_bytes += sum(
                _CHANGE_BYTES + 8 * len(change.blocks or ()) for change in batch.changes
            )
            self._emptied, self._first_time = set(), self._first_time or batch.time
        else:
            self._clear_emptied()
            changes = self._tiers.recorded(batch.changes)
            self._rows.add(self.stream, holder, batch.time, changes, message.size_bytes)
            self._must_stay_live = True
        self._fingerprints[message.seq % _FINGERPRINTS] = message.fingerprint
        self.next, self._has_moved = message.seq + 1, True
        self._recording.counts.read += 1
        if batch.unknown:
            self._recording.counts.not_understood += batch.unknown
            self._recording.warn(f"{self.engine}: events of an unknown type were left out")

    def begin_with(self, batch: Batch) -> None:
        """Expect the number with which this batch's publisher begins, if none has come yet."""
        self.next = self.next or batch.first_seq

    def lose_until(self, seq: int, why: str) -> None:
        """Record the batches before this one as lost, with a gap and a note."""
        if seq <= self.next:
            return
        self._rows.flush()
        self._recording.add_gap("kv", min(seq - self.next, LOST_BATCHES_MAX))
        attrs = {"holder": self.engine, "from_batch": str(self.next), "to_batch": str(seq - 1)}
        message = f"{self.engine}: batches {self.next} to {seq - 1} are lost, as {why}"
        self._recording.add({"type": "note", "message": message, "attrs": attrs})
        self._recording.warn(f"{self.engine}: batches are lost, as {why}; see the view `gaps`")
        self.next, self._has_moved = seq, True
        self._note_loss(f"batches are lost, as {why}")

    def restart(self) -> None:
        """Record that the engine restarted with an empty cache, and expect batch 0."""
        self._hand_over_history()
        self._emptied |= self._holders
        if not self.stream.is_behind:
            self._clear_emptied()
        self._note_loss("the engine restarted, and its last batches cannot be replayed")
        self._rows.flush()
        message = f"{self.engine} restarted; its last batch seen was {self.next - 1}"
        self._recording.add({"type": "note", "message": message, "attrs": {"holder": self.engine}})
        self._recording.warn(f"{self.engine} restarted, so its cache is empty")
        self._holders.clear()
        self._fingerprints = array("Q", bytes(8 * _FINGERPRINTS))
        self.next, self._has_moved = 0, True

    def save(self) -> None:
        """Add what is held, and write the sequence into its position, for the next commit."""
        self._hand_over_history()
        self._clear_emptied()
        self._must_stay_live = self._must_stay_live and not self.stream.floor
        if self._has_moved:
            recent = range(max(0, self.next - _FINGERPRINTS_SAVED), self.next)
            marks = [[seq, self._fingerprints[seq % _FINGERPRINTS]] for seq in recent]
            self._position.update(next=self.next, holders=sorted(self._holders), marks=marks)
            self._position["tiers"] = sorted(self._tiers.seen)
            self._has_moved = False

    def sees(self, *, has_replayed: bool) -> None:
        """Tell the stream that the live feed has been reached. Call it after `save`."""
        # A gap sorts as of now, and answers about the lost batches' own time would miss it.
        if self._loss and (self._first_time or self.stream.last_seen):
            self.stream.cannot_see(self._loss, since=self._first_time, for_good=True)
        self._loss = self._first_time = None
        self.stream.sees(caught_up=has_replayed)

    def _note_loss(self, why: str) -> None:
        if self.stream.is_behind:
            self._loss = self._loss or why

    def _hand_over_history(self) -> None:
        if self._replayed:
            self._recording.add_read(self.stream, self._replayed.take_drafts(), keeps_order=True)

    def _clear_emptied(self) -> None:
        for holder in sorted(self._emptied):
            self._rows.add(self.stream, holder, None, self._tiers.restart(), 0)
            self._must_stay_live = True
        self._emptied = set()
