"""Adds up the live KV blocks of each cache: their count, their bytes and the digest's sums.

Hashing every live block takes seconds, but sums can be added and subtracted. A span counts +1 from
the clock at which it begins, and -1 from that at which it ends. A retracted one is taken off again.
So each file of spans or of retractions has a summary of these changes, by cache and by *cell*, a
range of clocks. A cut takes the cells before it from the summaries, and reads only the changes
from the start of the cell that it lies in, its *edge*. A file with no summary has the edge 0.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.store.canonical import HASH_HALVES, STATE_COLUMNS, canonical_row
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.manifest import Part
from fabriclog.projections.store.parts import require_undamaged
from fabriclog.projections.store.retractions import listed_ids, overlapping
from fabriclog.projections.store.store import PART_ROWS_MAX, Store
from fabriclog.projections.store.summaries import Summaries
from fabriclog.schemas.ids import CLOCK_LIMIT

# How many rows one question may hash for later ones, beyond those that it needs itself.
_ROWS_AHEAD = 2 * PART_ROWS_MAX
_CELLS_MAX, _ROWS_PER_HOLDER_AND_CELL = 64, 32

_COLUMNS = ", ".join(STATE_COLUMNS["kv_blocks"])
_HASH = f"md5_number({canonical_row('kv_blocks')})"
_HIGH, _LOW = HASH_HALVES
_SUMS = f"""
sum(change) AS blocks, sum(change) FILTER (bytes IS NOT NULL) AS sized,
sum(bytes::HUGEINT * (copies * change)) AS bytes,
sum(if(change > 0, {_HIGH}::HUGEINT, -{_HIGH}::HUGEINT)) AS high,
sum(if(change > 0, {_LOW}::HUGEINT, -{_LOW}::HUGEINT)) AS low
"""
_ADDED_UP = """
SELECT
    holder, tier, sum(blocks)::BIGINT AS blocks,
    CASE WHEN sum(sized) > 0 THEN sum(bytes::HUGEINT) END AS bytes,
    sum(high::HUGEINT) AS high, sum(low::HUGEINT) AS low
FROM ({}) GROUP BY holder, tier HAVING sum(blocks) > 0
"""


class _File(NamedTuple):
    """A part of `kv_open` or `kv_closed`, or a list of rows that were retracted from one."""

    table: str
    part: Part
    retracts: bool

    @property
    def to_clock(self) -> str:
        return "to_clock" if self.table == "kv_closed" else "NULL::BIGINT"


def totals_query(blocks: str) -> str:
    """A query for the totals of a view of live blocks: holder, tier, blocks, bytes, high and low."""
    return _ADDED_UP.format(_summed(f"SELECT {_COLUMNS}, 1 AS change FROM {blocks}"))


def stored_totals(db: Database, store: Store, clock: int | None) -> pa.Table:
    """The same totals for the stored spans at a clock, or at the head."""
    clock = CLOCK_LIMIT if clock is None else clock
    summaries, allowance = Summaries(store.folder, "totals1"), _ROWS_AHEAD
    cells, unread = [], {}
    for file in _files(store, clock):
        summary = summaries.load(file.part)
        if summary is None and summaries.is_worth_making(file.part):
            is_all_needed = (file.part.max_clock or CLOCK_LIMIT) <= clock
            if is_all_needed or allowance > 0:
                allowance -= 0 if is_all_needed else file.part.rows
                summaries.save(file.part, summary := _summarise(db, store, file))
        if summary is None:
            unread[file] = 0
            continue
        cells.append(summary.filter(is_before := pc.less_equal(summary["cell_end"], clock)))
        edge = pc.min(summary["cell_start"].filter(pc.invert(is_before))).as_py()
        if edge is not None and edge <= clock:
            unread[file] = edge
    pieces = [_summed(changes)] if (changes := _changes(db, store, unread, clock)) else []
    if cells:
        db.register("kv_cells", pa.concat_tables(cells))
        pieces.append("FROM kv_cells")
    if not pieces:
        return db.arrow(totals_query(f"(FROM {store.scan('kv_open')} LIMIT 0)"))
    return db.arrow(_ADDED_UP.format(" UNION ALL BY NAME ".join(pieces)))


def _files(store: Store, clock: int) -> list[_File]:
    """Those that bear on a cut. Spans that had all ended by then add up to nothing."""
    files = []
    for table in ("kv_open", "kv_closed"):
        parts = store.parts(table, from_clock=clock + 1)
        files += [_File(table, part, False) for part in parts]
        if parts:
            lists = overlapping(store.retractions(table), parts[0].first_row, parts[-1].last_row)
            files += [_File(table, part, True) for part in lists]
    return files


def _summed(changes: str) -> str:
    hashed = f"SELECT *, {_HASH} AS hash FROM ({changes})"
    return f"SELECT holder, tier, {_SUMS} FROM ({hashed}) GROUP BY holder, tier"


def _changes(db: Database, store: Store, edges: dict[_File, int], clock: int) -> str:
    """A query for the spans that begin or end between their file's edge and the clock."""
    alike: dict[tuple[str, int | None], list[_File]] = {}
    for file in edges:
        alike.setdefault((file.table, None if file.retracts else edges[file]), []).append(file)
    selects = []
    for (table, edge), files in alike.items():
        if edge is None:
            rows = _retracted_rows(db, store, {file: edges[file] for file in files})
        else:
            rows = store.scan(table, only=[file.part for file in files], retracted=True)
        begins, ends = (
            f"coalesce({column} BETWEEN {'edge' if edge is None else edge} AND {clock}, false)"
            for column in ("from_clock", files[0].to_clock)
        )
        # This much can be pushed down into the scan.
        near = f"from_clock <= {clock}"
        if edge:
            near += f" AND {'to_clock' if table == 'kv_closed' else 'from_clock'} >= {edge}"
        sign = -1 if edge is None else 1
        selects.append(
            f"SELECT {_COLUMNS}, if({begins}, {sign}, {-sign}) AS change FROM {rows}"
            f" WHERE {near} AND {begins} <> {ends}"
        )
    return " UNION ALL ".join(selects)


def _retracted_rows(db: Database, store: Store, edges: dict[_File, int]) -> str:
    """A subquery for the rows that some lists of one table retract, each with its list's edge."""
    table = next(iter(edges)).table
    ids = [listed_ids(store.folder, file.part) for file in edges]
    listed = {"row_id": np.concatenate(ids), "edge": np.repeat([*edges.values()], [*map(len, ids)])}
    db.register(f"{table}_listed", pa.table(listed))
    return f"(FROM {store.scan(table, retracted=True)} JOIN {table}_listed USING (row_id))"


def _summarise(db: Database, store: Store, file: _File) -> pa.Table:
    parts = overlapping(store.parts(file.table), file.part.first_row, file.part.last_row)
    # A sum over damaged rows would outlast their repair.
    require_undamaged(store.folder, parts)
    if file.retracts:
        rows = _retracted_rows(db, store, {file: 0})
    else:
        rows = store.scan(file.table, only=parts, retracted=True)
    [(first, last, holders)] = db.rows(
        f"SELECT min(from_clock), max(coalesce({file.to_clock}, from_clock)),"
        f" count(DISTINCT holder) FROM {rows}"
    )
    count = min(_CELLS_MAX, 1 + file.part.rows // (_ROWS_PER_HOLDER_AND_CELL * holders))
    width = (last - first) // count + 1
    sign = -1 if file.retracts else 1
    changes = f"from_clock AS clock, {sign} AS change"
    if file.table == "kv_closed":
        changes = f"unnest([from_clock, to_clock]) AS clock, unnest([{sign}, {-sign}]) AS change"
    return db.arrow(
        f"SELECT holder, tier, clock - (clock - {first}) % {width} AS cell_start,"
        f" cell_start + least({width - 1}, {last} - cell_start) AS cell_end, {_SUMS}"
        f" FROM (SELECT *, {changes} FROM (SELECT *, {_HASH} AS hash FROM {rows})) GROUP BY 1, 2, 3"
    )
