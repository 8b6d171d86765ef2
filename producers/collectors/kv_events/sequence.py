"""Tracks the batch numbers of one engine rank, and tells a repeat from a restart. No sockets."""

import zlib
from array import array
from typing import NamedTuple

from fabriclog.producers.collectors.kv_events.rows import KvRows
from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.session import Recording
from fabriclog.producers.importers.kv.frames import (
    CLEARED,
    LOST_BATCHES_MAX,
    Batch,
    Change,
    holder_of,
)

# More than an engine's default replay buffer.
_FINGERPRINTS = 16_384
_FINGERPRINTS_SAVED = 64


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
    """The next batch that is due from a rank, with the fingerprints of the recent ones."""

    def __init__(
        self, engine: str, position: StreamPosition, rows: KvRows, recording: Recording
    ) -> None:
        self.engine = engine
        self.next: int = position.get("next", 0)
        self._position = position
        self._rows = rows
        self._recording = recording
        self._holders: set[str] = set(position.get("holders", ()))
        self._fingerprints = array("Q", bytes(8 * _FINGERPRINTS))
        for seq, fingerprint in position.get("marks", ()):
            self._fingerprints[seq % _FINGERPRINTS] = fingerprint
        self._has_moved = False

    def has_same(self, seq: int, fingerprint: int) -> bool | None:
        """Whether the batch recorded under this number was that one. None if it is not known."""
        known = self._fingerprints[seq % _FINGERPRINTS]
        return known == fingerprint if known >> 32 == _tag(seq) else None

    def take(self, message: ReceivedBatch) -> None:
        """Record a batch, and expect the one after it."""
        batch = message.batch
        holder = holder_of(self.engine, batch.rank)
        self._holders.add(holder)
        self._rows.add(holder, batch.time, batch.changes, message.size_bytes)
        self._fingerprints[message.seq % _FINGERPRINTS] = message.fingerprint
        self.next, self._has_moved = message.seq + 1, True
        self._recording.counts.read += 1
        if batch.unknown:
            self._recording.counts.not_understood += batch.unknown
            self._recording.warn(f"{self.engine}: events of an unknown type were left out")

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

    def restart(self) -> None:
        """Record that the engine restarted with an empty cache, and expect batch 0."""
        for holder in sorted(self._holders):
            self._rows.add(holder, None, [Change(CLEARED)], 0)
        self._rows.flush()
        message = f"{self.engine} restarted; its last batch seen was {self.next - 1}"
        self._recording.add({"type": "note", "message": message, "attrs": {"holder": self.engine}})
        self._recording.warn(f"{self.engine} restarted, so its cache is empty")
        self._holders.clear()
        self._fingerprints = array("Q", bytes(8 * _FINGERPRINTS))
        self.next, self._has_moved = 0, True

    def save(self) -> None:
        """Write the sequence into its position, for the next commit."""
        if self._has_moved:
            recent = range(max(0, self.next - _FINGERPRINTS_SAVED), self.next)
            marks = [[seq, self._fingerprints[seq % _FINGERPRINTS]] for seq in recent]
            self._position.update(next=self.next, holders=sorted(self._holders), marks=marks)
            self._has_moved = False
