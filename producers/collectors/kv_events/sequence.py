"""Where one publisher's sequence stands, and how to tell a repeat from a restart. No sockets."""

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
_MARKS = 16_384
_MARKS_SAVED = 64


class Message(NamedTuple):
    """`mark` stands for the number and the payload, whose time differs from run to run."""

    seq: int
    mark: int
    size_bytes: int
    batch: Batch


def mark_of(seq: int, payload: bytes) -> int:
    return _tag(seq) << 32 | zlib.crc32(payload)


def _tag(seq: int) -> int:
    return seq % (2**32 - 1) + 1


class Sequence:
    def __init__(
        self, engine: str, position: StreamPosition, rows: KvRows, recording: Recording
    ) -> None:
        self.engine = engine
        self.next: int = position.get("next", 0)
        self._position = position
        self._rows = rows
        self._recording = recording
        self._holders: set[str] = set(position.get("holders", ()))
        self._marks = array("Q", bytes(8 * _MARKS))
        for seq, mark in position.get("marks", ()):
            self._marks[seq % _MARKS] = mark
        self._has_moved = False

    def has_same(self, seq: int, mark: int) -> bool | None:
        """Whether the batch recorded under this number was that one. None if it is not known."""
        known = self._marks[seq % _MARKS]
        return known == mark if known >> 32 == _tag(seq) else None

    def take(self, message: Message) -> None:
        batch = message.batch
        holder = holder_of(self.engine, batch.rank)
        self._holders.add(holder)
        self._rows.add(holder, batch.time, batch.changes, message.size_bytes)
        self._marks[message.seq % _MARKS] = message.mark
        self.next, self._has_moved = message.seq + 1, True
        self._recording.counts.read += 1
        if batch.unknown:
            self._recording.counts.not_understood += batch.unknown
            self._recording.warn(f"{self.engine}: events of an unknown type were left out")

    def lose_until(self, seq: int, why: str) -> None:
        if seq <= self.next:
            return
        self._rows.hand_over()
        self._recording.add_gap("kv", min(seq - self.next, LOST_BATCHES_MAX))
        attrs = {"holder": self.engine, "from_batch": str(self.next), "to_batch": str(seq - 1)}
        message = f"{self.engine}: batches {self.next} to {seq - 1} are lost, as {why}"
        self._recording.add({"type": "note", "message": message, "attrs": attrs})
        self._recording.warn(f"{self.engine}: batches are lost, as {why}; see the view `gaps`")
        self.next, self._has_moved = seq, True

    def restart(self) -> None:
        for holder in sorted(self._holders):
            self._rows.add(holder, None, [Change(CLEARED)], 0)
        self._rows.hand_over()
        message = f"{self.engine} restarted; its last batch seen was {self.next - 1}"
        self._recording.add({"type": "note", "message": message, "attrs": {"holder": self.engine}})
        self._recording.warn(f"{self.engine} restarted, so its cache is empty")
        self._holders.clear()
        self._marks = array("Q", bytes(8 * _MARKS))
        self.next, self._has_moved = 0, True

    def save(self) -> None:
        if self._has_moved:
            recent = range(max(0, self.next - _MARKS_SAVED), self.next)
            marks = [[seq, self._marks[seq % _MARKS]] for seq in recent]
            self._position.update(next=self.next, holders=sorted(self._holders), marks=marks)
            self._has_moved = False
