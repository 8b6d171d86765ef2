"""Removes a topic's old records from the embedded log, and gives their disk back.

Records lie in order of arrival, and are pruned by clock. So a row may lose only some, and an early
row may outlive later ones. Rows keep their ids and offsets, and those left empty are joined into
one, until all before them are gone too. Each transaction leaves a log that reads as it should.
"""

import logging
import sqlite3
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from fabriclog.log.embedded import (
    PRUNED_FORMAT_VERSION,
    EmbeddedLog,
    is_intact,
    offsets_of,
    row_checksum,
)

Offsets = npt.NDArray[np.int64]

logger = logging.getLogger("fabriclog")

# Writers wait for one transaction, so it takes no more than this.
_BYTES_AT_ONCE = 16 << 20
_PAGES_AT_ONCE = 2048
# Free pages are used again. Moving rows into them costs as much as writing those rows.
_FREE_SHARE_MAX = 0.1
_HOLE_MAX = 2**31 - 1
_INCREMENTAL = 2
_CHECKPOINT_WAIT_MS = 2000


class _Row(NamedTuple):
    id: int
    first_offset: int
    next_offset: int
    checksum: int
    lengths: bytes
    records: bytes


def remove_up_to(log: EmbeddedLog, topic: str, clock: int, end: int, expected: int) -> None:
    """Remove the records before the offset `end` whose clocks are at most `clock`.

    Once it has found `expected` of them, it looks only as far as it keeps finding more. A record
    that cannot be read stays.
    """
    partition, position, found = f"{topic}/0", 0, 0
    while (position := max(position, log.start()[partition])) < end:
        old, size = [], 0
        for records in log.read({partition: position}, {partition: end}, [topic]):
            events, rejects = log.codec.decode(topic, records.values)
            offsets = np.delete(records.offsets, list(rejects))
            old.append(offsets[events["clock"].to_numpy() <= clock])
            position, size = records.next_offset, size + records.values.nbytes
            if size >= _BYTES_AT_ONCE:
                break
        if len(going := np.concatenate(old)):
            _remove(log, topic, going)
        elif found >= expected:
            return
        found += len(going)


def give_disk_back(log: EmbeddedLog) -> None:
    """Shrink the file, if much of it is free."""
    with log.translate_errors(), closing(log.connect()) as connection:

        def pragma(text: str) -> int:
            rows = connection.execute(f"PRAGMA {text}").fetchall()
            return int(rows[0][0]) if rows and rows[0] else 0

        if (free := pragma("freelist_count")) > _FREE_SHARE_MAX * pragma("page_count"):
            if pragma("auto_vacuum") == _INCREMENTAL:
                for _ in range(0, free, _PAGES_AT_ONCE):
                    connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            else:
                _rewrite(log, connection)
        pragma(f"busy_timeout = {_CHECKPOINT_WAIT_MS}")
        pragma("wal_checkpoint(TRUNCATE)")


def _rewrite(log: EmbeddedLog, connection: sqlite3.Connection) -> None:
    """Copy a file of the first release once, after which SQLite can shrink it in place."""
    try:
        connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    except sqlite3.OperationalError as error:
        logger.warning("%s keeps its size, and uses the room again: %s", log.location, error)


def _remove(log: EmbeddedLog, topic: str, going: Offsets) -> None:
    with log.writing() as (connection, head):
        connection.execute(f"PRAGMA user_version = {PRUNED_FORMAT_VERSION}")
        rows = _rows_from(log, connection, topic, int(going[0]), int(going[-1]))
        rests = [_without(row, going) for row in rows]
        connection.executemany("DELETE FROM batches WHERE id = ?", [row[:1] for row in rows])
        start = head.starts.get(topic, 0)
        for is_empty, run in groupby(
            rests, lambda row: not len(offsets_of(row.first_offset, row.lengths))
        ):
            for row in [_joined(list(run))] if is_empty else run:
                if row.first_offset <= start:
                    held = offsets_of(row.first_offset, row.lengths)
                    start = int(held[0]) if len(held) else row.next_offset
                if start < row.next_offset:
                    checksum = row_checksum(topic, row.first_offset, row.lengths, row.records)
                    connection.execute(
                        "INSERT INTO batches VALUES (?, ?, ?, ?, 0, ?, ?, ?)",
                        (row.id, topic, *row[1:3], checksum, row.lengths, row.records),
                    )
        head.starts[topic] = start


def _rows_from(
    log: EmbeddedLog, connection: sqlite3.Connection, topic: str, first: int, last: int
) -> list[_Row]:
    """The rows that have these offsets, the one before, and those up to the next that has records."""
    query = f"SELECT {', '.join(_Row._fields)} FROM batches WHERE topic = ? AND next_offset"
    before = connection.execute(f"{query} <= ? ORDER BY next_offset DESC LIMIT 1", (topic, first))
    rows = list(map(_Row._make, before))
    with closing(connection.execute(f"{query} > ? ORDER BY next_offset", (topic, first))) as later:
        for row in map(_Row._make, later):
            rows.append(row)
            if row.first_offset > last and row.records:
                break
    for row in rows:
        if not is_intact(topic, row.first_offset, *row[3:]):
            raise log.damaged_records(topic, row.first_offset, "fail their checksum")
    return rows


def _without(row: _Row, going: Offsets) -> _Row:
    held = offsets_of(row.first_offset, row.lengths)
    is_kept = going.take(np.searchsorted(going, held), mode="clip") != held
    if is_kept.all():
        return row
    sizes = np.frombuffer(row.lengths, "<i4")
    sizes = sizes[sizes >= 0]
    records = np.frombuffer(row.records, np.uint8)[np.repeat(is_kept, sizes)]
    holes = np.diff([row.first_offset - 1, *held[is_kept], row.next_offset]) - 1
    # Each kept record follows the hole before it, if there is one.
    entries = np.insert(-holes, np.arange(1, len(holes)), sizes[is_kept])
    is_entry = np.insert(holes > 0, np.arange(1, len(holes)), True)
    return row._replace(
        lengths=entries[is_entry].astype("<i4").tobytes(), records=records.tobytes()
    )


def _joined(empty: list[_Row]) -> _Row:
    """One row for the offsets of several that have no record."""
    first, last = empty[0], empty[-1]
    whole, rest = divmod(last.next_offset - first.first_offset, _HOLE_MAX)
    holes = np.array([-_HOLE_MAX] * whole + [-rest] * bool(rest), "<i4")
    return last._replace(first_offset=first.first_offset, lengths=holes.tobytes())
