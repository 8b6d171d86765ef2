"""Recognises the events that were pruned, and the ones that lay between them.

Seqs run across topics, so a list of the pruned ids would be as long as the history that is kept.
The table `pruned` has only a range for each run and topic, which *spans* the other topics' events:

- An event was pruned if its topic's range has its id, and its clock is not above the horizon. The
  log may still have it, or be given it again. It is a repeat, and counts once.
- A rebuild starts with those ranges as its runs. So it cannot tell by them whether it has met a
  spanned event before, and keeps a number for each one that it has.
"""

from functools import cached_property

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.store.database import Database, sql_file
from fabriclog.projections.store.store import Store

Mask = npt.NDArray[np.bool_]
Numbers = npt.NDArray[np.int64]

_ID = ["source", "epoch", "seq"]
_PLACES = """
SELECT index, CASE WHEN seq <= to_seq THEN before + seq - from_seq ELSE -1 END AS place
FROM asked_ids AS e
ASOF JOIN id_ranges AS r ON r.source = e.source AND r.epoch = e.epoch AND e.seq >= r.from_seq
"""


def spanned_runs(db: Database, store: Store) -> pa.Table:
    """The ranges of all pruned topics together, as rows of `runs`."""
    db.define("pruned_ranges", f"FROM {store.scan('pruned')}")
    return db.arrow(sql_file("spanned_runs", __package__))


def among(events: pa.Table, ids: pa.Table) -> Mask:
    """For each event, whether `ids` has its source, epoch and seq."""
    if not ids.num_rows:
        return np.zeros(events.num_rows, bool)
    numbered = events.select(_ID).cast(ids.select(_ID).schema)
    numbered = numbered.append_column("index", [np.arange(events.num_rows)])
    found = numbered.join(ids.select(_ID), _ID, join_type="left semi")
    return np.isin(np.arange(events.num_rows), found["index"])


def places_in(db: Database, ranges: pa.Table, events: pa.Table) -> Numbers:
    """Each event's place among all the ids of some ranges, which do not overlap, or else -1."""
    places = np.full(events.num_rows, -1)
    if ranges.num_rows and events.num_rows:
        sizes = ranges["to_seq"].to_numpy() - ranges["from_seq"].to_numpy() + 1
        db.register("id_ranges", ranges.append_column("before", [np.cumsum(sizes) - sizes]))
        db.register(
            "asked_ids", events.select(_ID).append_column("index", [np.arange(len(places))])
        )
        found = db.arrow(_PLACES)
        places[found["index"].to_numpy()] = found["place"].to_numpy()
    return places


class PrunedIds:
    """Says which arriving events a store has pruned."""

    def __init__(self, db: Database, store: Store) -> None:
        self._db, self._store = db, store

    def has(self, topic: str, events: pa.Table) -> Mask:
        if not self._store.horizons:
            return np.zeros(events.num_rows, bool)
        # Another version of a pruned event may have any clock or topic.
        found = among(events, self._winners)
        is_old = events["clock"].to_numpy() <= self._store.horizons.get(topic, 0)
        if is_old.any():
            ranges = self._ranges.filter(pc.equal(self._ranges["topic"], topic))
            found[is_old] |= places_in(self._db, ranges, events.select(_ID).filter(is_old)) >= 0
        return found

    @cached_property
    def _ranges(self) -> pa.Table:
        return self._store.read("pruned")

    @cached_property
    def _winners(self) -> pa.Table:
        return self._store.read("pruned_winners")


class SpannedIds:
    """The spanned events that a rebuild has met so far."""

    def __init__(self, db: Database, ranges: pa.Table) -> None:
        self._db, self._ranges = db, ranges
        # Sorted arrays of places, each at least twice as long as the next.
        self._met: list[Numbers] = []

    def unmet(self, events: pa.Table) -> Mask:
        """For each event, whether it is spanned and has yet to be met."""
        return self._unmet(places_in(self._db, self._ranges, events))

    def meet(self, events: pa.Table) -> Mask:
        """Note some events, and say of each whether it is the first copy of a spanned one."""
        places = places_in(self._db, self._ranges, events)
        rows = np.flatnonzero(self._unmet(places))
        new, firsts = np.unique(places[rows], return_index=True)
        while self._met and len(self._met[-1]) < 2 * len(new):
            new = np.sort(np.concatenate([self._met.pop(), new]))
        self._met += [new] if len(new) else []
        return np.isin(np.arange(events.num_rows), rows[firsts])

    def _unmet(self, places: Numbers) -> Mask:
        found = places >= 0
        for met in self._met if found.any() else ():
            found &= met.take(np.searchsorted(met, places), mode="clip") != places
        return found
