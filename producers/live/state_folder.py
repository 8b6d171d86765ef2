"""What a running producer keeps on disk, and what it takes over from its source's earlier epochs.

Each epoch has a folder, which is tied to a log. On reaching its log, a producer takes over every
ended folder that is for that log, so several processes can share a source's name and none leaves a
spool behind. Until then it takes over only those that lose nothing by that: the ones with nothing
to send, and the ones that never reached the log either.
"""

import errno
import logging
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from fabriclog.producers.clock.rounds import last_clock
from fabriclog.producers.clock.stamper import Stamper, draw_epoch
from fabriclog.producers.live.destination import Destination, Match
from fabriclog.producers.live.epoch_folder import (
    EpochFolder,
    OwedReport,
    SavedState,
    epoch_folders,
    lock_source,
    source_dir_name,
    source_dirs,
    state_dirs_named_by_url,
    write_reports,
)
from fabriclog.producers.live.outbox import EpochState, Outbox
from fabriclog.producers.live.spool import Spool, size_of
from fabriclog.producers.table_files import TopicTable
from fabriclog.schemas.durable import sync
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.model import ROUND_BITS

logger = logging.getLogger("fabriclog.producer")

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)


class StateFolder:
    """One epoch's folder: its spool, and the state that the next epoch starts from.

    An epoch that ends while it is cut off cannot write its last heartbeat or close. That report is
    *owed*: its counters are saved here, and a successor that reaches the log writes it.
    """

    def __init__(self, state_dir: Path, stamper: Stamper, log: Destination) -> None:
        self.state_dir = state_dir.absolute()
        self.path = self.state_dir / source_dir_name(stamper.source) / str(stamper.epoch)
        self.follows: list[str] = []
        """What the epoch's first event cites. The outbox shares this list, which `meet` fills."""
        self.is_usable = False
        """False if the folder could not be made. It still tells what earlier epochs left."""
        self.spool = Spool(self.path)
        self._own = EpochFolder(self.path)
        self._lock = self._own.lock()
        self._source_dirs = [self.path.parent]
        self._log = log
        self._saved_log: Destination | None = None
        self._owed: list[OwedReport] = []
        self._set_aside: set[EpochFolder] = set()
        self._bytes_left_behind = 0
        self._saving = threading.RLock()
        # Held while files move between folders, so that whoever looks finds each in one of them.
        self._moving = threading.Lock()
        self._saved = EpochState(replace(stamper), self.follows, False, False)
        self._is_released = False

    def create(self, stamper: Stamper) -> None:
        """Make the folder, and lift the stamper above the clocks of earlier epochs."""
        source_dir = self.path.parent
        with suppress(OSError):
            older = state_dirs_named_by_url(self.state_dir)
            self._source_dirs += filter(Path.is_dir, (each / source_dir.name for each in older))
        try:
            for folder in (self.state_dir, source_dir):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with lock_source(source_dir):
                for earlier in self._others():
                    if not earlier.is_held() and earlier.match(self._log) is not Match.OTHER:
                        _lift_above(stamper, earlier.read_state())
                self.path.mkdir(mode=0o700)
                self._lock.acquire()
                self._write(self._saved._replace(stamper=replace(stamper)), durable=True)
                sync(source_dir)
        except OSError:
            self._lock.release()
            raise
        self.is_usable = True

    @property
    def has_reached_log(self) -> bool:
        return self._log.reached

    @property
    def size_bytes(self) -> int:
        """The size of the spool, and of those that it will take over once the log is back."""
        return self.spool.size_bytes + self._bytes_left_behind

    def meet(self, log: Destination, outbox: Outbox) -> None:
        """Tie the folder to the log at hand, and take over what earlier epochs left for that log.

        Only the thread that sends may call this, as it changes what the spool holds.
        """
        if self._log.match(log) is Match.OTHER and (self.spool or self._owed):
            with lock_source(self.path.parent), self._saving:
                self._set_spool_aside()
        with self._saving:
            with outbox.lock:
                if self._log.differs_from(log) and outbox.stamper.seq == 0:
                    self.follows.clear()
            self._log, self._bytes_left_behind = log, 0
        if self._is_released or not self.is_usable:
            return
        try:
            if not log.reached:
                self._presume_log(outbox)
            self._save_log()
            for source_dir in self._source_dirs:
                if any(map(self._may_take, self._others(source_dir))):
                    with lock_source(source_dir), self._saving:
                        self._take_over(
                            list(filter(self._may_take, self._others(source_dir))), outbox
                        )
        except OSError as error:
            # A failing disk must not keep events from a log that works.
            logger.warning(
                "%s cannot take over its earlier spools: %s", outbox.stamper.source, error
            )

    def waiting_elsewhere(self) -> list[EpochFolder]:
        """The other folders with events that this epoch's log may be owed, and that no flush may pass."""
        with self._moving:
            return [
                folder
                for folder in self._others()
                if folder.has_events_of_ended_epochs()
                and (folder in self._set_aside or self._match(folder) is not Match.OTHER)
            ]

    def left_for_other_logs(self) -> list[EpochFolder]:
        """The ended folders with events for a log that is known not to be this epoch's."""
        return [
            folder
            for folder in self._others()
            if folder.spool_files() and not folder.is_held() and self._match(folder) is Match.OTHER
        ]

    def add(
        self, tables: Iterable[TopicTable], epoch: int, first_clock: int, tag: str = ""
    ) -> None:
        """Spool events. A spool that does not say which log it is for could be sent to another."""
        self._save_log()
        self.spool.add(tables, epoch, first_clock, tag)

    def add_again(self, tables: list[TopicTable], epoch: int, first_clock: int) -> None:
        """Spool events of an earlier epoch. If its folder was not taken over, they stay with that."""
        for source_dir in source_dirs(self.state_dir):
            folder = EpochFolder(source_dir / str(epoch))
            if folder.path.is_dir() and (
                source_dir in self._source_dirs or self._match(folder) is not Match.THIS
            ):
                with lock_source(source_dir):
                    if folder.path.is_dir() and not folder.is_held():
                        Spool(folder.path).add(tables, epoch, first_clock, "-again")
                        return
        self.add(tables, epoch, first_clock, "-again")

    def save_ahead(self, epoch_state: Callable[[], EpochState]) -> None:
        """Save before events leave the process, so that no successor reuses their seq or clock.

        A successor starts in the next round, and continues the seq only if a report is owed. So
        nothing is written unless one of those has changed.
        """
        with self._saving:
            now, saved = epoch_state(), self._saved
            is_new_round = now.stamper.clock >> ROUND_BITS > saved.stamper.clock >> ROUND_BITS
            if is_new_round or now.owes_report or saved.owes_report:
                self.save(lambda: now)

    def save(self, epoch_state: Callable[[], EpochState]) -> None:
        """Save the state if it has changed. It is a function, so that it is read under the lock."""
        with self._saving:
            now = epoch_state()
            if now != self._saved and not self._is_released:
                self._write(now, durable=now.owes_report)

    def owes_reports(self) -> bool:
        return bool(self._owed)

    def spool_owed_reports(self, heard_round: int) -> None:
        """Write the last event of each earlier epoch that ended while it was cut off."""
        with self._saving:
            if not self._is_released:
                save = partial(self._write, self._saved, durable=True)
                write_reports(self._owed, heard_round, self.spool.add, save)

    def release(self) -> None:
        with self._saving:
            self._is_released = True
            self._lock.release()

    def _write(self, epoch_state: EpochState, *, durable: bool) -> None:
        stamper, last_durable, owes_report, closed = epoch_state
        owed = self._owed + [OwedReport(stamper, closed)] * owes_report
        self._own.write_state(SavedState(stamper.clock, last_durable, owed), durable=durable)
        self._saved = epoch_state

    def _save_log(self) -> None:
        with self._saving:
            if self._saved_log != self._log and not self._is_released:
                self._own.tie_to(self._log)
                self._saved_log = self._log

    def _others(self, *only: Path) -> Iterator[EpochFolder]:
        """The source's other folders, as far as this user may look."""
        for source_dir in only or self._source_dirs:
            with suppress(OSError):
                yield from (each for each in epoch_folders(source_dir) if each != self._own)

    def _match(self, folder: EpochFolder) -> Match:
        # An identity that is only presumed proves nothing.
        return folder.match(self._log if self._log.reached else replace(self._log, identity=None))

    def _presume_log(self, outbox: Outbox) -> None:
        """With the log out of reach, take it for the one that the latest epoch there wrote to."""
        ended = [
            (folder, folder.read_state(), folder.destination() or Destination())
            for folder in self._others()
            if not folder.is_held() and self._match(folder) is Match.THIS
        ]
        for folder, state, tie in sorted(ended, key=lambda each: -each[1].clock):
            self._log = replace(self._log, identity=self._log.identity or tie.identity)
            if not self._may_take(folder) and not tie.differs_from(self._log):
                self._bytes_left_behind += sum(map(size_of, folder.spool_files()))
                self._follow(state, outbox)

    def _may_take(self, folder: EpochFolder) -> bool:
        if folder.is_held() or self._match(folder) is not Match.THIS:
            return False
        tie = folder.destination()
        if self._log.reached or tie is None:
            return True
        # Its events would lose their tie here, unless this folder knows as much of the log.
        if not tie.reached and (self._log.location or not tie.location):
            return True
        return not (tie.differs_from(self._log) or folder.spool_files() or folder.read_state().owed)

    def _take_over(self, ended: list[EpochFolder], outbox: Outbox) -> None:
        """Move ended epochs' spools here, and adopt their clocks, last ids and owed reports."""
        if self._is_released:
            return
        owed = {report.stamper.epoch: report for report in self._owed}
        for folder in ended:
            with self._moving:
                self.spool.take(folder.spool_files())
            state = folder.read_state()
            if state.damage:
                logger.warning("%s", state.damage)
            if (folder.destination() or Destination()).differs_from(self._log):
                # An id in the log that was there before would be a gap for ever in this one.
                state.last = []
            self._follow(state, outbox)
            owed.update({report.stamper.epoch: report for report in state.owed})
        kept, self._owed = self._owed, list(owed.values())
        try:
            self._write(outbox.epoch_state(), durable=True)
        except OSError:
            # The folders still owe them, and nobody may write a report twice.
            self._owed = kept
            raise
        for folder in ended:
            shutil.rmtree(folder.path)

    def _follow(self, earlier: SavedState, outbox: Outbox) -> None:
        with outbox.lock:
            _lift_above(outbox.stamper, earlier)
            if outbox.stamper.seq == 0:
                self.follows[:] = sorted({*self.follows, *earlier.last})

    def _set_spool_aside(self) -> None:
        """Leave what was spooled for one log in a folder of its own, as another has taken its place."""
        if self._is_released:
            return
        aside = EpochFolder(self.path.with_name(str(draw_epoch())))
        aside.path.mkdir(mode=0o700)
        with self._moving:
            aside.tie_to(self._log)
            aside.write_state(SavedState(self._saved.stamper.clock, [], self._owed))
            sync(self.path.parent)
            self._set_aside.add(aside)
            self._owed = []
            self._write(self._saved, durable=True)
            self.spool.give(aside.path)


def open_state_folder(state_dir: Path, stamper: Stamper, log: Destination) -> StateFolder:
    """Open the folder. A wrong path is an error, but a full or failing disk makes it unusable.

    `log` is what is known of the log before it is opened.
    """
    folder = StateFolder(state_dir, stamper, log)
    try:
        folder.create(stamper)
    except OSError as error:
        if error.errno not in _DISK_ERRORS:
            raise InvalidInput(f"cannot use {state_dir} as a state folder: {error}") from error
        logger.warning("%s runs without its state folder %s: %s", stamper.source, state_dir, error)
    return folder


def _lift_above(stamper: Stamper, earlier: SavedState) -> None:
    stamper.lift(last_clock(earlier.clock >> ROUND_BITS))
