"""The spool: events on disk that wait for the log, in immutable files that are sent oldest first.

A file is a CRC-32 followed by tables, as `table_files` writes them. It appears by rename, so it is
whole or absent, and is deleted only once the log has its events.
"""

import errno
import io
import logging
import threading
import zlib
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fabriclog.producers.table_files import TopicTable, join_tables, read_tables, write_tables
from fabriclog.schemas.durable import replace_file, sync

logger = logging.getLogger("fabriclog.producer")

SPOOL_SUFFIX = ".spool"
_CHECKSUM_BYTES = 4
_READ_BYTES = 4 << 20
_READ_FILES = 256


class SpooledBatch(NamedTuple):
    """The events of the oldest spool files, and how many files those are."""

    tables: list[TopicTable]
    files: int


class Spool:
    """The queue of spool files in one folder. Any thread may add, while one reads and removes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        paths = sorted(folder.glob(f"*{SPOOL_SUFFIX}"))
        self._files = deque((path, size_of(path)) for path in paths)
        self.size_bytes = sum(size for _, size in self._files)

    def __bool__(self) -> bool:
        return bool(self._files)

    def add(
        self, tables: Iterable[TopicTable], epoch: int, first_clock: int, tag: str = ""
    ) -> None:
        """Write a file durably. Names sort by clock, and are unique across the folder's epochs."""
        body = io.BytesIO()
        write_tables(body, join_tables(tables))
        content = _checksum(body.getvalue()) + body.getvalue()
        path = self._folder / f"{first_clock:019}-{epoch}{tag}{SPOOL_SUFFIX}"
        replace_file(path, content)
        with self._lock:
            self._files.append((path, len(content)))
            self.size_bytes += len(content)

    def take(self, paths: Iterable[Path]) -> None:
        """Move other folders' files here. Only the thread that reads may call this."""
        for path in paths:
            size = size_of(path)
            moved = path.replace(self._folder / path.name)
            with self._lock:
                self._files.append((moved, size))
                self.size_bytes += size
        with self._lock:
            # After a crash, two folders may have the same file.
            self._files = deque(sorted(dict(self._files).items()))
            self.size_bytes = sum(size for _, size in self._files)

    def give(self, folder: Path) -> None:
        """Move all files to another folder. Only the thread that reads may call this."""
        while self._files:
            path = self._files[0][0]
            path.replace(folder / path.name)
            self._forget_oldest()
        sync(folder)

    def oldest(self) -> SpooledBatch:
        """Read a few megabytes of the oldest files. They stay until `remove`."""
        with self._lock:
            files = [self._files[index] for index in range(min(len(self._files), _READ_FILES))]
        tables: list[TopicTable] = []
        count = size_read = 0
        for path, size in files:
            if size_read >= _READ_BYTES:
                break
            tables += _read(path)
            count, size_read = count + 1, size_read + size
        return SpooledBatch(join_tables(tables), count)

    def remove(self, sent: SpooledBatch) -> None:
        for _ in range(sent.files):
            self._files[0][0].unlink(missing_ok=True)
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        with self._lock:
            self.size_bytes -= self._files.popleft()[1]


def epoch_of(path: Path) -> str:
    """The epoch whose events a spool file holds, as its name spells it."""
    return path.stem.partition("-")[2].partition("-")[0]


def size_of(path: Path) -> int:
    """A spool file's size, which is 0 if it has just been sent."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def read_spool_file(path: Path) -> list[TopicTable] | None:
    """The events of one file, or None if it is damaged."""
    try:
        content = path.read_bytes()
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return None
    checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return list(read_tables(io.BytesIO(body))) if body and checksum == _checksum(body) else None


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")


def _read(path: Path) -> list[TopicTable]:
    """Read one file. A damaged one is set aside, and its events show as a gap."""
    try:
        if (tables := read_spool_file(path)) is not None:
            return tables
    except FileNotFoundError:
        logger.error("the spool file %s is gone, and its events with it", path)
        return []
    kept = path.replace(path.parent.parent / f"{path.stem}.damaged")
    logger.error("a spool file is damaged and its events are lost; it is kept as %s", kept)
    return []
