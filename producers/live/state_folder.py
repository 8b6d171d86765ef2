"""What a source keeps on disk from one run to the next.

    STATE_DIR/SOURCE-HASH/EPOCH/{lock, state.json, *.spool}

A running producer holds the lock of its epoch's folder. A starting one takes over every folder
whose lock is free, so several processes can share a source's name and none leaves a spool behind.
"""

import errno
import hashlib
import json
import logging
import re
import shutil
import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fabriclog.producers.clock.rounds import last_clock
from fabriclog.producers.clock.stamper import Stamper
from fabriclog.producers.live.outbox import EpochState
from fabriclog.producers.live.spool import SPOOL_SUFFIX, Spool
from fabriclog.schemas.durable import replace_file, sync
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.model import ROUND_BITS
from fabriclog.schemas.tables import to_tables
from fabriclog.schemas.validation import check_field

logger = logging.getLogger("fabriclog.producer")

_STATE_FILE = "state.json"
_START_SECONDS_MAX = 60
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)


class StateFolder:
    """One epoch's folder: its spool, and the state that the next epoch starts from.

    An epoch that ends while it is cut off cannot write its last heartbeat or close. That report is
    *owed*: its counters are saved here, and a successor that reaches the log writes it.
    """

    def __init__(self, state_dir: Path, stamper: Stamper) -> None:
        """Take over what earlier epochs left, and lift the stamper above their clocks."""
        self.follows: list[str] = []
        self._owed: dict[int, tuple[Stamper, bool]] = {}
        self._saving = threading.RLock()
        self._saved = EpochState(stamper, [], False, False)
        self._is_released = False
        source_dir = state_dir.absolute() / _folder_name(stamper.source)
        self.path = source_dir / str(stamper.epoch)
        self._lock = FileLock(self.path / "lock", thread_local=False)
        try:
            for folder in (state_dir, source_dir):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(source_dir / "lock", timeout=_START_SECONDS_MAX):
                ended = [path for path in source_dir.iterdir() if _has_ended(path)]
                self.path.mkdir(mode=0o700)
                self._lock.acquire()
                for folder in ended:
                    self._take_over(folder, stamper)
                self._write(EpochState(deepcopy(stamper), self.follows, False, False), durable=True)
                sync(source_dir)
                for folder in ended:
                    shutil.rmtree(folder)
            self.spool = Spool(self.path)
        except OSError:
            self._lock.release()
            raise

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
        """Write the last event of each earlier epoch that ended while it was cut off.

        The end of its cut-off is saved first, so that a crash here repeats the very same event.
        """
        with self._saving:
            if self._is_released:
                return
            for stamper, _ in self._owed.values():
                stamper.end_cut_off(heard_round)
            self._write(self._saved, durable=True)
            for epoch, (stamper, closed) in list(self._owed.items()):
                event = deepcopy(stamper).report(closing=closed)
                self.spool.add(to_tables([event]).items(), epoch, event["clock"])
                del self._owed[epoch]
            self._write(self._saved, durable=True)

    def release(self) -> None:
        with self._saving:
            self._is_released = True
            self._lock.release()

    def _write(self, epoch_state: EpochState, *, durable: bool) -> None:
        owed = list(self._owed.values())
        if epoch_state.owes_report:
            owed.append((epoch_state.stamper, epoch_state.closed))
        state = {
            "clock": epoch_state.stamper.clock,
            "last": epoch_state.last_durable,
            "owed": [{**asdict(stamper), "closed": closed} for stamper, closed in owed],
        }
        replace_file(self.path / _STATE_FILE, json.dumps(state).encode(), durable=durable)
        self._saved = epoch_state

    def _take_over(self, folder: Path, stamper: Stamper) -> None:
        """Move an ended epoch's spool here, and adopt its clock, last ids and owed reports."""
        for path in folder.glob(f"*{SPOOL_SUFFIX}"):
            path.replace(self.path / path.name)
        try:
            state = json.loads((folder / _STATE_FILE).read_bytes())
            clock = check_field("clock", state["clock"])
            last = check_field("causes", state["last"])
            owed = [_read_owed(entry) for entry in state["owed"]]
        except FileNotFoundError:
            return
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            logger.warning("%s is damaged and was ignored: %s", folder / _STATE_FILE, error)
            return
        stamper.lift(last_clock(clock >> ROUND_BITS))
        self.follows = sorted({*self.follows, *last})
        self._owed.update({entry[0].epoch: entry for entry in owed})


def open_state_folder(state_dir: Path, stamper: Stamper) -> StateFolder | None:
    """Open the folder. A wrong path is an error, but a full or failing disk only gives None."""
    try:
        return StateFolder(state_dir, stamper)
    except OSError as error:
        if error.errno not in _DISK_ERRORS:
            raise InvalidInput(f"cannot use {state_dir} as a state folder: {error}") from error
        logger.warning("%s runs without its state folder %s: %s", stamper.source, state_dir, error)
        return None


def _read_owed(entry: dict[str, Any]) -> tuple[Stamper, bool]:
    closed = entry.pop("closed")
    stamper = Stamper(**entry)
    if stamper.cut_off_from is not None:
        from_seq, from_clock = stamper.cut_off_from
        stamper.cut_off_from = (from_seq, from_clock)
    return stamper, closed


def _folder_name(source: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", source)[:40]
    return f"{readable}-{hashlib.sha256(source.encode()).hexdigest()[:12]}"


def _has_ended(folder: Path) -> bool:
    if not (folder.name.isdigit() and folder.is_dir()):
        return False
    try:
        with FileLock(folder / "lock", timeout=0):
            return True
    except Timeout:
        return False
