"""Reads and changes the store's tables, which are kept as immutable Parquet files.

A table is a list of files, its *parts*, and more files with the ids of its retracted rows. A row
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
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from enum import Enum
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.cursor import Cursor
from fabriclog.projections.store.database import quote
from fabriclog.projections.store.manifest import Manifest, Part
from fabriclog.projections.store.parts import (
    lacks_index,
    lowest_clock,
    numbered,
    read_coded,
    read_part,
    with_index,
    write_part,
    written_schema,
)
from fabriclog.projections.store.retractions import (
    RowIds,
    count_retracted,
    listed_ids,
    overlapping,
    retracted_from,
)
from fabriclog.projections.store.tables import TABLES, select_declared
from fabriclog.schemas.tables import conform

PART_ROWS_MAX = 1 << 19
_SMALL_PART_ROWS = 1 << 17
_PARTS_PER_MERGE = 6
_REWRITES_PER_CHANGE = 2
_ROWS_IN_FLIGHT_MAX = 2 * PART_ROWS_MAX


class Wear(float, Enum):
    """The share of a part that may be retracted before it is rewritten."""

    USUAL = 0.3
    MID_LOAD = 0.6
    """Between the increments of a bulk load, whose next one would wear the new part again."""

    AFTER_LOAD = 0.0
    """After a bulk load, so that scans need leave nothing out."""


class _Write(NamedTuple):
    table: str
    rows: int
    part: Future[Part]


class Store:
    """A working copy of one generation, whose changes count once its manifest is committed.

    With `scratch`, new files go there and are not flushed: the changes serve one question only.
    """

    def __init__(self, folder: Path, manifest: Manifest, scratch: Path | None = None) -> None:
        self.folder = folder
        self._manifest = manifest.copy()
        self._scratch = scratch
        self._writers = ThreadPoolExecutor(2, "fabriclog-store")
        self._writing: list[_Write] = []
        # For each table, the rows added or retracted since it was last compacted.
        self._changed = Counter[str]()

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

    @property
    def horizons(self) -> dict[str, int]:
        """For each topic that was pruned, the clock up to which its events are gone."""
        return self._manifest.horizons

    def parts(self, name: str, *, from_clock: int = 0, from_row: int = 0) -> list[Part]:
        """The files that can have rows at or after both bounds."""
        self._await_writes(name)
        return [
            part
            for part in self._manifest.parts.get(name, [])
            if part.last_row >= from_row and (part.max_clock or from_clock) >= from_clock
        ]

    def retractions(self, name: str) -> list[Part]:
        """The files with the ids of a table's retracted rows."""
        return list(self._manifest.retractions.get(name, []))

    def count(self, name: str) -> int:
        retracted = sum(file.rows for file in self.retractions(name))
        return sum(part.rows for part in self.parts(name)) - retracted

    def scan(
        self,
        name: str,
        *,
        from_clock: int = 0,
        from_row: int = 0,
        before_row: int | None = None,
        retracted: bool = False,
        only: list[Part] | None = None,
    ) -> str:
        """A subquery for the table's rows within the bounds, retracted ones on request.

        `only` has the parts to read, in their order.
        """
        table = TABLES[name]
        parts = self.parts(name, from_clock=from_clock, from_row=from_row) if only is None else only
        if before_row is not None:
            parts = [part for part in parts if part.first_row < before_row]
        if not parts:
            return f"(SELECT {select_declared(table.schema, pa.schema([]))} WHERE false)"
        query = f"SELECT * FROM {self._read_as_declared(table.schema, parts)}"
        retractions = overlapping(self.retractions(name), parts[0].first_row, parts[-1].last_row)
        if retractions and not retracted:
            query += f" ANTI JOIN {self._read_parquet(retractions)} AS retracted USING (row_id)"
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
        for part in self.parts(name) if parts is None else parts:
            table = conform(read_part(self.folder, part), TABLES[name].schema)
            yield self._without_retracted(name, part, table)

    def append(self, name: str, rows: pa.Table) -> None:
        """Add rows under new ids. They are written in the background."""
        self._changed[name] += rows.num_rows
        for start, end in _even_pieces(rows.num_rows):
            table = numbered(name, rows[start:end], self._manifest.next_row)
            self._manifest.next_row += table.num_rows
            while sum(write.rows for write in self._writing) > _ROWS_IN_FLIGHT_MAX:
                self._finish(self._writing[0])
            written = self._writers.submit(self._write, name, table)
            self._writing.append(_Write(name, table.num_rows, written))

    def adopt(self, name: str, part: Part) -> None:
        """Add a file that another process wrote, under ids from `next_row` or above."""
        if part.first_row < self.next_row:
            raise ValueError(f"the row ids of {part.file} are taken")
        self._await_writes(name)
        self._manifest.parts.setdefault(name, []).append(part)
        self._manifest.next_row = part.last_row + 1
        self._changed[name] += part.rows

    def retract(self, name: str, row_ids: pa.ChunkedArray | RowIds) -> None:
        """Make rows no longer count. Their files stay as they are."""
        if len(row_ids):
            self._changed[name] += len(row_ids)
            files = self._write_ids(name, np.asarray(row_ids))
            self._manifest.retractions.setdefault(name, []).extend(files)

    def clear(self, name: str) -> None:
        self._await_writes(name)
        self._manifest.parts.pop(name, None)
        self._manifest.retractions.pop(name, None)

    def replace(self, name: str, rows: pa.Table) -> None:
        self.clear(name)
        self.append(name, rows)

    def delete_up_to(self, name: str, clock: int) -> None:
        """Take the rows up to a clock out of a table's files, so that their disk can be freed."""
        column = TABLES[name].clock_column
        assert column is not None

        def rest_of(part: Part) -> Part | None:
            if (part.max_clock or 0) <= clock:
                return None
            if lowest_clock(self.folder, part, column) > clock:
                return part
            rows = self._without_retracted(name, part, read_coded(self.folder, part, name))
            rows = rows.filter(pc.greater(rows[column], clock))
            return self._write(name, rows) if rows.num_rows else None

        parts = self.parts(name)
        rests = list(self._writers.map(rest_of, parts))
        self._manifest.parts[name] = [rest for rest in rests if rest]
        changed = [part for part, rest in zip(parts, rests, strict=True) if rest is not part]
        self._compact_retractions(name, changed)

    def compact(self, wear: Wear = Wear.USUAL) -> None:
        """In the tables that changed, merge small files and rewrite the largely retracted.

        Row ids stay.
        """
        self._await_writes()
        for name, changed in self._changed.items():
            if name in self._manifest.parts:
                self._compact(name, changed, wear)
        if wear is not Wear.MID_LOAD:
            self._changed.clear()

    def close(self) -> None:
        self._writers.shutdown(cancel_futures=True)

    def _compact(self, name: str, changed: int, wear: Wear) -> None:
        parts = self._manifest.parts[name]
        counts = count_retracted(self.folder, self.retractions(name), parts)
        gone = dict(zip(parts, counts.tolist(), strict=True))
        # Parts often wear at one pace. Rewriting them all in one small pass would stall it.
        allowance = PART_ROWS_MAX + _REWRITES_PER_CHANGE * changed
        kept: list[Part | Future[Part]] = []
        emptied: list[Part] = []
        for group in _merge_groups(parts):
            rows = sum(part.rows for part in group)
            left = rows - sum(gone[part] for part in group)
            is_worn = left < (1 - wear.value) * rows and left <= allowance
            if len(group) > 1 or is_worn or not left:
                allowance -= left
                emptied += [part for part in group if gone[part]]
                kept += [self._writers.submit(self._merge, name, group)] if left else []
            elif lacks_index(name, group[0]):
                kept.append(self._writers.submit(self._index, name, group[0]))
            else:
                kept += group
        self._manifest.parts[name] = [p if isinstance(p, Part) else p.result() for p in kept]
        self._compact_retractions(name, emptied)

    def _compact_retractions(self, name: str, emptied: list[Part]) -> None:
        """Forget the ids of rows that went with these parts, and merge small files."""
        files = self._manifest.retractions.pop(name, [])
        hit = {f for part in emptied for f in overlapping(files, part.first_row, part.last_row)}
        groups = list(_merge_groups([file for file in files if file not in hit]))
        kept = [group[0] for group in groups if len(group) == 1]
        bounds = [row for part in emptied for row in (part.first_row, part.last_row + 1)]
        if merged := [*hit, *(file for group in groups if len(group) > 1 for file in group)]:
            ids = np.concatenate([listed_ids(self.folder, file) for file in merged])
            kept += self._write_ids(name, ids[np.searchsorted(bounds, ids, "right") % 2 == 0])
        if kept:
            self._manifest.retractions[name] = kept

    def _merge(self, name: str, parts: list[Part]) -> Part:
        tables = (self._without_retracted(name, p, read_coded(self.folder, p, name)) for p in parts)
        # Parquet gives up on a column's dictionary if it differs from one chunk to the next.
        return self._write(name, pa.concat_tables(tables).unify_dictionaries())

    def _index(self, name: str, part: Part) -> Part:
        return with_index(self.folder, part, read_coded(self.folder, part, name))

    def _without_retracted(self, name: str, part: Part, rows: pa.Table) -> pa.Table:
        gone = retracted_from(self.folder, self.retractions(name), part)
        return rows.filter(~np.isin(rows["row_id"], gone)) if len(gone) else rows

    def _await_writes(self, only: str | None = None) -> None:
        for write in [each for each in self._writing if only in (None, each.table)]:
            self._finish(write)

    def _finish(self, write: _Write) -> None:
        self._writing.remove(write)
        self._manifest.parts.setdefault(write.table, []).append(write.part.result())

    def _write(self, name: str, table: pa.Table) -> Part:
        return write_part(self._scratch or self.folder, name, table, durable=self._scratch is None)

    def _write_ids(self, name: str, row_ids: RowIds) -> list[Part]:
        ids = pa.table({"row_id": np.sort(row_ids)})
        return [self._write(f"{name}_retracted", ids[a:b]) for a, b in _even_pieces(len(ids))]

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


def _even_pieces(rows: int) -> Iterator[tuple[int, int]]:
    """Where to cut rows into files, so that none is too large and no small one is left over."""
    count = -(-rows // PART_ROWS_MAX)
    return ((rows * number // count, rows * (number + 1) // count) for number in range(count))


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
