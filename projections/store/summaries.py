"""Keeps small tables that are worked out from one file of the store, such as its totals.

A file never changes, so its summary holds for as long as the file stays. Whichever reader first
needs one saves it, under a checksum. One that is missing or damaged is worked out again, so the
folder may be deleted at any time.
"""

import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from fabriclog.projections.store.cached_files import read_cached, write_cached
from fabriclog.projections.store.manifest import Part

# A smaller file is read about as fast as its summary.
_SUMMARISED_ROWS_MIN = 1 << 14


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
        return content and pa.ipc.open_stream(content).read_all()

    def save(self, file: Part, summary: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(sink, summary.schema, options=options) as writer:
            writer.write_table(summary)
        write_cached(self._path(file), sink.getvalue().to_pybytes())

    def _path(self, file: Part) -> Path:
        return self._folder / f"{file.file}.{self._kind}"


def sweep_summaries(data: Path) -> None:
    """Delete the summaries of files that are gone, and the drafts that readers left."""
    for path in _folder_beside(data).glob("*"):
        if not (data / path.stem).exists():
            with suppress(OSError):
                path.unlink()


def _folder_beside(data: Path) -> Path:
    return data.with_name("summaries")
