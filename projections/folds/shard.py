"""Folds one shard of a topic's keys in SQL. It only reads files, so it can run in any process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.folds import large_grants
from fabriclog.projections.store.database import Database, sql_file

SPANS = {"open": None, "closed": "to_clock", "unmatched": "from_clock"}
"""A fold's three tables, and the column that says whether winding back reaches a row."""


@dataclass(frozen=True)
class Fold:
    """Describes one topic's fold, whose SQL is `sql/fold_TOPIC.sql`."""

    topic: str
    key: str
    resources: str | None = None
    """The resources whose load or capacity a span bears on."""


SQL_FOLDS = {
    fold.topic: fold
    for fold in (
        Fold("topology", "resource", resources="[resource, parent]"),
        Fold("allocations", "allocation", resources="[claim.resource FOR claim IN claims]"),
        Fold("faults", "fault"),
    )
}
FOLDS = (*SQL_FOLDS, "kv")
"""The topics that are folded into spans. `kv_shard` has the last."""


class Refolded(NamedTuple):
    """What folding some keys changes in the store."""

    stale: dict[str, pa.ChunkedArray]
    """The row ids to retract from each of `SPANS`."""
    fresh: dict[str, pa.Table]
    resources: pa.Table | None
    """Each resource that may now be judged otherwise, and since which clock."""


class FoldShard(NamedTuple):
    """The work for one share of the keys. The texts are subqueries, over all shards."""

    topic: str
    number: int
    of: int
    changed: str
    spans: dict[str, str]
    old_events: str
    new_events: str | None
    """Events that are all among the changed."""
    parts: str | None = None
    """Events that include the parts of the large grants to be folded, if there are any."""

    def refold(self, db: Database) -> Iterator[Refolded]:
        """Wind the touched keys back, and fold their events again. `folds` has the algorithm."""
        fold = SQL_FOLDS[self.topic]
        mine = f"hash({fold.key}) % {self.of} = {self.number}" if self.of > 1 else "true"
        db.keep(
            "touched",
            f"SELECT {fold.key}, min(clock) AS wound_to FROM {self.changed} WHERE {mine}"
            " GROUP BY ALL",
        )
        _wind_back(db, fold, self.spans)
        steps = (
            f"SELECT e.* FROM {self.old_events} AS e JOIN touched USING ({fold.key})"
            " WHERE clock >= wound_to"
        )
        if self.new_events:
            steps = f"FROM {self.new_events} WHERE {mine} UNION ALL BY NAME ({steps})"
        if self.parts:
            steps = f"FROM {large_grants.joined(f'({steps})', self.parts)}"
        db.define("steps", steps)

        fresh = db.arrow(sql_file(f"fold_{fold.topic}", __package__))
        is_open, unmatched = pc.is_null(fresh["to_clock"]), fresh["unmatched"]
        tables = {
            "open": fresh.filter(pc.and_not(is_open, unmatched)),
            "closed": fresh.filter(pc.invert(pc.or_(is_open, unmatched))),
            "unmatched": fresh.filter(unmatched),
        }
        stale = db.arrow("SELECT kept_in, row_id FROM stale")
        yield Refolded(
            {table: stale["row_id"].filter(pc.equal(stale["kept_in"], table)) for table in SPANS},
            tables,
            _resources_of(db, fold, fresh) if fold.resources else None,
        )


def _wind_back(db: Database, fold: Fold, spans: dict[str, str]) -> None:
    selects = (
        f"SELECT '{table}' AS kept_in, r.*, wound_to FROM {spans[table]} AS r"
        f" JOIN touched USING ({fold.key}) WHERE {f'{clock} >= wound_to' if clock else 'true'}"
        for table, clock in SPANS.items()
    )
    db.keep("stale", " UNION ALL BY NAME ".join(selects))
    db.define("seeds", "FROM stale WHERE from_clock < wound_to")


def _resources_of(db: Database, fold: Fold, fresh: pa.Table) -> pa.Table:
    db.register("fresh", fresh)
    spans = f"SELECT {fold.key}, {fold.resources} AS names FROM"
    try:
        return db.arrow(
            "SELECT name, min(wound_to) FROM"
            f" (SELECT unnest(names) AS name, wound_to FROM ({spans} stale UNION ALL"
            f" {spans} fresh) JOIN touched USING ({fold.key})) WHERE name NOT NULL GROUP BY ALL"
        )
    finally:
        db.connection.unregister("fresh")
