"""What collectors keep on disk: each stream's position, and the events that led to it.

Both change in one transaction, before those events leave the process. After a crash the events are
sent again with the same ids, which count once, and reading resumes right behind them.

`unsent` has each live epoch's last batch, `unsent_history` the batches of placed history, and
`streams` what each source knows of its streams' health.
"""

import hashlib
import json
import sqlite3
from collections import UserDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fabriclog.producers.live.write_ahead import StampedBatch
from fabriclog.schemas.errors import InvalidInput, StoreError

StreamStates = Mapping[str, Mapping[str, Any]]

_BUSY_SECONDS = 60
_BATCH_TABLES = ("unsent_history", "unsent")
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS positions (
    stream TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (stream, key)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unsent (
    epoch INTEGER PRIMARY KEY, first_clock INTEGER NOT NULL, tables BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS unsent_history (
    epoch INTEGER, first_clock INTEGER, tables BLOB NOT NULL, PRIMARY KEY (epoch, first_clock)
);
CREATE TABLE IF NOT EXISTS streams (
    source TEXT, name TEXT, state TEXT NOT NULL, PRIMARY KEY (source, name)
) WITHOUT ROWID;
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
    """The SQLite file of positions. Several processes may share it, each with its own streams.

    Threads must take turns.
    """

    def __init__(self, folder: Path, source: str) -> None:
        self._folder, self._source = folder, source
        self._positions: dict[str, StreamPosition] = {}
        self._locks: list[FileLock] = []
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot use {folder} as a state folder: {error.strerror}") from None
        with self._translate_errors(), FileLock(folder / "lock", timeout=_BUSY_SECONDS):
            self._database = sqlite3.connect(
                folder / "positions.sqlite", timeout=_BUSY_SECONDS, check_same_thread=False
            )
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

    def stream_state(self, name: str) -> dict[str, Any]:
        """What the last commit saved of a stream's health. Empty if none did."""
        query = "SELECT state FROM streams WHERE source = ? AND name = ?"
        with self._translate_errors():
            row = self._database.execute(query, (self._source, name)).fetchone()
        return dict(json.loads(row[0])) if row else {}

    def commit(
        self,
        unsent: StampedBatch | None,
        states: StreamStates,
        history: Iterable[StampedBatch] = (),
        *,
        with_positions: bool,
    ) -> None:
        """Save all or none: a batch in place of its epoch's last, and the rest that is given."""
        with self._translate_errors(), self._database as database:
            if unsent is not None:
                database.execute("REPLACE INTO unsent VALUES (?, ?, ?)", unsent)
            database.executemany("INSERT INTO unsent_history VALUES (?, ?, ?)", history)
            rows = ((self._source, name, json.dumps(state)) for name, state in states.items())
            database.executemany("REPLACE INTO streams VALUES (?, ?, ?)", rows)
            for stream, position in self._positions.items() if with_positions else ():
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
            return [
                StampedBatch(*row)
                for table in _BATCH_TABLES
                for row in self._database.execute(f"SELECT * FROM {table}")
            ]

    def forget(self, sent: Sequence[StampedBatch]) -> None:
        """Delete batches that the log or the spool has, unless they were replaced meanwhile."""
        with self._translate_errors(), self._database as database:
            for table in _BATCH_TABLES:
                query = f"DELETE FROM {table} WHERE epoch = ? AND first_clock = ? AND tables = ?"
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
