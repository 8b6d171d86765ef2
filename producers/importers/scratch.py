"""Keeps what an import has read in a temporary file, so that its memory does not grow with it."""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from fabriclog.schemas.errors import StoreError

Item = TypeVar("Item")

BATCH_ITEMS = 20_000
"""How many records, drafts or events an import works on at once."""

_BLOCK_ITEMS = 1000
_BY_GROUP = "SELECT min(rowid) OVER (PARTITION BY key), rowid, item FROM items ORDER BY 1, 2"


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A private database, whose nameless file SQLite makes only once its cache is full."""
    try:
        with closing(sqlite3.connect("")) as scratch:
            scratch.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000")
            yield scratch
    except sqlite3.OperationalError as error:
        raise StoreError(
            f"cannot use a temporary file: {error}. TMPDIR names the folder for it"
        ) from error


def batches_of(items: Iterable[Item], size: int | None = None) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size or BATCH_ITEMS)), [])


class Spilled(Generic[Item]):
    """Items in a scratch database, which can be gone through any number of times."""

    def __init__(self, scratch: sqlite3.Connection, items: Iterable[Item] = ()) -> None:
        self._scratch, self._blocks, self._count = scratch, list[int | None](), 0
        scratch.execute("CREATE TABLE IF NOT EXISTS blocks (items BLOB)")
        self.extend(items)

    def extend(self, items: Iterable[Item]) -> None:
        for block in batches_of(items, _BLOCK_ITEMS):
            added = self._scratch.execute("INSERT INTO blocks VALUES (?)", [pickle.dumps(block)])
            self._blocks.append(added.lastrowid)
            self._count += len(block)

    def __iter__(self) -> Iterator[Item]:
        for block in self._blocks:
            [(items,)] = self._scratch.execute("SELECT items FROM blocks WHERE rowid = ?", [block])
            yield from pickle.loads(items)

    def __len__(self) -> int:
        return self._count


def in_groups(items: Iterable[Item], key: Callable[[Item], str]) -> Iterator[list[Item]]:
    """The items in batches that part no two with one key. A batch keeps their order."""
    rest = iter(items)
    if len(first := list(islice(rest, BATCH_ITEMS))) < BATCH_ITEMS:
        yield first
        return
    with scratch_database() as scratch:
        scratch.execute("CREATE TABLE items (key TEXT, item BLOB)")
        rows = ((key(item), pickle.dumps(item)) for item in chain(first, rest))
        scratch.executemany("INSERT INTO items VALUES (?, ?)", rows)
        del first
        batch: list[tuple[int, Any]] = []
        last_group = None
        for group, place, item in scratch.execute(_BY_GROUP):
            if len(batch) >= BATCH_ITEMS and group != last_group:
                yield [item for _, item in sorted(batch)]
                batch = []
            batch.append((place, pickle.loads(item)))
            last_group = group
        yield [item for _, item in sorted(batch)]
