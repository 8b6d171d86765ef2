"""Moves a producer's events from its outbox to the log, or to the spool while the log is down.

`Outbox` and `Delivery` are one state machine. The log may hang, so each job has its own thread:

    the caller    stamps events into the outbox, and waits in `flush` and `close`
    the sender    appends the oldest files of the spool and then the buffer, with backoff
    the spooler   moves the buffer to the spool while the link is down
    the listener  polls round announcements, which also drives heartbeats and ends a cut-off

With nothing to do they all sleep. On Kafka the listener *dozes* until the next heartbeat or call.

They meet under `outbox.lock`, which none holds during a call to the log or the disk. Four things
have states:

    an event   memory -> log, or memory -> spool -> log
    the link   UP -> STALLED     an append is overdue
               any -> FAILED     an attempt to send raises
               any -> UP         an append returns
    the clock  in step -> cut off    the link is down, or a poll fails or is overdue
               cut off -> in step    a poll succeeds, with the link UP before and after it
    the epoch  open -> closed        `close` begins, and no more events are accepted
               closed -> finished    all is in the log, and `source.closed` is stamped
               any -> finished       a block of `holding_back` fails, and memory is dropped

Invariants:

- An event leaves memory only once the log or the spool has it. It may reach both, which is
  harmless, as an id counts once.
- The epoch's state is saved before events leave the process, so no successor reuses a stamp.
- While the clock is cut off, events are stamped without announcing rounds. They may sort too early,
  so the heartbeat after the cut-off reports their range.
- An epoch that is closed while the link is down is not finished. A successor writes its last event.
- The log is asked which one it is before any spooled event goes to it, and after each outage.

`link_state` has the link's states, and what a flush returns in each.
"""

import logging
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep

from fabriclog.producers.clock.rounds import ROUND_MAX
from fabriclog.producers.live.chunks import Chunk, TopicPart, parts_of
from fabriclog.producers.live.destination import Destination
from fabriclog.producers.live.epoch_folder import EpochFolder
from fabriclog.producers.live.link_state import FlushOutcome, FlushPhase, LinkState, flush_outcome
from fabriclog.producers.live.log_link import LogLink
from fabriclog.producers.live.outbox import Outbox
from fabriclog.producers.live.state_folder import StateFolder
from fabriclog.producers.table_files import TopicTable
from fabriclog.schemas.errors import InvalidInput, LogError, LogUnavailable

logger = logging.getLogger("fabriclog.producer")

# An append costs a few milliseconds however small it is. A flush or a batch does not linger.
_LINGER_SECONDS = 0.025
_POLL_SECONDS_BUSY = 0.01
_POLL_SECONDS_IDLE = 0.025
_SPOOL_SECONDS = 0.2
_RETRY_SECONDS_MIN = 0.05
_RETRY_SECONDS_MAX = 1.0
# How long a flush waits for a log that is already known to be down.
_GRACE_SECONDS = 0.25


class Delivery:
    """The three threads that empty one epoch's outbox, and the calls that wait for them."""

    def __init__(
        self,
        outbox: Outbox,
        link: LogLink,
        folder: StateFolder | None,
        spool_bytes_max: int,
    ) -> None:
        self.outbox = outbox
        self.link = link
        self._folder = folder if folder is not None and folder.is_usable else None
        # Even a folder that cannot be written shows what earlier epochs left.
        self._state_folder = folder
        self._first_reached: Destination | None = None
        # Whether the sender is to ask which log this is, and whether a flush waits for that.
        self._is_meeting_due = self._is_meeting_awaited = False
        self._warned_of: set[EpochFolder] = set()
        self._spool_bytes_max = spool_bytes_max
        self._is_stopped = False
        # These two are the link's state. Only the sender writes them.
        self._append_began: float | None = None
        self._append_error: Exception | None = None
        # When the last failed attempt to send began and ended.
        self._failure_began = self._failure_ended = float("-inf")
        self._poll_error: Exception | None = None
        self._spool_error: Exception | None = None
        self._has_polled = threading.Event()
        # Held by `holding_back`, and taken by whoever is about to move events out of memory.
        self._gate = threading.Lock()
        self._send_now = outbox.is_urgent
        self._poll_now, self._spool_now = outbox.poll_now, threading.Event()
        # Set unless the sender waits for work, which is when the link cannot go down.
        self._is_sending = threading.Event()
        self._listener, self._spooler, self._sender = (
            threading.Thread(target=job, name=f"fabriclog{job.__name__}", daemon=True)
            for job in (self._listen, self._spool, self._send)
        )

    def start(self) -> None:
        """Start the threads, and wait for the first poll, so that the epoch sorts after the log."""
        self._listener.start()
        if not self._has_polled.wait(self.outbox.stall_seconds):
            self.outbox.start_cut_off()
        try:
            if self._state_folder is not None and not isinstance(self._poll_error, InvalidInput):
                self._meet(self._state_folder, self._first_reached or self.link.destination())
        except InvalidInput as error:
            self._poll_error = error
        self._spooler.start()
        self._sender.start()
        if isinstance(self._poll_error, InvalidInput):
            self._stop()
            raise self._poll_error

    def flush(self, wait_seconds: float) -> bool:
        """Wait until the events so far are durable, and return or raise as `FlushOutcome` says."""
        return self._flush(wait_seconds) is FlushOutcome.DELIVERED

    def close(self, wait_seconds: float) -> bool:
        """Flush, finish the epoch if the log took all that could be sent, and stop the threads."""
        outbox = self.outbox
        outbox.stop_accepting()
        if outbox.stamper.seq:
            outbox.wake()
        try:
            outcome = self._flush(wait_seconds)
            is_sent = outcome in (FlushOutcome.DELIVERED, FlushOutcome.LEFT_BEHIND)
            is_finished = is_sent and self._finish(wait_seconds)
        finally:
            self._stop()
        if not is_finished:
            fate = (
                "are lost"
                if outbox.holds()
                else f"wait in its spool for its next start{self._where_to_look()}"
            )
            logger.warning(
                "%s closed while the log was unavailable: events %s", outbox.stamper.source, fate
            )
        return is_finished and outcome is FlushOutcome.DELIVERED

    @contextmanager
    def holding_back(self) -> Iterator[Callable[[], list[Chunk]]]:
        """Send and spool nothing during a block. It gets a function that lists what is unsent.

        If the block fails, what is unsent is dropped and the epoch ends. The block must not fill
        the buffer, which cannot empty meanwhile.
        """

        def unsent() -> list[Chunk]:
            chunks = self.outbox.peek(float("inf"))
            self._save(ahead=True)
            return chunks

        with self._gate:
            try:
                yield unsent
            except BaseException:
                self.outbox.abandon()
                raise

    def resend(self, tables: list[TopicTable], epoch: int, first_clock: int) -> None:
        """Spool events that an earlier epoch wrote ahead, whether or not they arrived."""
        if self._folder is None:
            raise LogUnavailable("events of an earlier run wait, and the state folder is unusable")
        self._folder.add_again(tables, epoch, first_clock)
        self.outbox.has_work.set()

    def call_timeout_seconds(self) -> float:
        """How long to wait for a call to the log that is under way."""
        is_down = self._is_down() or self.outbox.is_cut_off()
        return _GRACE_SECONDS if is_down else self.outbox.stall_seconds

    def _flush(self, wait_seconds: float) -> FlushOutcome:
        """Flush this epoch's events, and then those that earlier ones left for the same log."""
        began, seq, has_asked = monotonic(), self.outbox.stamper.seq, False
        while (outcome := self._flush_own(seq, began, wait_seconds)) is FlushOutcome.DELIVERED:
            waiting = self._state_folder.waiting_elsewhere() if self._state_folder else []
            if not waiting and not self._has_spooled():
                break
            if waiting and has_asked:
                # Whoever holds them may be just about to send them.
                grace = _GRACE_SECONDS * all(folder.is_held() for folder in waiting)
                if self._is_stopped or monotonic() - began >= max(wait_seconds, grace):
                    self._warn_of(waiting, "flush() returns False until they are sent")
                    return FlushOutcome.LEFT_BEHIND
                sleep(_RETRY_SECONDS_MIN)
            if waiting:
                self._is_meeting_awaited = has_asked = True
        return outcome

    def _flush_own(self, seq: int, began: float, wait_seconds: float) -> FlushOutcome:
        """Wait until `flush_outcome` ends the flush of the events up to `seq`, and of the spool."""
        outbox = self.outbox
        with outbox.lock:
            for signal in (self._send_now, outbox.has_work, self._spool_now):
                signal.set()
            while True:
                outcome = flush_outcome(
                    self._link_state(),
                    self._flush_phase(began, wait_seconds),
                    in_memory=outbox.holds(seq),
                    in_spool=self._is_meeting_awaited or self._has_spooled(),
                    can_spool=self._can_spool(),
                )
                if outcome is not FlushOutcome.WAIT:
                    break
                outbox.changed.wait(_RETRY_SECONDS_MIN)
        self._save()
        if outcome is FlushOutcome.IN_MEMORY and not outbox.drops:
            error = self._append_error
            kind = type(error) if isinstance(error, LogError) else LogUnavailable
            raise kind(f"events are in memory only: {self._explain_blockage()}") from error
        return outcome

    def _meet(self, folder: StateFolder, log: Destination) -> None:
        folder.meet(log, self.outbox)
        if log.reached:
            self._warn_of(folder.left_for_other_logs(), "they are for another log")

    def _warn_of(self, folders: list[EpochFolder], why: str) -> None:
        """Say once of each folder that its events are not being sent."""
        if new := [folder for folder in folders if folder not in self._warned_of]:
            self._warned_of.update(new)
            logger.warning(
                "%s does not send the events in %s: %s%s",
                self.outbox.stamper.source,
                ", ".join(str(folder.path) for folder in new),
                why,
                self._where_to_look(),
            )

    def _where_to_look(self) -> str:
        if (folder := self._state_folder) is None:
            return ""
        return f" (see `fabriclog spools --state-dir {shlex.quote(str(folder.state_dir))}`)"

    def _finish(self, wait_seconds: float) -> bool:
        """Stamp and flush the epoch's last events, after a poll has ended any cut-off."""
        outbox = self.outbox
        with outbox.lock:
            if not self._cut_offs_have_ended():
                self._poll_now.set()
                outbox.changed.wait_for(self._cut_offs_have_ended, outbox.stall_seconds)
            if outbox.stamper.has_cut_off_events():
                # The log takes events but gives no rounds, so no end of the cut-off is known.
                outbox.stamper.end_cut_off(ROUND_MAX)
            outbox.finish()
        outcome = self._flush_own(outbox.stamper.seq, monotonic(), wait_seconds)
        return outcome is FlushOutcome.DELIVERED

    def _cut_offs_have_ended(self) -> bool:
        """Whether the end of every cut-off is known, for this epoch and for earlier ones."""
        owes_reports = self._folder is not None and self._folder.owes_reports()
        return not (owes_reports or self.outbox.stamper.has_cut_off_events())

    def _stop(self) -> None:
        call_timeout_seconds = self.call_timeout_seconds()
        self._is_stopped = True
        for signal in (self._send_now, self.outbox.has_work, self._spool_now, self._poll_now):
            signal.set()
        self._spooler.join()
        self._sender.join(call_timeout_seconds)
        self._save()
        if self._folder is not None:
            self._folder.release()

    def _flush_phase(self, began: float, wait_seconds: float) -> FlushPhase:
        waited = monotonic() - began
        if self._is_stopped:
            return FlushPhase.STOPPED
        if waited < wait_seconds:
            return FlushPhase.WAITING
        # An attempt that began before the flush may have failed on an outage that is over by now.
        # So it counts only once the sender has had the time for another.
        is_past_grace = waited > _GRACE_SECONDS
        if (self._failure_ended if is_past_grace else self._failure_began) >= began:
            return FlushPhase.REFUSED
        return FlushPhase.PAST_GRACE if is_past_grace else FlushPhase.WAITING

    def _link_state(self) -> LinkState:
        """An append is overdue after `stall_seconds`, or much sooner if polls are failing too."""
        began = self._append_began
        if self._append_error is not None:
            return LinkState.FAILED
        limit = self.outbox.stall_seconds if self._poll_error is None else _GRACE_SECONDS
        is_overdue = began is not None and monotonic() - began > limit
        return LinkState.STALLED if is_overdue else LinkState.UP

    def _is_down(self) -> bool:
        return self._link_state() is not LinkState.UP

    def _can_spool(self) -> bool:
        return self._folder is not None and self._spool_error is None

    def _has_spooled(self) -> bool:
        return self._folder is not None and bool(self._folder.spool)

    def _explain_outage(self) -> str:
        return str(self._append_error or "the log does not answer")

    def _explain_blockage(self) -> str:
        if self._folder is None:
            return f"{self._explain_outage()}, and there is no usable state_dir to spool to"
        return f"{self._explain_outage()}, and the spool cannot be written: {self._spool_error}"

    def _update_outbox(self) -> None:
        """Pass the link's and the spool's state on to the outbox, and wake all who wait on it."""
        outbox, folder = self.outbox, self._folder
        with outbox.lock:
            outbox.refusal = outbox.blockage = None
            if self._is_down():
                outbox.start_cut_off()
                if not self._can_spool():
                    outbox.blockage = f"the buffer is full; {self._explain_blockage()}"
                if folder is not None and folder.size_bytes >= self._spool_bytes_max:
                    outbox.refusal = f"the spool {folder.path} is full; {self._explain_outage()}"
            outbox.changed.notify_all()

    def _save(self, *, ahead: bool = False) -> None:
        """Save the epoch's state. A failure must not keep events from a log that works."""
        if self._folder is not None:
            with suppress(OSError):
                (self._folder.save_ahead if ahead else self._folder.save)(self.outbox.epoch_state)

    def _move(self, store: Callable[[list[Chunk]], None]) -> None:
        """Hand the oldest events in memory to `store`, and drop them once it has returned."""
        with self._gate:
            chunks = self.outbox.peek()
        if chunks:
            self._save(ahead=True)
            store(chunks)
            self.outbox.mark_durable(chunks[-1].last)
            self._update_outbox()
            self._save()

    def _send(self) -> None:
        """The sender's loop. It closes the link when it ends."""
        pause = _LINGER_SECONDS
        self._is_sending.set()
        while not self._is_stopped:
            self.outbox.has_work.clear()
            if not (self._has_work() or self._is_stopped):
                self._is_sending.clear()
                self.outbox.has_work.wait()
            self._is_sending.set()
            self._send_now.wait(pause)
            self._send_now.clear()
            if self._is_stopped:
                break
            if self._try_sending():
                pause = 0 if self._has_spooled() else _LINGER_SECONDS
            else:
                pause = min(max(2 * pause, _RETRY_SECONDS_MIN), _RETRY_SECONDS_MAX)
        self._listener.join()
        self.link.close()

    def _has_work(self) -> bool:
        is_to_meet = self._is_meeting_due or self._is_meeting_awaited
        return is_to_meet or self.outbox.holds() or self._has_spooled()

    def _try_sending(self) -> bool:
        """Send a piece of the spool and then the buffer, so that a backlog holds up no caller."""
        began = monotonic()
        try:
            if self._state_folder is not None:
                self._send_spooled(self._state_folder)
            self._move(lambda chunks: self._append(parts_of(chunks)))
            if not self._has_work():
                # A meeting may have failed with nothing to append, which would end the failure.
                self._append_error = None
        except Exception as error:
            if self._append_error is None and not self._is_stopped:
                logger.warning(
                    "%s cannot write to the log, and keeps trying: %s",
                    self.outbox.stamper.source,
                    error,
                )
            self._append_error, self._append_began = error, None
            self._failure_began, self._failure_ended = began, monotonic()
            self._spool_now.set()
        self._update_outbox()
        return self._append_error is None

    def _send_spooled(self, folder: StateFolder) -> None:
        """Make sure which log this is, and send it the oldest files of the spool."""
        is_awaited = self._is_meeting_awaited
        if is_awaited or self._is_meeting_due or folder.spool or not folder.has_reached_log:
            self._append_began = monotonic()
            log = self.link.identify()
            self._append_began, self._is_meeting_due = None, False
            if self._is_stopped:
                return
            self._meet(folder, log)
            if is_awaited:
                self._is_meeting_awaited = False
            if folder.spool and not self._is_stopped:
                spooled = folder.spool.oldest()
                self._append(spooled.tables)
                folder.spool.remove(spooled)

    def _append(self, parts: Iterable[TopicPart]) -> None:
        self._append_began = monotonic()
        self.link.append(parts)
        self._append_error = self._append_began = None
        if self.outbox.is_cut_off():
            self._update_outbox()
            self._poll_now.set()

    def _spool(self) -> None:
        """The spooler's loop."""
        while not self._is_stopped:
            self._is_sending.wait()
            self._spool_now.wait(_SPOOL_SECONDS)
            self._spool_now.clear()
            if self._is_down():
                self._update_outbox()
                if self._folder is not None:
                    self._spool_buffer(self._folder)

    def _spool_buffer(self, folder: StateFolder) -> None:
        epoch, seq = self.outbox.stamper.epoch, self.outbox.stamper.seq

        def add(chunks: list[Chunk]) -> None:
            tables = (table for chunk in chunks for table in chunk.tables())
            folder.add(tables, epoch, chunks[0].first_clock)

        try:
            while self.outbox.holds(seq):
                self._move(add)
                self._spool_error = None
        except Exception as error:
            if self._spool_error is None:
                logger.warning("cannot spool to %s: %s", folder.path, error)
            self._spool_error = error
        self.outbox.has_work.set()
        self._update_outbox()
        self._save()

    def _listen(self) -> None:
        """The listener's loop."""
        pause = _POLL_SECONDS_IDLE
        while not self._is_stopped:
            try:
                self._poll()
                pause = self._pause_after_poll()
            except Exception as error:
                self._poll_error = error
                self.outbox.start_cut_off()
                pause = min(max(2 * pause, _POLL_SECONDS_IDLE), _RETRY_SECONDS_MAX)
            self._has_polled.set()
            self._poll_now.wait(pause)
            self._poll_now.clear()

    def _pause_after_poll(self) -> float:
        owes_reports = self._folder is not None and self._folder.owes_reports()
        if self.link.can_rest and not owes_reports and (seconds := self.outbox.doze()) is not None:
            self.link.rest()
            return seconds
        return _POLL_SECONDS_BUSY if self.outbox.awaits_round() else _POLL_SECONDS_IDLE

    def _poll(self) -> None:
        could_write = not self._is_down()
        announcements = self.link.poll()
        if self._state_folder is not None:
            if not self._has_polled.is_set():
                self._first_reached = self.link.identify()
            if self._poll_error is not None or self.outbox.is_cut_off():
                self._is_meeting_due = True
                self.outbox.has_work.set()
        self._poll_error = None
        can_write = could_write and not self._is_down()
        with self.outbox.lock:
            # A poll may hang past `close`. By then the next seq belongs to the successor.
            if self._is_stopped:
                return
            self.outbox.hear(announcements, can_write=can_write)
        if can_write and self._folder is not None and self._folder.owes_reports():
            with suppress(OSError):
                self._folder.spool_owed_reports(self.outbox.rounds.current)
            self.outbox.has_work.set()
            self._update_outbox()
