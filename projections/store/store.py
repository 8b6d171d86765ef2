"""Reads and changes the store's tables, which are kept as immutable Parquet files.

A table is a list of files, its *parts*, and one more file with the ids of its retracted rows. A row
is changed by retracting its id and appending a new row. So an update costs what it touches, and a
reader of an older generation is never disturbed. `compact` merges small parts, and rewrites those
that are largely retracted.

Invariants:

- Row ids come from one counter, are never reused, and survive a merge. They ascend within a part
  and from one part to the next, so "the rows since" is a range of ids.
- Nothing changes for a reader until the manifest is committed. A file that no manifest lists is
  garbage, which `Home.sweep` removes.
- Every read gives the columns in `TABLES`, whichever release wrote the file. A column that the file
  lacks is null, and one that this release does not know is left out.
"""

import glob
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from fabriclog.log.cursor import Cursor
from fabriclog.projections.store.database import quote
from fabriclog.projections.store.manifest import Manifest, Part
from fabriclog.projections.store.parts import numbered, read_part, write_part, written_schema
from fabriclog.projections.store.tables import TABLES, select_declared
from fabriclog.schemas.tables import conform

RowIds = npt.NDArray[np.int64]

PART_ROWS_MAX = 1 << 19
_SMALL_PART_ROWS = 1 << 17
_PARTS_PER_MERGE = 6
_RETRACTED_SHARE_MAX = 0.3
_WRITES_IN_FLIGHT_MAX = 16


class Store:
    """A working copy of one generation, whose changes count once its manifest is committed.

    With `scratch`, new files go there and are not flushed: the changes serve one question only.
    """

    def __init__(self, folder: Path, manifest: Manifest, scratch: Path | None = None) -> None:
        self.folder = folder
        self._manifest = replace(
            manifest,
            offsets=dict(manifest.offsets),
            marks=dict(manifest.marks),
            lost=list(manifest.lost),
            set_aside=dict(manifest.set_aside),
            parts={name: list(parts) for name, parts in manifest.parts.items()},
            retractions=dict(manifest.retractions),
        )
        self._scratch = scratch
        self._writers = ThreadPoolExecutor(2, "fabriclog-store")
        self._writing: list[tuple[str, Future[Part]]] = []

    @property
    def manifest(self) -> Manifest:
        self._await_writes()
        return self._manifest

    @property
    def next_row(self) -> int:
        return self._manifest.next_row

    @property
    def cursor(self) -> Cursor:
        """How far the log has been read."""
        return self._manifest.cursor

    def parts(self, name: str, *, from_clock: int = 0, from_row: int = 0) -> list[Part]:
        """The files that can have rows at or after both bounds."""
        self._await_writes(name)
        return [
            part
            for part in self._manifest.parts.get(name, [])
            if part.last_row >= from_row and (part.max_clock or from_clock) >= from_clock
        ]

    def count(self, name: str) -> int:
        retractions = self._manifest.retractions.get(name)
        return sum(part.rows for part in self.parts(name)) - (
            retractions.rows if retractions else 0
        )

    def scan(
        self,
        name: str,
        *,
        from_clock: int = 0,
        from_row: int = 0,
        before_row: int | None = None,
        retracted: bool = False,
    ) -> str:
        """A subquery for the table's rows within the bounds, retracted ones on request."""
        table = TABLES[name]
        parts = self.parts(name, from_clock=from_clock, from_row=from_row)
        if before_row is not None:
            parts = [part for part in parts if part.first_row < before_row]
        if not parts:
            return f"(SELECT {select_declared(table.schema, pa.schema([]))} WHERE false)"
        query = f"SELECT * FROM {self._read_as_declared(table.schema, parts)}"
        retractions = self._manifest.retractions.get(name)
        if retractions and not retracted and retractions.last_row >= parts[0].first_row:
            query += f" ANTI JOIN {self._read_parquet([retractions])} AS retracted USING (row_id)"
        bounds = [f"row_id >= {from_row}"] if from_row > parts[0].first_row else []
        if before_row is not None and before_row <= parts[-1].last_row:
            bounds.append(f"row_id < {before_row}")
        if from_clock and table.clock_column:
            bounds.append(f"{table.clock_column} >= {from_clock}")
        return f"({query} WHERE {' AND '.join(bounds)})" if bounds else f"({query})"

    def read(self, name: str) -> pa.Table:
        """All of a small table."""
        return pa.concat_tables([TABLES[name].schema.empty_table(), *self.read_parts(name)])

    def read_parts(self, name: str, parts: list[Part] | None = None) -> Iterator[pa.Table]:
        """The rows that are not retracted, a file at a time."""
        retracted = self._retracted(name)
        for part in self.parts(name) if parts is None else parts:
            table = conform(read_part(self.folder, part), TABLES[name].schema)
            gone = _within(retracted, part)
            yield table.filter(~np.isin(table["row_id"], gone)) if len(gone) else table

    def append(self, name: str, rows: pa.Table) -> None:
        """Add rows under new ids. They are written in the background."""
        for start in range(0, rows.num_rows, PART_ROWS_MAX):
            table = numbered(name, rows.slice(start, PART_ROWS_MAX), self._manifest.next_row)
            self._manifest.next_row += table.num_rows
            if len(self._writing) >= _WRITES_IN_FLIGHT_MAX:
                self._await_writes()
            self._writing.append((name, self._writers.submit(self._write, name, table)))

    def adopt(self, name: str, part: Part) -> None:
        """Add a file that another process wrote, under ids from `next_row` or above."""
        if part.first_row < self.next_row:
            raise ValueError(f"the row ids of {part.file} are taken")
        self._await_writes(name)
        self._manifest.parts.setdefault(name, []).append(part)
        self._manifest.next_row = part.last_row + 1

    def retract(self, name: str, row_ids: pa.ChunkedArray | RowIds) -> None:
        """Make rows no longer count. Their files stay as they are."""
        if len(row_ids):
            merged = np.concatenate([self._retracted(name), np.asarray(row_ids)])
            self._set_retracted(name, np.sort(merged))

    def clear(self, name: str) -> None:
        self._await_writes(name)
        self._manifest.parts.pop(name, None)
        self._manifest.retractions.pop(name, None)

    def replace(self, name: str, rows: pa.Table) -> None:
        self.clear(name)
        self.append(name, rows)

    def compact(self) -> None:
        """Merge small files, and rewrite those that are largely retracted. Row ids stay."""
        for name in list(self.manifest.parts):
            retracted = self._retracted(name)
            kept: list[Part] = []
            for group in _merge_groups(self._manifest.parts[name]):
                gone = np.concatenate([_within(retracted, part) for part in group])
                if len(group) == 1 and len(gone) <= _RETRACTED_SHARE_MAX * group[0].rows:
                    kept += group
                elif len(gone) < sum(part.rows for part in group):
                    kept.append(self._write(name, pa.concat_tables(self.read_parts(name, group))))
            survivors = set(kept) & set(self._manifest.parts[name])
            left = [_within(retracted, part) for part in kept if part in survivors]
            self._manifest.parts[name] = kept
            if sum(map(len, left)) < len(retracted):
                self._set_retracted(name, np.concatenate([retracted[:0], *left]))

    def close(self) -> None:
        self._writers.shutdown(cancel_futures=True)

    def _await_writes(self, only: str | None = None) -> None:
        waiting = [entry for entry in self._writing if only in (None, entry[0])]
        self._writing = [entry for entry in self._writing if only not in (None, entry[0])]
        for name, future in waiting:
            self._manifest.parts.setdefault(name, []).append(future.result())

    def _write(self, name: str, table: pa.Table) -> Part:
        return write_part(self._scratch or self.folder, name, table, durable=self._scratch is None)

    def _retracted(self, name: str) -> RowIds:
        if (part := self._manifest.retractions.get(name)) is None:
            return np.empty(0, np.int64)
        return np.asarray(read_part(self.folder, part)["row_id"])

    def _set_retracted(self, name: str, row_ids: RowIds) -> None:
        self._manifest.retractions.pop(name, None)
        if len(row_ids):
            table = pa.table({"row_id": row_ids})
            self._manifest.retractions[name] = self._write(f"{name}_retracted", table)

    def _read_as_declared(self, schema: pa.Schema, parts: list[Part]) -> str:
        """One scan for each run of files that were written with the same columns."""
        selects = (
            f"SELECT {select_declared(schema, written)} FROM {self._read_parquet(list(alike))}"
            for written, alike in groupby(parts, lambda part: written_schema(self.folder, part))
        )
        return f"({' UNION ALL '.join(selects)})"

    def _read_parquet(self, parts: list[Part]) -> str:
        # A folder may be named like a glob, or like a hive partition.
        paths = ", ".join(quote(glob.escape(str(self.folder / part.file))) for part in parts)
        return f"read_parquet([{paths}], hive_partitioning = false)"


def _within(sorted_ids: RowIds, part: Part) -> RowIds:
    low, high = np.searchsorted(sorted_ids, [part.first_row, part.last_row + 1])
    return sorted_ids[low:high]


def _merge_groups(parts: list[Part]) -> Iterator[list[Part]]:
    """Group the parts, so that each group becomes one file.

    Neighbours of like size merge, so that a row is rewritten only a few times in its life.
    """
    for small, group in groupby(parts, lambda part: part.rows < _SMALL_PART_ROWS):
        neighbours = list(group)
        start, rows = len(neighbours), 0
        while small and start and (rows < 1024 or neighbours[start - 1].rows <= 2 * rows):
            if rows + neighbours[start - 1].rows > PART_ROWS_MAX:
                break
            start -= 1
            rows += neighbours[start].rows
        if len(neighbours) - start < _PARTS_PER_MERGE and rows < _SMALL_PART_ROWS:
            start = len(neighbours)
        yield from ([part] for part in neighbours[:start])
        if neighbours[start:]:
            yield neighbours[start:]
