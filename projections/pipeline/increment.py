"""One step of the projector: new events in, and every derived table brought up to date."""

import pyarrow as pa

from fabriclog.projections.folds.engine import Engine
from fabriclog.projections.folds.folds import Refolder
from fabriclog.projections.intake.intake import Intake
from fabriclog.projections.intake.voids import find_voids, has_void, set_voids
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.store import Store, Wear
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.model import TOPICS


def fold_in(
    db: Database, store: Store, intake: Intake, engine: Engine, wear: Wear = Wear.USUAL
) -> None:
    """Fold the events whose effect changed: the new, the replaced and the (un)voided."""
    changed: dict[str, list[str]] = {topic: [] for topic in TOPICS}
    for topic in TOPICS:
        if store.parts(events_table(topic), from_row=intake.first_row):
            changed[topic].append(store.scan(events_table(topic), from_row=intake.first_row))

    def also_changed(join: str) -> None:
        for topic in TOPICS:
            if store.parts(events_table(topic)):
                events = store.scan(events_table(topic), retracted=True)
                changed[topic].append(f"(FROM {events} SEMI JOIN {join})")

    if intake.replaced_rows:
        db.register("replaced", pa.table({"row_id": intake.replaced_rows}))
        also_changed("replaced USING (row_id)")
    if has_void(db, changed["control"]) and set_voids(db, store, find_voids(db, store)):
        also_changed("void_changes USING (source, epoch)")
    refolder = Refolder(db, store, Cut(), changed, new_from=intake.first_row)
    for topic in engine.topics:
        refolder.begin(topic, engine, intake.kv_steps if engine.shares_memory else None)
    intake.kv_steps = None
    intake.finish()
    refolder.refold_all()
    store.compact(wear)
