"""What collectors keep on disk: each stream's position, and the events that led to it.

Both change in one transaction, before those events leave the process. After a crash the events are
sent again with the same ids, which count once, and reading resumes right behind them.
"""

import hashlib
import json
import sqlite3
from collections import UserDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fabriclog.producers.live.write_ahead import StampedBatch
from fabriclog.schemas.errors import InvalidInput, StoreError

_BUSY_SECONDS = 60
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS positions (
    stream TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (stream, key)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unsent (
    epoch INTEGER PRIMARY KEY, first_clock INTEGER NOT NULL, tables BLOB NOT NULL
);
"""


class StreamPosition(UserDict[str, Any]):
    """Where a collector is in one stream, as JSON values by key.

    Only what is assigned or deleted is written again, so assign a new value to change a list.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        self.data = values
        self.changed: set[str] = set()

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self.data or self.data[key] != value:
            self.data[key] = value
            self.changed.add(key)

    def __delitem__(self, key: str) -> None:
        del self.data[key]
        self.changed.add(key)


class PositionStore:
    """The SQLite file of positions. Several processes may share it, each with its own streams."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._positions: dict[str, StreamPosition] = {}
        self._locks: list[FileLock] = []
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot use {folder} as a state folder: {error.strerror}") from None
        with self._translate_errors(), FileLock(folder / "lock", timeout=_BUSY_SECONDS):
            self._database = sqlite3.connect(folder / "positions.sqlite", timeout=_BUSY_SECONDS)
            self._database.executescript(_TABLES)

    def claim(self, stream: str) -> StreamPosition:
        """Lock a stream and load its position. A second reader would record everything twice."""
        if stream in self._positions:
            raise InvalidInput(f"{stream} is named twice")
        name = hashlib.sha256(stream.encode()).hexdigest()[:16]
        lock = FileLock(self._folder / f"{name}.lock", timeout=0, thread_local=False)
        with self._translate_errors():
            try:
                lock.acquire()
            except Timeout:
                raise InvalidInput(f"another collector already follows {stream}") from None
            self._locks.append(lock)
            query = "SELECT key, value FROM positions WHERE stream = ?"
            rows = self._database.execute(query, (stream,))
            self._positions[stream] = StreamPosition(
                {key: json.loads(value) for key, value in rows}
            )
        return self._positions[stream]

    def has_moved(self) -> bool:
        return any(position.changed for position in self._positions.values())

    def commit(self, unsent: StampedBatch | None) -> None:
        """Save the changed positions, and a batch in place of its epoch's last, all or none."""
        with self._translate_errors(), self._database as database:
            if unsent is not None:
                database.execute("REPLACE INTO unsent VALUES (?, ?, ?)", unsent)
            for stream, position in self._positions.items():
                for key in position.changed:
                    if key in position:
                        row = (stream, key, json.dumps(position[key]))
                        database.execute("REPLACE INTO positions VALUES (?, ?, ?)", row)
                    else:
                        query = "DELETE FROM positions WHERE stream = ? AND key = ?"
                        database.execute(query, (stream, key))
                position.changed.clear()

    def unsent(self) -> list[StampedBatch]:
        """The stored batches. Those of running processes are among them, which does no harm."""
        with self._translate_errors():
            return [StampedBatch(*row) for row in self._database.execute("SELECT * FROM unsent")]

    def forget(self, sent: Iterable[StampedBatch]) -> None:
        """Delete batches that the log or the spool has, unless they were replaced meanwhile."""
        with self._translate_errors(), self._database as database:
            query = "DELETE FROM unsent WHERE epoch = ? AND first_clock = ? AND tables = ?"
            database.executemany(query, sent)

    def close(self) -> None:
        self._database.close()
        for lock in self._locks:
            lock.release()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot keep positions in {self._folder}: {error}") from error
