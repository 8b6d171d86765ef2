"""Looks up the rows of a query's result by a name, or by a span of clocks or times."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

Row = TypeVar("Row")

_BLOCK_ROWS = 4096


def names_table(names: Iterable[str]) -> pa.Table:
    """A table of one column, `name`, to lend to a query."""
    return pa.table({"name": pa.array(list(names), pa.string())})


def tuples(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """The rows of a table, with their values in the order of its columns."""
    return zip(*table.to_pydict().values(), strict=True)


class RowsByKey(Generic[Row]):
    """The rows of a table, grouped by one column.

    A question about one job reads a few of a million rows, and one about all jobs reads most. So
    rows become Python objects a block at a time, when a key in that block is first asked for.
    """

    def __init__(self, table: pa.Table, key: str, make: Callable[..., Row]) -> None:
        coded = table[key].combine_chunks().dictionary_encode(null_encoding="encode")
        codes = np.asarray(coded.indices)
        self._table, self._make = table, make
        self._order = np.argsort(codes, kind="stable")
        self._starts = [0, *np.cumsum(np.bincount(codes)).tolist()]
        self._codes = {name: code for code, name in enumerate(coded.dictionary.to_pylist())}
        self._blocks: dict[int, list[Row]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._codes

    def __getitem__(self, name: str) -> list[Row]:
        """The rows with this key, in the table's order. There are none for an unknown key."""
        if (code := self._codes.get(name)) is None:
            return []
        start, stop = self._starts[code : code + 2]
        rows: list[Row] = []
        for first in range(start - start % _BLOCK_ROWS, stop, _BLOCK_ROWS):
            rows += self._block(first)[max(start - first, 0) : stop - first]
        return rows

    def _block(self, first: int) -> list[Row]:
        if first not in self._blocks:
            chosen = self._table.take(self._order[first : first + _BLOCK_ROWS])
            self._blocks[first] = [self._make(*row) for row in tuples(chosen)]
        return self._blocks[first]


class Intervals(Generic[Row]):
    """Items that each last from one number to another, to be found by overlap."""

    def __init__(self, items: Iterable[Row], span: Callable[[Row], tuple[int, int]]) -> None:
        # One long item would make every search walk back to it, so lengths are kept apart.
        by_length: dict[int, list[tuple[int, int, Row]]] = {}
        for item in items:
            start, end = span(item)
            by_length.setdefault((end - start).bit_length() // 4, []).append((start, end, item))
        self._groups = []
        for spans in by_length.values():
            spans.sort(key=lambda each: each[0])
            reach = list(accumulate((end for _, end, _ in spans), max))
            self._groups.append(([start for start, _, _ in spans], reach, spans))

    def overlapping(self, low: int, high: int) -> Iterator[Row]:
        """Those that share a point with the span from `low` to `high`, both ends included."""
        for starts, reach, spans in self._groups:
            for index in range(bisect_right(starts, high) - 1, -1, -1):
                if reach[index] < low:
                    break
                if spans[index][1] >= low:
                    yield spans[index][2]
