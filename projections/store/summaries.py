"""Keeps small tables that are worked out from one file of the store, such as its totals.

A file never changes, so its summary holds for as long as the file stays. Whichever reader first
needs one saves it, under a checksum. One that is missing or damaged is worked out again, so the
folder may be deleted at any time.
"""

import os
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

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
        with suppress(OSError):
            saved = memoryview(self._path(file).read_bytes())
            # The checksum comes last, so that Arrow's buffers stay aligned.
            if len(saved) > 4 and saved[-4:] == zlib.crc32(saved[:-4]).to_bytes(4):
                return pa.ipc.open_stream(saved[:-4]).read_all()
        return None

    def save(self, file: Part, summary: pa.Table) -> None:
        """Keep a summary if there is room. Any number of readers may do so at once."""
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(sink, summary.schema, options=options) as writer:
            writer.write_table(summary)
        content = sink.getvalue().to_pybytes()
        draft = self._folder / f"{uuid.uuid4().hex}.draft"
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            draft.write_bytes(content + zlib.crc32(content).to_bytes(4))
            draft.replace(self._path(file))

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
