"""The default log: one SQLite file in WAL mode, with a row for each batch of Avro records.

Each topic has one partition. An append is one transaction, which inserts its rows and moves the
topics' end offsets in `head`. So it is all or nothing, and a topic's rows cover all its offsets.

`embedded_pruning` removes records, and makes the file one of format 2. A row then stays in its
place, with a negative length for each stretch of offsets that is gone, and `head` says where the
topic now starts.

SQLite checks neither rows nor indexes, so the log checks itself:

- A row's checksum covers its topic and first offset as well as its records.
- `head` has a checksum too. A log that lost its last rows is damaged, and not merely shorter.
- A read requires each row to begin where the last one ended. The index only says where to start.
- A row's id is the last one's plus a part of its own checksum. It so depends on all rows before it,
  and tells a log that was restored and has grown again from the log that it was.

A read therefore gives exactly the records that were appended, or raises `LogDamaged`. `salvage`
gets the intact rows out of a damaged file.
"""

import json
import os
import shutil
import sqlite3
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from fabriclog.log.protocol import FORMAT_VERSION, Batch, Mark, NewerLog, Offsets, Records, topic_of
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.errors import LogDamaged, LogUnavailable
from fabriclog.schemas.header import has_fingerprint
from fabriclog.schemas.model import TOPICS

LOG_FILE = "log.sqlite"
PAGE_BYTES = 16384
PRUNED_FORMAT_VERSION = 2

_ROW_BYTES_MAX = 4 << 20
_READ_BYTES = 2 << 20
_BUSY_SECONDS = 120
_RECENT_ANNOUNCEMENTS = 16
# Leaves room for 2^39 rows.
_ID_STEP_LIMIT = 1 << 24
# With less than this free, SQLite's I/O errors are put down to the disk being full.
_FULL_BELOW_BYTES = 1 << 20

_TABLES = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA user_version = {FORMAT_VERSION};
-- One row. SQLite checks neither rows nor indexes, so the log's end is kept under a checksum.
CREATE TABLE head (
    content BLOB NOT NULL,      -- JSON: the log's identity, and each topic's next offset
    checksum INTEGER NOT NULL
);
CREATE TABLE schemas (header BLOB PRIMARY KEY, schema TEXT NOT NULL);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY,
    topic TEXT NOT NULL,
    first_offset INTEGER NOT NULL,
    next_offset INTEGER NOT NULL,
    announces INTEGER NOT NULL,
    checksum INTEGER NOT NULL,  -- CRC-32 of topic, first_offset, lengths and records
    lengths BLOB NOT NULL,      -- of each record, as little-endian int32
    records BLOB NOT NULL
);
CREATE UNIQUE INDEX batches_by_offset ON batches (topic, next_offset);
CREATE INDEX announcements ON batches (id) WHERE announces;
"""


class EmbeddedLog:
    """The `Log` in a home's SQLite file. Processes may append at once, and readers block none."""

    def __init__(self, home: Path, *, create: bool = False) -> None:
        self.path = home.absolute() / LOG_FILE
        self._wal = self.path.with_name(f"{LOG_FILE}-wal")
        self.location = str(home / LOG_FILE)
        self.codec = Codec(self._find_schemas, lambda header: self._find_schemas([header]).values())
        self._write_lock = threading.Lock()
        self._writer: sqlite3.Connection | None = None
        self._written_file = 0
        with self.translate_errors():
            if create and not self.path.exists():
                _create(self.path)
            with closing(self.connect()) as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > PRUNED_FORMAT_VERSION:
                    raise NewerLog(self.location, version, PRUNED_FORMAT_VERSION)
                self.head(connection)

    def identity(self) -> dict[str, str]:
        with self.translate_errors(), closing(self.connect()) as connection:
            return dict.fromkeys(TOPICS, self.head(connection).identity)

    def append(self, batches: Iterable[Batch]) -> None:
        with self.writing() as (connection, head):
            for batch in batches:
                schemas = self.codec.writer_schemas(batch.values).items()
                connection.executemany("INSERT OR IGNORE INTO schemas VALUES (?, ?)", schemas)
                _insert(connection, batch, head.ends[batch.topic])
                head.ends[batch.topic] += len(batch.values)

    @contextmanager
    def writing(self) -> Iterator[tuple[sqlite3.Connection, "Head"]]:
        """One durable transaction, at whose end the head is saved."""
        with self._write_lock, self.translate_errors():
            # A backup may have been moved into the file's place, and nobody would read the old one.
            if self._writer is None or self._written_file != self.path.stat().st_ino:
                self._written_file = self.path.stat().st_ino
                self._writer = self._open("mode=rw")
                self._writer.execute("PRAGMA synchronous = FULL")
                # On macOS a plain fsync stops at the disk's cache.
                self._writer.execute("PRAGMA fullfsync = ON")
                self._writer.execute(f"PRAGMA journal_size_limit = {64 << 20}")
            with self._writer as connection:
                connection.execute("BEGIN IMMEDIATE")
                head = self.head(connection)
                yield connection, head
                connection.execute("UPDATE head SET content = ?, checksum = ?", head.row())

    def start(self) -> Offsets:
        with self.translate_errors(), closing(self.connect()) as connection:
            starts = self.head(connection).starts
        return {_partition(topic): starts.get(topic, 0) for topic in TOPICS}

    def end(self) -> Offsets:
        with self.translate_errors(), closing(self.connect()) as connection:
            return {_partition(topic): end for topic, end in self.head(connection).ends.items()}

    def withheld(self) -> dict[str, int]:
        return {}

    def read(
        self, start: Offsets, end: Offsets, topics: Collection[str] | None = None
    ) -> Iterator[Records]:
        readers = {
            topic: _TopicReader(topic, start.get(name, 0), end.get(name, 0))
            for topic in (TOPICS if topics is None else topics)
            if start.get(name := _partition(topic), 0) < end.get(name, 0)
        }
        if not readers:
            return
        with self.translate_errors(), closing(self.connect()) as connection:
            # One transaction, so that no row is pruned between the head and the last of them.
            connection.execute("BEGIN")
            for topic, at in self.head(connection).starts.items():
                if topic in readers and (wanted := readers[topic].next_offset) < at:
                    raise LogDamaged(
                        f"the log {self.location} does not have {_partition(topic)} offsets "
                        f"{wanted}..{at - 1}, which were pruned"
                    )
            first = min(reader.first_row(connection) for reader in readers.values())
            rows = connection.execute(
                "SELECT id, topic, first_offset, checksum, lengths, records FROM batches"
                f" WHERE id >= ? AND +topic IN ({', '.join('?' * len(readers))}) ORDER BY id",
                (first, *readers),
            )
            unfinished = dict(readers)
            for row_id, topic, first_offset, checksum, lengths, records in rows:
                if (reader := unfinished.get(topic)) is None:
                    continue
                if not is_intact(topic, first_offset, checksum, lengths, records):
                    raise self.damaged_records(topic, reader.next_offset, "fail their checksum")
                if first_offset > reader.next_offset:
                    raise self.damaged_records(topic, reader.next_offset, "are missing")
                reader.add(first_offset, lengths, records, (row_id, checksum))
                if reader.next_offset >= reader.end:
                    del unfinished[topic]
                if reader.size >= _READ_BYTES or topic not in unfinished:
                    yield reader.take()
                if not unfinished:
                    return
            for topic, reader in unfinished.items():
                raise self.damaged_records(topic, reader.next_offset, "are missing")

    def marks(self, offsets: Mapping[str, int]) -> dict[str, Mark | None]:
        found: dict[str, Mark | None] = {}
        with self.translate_errors(), closing(self.connect()) as connection:
            connection.execute("BEGIN")
            starts = self.head(connection).starts
            for name, offset in offsets.items():
                row = _row_at(connection, topic := topic_of(name), offset)
                # Pruning changes the checksum of each row that it takes records from.
                if topic in starts and (offset < starts[topic] or _is_pruned(connection, row)):
                    continue
                found[name] = None if row is None else Mark(offset, *row)
        return found

    def rounds(self) -> "EmbeddedRounds":
        return EmbeddedRounds(self)

    def check(self) -> list[str]:
        with self.translate_errors(), closing(self.connect()) as connection:
            verdicts = connection.execute("PRAGMA integrity_check(10)").fetchall()
        return [f"{self.location}: {verdict}" for (verdict,) in verdicts if verdict != "ok"]

    def close(self) -> None:
        with self._write_lock:
            if self._writer is not None:
                self._writer.close()
                self._writer = None

    def connect(self) -> sqlite3.Connection:
        """A connection for reading, also where the disk is read-only or full."""
        # WAL mode needs a file beside the log even to read. With no such file, nobody is writing.
        if not os.access(self.path.parent, os.W_OK) and not self._wal.exists():
            return self._open("mode=ro&immutable=1")
        connection = self._open("mode=rw")
        try:
            connection.execute("PRAGMA user_version")
        except sqlite3.Error as error:
            connection.close()
            if not self._is_out_of_room(error):
                raise
            if not self._wal.exists():
                return self._open("mode=ro&immutable=1")
            # There is no room for the WAL's shared index, so nobody can be writing. Exclusive mode
            # keeps the index in memory, and this VFS takes no lock that would shut out readers.
            connection = self._open("mode=ro&vfs=unix-none")
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection

    def _open(self, options: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self.path.as_uri()}?{options}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )

    def _is_out_of_room(self, error: Exception) -> bool:
        """Whether a full disk is behind an error that SQLite words as one of I/O."""
        if _code(error) not in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            return False
        with suppress(OSError):
            return shutil.disk_usage(self.path.parent).free < _FULL_BELOW_BYTES
        return False

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
            if isinstance(error, sqlite3.Error) and _code(error) in damage:
                raise self._damaged(str(error)) from error
            cause = "its disk is full" if self._is_out_of_room(error) else str(error)
            if self.path.parent.exists() and not os.access(self.path.parent, os.W_OK):
                cause = f"{error}, as its folder is read-only"
            raise LogUnavailable(f"cannot use the log {self.location}: {cause}") from error

    def head(self, connection: sqlite3.Connection) -> "Head":
        match connection.execute("SELECT content, checksum FROM head").fetchall():
            case [(bytes(content), checksum)] if crc32(content) == checksum:
                return Head(*json.loads(content))
        raise self._damaged("the record of where it ends fails its checksum")

    def _find_schemas(self, headers: Collection[bytes]) -> dict[bytes, str]:
        with self.translate_errors(), closing(self.connect()) as connection:
            kept = dict(connection.execute("SELECT header, schema FROM schemas"))
        found = {header: kept[header] for header in headers if header in kept}
        if not all(has_fingerprint(schema, header) for header, schema in found.items()):
            raise self._damaged("a writer schema has changed")
        return found

    def _damaged(self, how: str) -> LogDamaged:
        return LogDamaged(
            f"the log {self.location} is damaged: {how}. "
            "`fabriclog copy --salvage HOME NEW_HOME` saves what is intact"
        )

    def damaged_records(self, topic: str, offset: int, what: str) -> LogDamaged:
        return self._damaged(f"{topic} records from offset {offset} {what}")


class EmbeddedRounds:
    """The `RoundFeed` of an embedded log, which polls for new rows of announcements."""

    def __init__(self, log: EmbeddedLog) -> None:
        self._log = log
        self._connection: sqlite3.Connection | None = None
        self._last_row = 0

    def poll(self) -> pa.Array:
        with self._log.translate_errors():
            self._connection = self._connection or self._log.connect()
            rows = self._connection.execute(
                "SELECT id, topic, first_offset, checksum, lengths, records FROM batches"
                " WHERE announces AND id > ? ORDER BY id DESC LIMIT ?",
                (self._last_row, _RECENT_ANNOUNCEMENTS),
            ).fetchall()[::-1]
        if rows:
            self._last_row = rows[-1][0]
        # A damaged announcement must neither be believed nor keep producers from the later ones.
        rows = [row for row in rows if is_intact(*row[1:])]
        return to_array([row[-2] for row in rows], [row[-1] for row in rows])

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


@dataclass(frozen=True)
class Head:
    """Which log it is, each topic's next offset, and the first of each topic that was pruned."""

    identity: str
    ends: dict[str, int]
    starts: dict[str, int] = field(default_factory=dict)

    def row(self) -> tuple[bytes, int]:
        # Format 1 has no starts.
        content = json.dumps([self.identity, self.ends, *filter(None, [self.starts])]).encode()
        return content, crc32(content)


@dataclass
class _TopicReader:
    """Joins small rows, so that a log written an event at a time still decodes in batches."""

    topic: str
    next_offset: int
    end: int
    size: int = 0
    _first_offset: int = 0
    _wanted_from: int = 0
    _last_row: tuple[int, int] = (0, 0)
    _lengths: list[bytes] = field(default_factory=list)
    _records: list[bytes] = field(default_factory=list)

    def first_row(self, connection: sqlite3.Connection) -> int:
        row = _row_at(connection, self.topic, self.next_offset)
        # The index only saves time. If it is damaged, the rows' own checks find what it skips.
        return row[0] if row and isinstance(row[0], int) else 0

    def add(self, first_offset: int, lengths: bytes, records: bytes, row: tuple[int, int]) -> None:
        next_offset = first_offset + (
            int(_widths(lengths).sum()) if _has_holes(lengths) else len(lengths) // 4
        )
        if next_offset <= self.next_offset:
            return
        if not self._lengths:
            self._first_offset, self._wanted_from = first_offset, self.next_offset
        self._lengths.append(lengths)
        self._records.append(records)
        self.size += len(records)
        self._last_row = row
        self.next_offset = min(next_offset, self.end)

    def take(self) -> Records:
        values = to_array(self._lengths, self._records)
        offsets = offsets_of(self._first_offset, b"".join(self._lengths))
        wanted = slice(*np.searchsorted(offsets, [self._wanted_from, self.next_offset]).tolist())
        self._lengths, self._records, self.size = [], [], 0
        return Records(
            self.topic,
            _partition(self.topic),
            values[wanted],
            offsets[wanted],
            self.next_offset,
            Mark(self.next_offset - 1, *self._last_row),
        )


def _row_at(connection: sqlite3.Connection, topic: str, offset: int) -> tuple[int, int] | None:
    """The id and checksum of the row that has a topic's record at this offset."""
    row: tuple[int, int] | None = connection.execute(
        "SELECT id, checksum FROM batches WHERE topic = ? AND next_offset > ?"
        " ORDER BY next_offset LIMIT 1",
        (topic, offset),
    ).fetchone()
    return row


def _is_pruned(connection: sqlite3.Connection, row: tuple[int, int] | None) -> bool:
    found = connection.execute("SELECT lengths FROM batches WHERE id = ?", [row and row[0]])
    return any(isinstance(lengths, bytes) and _has_holes(lengths) for (lengths,) in found)


def _has_holes(lengths: bytes) -> bool:
    # The top byte of a negative number is no ASCII.
    return not lengths[3::4].isascii()


def _widths(lengths: bytes) -> npt.NDArray[np.int64]:
    return np.maximum(-np.frombuffer(lengths, "<i4").astype(np.int64), 1)


def offsets_of(first_offset: int, lengths: bytes) -> npt.NDArray[np.int64]:
    """The offsets of the records that a row, or several in a row, still have."""
    if not _has_holes(lengths):
        return np.arange(first_offset, first_offset + len(lengths) // 4)
    offsets: npt.NDArray[np.int64] = first_offset - 1 + np.cumsum(_widths(lengths))
    return offsets[np.frombuffer(lengths, "<i4") >= 0]


def _code(error: Exception) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def _partition(topic: str) -> str:
    return f"{topic}/0"


def _create(path: Path) -> None:
    """Create the file under another name and link it in, so that racing processes get one log."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    identity = uuid.uuid4().hex
    draft = path.with_name(f"{path.name}.{identity}")
    try:
        with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.executescript(_TABLES)
            head = Head(identity, dict.fromkeys(TOPICS, 0))
            connection.execute("INSERT INTO head VALUES (?, ?)", head.row())
            connection.execute("PRAGMA journal_mode = WAL")
        path.hardlink_to(draft)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def _insert(connection: sqlite3.Connection, batch: Batch, offset: int) -> None:
    values = batch.values
    if len(values) == 0:
        return
    bounds = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
    data = memoryview(values.buffers()[2] or b"")
    first = 0
    while first < len(values):
        fitting = int(np.searchsorted(bounds, int(bounds[first]) + _ROW_BYTES_MAX, "right")) - 1
        last = max(fitting, first + 1)
        lengths = np.diff(bounds[first : last + 1]).astype("<i4").tobytes()
        records = data[bounds[first] : bounds[last]]
        checksum = row_checksum(batch.topic, offset + first, lengths, records)
        connection.execute(
            "INSERT INTO batches"
            " VALUES (coalesce((SELECT max(id) FROM batches), 0) + ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                1 + checksum % _ID_STEP_LIMIT,
                batch.topic,
                offset + first,
                offset + last,
                batch.announces,
                checksum,
                lengths,
                records,
            ),
        )
        first = last


def row_checksum(topic: str, first_offset: int, lengths: bytes, records: bytes | memoryview) -> int:
    return crc32(records, crc32(lengths, crc32(f"{topic}@{first_offset}".encode())))


def is_intact(
    topic: str, first_offset: int, checksum: int, lengths: object, records: object
) -> bool:
    """Whether a row matches its checksum."""
    # Damage can also change a value's type, as SQLite keeps that in the row.
    if not isinstance(lengths, bytes) or not isinstance(records, bytes):
        return False
    return checksum == row_checksum(topic, first_offset, lengths, records)


def to_array(lengths: list[bytes], records: list[bytes]) -> pa.Array:
    """The records of some rows, as one Arrow array of binary values."""
    sizes = np.frombuffer(b"".join(lengths), "<i4")
    sizes = sizes[sizes >= 0]
    bounds = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(b"".join(records))]
    return pa.Array.from_buffers(pa.binary(), len(sizes), buffers)
