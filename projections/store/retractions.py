"""The ids of a table's retracted rows, which are kept in sorted files.

Each change adds a file, and small files merge as parts do, so a retraction costs what it retracts.
A list for each part would not: one pass retracts a few rows from nearly every part.

Invariant: an id is listed once, and only while a part still has its row.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import numpy.typing as npt

from fabriclog.projections.store.manifest import Part
from fabriclog.projections.store.parts import read_part

RowIds = npt.NDArray[np.int64]


def overlapping(files: list[Part], first_row: int, last_row: int) -> list[Part]:
    """The files that can have an id in this range."""
    return [file for file in files if file.last_row >= first_row and file.first_row <= last_row]


@lru_cache(maxsize=48)
def listed_ids(folder: Path, file: Part) -> RowIds:
    """The ids in one file. A follower asks for the same on each pass, and a file never changes."""
    return np.asarray(read_part(folder, file)["row_id"])


def retracted_from(folder: Path, files: list[Part], part: Part) -> RowIds:
    """The ids that are retracted from one part, in no order."""
    found = [np.empty(0, np.int64)]
    for file in overlapping(files, part.first_row, part.last_row):
        ids = listed_ids(folder, file)
        found.append(ids[slice(*np.searchsorted(ids, [part.first_row, part.last_row + 1]))])
    return np.concatenate(found)


def count_retracted(folder: Path, files: list[Part], parts: list[Part]) -> RowIds:
    """How many rows are retracted from each of these parts."""
    bounds = np.array([(part.first_row, part.last_row + 1) for part in parts], np.int64)
    counts = np.zeros(len(parts), np.int64)
    for file in files if parts else ():
        counts += np.diff(np.searchsorted(listed_ids(folder, file), bounds)).ravel()
    return counts


def is_retracted(folder: Path, files: list[Part], row_ids: RowIds) -> npt.NDArray[np.bool_]:
    """For each of these ascending ids, whether it is listed."""
    found = np.zeros(len(row_ids), bool)
    for file in files:
        near = slice(*np.searchsorted(row_ids, [file.first_row, file.last_row + 1]))
        if near.start < near.stop:
            ids = listed_ids(folder, file)
            found[near] |= ids[np.searchsorted(ids, row_ids[near])] == row_ids[near]
    return found
