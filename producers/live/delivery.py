"""The threads that empty an outbox.

Any call to the log may hang, so each job has its own thread: the sender appends, the listener
polls rounds, and the spooler moves events to disk while the sender fails or hangs. An event may
reach both the log and the spool, which is harmless, as an id counts once.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from fabriclog.producers.clock.rounds import ROUND_MAX
from fabriclog.producers.live.log_link import LogLink
from fabriclog.producers.live.outbox import Outbox, Parcel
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
# How long a flush waits for a log that is already known to be away.
_GRACE_SECONDS = 0.25


class Delivery:
    def __init__(
        self,
        outbox: Outbox,
        link: LogLink,
        folder: StateFolder | None,
        spool_bytes_max: int,
    ) -> None:
        self.outbox = outbox
        self.link = link
        self._folder = folder
        self._spool_bytes_max = spool_bytes_max
        self._is_stopped = False
        self._append_began: float | None = None
        self._append_error: Exception | None = None
        self._failure_began = self._failure_ended = float("-inf")
        self._poll_error: Exception | None = None
        self._spool_error: Exception | None = None
        self._has_polled = threading.Event()
        self._gate = threading.Lock()
        self._send_now = outbox.is_urgent
        self._poll_now, self._spool_now = threading.Event(), threading.Event()
        self._listener, self._spooler, self._sender = (
            threading.Thread(target=job, name=f"fabriclog{job.__name__}", daemon=True)
            for job in (self._listen, self._spool, self._send)
        )

    def start(self) -> None:
        """Hear the current round first if the log answers, so that we sort after what it has."""
        for thread in (self._listener, self._spooler, self._sender):
            thread.start()
        if not self._has_polled.wait(self.outbox.stall_seconds):
            self.outbox.lose_log()
        if isinstance(self._poll_error, InvalidInput):
            self._stop()
            raise self._poll_error

    def flush(self, wait_seconds: float) -> bool:
        outbox, began = self.outbox, monotonic()
        with outbox.lock:
            seq = outbox.stamper.seq
            for signal in (self._send_now, outbox.has_work, self._spool_now):
                signal.set()
            while outbox.holds(seq) or self._has_spooled():
                waited = monotonic() - began
                if self._is_stopped or (waited >= wait_seconds and self._is_futile(seq, began)):
                    break
                outbox.changed.wait(_RETRY_SECONDS_MIN)
            is_durable, is_delivered = not outbox.holds(seq), not self._has_spooled()
        self._save()
        if not is_durable and not outbox.drops:
            error = self._append_error
            kind = type(error) if isinstance(error, LogError) else LogUnavailable
            raise kind(f"events are in memory only: {self._explain_blockage()}") from error
        return is_durable and is_delivered

    def close(self, wait_seconds: float) -> bool:
        outbox = self.outbox
        outbox.stop_accepting()
        try:
            is_delivered = self.flush(wait_seconds) and self._finish(wait_seconds)
        finally:
            self._stop()
        if not is_delivered:
            fate = "are lost" if outbox.holds() else "wait in its spool for its next start"
            logger.warning("%s closed without the log: events %s", outbox.stamper.source, fate)
        return is_delivered

    @contextmanager
    def holding_back(self) -> Iterator[Callable[[], list[Parcel]]]:
        """Send and spool nothing during a block. It gets a function that lists what is unsent.

        If the block fails, what is unsent is dropped and the epoch ends. The block must not fill
        the buffer, which cannot empty meanwhile.
        """

        def unsent() -> list[Parcel]:
            parcels = self.outbox.peek(float("inf"))
            self._save(ahead=True)
            return parcels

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
        self._folder.spool.add(tables, epoch, first_clock, tag="-again")
        self.outbox.has_work.set()

    def patience_seconds(self) -> float:
        """How long to wait for a call to the log that is under way."""
        is_away = self._is_away() or self.outbox.is_cut_off()
        return _GRACE_SECONDS if is_away else self.outbox.stall_seconds

    def _finish(self, wait_seconds: float) -> bool:
        outbox = self.outbox
        with outbox.lock:
            if not self._is_settled():
                self._poll_now.set()
                outbox.changed.wait_for(self._is_settled, outbox.stall_seconds)
            if outbox.stamper.has_open_stretch():
                # The log takes events but gives no rounds, so no end of the stretch is known.
                outbox.stamper.end_cut_off(ROUND_MAX)
            outbox.finish()
        return self.flush(wait_seconds)

    def _is_settled(self) -> bool:
        """Whether every cut-off stretch, of this epoch and of earlier ones, has got its end."""
        owes_reports = self._folder is not None and self._folder.owes_reports()
        return not (owes_reports or self.outbox.stamper.has_open_stretch())

    def _stop(self) -> None:
        patience_seconds = self.patience_seconds()
        self._is_stopped = True
        for signal in (self._send_now, self.outbox.has_work, self._spool_now, self._poll_now):
            signal.set()
        self._spooler.join()
        self._sender.join(patience_seconds)
        self._save()
        if self._folder is not None:
            self._folder.release()

    def _is_futile(self, seq: int, began: float) -> bool:
        """Whether a flush that began then has done all that it can."""
        is_past_grace = monotonic() - began > _GRACE_SECONDS
        was_refused = self._failure_began >= began or (
            is_past_grace and self._failure_ended >= began
        )
        if not self.outbox.holds(seq):
            return self._is_away() and (was_refused or is_past_grace)
        return was_refused and self._append_error is not None and not self._can_spool()

    def _is_away(self) -> bool:
        began = self._append_began
        patience = self.outbox.stall_seconds if self._poll_error is None else _GRACE_SECONDS
        is_hanging = began is not None and monotonic() - began > patience
        return is_hanging or self._append_error is not None

    def _can_spool(self) -> bool:
        return self._folder is not None and self._spool_error is None

    def _has_spooled(self) -> bool:
        return self._folder is not None and bool(self._folder.spool)

    def _explain_absence(self) -> str:
        return str(self._append_error or "the log does not answer")

    def _explain_blockage(self) -> str:
        if self._folder is None:
            return f"{self._explain_absence()}, and there is no usable state_dir to spool to"
        return f"{self._explain_absence()}, and the spool cannot be written: {self._spool_error}"

    def _publish(self) -> None:
        """Tell the outbox, and all who wait on it, how things stand."""
        outbox, folder = self.outbox, self._folder
        with outbox.lock:
            outbox.refusal = outbox.blockage = None
            if self._is_away():
                outbox.lose_log()
                if not self._can_spool():
                    outbox.blockage = f"the buffer is full; {self._explain_blockage()}"
                if folder is not None and folder.spool.size_bytes >= self._spool_bytes_max:
                    outbox.refusal = f"the spool {folder.path} is full; {self._explain_absence()}"
            outbox.changed.notify_all()

    def _save(self, *, ahead: bool = False) -> None:
        """A state folder that cannot be written must not keep events from a log that can."""
        if self._folder is not None:
            with suppress(OSError):
                (self._folder.save_ahead if ahead else self._folder.save)(self.outbox.standing)

    def _move(self, store: Callable[[Iterable[TopicTable], Parcel], None]) -> None:
        with self._gate:
            parcels = self.outbox.peek()
        if parcels:
            self._save(ahead=True)
            store((table for parcel in parcels for table in parcel.tables()), parcels[0])
            self.outbox.mark_durable(parcels[-1].last)
            self._publish()
            self._save()

    def _send(self) -> None:
        pause = _LINGER_SECONDS
        while not self._is_stopped:
            self.outbox.has_work.clear()
            if not (self.outbox.holds() or self._has_spooled() or self._is_stopped):
                self.outbox.has_work.wait()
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

    def _try_sending(self) -> bool:
        """A piece of the spool and then the buffer, so that a long backlog holds up no caller."""
        began = monotonic()
        try:
            if self._folder is not None and self._folder.spool:
                unspooled = self._folder.spool.oldest()
                self._append(unspooled.tables)
                self._folder.spool.remove(unspooled)
            self._move(lambda tables, _: self._append(tables))
        except Exception as error:
            if self._append_error is None and not self._is_stopped:
                logger.warning("%s lost the log: %s", self.outbox.stamper.source, error)
            self._append_error, self._append_began = error, None
            self._failure_began, self._failure_ended = began, monotonic()
            self._spool_now.set()
        self._publish()
        return self._append_error is None

    def _append(self, tables: Iterable[TopicTable]) -> None:
        self._append_began = monotonic()
        self.link.append(tables)
        self._append_error = self._append_began = None
        if self.outbox.is_cut_off():
            self._publish()
            self._poll_now.set()

    def _spool(self) -> None:
        while not self._is_stopped:
            self._spool_now.wait(_SPOOL_SECONDS)
            self._spool_now.clear()
            if self._is_away():
                self._publish()
                if self._folder is not None:
                    self._spool_buffer(self._folder)

    def _spool_buffer(self, folder: StateFolder) -> None:
        epoch, seq = self.outbox.stamper.epoch, self.outbox.stamper.seq
        try:
            while self.outbox.holds(seq):
                self._move(lambda tables, first: folder.spool.add(tables, epoch, first.first_clock))
                self._spool_error = None
        except Exception as error:
            if self._spool_error is None:
                logger.warning("cannot spool to %s: %s", folder.path, error)
            self._spool_error = error
        self.outbox.has_work.set()
        self._publish()
        self._save()

    def _listen(self) -> None:
        pause = _POLL_SECONDS_IDLE
        while not self._is_stopped:
            try:
                self._poll()
                pause = _POLL_SECONDS_BUSY if self.outbox.awaits_round() else _POLL_SECONDS_IDLE
            except Exception as error:
                self._poll_error = error
                self.outbox.lose_log()
                pause = min(2 * pause, _RETRY_SECONDS_MAX)
            self._has_polled.set()
            self._poll_now.wait(pause)
            self._poll_now.clear()

    def _poll(self) -> None:
        could_write = not self._is_away()
        announcements = self.link.poll()
        self._poll_error = None
        can_write = could_write and not self._is_away()
        self.outbox.hear(announcements, can_write=can_write)
        if can_write and self._folder is not None and self._folder.owes_reports():
            with suppress(OSError):
                self._folder.spool_owed_reports(self.outbox.rounds.current)
            self.outbox.has_work.set()
            self._publish()
