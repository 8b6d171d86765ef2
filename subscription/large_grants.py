"""Turns the records of a large grant or request into the one event that they stand for."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.folds.large_grants import whole_closings
from fabriclog.projections.store.database import Database
from fabriclog.schemas.model import CLOSING_TYPE_OF, PART_TYPE
from fabriclog.subscription.arrivals import Arrivals
from fabriclog.subscription.ranges import NONE, Numbers

_PLAIN_TYPE_OF = {closing: plain for plain, closing in CLOSING_TYPE_OF.items()}
_MATCHED_BY = ("source", "epoch", "seq", "clock", "type", "allocation", "part", "parts")

_ROWS_OF_EACH_WHOLE = f"""
SELECT list(e.place ORDER BY e.seq)
FROM (FROM records SEMI JOIN {whole_closings("records", "records")} USING (source, epoch, seq)) AS c
JOIN records AS e
    ON e.source = c.source AND e.epoch = c.epoch AND e.seq BETWEEN c.seq - c.parts AND c.seq
GROUP BY c.place
ORDER BY c.place
"""


class Joined(NamedTuple):
    """Events that are ready for the caller, and the records that they came from."""

    records: Arrivals
    """In the order of `events`, with each part directly before its closing event."""

    events: pa.Table
    records_within: Sequence[int]
    """For each count of events from the first on, how many records they take."""


def awaited_closings(events: pa.Table) -> tuple[Numbers, Numbers]:
    """The rows that are parts, and the seq of the event that closes each."""
    if not _may_have_parts(events):
        return NONE, NONE
    later = pc.subtract(events["parts"], events["part"])
    is_part = pc.and_(pc.equal(events["type"], PART_TYPE), pc.greater_equal(later, 0))
    rows = np.flatnonzero(is_part.fill_null(False))
    return rows, np.asarray(events["seq"].take(rows)) + np.asarray(later.take(rows)) + 1


def join_parts(ready: Arrivals) -> Joined:
    """Join what is whole. Any other part or closing event stays as it is."""
    events = ready.events
    if not (wholes := _rows_of_each_whole(events)):
        return Joined(ready, events, range(len(ready) + 1))
    delivered_with, pieces, start = np.arange(len(ready)), [], 0
    for *parts, last in wholes:
        delivered_with[parts] = last
    shown, counts = np.unique(delivered_with, return_counts=True)
    for *parts, last in wholes:
        place = int(np.searchsorted(shown, last))
        pieces += [events.take(shown[start:place]), _as_one(events, parts, last)]
        start = place + 1
    return Joined(
        ready.take(np.argsort(delivered_with, kind="stable")),
        pa.concat_tables([*pieces, events.take(shown[start:])]),
        [0, *np.cumsum(counts).tolist()],
    )


def _may_have_parts(events: pa.Table) -> bool:
    return "claims" in events.column_names and events["part"].null_count < len(events)


def _rows_of_each_whole(events: pa.Table) -> list[list[int]]:
    if not _may_have_parts(events):
        return []
    records = events.select(_MATCHED_BY).append_column("place", [np.arange(len(events))])
    with closing(Database()) as db:
        db.register("records", records.filter(pc.is_valid(records["parts"])))
        return [rows for (rows,) in db.rows(_ROWS_OF_EACH_WHOLE)]


def _as_one(events: pa.Table, parts: list[int], last: int) -> pa.Table:
    row, claims = events[last : last + 1], events["claims"].take(parts).combine_chunks().flatten()
    columns = {
        "type": pa.array([_PLAIN_TYPE_OF[row["type"][0].as_py()]]),
        "claims": pa.ListArray.from_arrays([0, len(claims)], claims),
        "parts": pa.nulls(1, pa.int64()),
    }
    return pa.table([columns.get(name, row[name]) for name in row.column_names], schema=row.schema)
