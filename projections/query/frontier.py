"""A cut's frontier: how many events of each epoch it has, and which is the last."""

import pyarrow as pa

from fabriclog.projections.intake.intake import all_events
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.horizon import ranges_within
from fabriclog.projections.store.parts import require_undamaged
from fabriclog.projections.store.retractions import overlapping
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.summaries import Summaries
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.model import TOPICS

_STAMP = "source, epoch, seq, clock"


def frontier_query(store: Store, cut: Cut) -> str:
    """Each epoch's last event in the cut, and `reach`: the last seq whose absence would matter."""
    if cut.clock is None and cut.vector is None:
        counted = "to_seq AS seq, to_clock AS clock, to_seq - from_seq + 1 AS events"
        return _frontier(f"SELECT source, epoch, {counted} FROM {store.scan('runs')}", cut)
    stored = f"SELECT *, 1 AS events FROM {cut.inside(all_events(store, _STAMP))}"
    return _frontier(f"{stored} UNION ALL {_pruned_stretches(store, cut)}", cut)


def _pruned_stretches(store: Store, cut: Cut) -> str:
    ranges = ranges_within(store.scan("pruned"), cut)
    return f"SELECT source, epoch, to_seq, to_clock, events FROM {ranges}"


def summarised_frontier_query(db: Database, store: Store, cut: Cut) -> str:
    """The same, for this session alone. A cut by clock reads only the files that it divides."""
    if cut.clock is None or cut.vector is not None or cut.left_out:
        return frontier_query(store, cut)
    summaries, found, selects = Summaries(store.folder, "frontier1"), [], []
    for table in map(events_table, TOPICS):
        unread = []
        for part in store.parts(table):
            is_whole = (part.max_clock or 0) <= cut.clock and not overlapping(
                store.retractions(table), part.first_row, part.last_row
            )
            summary = summaries.load(part) if is_whole else None
            if summary is None and is_whole and summaries.is_worth_making(part):
                require_undamaged(store.folder, [part])
                summary = db.arrow(
                    "SELECT source, epoch, max(seq) AS seq, arg_max(clock, seq) AS clock,"
                    f" count(*) AS events FROM {store.scan(table, only=[part])} GROUP BY ALL"
                )
                summaries.save(part, summary)
            if summary is None:
                unread.append(part)
            else:
                found.append(summary)
        rows = cut.up_to_clock(store.scan(table, only=unread))
        selects.append(f"SELECT {_STAMP}, 1 AS events FROM {rows}")
    selects.append(_pruned_stretches(store, cut))
    if found:
        db.register("frontiers_of_parts", pa.concat_tables(found))
        selects.append("FROM frontiers_of_parts")
    return _frontier(" UNION ALL ".join(selects), cut)


def _frontier(stretches: str, cut: Cut) -> str:
    """Join stretches of events, each given by its last stamp and its count."""
    return (
        "SELECT source, epoch, sum(events)::BIGINT AS events, max(seq) AS last_seq,"
        f" arg_max(clock, seq) AS last_clock, max(seq) + {int(not cut.names_events)} AS reach"
        f" FROM ({stretches}) GROUP BY source, epoch"
    )
