"""Takes a topic's events up to a clock out of a store, and keeps what later answers need of them."""

from fabriclog.projections.folds.kv_shard import CHANGES_STATE
from fabriclog.projections.store.canonical import HASH_HALVES, canonical_event
from fabriclog.projections.store.database import Database, sql_file
from fabriclog.projections.store.parts import lowest_clock, require_undamaged
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TOO_LATE, events_table

_WINNERS = """
SELECT source, epoch, seq, clock, CASE WHEN is_effective THEN fact END AS fact
FROM going
WHERE (source, epoch, seq) IN (SELECT (source, epoch, seq) FROM {conflicts})
    OR is_effective AND fact IN (SELECT fact FROM shadows ANTI JOIN shadows_going USING (row_id))
"""


def events_up_to(store: Store, topic: str, clock: int) -> str:
    """A subquery for the events that pruning to a clock takes. Their files are tested first."""
    table = events_table(topic)
    parts = [p for p in store.parts(table) if lowest_clock(store.folder, p, "clock") <= clock]
    require_undamaged(store.folder, parts)
    return f"(FROM {store.scan(table, only=parts)} WHERE clock <= {clock})"


def prune_store(db: Database, store: Store, topic: str, horizon: int) -> None:
    """Sum up the topic's events up to a clock in `pruned`, and delete them with the spans they ended."""
    db.define("shadows", f"FROM {store.scan('shadowed')}")
    db.define("runs", f"FROM {store.scan('runs')}")
    db.define("pruned_before", f"FROM {store.scan('pruned')} WHERE topic = '{topic}'")
    high, low = HASH_HALVES
    db.define(
        "going",
        f"SELECT e.*, '{topic}' AS topic, {high} AS hash_high, {low} AS hash_low,"
        f" {CHANGES_STATE} AS changes_state, v.source IS NULL AND s.row_id IS NULL AS is_effective,"
        f" v.source IS NOT NULL OR coalesce(s.fact = '{TOO_LATE}', false) AS is_unfolded"
        f" FROM (SELECT *, md5_number({canonical_event(topic)}) AS hash"
        f" FROM {events_up_to(store, topic, horizon)}) AS e"
        f" LEFT JOIN {store.scan('voided')} AS v USING (source, epoch)"
        " LEFT JOIN shadows AS s ON s.event_row = e.row_id",
    )
    with db.joining_as_written():
        db.keep(
            "shadows_going",
            "SELECT s.row_id FROM going JOIN shadows AS s ON event_row = going.row_id",
        )
        winners = db.arrow(_WINNERS.format(conflicts=store.scan("conflicts")))
        summed = db.arrow(sql_file("sum_up_pruned", __package__))
    store.retract("shadowed", db.arrow("FROM shadows_going")["row_id"])
    store.retract("pruned", db.arrow("SELECT row_id FROM pruned_before")["row_id"])
    store.append("pruned", summed)
    store.append("pruned_winners", winners)
    for table in (events_table(topic), *(("kv_closed", "kv_unmatched") if topic == "kv" else ())):
        store.delete_up_to(table, horizon)
    store.horizons[topic] = horizon
    store.compact()
