"""Keeps small tables that are worked out from the store, so that later questions need not.

Files never change. So a summary of one file holds for as long as the file stays, and a derived
table for as long as the files that it was read from. Whichever reader first needs one saves it,
under a checksum. One that is missing or damaged is worked out again, so the folder may be deleted
at any time.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from fabriclog.projections.store.cached_files import read_cached, write_cached
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.manifest import Manifest, Part

# A smaller file is read about as fast as its summary.
_SUMMARISED_ROWS_MIN = 1 << 14
_DERIVED = ".derived"


class Summaries:
    """The summaries of one kind. Its name must change whenever their content would."""

    def __init__(self, data: Path, kind: str) -> None:
        self._folder, self._kind = _folder_beside(data), kind
        self._is_writable = os.access(
            self._folder if self._folder.exists() else data.parent, os.W_OK
        )

    def is_worth_making(self, file: Part) -> bool:
        return self._is_writable and file.rows >= _SUMMARISED_ROWS_MIN

    def load(self, file: Part) -> pa.Table | None:
        content = read_cached(self._path(file))
        return content and _from_bytes(content)

    def save(self, file: Part, summary: pa.Table) -> None:
        write_cached(self._path(file), _to_bytes(summary))

    def _path(self, file: Part) -> Path:
        return self._folder / f"{file.file}.{self._kind}"


class DerivedTables:
    """Named results of queries at one cut, each of which holds while the tables that it read stay.

    A name has one file for the head and one for the other cut that was last asked about, so they
    never pile up. Each begins with a hash of all that its rows depend on.
    """

    def __init__(self, data: Path, manifest: Manifest, cut: Cut, views_version: int) -> None:
        self._folder, self._manifest = _folder_beside(data), manifest
        self._cut, self._views_version = cut, views_version

    def load(self, name: str, tables: Iterable[str], query: str = "") -> pa.Table | None:
        content, key = read_cached(self._path(name)), self._key(tables, query)
        return _from_bytes(content[len(key) :]) if content and content.startswith(key) else None

    def save(self, name: str, tables: Iterable[str], rows: pa.Table, query: str = "") -> None:
        if self._manifest.parts:
            write_cached(self._path(name), self._key(tables, query) + _to_bytes(rows))

    def _key(self, tables: Iterable[str], query: str) -> bytes:
        lists = (self._manifest.parts, self._manifest.retractions)
        files = sorted(
            part.file for name in tables for each in lists for part in each.get(name, ())
        )
        return hashlib.sha256(
            repr((files, self._cut, self._views_version, query)).encode()
        ).digest()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}-at-{'head' if self._cut == Cut() else 'cut'}{_DERIVED}"


def sweep_summaries(data: Path) -> None:
    """Delete the summaries of files that are gone, and the drafts that readers left."""
    for path in _folder_beside(data).glob("*"):
        if path.suffix != _DERIVED and not (data / path.stem).exists():
            with suppress(OSError):
                path.unlink()


def _folder_beside(data: Path) -> Path:
    return data.with_name("summaries")


def _to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def _from_bytes(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
