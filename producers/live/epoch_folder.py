"""The folder that one epoch keeps in a state folder, and the locks that guard it.

    STATE_DIR/SOURCE-HASH/lock
    STATE_DIR/SOURCE-HASH/EPOCH/{lock, log.json, state.json, *.spool}

A running producer holds its epoch's lock. The source's lock is held by whoever makes, claims or
takes over an epoch's folder. Release 0.1 wrote no `log.json`, and kept a home's state folders in
`HOME/spool/HASH-OF-URL`.
"""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from fabriclog.producers.clock.stamper import Stamper
from fabriclog.producers.live.destination import Destination, Match, match_url_hash
from fabriclog.producers.live.spool import SPOOL_SUFFIX, epoch_of
from fabriclog.producers.table_files import TopicTable
from fabriclog.schemas.durable import replace_file
from fabriclog.schemas.tables import to_tables
from fabriclog.schemas.validation import check_field

HOME_STATE_DIR = "spool"
"""The state folder in a home, which the producers of every Kafka log share."""

_LOCK_FILE = "lock"
_STATE_FILE = "state.json"
_LOG_FILE = "log.json"
_LOCK_SECONDS_MAX = 60
_SOURCE_DIR = re.compile(r"[A-Za-z0-9_-]+-[0-9a-f]{12}")
_URL_HASH = re.compile(r"[0-9a-f]{12}")
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)


class OwedReport(NamedTuple):
    """The counters of an epoch that ended while it was cut off, and so lacks its last event."""

    stamper: Stamper
    closed: bool


@dataclass
class SavedState:
    """What an epoch leaves for the next: its clock, the ids to cite, and the reports to write."""

    clock: int = 0
    last: list[str] = field(default_factory=list)
    owed: list[OwedReport] = field(default_factory=list)
    damage: str | None = None
    """Why the file could not be read, if it could not."""


@dataclass(frozen=True)
class EpochFolder:
    """One epoch's folder. Reading it takes no lock and changes nothing."""

    path: Path

    def spool_files(self) -> list[Path]:
        return [self.path / name for name in names_in(self.path) if name.endswith(SPOOL_SUFFIX)]

    def destination(self) -> Destination | None:
        """The log that it is tied to. None if that was not recorded, or cannot be read."""
        try:
            tie = json.loads((self.path / _LOG_FILE).read_bytes())
            location, identity = tie["location"], tie["identity"]
            if all(isinstance(text, str) for text in [location or "", *(identity or {}).values()]):
                return Destination(location, identity or None, tie["reached"] is True)
        except (OSError, *_MALFORMED):
            pass
        return None

    def tie_to(self, log: Destination) -> None:
        tie = {"location": log.location, "identity": log.identity, "reached": log.reached}
        replace_file(self.path / _LOG_FILE, json.dumps(tie).encode())

    def match(self, log: Destination, untied: Match = Match.THIS) -> Match:
        """Whether it is for that log. `untied` is the answer if only its state folder can tell."""
        if (tie := self.destination()) is not None:
            return tie.match(log)
        if (self.path / _LOG_FILE).exists():
            return Match.UNKNOWN
        state_dir = self.path.parent.parent
        return match_url_hash(state_dir.name, log) if _is_named_by_url(state_dir) else untied

    def read_state(self) -> SavedState:
        try:
            state = json.loads((self.path / _STATE_FILE).read_bytes())
            clock, last = check_field("clock", state["clock"]), check_field("causes", state["last"])
            return SavedState(clock, list(last), [_read_owed(entry) for entry in state["owed"]])
        except FileNotFoundError:
            return SavedState()
        except _MALFORMED as error:
            return SavedState(
                damage=f"{self.path / _STATE_FILE} is damaged and was ignored: {error}"
            )

    def write_state(self, state: SavedState, *, durable: bool = True) -> None:
        owed = [{**asdict(stamper), "closed": closed} for stamper, closed in state.owed]
        content = json.dumps({"clock": state.clock, "last": state.last, "owed": owed})
        replace_file(self.path / _STATE_FILE, content.encode(), durable=durable)

    def lock(self) -> FileLock:
        return FileLock(self.path / _LOCK_FILE, timeout=_LOCK_SECONDS_MAX, thread_local=False)

    def is_held(self) -> bool:
        """Whether a running producer has it, or someone has claimed it."""
        return _is_locked(self.path / _LOCK_FILE)

    def is_claimed(self) -> bool:
        return _is_locked(self.path)

    def has_events_of_ended_epochs(self) -> bool:
        """Whether it has spooled events besides those that a running producer wrote itself."""
        epochs = set(map(epoch_of, self.spool_files()))
        return bool(epochs) and (
            epochs != {self.path.name} or not self.is_held() or self.is_claimed()
        )

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Keep producers out while sending it. Gives False if a producer has it.

        A second claim waits for the first. It locks the folder itself, which tells it from a producer.
        """
        with ExitStack() as held:
            try:
                held.enter_context(_flock(self.path, fcntl.LOCK_EX))
            except FileNotFoundError:
                is_free = False
            else:
                with lock_source(self.path.parent):
                    if is_free := self.path.is_dir() and not self.is_held():
                        held.enter_context(self.lock())
            yield is_free


def source_dir_name(source: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", source)[:40]
    return f"{readable}-{hashlib.sha256(source.encode()).hexdigest()[:12]}"


def lock_source(source_dir: Path) -> FileLock:
    return FileLock(source_dir / _LOCK_FILE, timeout=_LOCK_SECONDS_MAX)


def source_dirs(state_dir: Path) -> list[Path]:
    """The folders of all sources in a state folder."""
    return [
        folder / name
        for folder in (state_dir, *state_dirs_named_by_url(state_dir))
        for name in names_in(folder)
        if _SOURCE_DIR.fullmatch(name)
    ]


def state_dirs_named_by_url(state_dir: Path) -> list[Path]:
    """The state folders that release 0.1 made inside a home's."""
    if state_dir.name != HOME_STATE_DIR:
        return []
    return [state_dir / name for name in names_in(state_dir) if _URL_HASH.fullmatch(name)]


def epoch_folders(source_dir: Path) -> list[EpochFolder]:
    return [EpochFolder(source_dir / name) for name in names_in(source_dir) if name.isdecimal()]


def names_in(folder: Path) -> list[str]:
    """A folder's entries in order. One that is not there has none."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 - every question comes here, and this is quicker.
    except (FileNotFoundError, NotADirectoryError):
        return []


def write_reports(
    owed: list[OwedReport],
    heard_round: int,
    write: Callable[[Iterable[TopicTable], int, int], None],
    save: Callable[[], None],
) -> None:
    """Write the last event of each epoch that is owed one, and strike it from `owed`.

    `write` takes tables, an epoch and a clock, and `save` stores `owed`. The end of each cut-off is
    saved first, so that a crash here repeats the very same event.
    """
    for report in owed:
        report.stamper.end_cut_off(heard_round)
    save()
    while owed:
        stamper, closed = owed[0]
        event = deepcopy(stamper).report(closing=closed)
        write(to_tables([event]).items(), stamper.epoch, event["clock"])
        del owed[0]
    save()


def _is_named_by_url(state_dir: Path) -> bool:
    return state_dir.parent.name == HOME_STATE_DIR and bool(_URL_HASH.fullmatch(state_dir.name))


def _read_owed(entry: dict[str, Any]) -> OwedReport:
    closed = entry.pop("closed")
    stamper = Stamper(**entry)
    if stamper.cut_off_from is not None:
        from_seq, from_clock = stamper.cut_off_from
        stamper.cut_off_from = (from_seq, from_clock)
    return OwedReport(stamper, closed)


@contextmanager
def _flock(path: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
        # Closing alone would leave the lock with a child that was forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def _is_locked(path: Path) -> bool:
    """Probe with a shared lock, so that two who only look do not take each other for a holder."""
    try:
        with _flock(path, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
