"""The buffer of events that a producer has stamped and not yet made durable.

It also decides when the producer writes events of its own: round announcements, heartbeats and the
close. Nothing here calls the log or the disk. `delivery` empties it, and its header has the states
and threads that the two share.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fabriclog.producers.clock.rounds import Announcement, Rounds
from fabriclog.producers.clock.stamper import Stamper
from fabriclog.producers.live.chunks import Chunk
from fabriclog.schemas.batches import CheckedRows
from fabriclog.schemas.errors import InvalidInput, LogUnavailable
from fabriclog.schemas.event_rows import EventRow, to_row
from fabriclog.schemas.ids import EventId
from fabriclog.schemas.model import ROUND_BITS, Event
from fabriclog.schemas.split_claims import OversizeClaims, split
from fabriclog.schemas.tables import to_table

logger = logging.getLogger("fabriclog.producer")

CHUNK_EVENTS_MAX = 32_768

# The buffer is bounded by weight, so that the bound also holds for memory. An event weighs 1, and 1
# more for each so many blocks, or so many bytes of its message.
_BLOCKS_PER_WEIGHT = 16
_BYTES_PER_WEIGHT = 512
# After so long with no call, a producer stops following the rounds. Its next call waits to hear
# them, which takes a few milliseconds, or at most so long.
_DOZE_AFTER_SECONDS, _WAKE_SECONDS_MAX = 2.0, 0.25


class EpochState(NamedTuple):
    """What the next epoch needs to know, should this process end now.

    `owes_report` means that a successor must write this epoch's last heartbeat or close.
    """

    stamper: Stamper
    last_durable: list[str]
    owes_report: bool
    closed: bool


class Outbox:
    """Stamps events in one order under one lock, and keeps them until they are durable."""

    def __init__(
        self,
        stamper: Stamper,
        follows: list[str],
        *,
        buffer_events: int,
        drops: bool,
        heartbeat_seconds: float,
        stall_seconds: float,
        wall_clock: Callable[[], float],
    ) -> None:
        # Reentrant, so that a signal handler may close the producer in the middle of a call.
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.has_work = threading.Event()
        self.is_urgent = threading.Event()
        self.poll_now = threading.Event()
        self.stamper = stamper
        self.rounds = Rounds()
        self.drops = drops
        self.stall_seconds = stall_seconds
        self.last_written: EventId | None = None
        self.closed = False
        # Set by the delivery. Why no event is accepted: the link is down and the spool is full.
        self.refusal: str | None = None
        # Why a full buffer will not empty: the link is down and nothing can be spooled.
        self.blockage: str | None = None

        self._follows = self._last_durable = follows
        self._buffer_events = buffer_events
        self._heartbeat_seconds = heartbeat_seconds
        self._wall_clock = wall_clock
        self._chunks: deque[Chunk] = deque()
        self._events: list[EventRow] = []
        self._weight = self._chunks_weight = 0
        self._round_ends = 0.0
        self._heartbeat_due = monotonic() + heartbeat_seconds
        # When the last poll succeeded, and the seq and clock that were to come next then.
        self._heard_at: float | None = None
        self._next_when_heard = (1, stamper.clock + 1)
        # Whether a dropped or cut-off range awaits a heartbeat, and the seq of the last with one.
        self._has_unreported = False
        self._reported_seq = 0
        self._finished = False
        self._is_dozing = False
        self._called_at = monotonic()
        self._has_warned_of_clock = False

    def put(self, event: Event, topic: str, cause_clocks: list[int] | None) -> EventId:
        """Stamp a checked event and buffer it. With no room it waits, raises or drops."""
        if "claims" in event and type(event["claims"]) is OversizeClaims:
            return self.put_batch([_as_batch(topic, split(event))], cause_clocks or [])
        return self.put_row(to_row(event), cause_clocks)

    def put_row(self, row: EventRow, cause_clocks: list[int] | None) -> EventId:
        """As `put`, for an event that fits one record."""
        weight = 1
        if blocks := getattr(row, "blocks", None):
            weight += len(blocks) // _BLOCKS_PER_WEIGHT
        elif message := getattr(row, "message", None):
            weight += len(message) // _BYTES_PER_WEIGHT
        stamper = self.stamper
        with self.lock:
            is_routine = (
                self._weight < self._buffer_events
                and self.refusal is None
                and monotonic() < self._round_ends
            )
            is_kept = is_routine or self._make_ready()
            if cause_clocks:
                self._lift_above(cause_clocks)
            # Read after the announcement, so that no event seems older than its round.
            if row.time is None:
                row.time = self._now_micros()
            stamper.stamp_row(row)
            if not is_kept:
                return self._drop(1)
            self._weight += weight
            self._events.append(row)
            # Only a signal handler can have finished the epoch during this call.
            if self._finished:
                raise self._closed_error()
            if len(self._events) == 1:
                self.has_work.set()
            self.last_written = EventId(stamper.source, stamper.epoch, row.seq, row.clock)
            return self.last_written

    def put_batch(self, pieces: list[CheckedRows], cause_clocks: list[int]) -> EventId:
        """Stamp and buffer checked tables, each piece as one chunk. Returns the last id."""
        stamper = self.stamper
        with self.lock:
            is_kept = self._make_ready()
            self._lift_above(cause_clocks)
            self._close_chunk()
            now = self._now_micros()
            for piece in pieces:
                batch = stamper.stamp_batch(piece, now)
                if not is_kept:
                    self._drop(len(piece.table))
                    continue
                weight = _weight_of(piece.table)
                last = self.last_written = stamper.last_id()
                self._chunks.append(
                    Chunk(batch.first_seq, batch.first_clock, last, weight, [], batch)
                )
                self._weight = self._chunks_weight = self._weight + weight
            last = stamper.last_id()
            # A very large batch runs into later rounds, and the others must hear of that.
            if stamper.clock >> ROUND_BITS > self.rounds.current and not self.is_cut_off():
                self._announce()
            self.is_urgent.set()
            self.has_work.set()
            return last

    def skip(self, topic: str, count: int) -> None:
        """Leave a gap for events of a topic that were lost before they reached the producer."""
        with self.lock:
            self._make_ready()
            self.stamper.seq += count
            self.stamper.last_on_topic[topic] = self.stamper.seq
            self._drop(count)
            self._report(closing=False)

    def abandon(self) -> None:
        """Forget what is not yet durable, and write no more."""
        with self.lock:
            self._chunks.clear()
            self._events, self._weight, self._chunks_weight = [], 0, 0
            self._finished = True
            self.stop_accepting()

    def peek(self, weight_max: float = CHUNK_EVENTS_MAX) -> list[Chunk]:
        """The oldest events. They stay here until `mark_durable`."""
        with self.lock:
            self._close_chunk()
            chunks, weight = [], 0
            for chunk in self._chunks:
                if weight >= weight_max:
                    break
                chunks.append(chunk)
                weight += chunk.weight
            return chunks

    def mark_durable(self, last: EventId) -> None:
        """Forget the events up to this one, which the log or the spool now has."""
        with self.lock:
            while self._chunks and self._chunks[0].last.clock <= last.clock:
                chunk = self._chunks.popleft()
                self._weight -= chunk.weight
                self._chunks_weight -= chunk.weight
                self._last_durable = [str(chunk.last)]

    def holds(self, up_to_seq: int | None = None) -> bool:
        """Whether memory has the only copy of any event, or of any up to that one."""
        with self.lock:
            oldest = self._oldest()
            return oldest is not None and (up_to_seq is None or oldest[0] <= up_to_seq)

    def hear(self, announcements: Iterable[Announcement], *, can_write: bool) -> None:
        """Take in the result of a poll, and write what has fallen due."""
        with self.lock:
            if self._finished:
                return
            now, stamper = monotonic(), self.stamper
            self._check_poll_is_recent(now)
            # The rounds of the first poll, and of the first after a doze, may be of any age.
            is_following = self._heard_at is not None and not self._is_dozing
            if self.rounds.hear(announcements) and is_following:
                self._start_round()
            self._heard_at = now
            if self._is_dozing:
                self._is_dozing = False
                self.changed.notify_all()
            if can_write and self.is_cut_off():
                had_events = stamper.has_cut_off_events()
                stamper.end_cut_off(self.rounds.current)
                self._round_ends = 0.0
                if had_events:
                    self._has_unreported = True
                    self._announce()
                self.changed.notify_all()
            stamper.lift(self.rounds.current << ROUND_BITS)
            self._next_when_heard = (stamper.seq + 1, stamper.clock + 1)
            if self.is_cut_off() or stamper.seq == 0:
                return
            if self.awaits_round() and now >= self._round_ends:
                self._announce()
            if self._has_unreported or now >= self._heartbeat_due:
                self._report(closing=False)

    def doze(self) -> float | None:
        """Stop needing rounds if there is no use for them, and say for how many seconds at most."""
        with self.lock:
            now = monotonic()
            is_busy = self.closed or self.is_cut_off() or self.awaits_round()
            if is_busy or now - self._called_at < _DOZE_AFTER_SECONDS:
                return None
            self._is_dozing, self._round_ends = True, 0.0
            # An epoch that has written nothing sends no heartbeats.
            return self._heartbeat_due - now if self.stamper.seq else threading.TIMEOUT_MAX

    def wake(self) -> None:
        """End a doze, and wait until the rounds are heard. If they are not in time, it is cut off."""
        with self.lock:
            self._called_at = monotonic()
            if self._is_dozing and not self.is_cut_off():
                self.poll_now.set()
                if not self.changed.wait_for(lambda: not self._is_dozing, _WAKE_SECONDS_MAX):
                    self.start_cut_off()

    def awaits_round(self) -> bool:
        """Whether the caller has written since the current round began."""
        written = self.last_written
        return written is not None and written.clock >> ROUND_BITS >= self.rounds.current

    def start_cut_off(self) -> None:
        """Mark the epoch as cut off from the log, or move the start of its cut-off back.

        An outage is noticed late. So it starts at the oldest event that is not durable, or at the
        first after the last good poll, whichever is earlier.
        """
        with self.lock:
            if not self._finished:
                starts = (self.stamper.cut_off_from, self._oldest(), self._next_when_heard)
                self.stamper.cut_off_from = min(start for start in starts if start is not None)

    def is_cut_off(self) -> bool:
        return self.stamper.cut_off_from is not None

    def stop_accepting(self) -> None:
        """Refuse all further events, also those of calls that are waiting for room."""
        with self.lock:
            self.closed = True
            self._round_ends = 0.0
            self.changed.notify_all()

    def finish(self) -> None:
        """Write the epoch's last events."""
        with self.lock:
            if self.stamper.seq and not self._finished:
                self._announce()
                self._report(closing=True)
            self._finished = True

    def epoch_state(self) -> EpochState:
        """A copy of the epoch's state, for the state folder."""
        with self.lock:
            stamper = self.stamper
            owes_report = (
                stamper.seq > 0
                and not self._finished
                and (
                    self.closed
                    or self._has_unreported
                    or stamper.has_cut_off_events()
                    or self.holds(self._reported_seq)
                )
            )
            copy = replace(
                stamper,
                last_on_topic=dict(stamper.last_on_topic),
                dropped=list(stamper.dropped),
                cut_off=list(stamper.cut_off),
            )
            # What is in memory would never come, and must not hold back the stable cut for ever.
            if owes_report and (oldest := self._oldest()):
                copy.drop_from(oldest[0])
            return EpochState(copy, self._last_durable, owes_report, self.closed)

    def _make_ready(self) -> bool:
        """Wait for room and start a round if one is due. False means that the event is dropped."""
        self.wake()
        while not (refusal := self.refusal) and self._weight >= self._buffer_events:
            if self.closed or (refusal := self.blockage):
                break
            self.changed.wait()
        if self.closed:
            raise self._closed_error()
        if refusal and not self.drops:
            raise LogUnavailable(f"the event was not recorded: {refusal}")
        if refusal and not self._has_unreported:
            logger.warning("%s is dropping events: %s", self.stamper.source, refusal)
        now = monotonic()
        self._check_poll_is_recent(now)
        if not self.is_cut_off() and now >= self._round_ends:
            self._announce()
        elif self.stamper.seq == 0 and self._follows:
            self._report(closing=False)
        return not refusal

    def _closed_error(self) -> InvalidInput:
        return InvalidInput(f"the producer of {self.stamper.source!r} is closed")

    def _check_poll_is_recent(self, now: float) -> None:
        """Start a cut-off if polls stopped. A hung poll or a paused process gives no error."""
        if self._heard_at is None or self._is_dozing:
            return
        if now - self._heard_at > self.stall_seconds:
            self.start_cut_off()

    def _lift_above(self, clocks: list[int]) -> None:
        """Raise the clock to the highest of these that is plausible."""
        highest = max(clocks, default=0)
        if highest > self.stamper.clock:
            credible = self.rounds.highest_credible(clocks)
            self.stamper.lift(credible)
            if credible < highest and not self._has_warned_of_clock:
                self._has_warned_of_clock = True
                logger.warning(
                    "%s did not adopt a cause's implausibly high clock, %d",
                    self.stamper.source,
                    highest,
                )

    def _drop(self, count: int) -> EventId:
        self.stamper.drop_from(self.stamper.seq - count + 1)
        self._has_unreported = True
        return self.stamper.last_id()

    def _start_round(self) -> None:
        if not self.closed:
            self._round_ends = monotonic() + self.rounds.draw_seconds()

    def _announce(self) -> None:
        self._add_own(self._now_micros(), self.stamper.announce(self.rounds.current))
        self.rounds.advance(self.stamper.clock >> ROUND_BITS)
        self._start_round()
        self.is_urgent.set()

    def _report(self, *, closing: bool) -> None:
        self._add_own(self._now_micros(), self.stamper.report(closing=closing))
        self._heartbeat_due = monotonic() + self._heartbeat_seconds
        if self._has_unreported:
            self._has_unreported, self._reported_seq = False, self.stamper.seq

    def _add_own(self, now_micros: int, event: Event) -> None:
        event["time"] = now_micros
        if event["seq"] == 1:
            event["causes"] = self._follows
        self._events.append(to_row(event))
        self._weight += 1
        self.has_work.set()

    def _now_micros(self) -> int:
        return int(self._wall_clock() * 1_000_000)

    def _oldest(self) -> tuple[int, int] | None:
        if self._chunks:
            return self._chunks[0].first_seq, self._chunks[0].first_clock
        return (self._events[0].seq, self._events[0].clock) if self._events else None

    def _close_chunk(self) -> None:
        """Make the single events that have gathered into a chunk."""
        if events := self._events:
            first, last = events[0], events[-1]
            last_id = EventId(last.source, last.epoch, last.seq, last.clock)
            weight = self._weight - self._chunks_weight
            self._chunks.append(Chunk(first.seq, first.clock, last_id, weight, events))
            self._events, self._chunks_weight = [], self._weight


def _as_batch(topic: str, events: list[Event]) -> CheckedRows:
    """A batch is kept or dropped as one, and nothing is stamped between its rows."""
    return CheckedRows(to_table(topic, events), {topic: np.arange(len(events))})


def _weight_of(table: pa.Table) -> int:
    # The whole buffers' size is far quicker to get, and usually decides it.
    is_light = table.get_total_buffer_size() // _BYTES_PER_WEIGHT <= len(table)
    return len(table) if is_light else max(len(table), int(table.nbytes) // _BYTES_PER_WEIGHT)
