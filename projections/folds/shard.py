"""Folds one shard of a topic's keys. It only reads files, so it can run in any process."""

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
    relevant: str = "true"
    """Which of the topic's events change state."""
    weight: str = "1"
    """How many steps an event makes."""
    resources: str | None = None
    """The resources whose load or capacity a span bears on."""


FOLDS = {
    fold.topic: fold
    for fold in (
        Fold("topology", "resource", resources="[resource, parent]"),
        Fold("allocations", "allocation", resources="[claim.resource FOR claim IN claims]"),
        Fold("faults", "fault"),
        Fold(
            "kv",
            "holder",
            relevant="type IN ('kv.written', 'kv.evicted', 'kv.cleared')",
            weight="coalesce(len(blocks), 1)",
        ),
    )
}

# A holder is too much to fold again, so it is narrowed to the blocks that were touched, unless it
# was cleared. A collision only refolds a block that did not need it.
_IS_TOUCHED_BLOCK = "(whole OR hash(holder, block) IN (FROM touched_blocks))"

# The KV fold gives texts as contexts. For each column: the context that has it, and its name there.
_KV_TEXTS = {
    **{name: ("context", name) for name in ("holder", "tier", "kv_group")},
    **{name: ("written", name) for name in ("bytes", "hash_space", "model")},
    **{f"from_{name}": ("context", name) for name in ("source", "epoch")},
    **{f"to_{name}": ("ender", name) for name in ("source", "epoch")},
}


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
    has_past: bool
    """False if the topic had no events before these."""
    parts: str | None = None
    """Events that include the parts of the large grants to be folded, if there are any."""


class Refolded(NamedTuple):
    """What folding a shard changes in the store."""

    stale: dict[str, pa.ChunkedArray]
    """The row ids to retract from each of `SPANS`."""
    fresh: dict[str, pa.Table]
    resources: pa.Table | None
    """Each resource that may now be judged otherwise, and since which clock."""


def refold_shard(db: Database, shard: FoldShard) -> Refolded:
    """Wind the touched keys back, and fold their events again. `folds` has the algorithm."""
    fold = FOLDS[shard.topic]
    mine = fold.relevant
    if shard.of > 1:
        mine += f" AND hash({fold.key}) % {shard.of} = {shard.number}"
    # With no past there is nothing to wind back, and so no need to know which keys were touched.
    touching = mine if shard.has_past or fold.resources else "false"
    _find_touched(db, fold, f"{shard.changed} WHERE {touching}")
    _wind_back(db, fold, shard.spans)
    steps = _old_steps(fold, f"(FROM {shard.old_events} WHERE {mine})")
    if shard.new_events:
        steps = f"FROM {shard.new_events} WHERE {mine} UNION ALL BY NAME ({steps})"
    if shard.parts:
        steps = f"FROM {large_grants.joined(f'({steps})', shard.parts)}"
    db.define("steps", steps)

    if fold.topic == "kv":
        db.keep("contexts", sql_file("fold_kv_contexts", __package__))
    fresh = db.arrow(sql_file(f"fold_{fold.topic}", __package__))
    is_open, unmatched = pc.is_null(fresh["to_clock"]), fresh["unmatched"]
    tables = {
        "open": fresh.filter(pc.and_not(is_open, unmatched)),
        "closed": fresh.filter(pc.invert(pc.or_(is_open, unmatched))),
        "unmatched": fresh.filter(unmatched),
    }
    if fold.topic == "kv":
        contexts = db.arrow("FROM contexts ORDER BY context").combine_chunks()
        tables = {name: _with_texts(table, contexts) for name, table in tables.items()}
    stale = "SELECT row_id FROM stale WHERE kept_in = ?"
    return Refolded(
        {table: db.arrow(stale, [table])["row_id"] for table in SPANS},
        tables,
        _resources_of(db, fold, fresh) if fold.resources else None,
    )


def _find_touched(db: Database, fold: Fold, changed: str) -> None:
    db.keep(
        "touched",
        f"SELECT {fold.key}, min(clock) AS wound_to, bool_or(type = 'kv.cleared') AS whole"
        f" FROM {changed} GROUP BY ALL",
    )
    if fold.topic == "kv":
        blocks = f"SELECT holder, unnest(blocks) AS block FROM {changed}"
        db.keep("touched_blocks", f"SELECT hash(holder, block) FROM ({blocks})")


def _wind_back(db: Database, fold: Fold, spans: dict[str, str]) -> None:
    selects = []
    for table, clock in SPANS.items():
        reached = f"{clock} >= wound_to" if clock else "true"
        if fold.topic == "kv":
            reached += f" AND {_IS_TOUCHED_BLOCK}"
        selects.append(
            f"SELECT '{table}' AS kept_in, r.*, wound_to"
            f" FROM {spans[table]} AS r JOIN touched USING ({fold.key}) WHERE {reached}"
        )
    db.keep("stale", " UNION ALL BY NAME ".join(selects))
    db.define("seeds", "FROM stale WHERE from_clock < wound_to")


def _old_steps(fold: Fold, events: str) -> str:
    reached = f"{events} AS e JOIN touched USING ({fold.key}) WHERE clock >= wound_to"
    if fold.topic != "kv":
        return f"SELECT e.* FROM {reached}"
    each_block = "unnest(CASE WHEN type = 'kv.cleared' THEN [NULL] ELSE blocks END) AS block"
    return (
        "SELECT * EXCLUDE (whole, block) REPLACE ([block] AS blocks)"
        f" FROM (SELECT e.*, whole, {each_block} FROM {reached})"
        f" WHERE type = 'kv.cleared' OR {_IS_TOUCHED_BLOCK}"
    )


def _with_texts(spans: pa.Table, contexts: pa.Table) -> pa.Table:
    spans = spans.combine_chunks()
    for name, (by, column) in _KV_TEXTS.items():
        values = contexts[column]
        if pa.types.is_string(values.type):
            values = values.dictionary_encode()
        spans = spans.append_column(name, values.take(spans[by]))
    return spans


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
