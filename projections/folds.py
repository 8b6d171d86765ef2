"""Runs the folds in `sql/` over what has changed.

There is one algorithm. Each touched key is wound back to the lowest clock that changed: the spans
that reach that clock are retracted, those that were open then become `seeds`, and the key's events
from then on are the `steps`. Events in order wind nothing back. A late event, a void, a rebuild
and a cut that leaves events out differ only in which events count as changed.
"""

import math
from dataclasses import dataclass

import pyarrow.compute as pc

from fabriclog.projections.cut import Cut
from fabriclog.projections.database import Database, sql_file
from fabriclog.projections.layout import events_table
from fabriclog.projections.store import Store
from fabriclog.schemas.model import TOPICS

# More changed events or blocks than this are folded in shards, which bounds the memory.
_STEPS_PER_SHARD = 2_500_000


@dataclass(frozen=True)
class Fold:
    topic: str
    key: str
    steps: str = "*"
    """The columns that turn an event into steps."""
    relevant: str = "true"
    """Which of the topic's events change state."""
    item: str | None = None
    """Narrows a key to what was touched within it. A step whose item is null touches all."""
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
            steps="*, unnest(CASE WHEN type = 'kv.cleared' THEN [NULL] ELSE blocks END) AS block",
            relevant="type IN ('kv.written', 'kv.evicted', 'kv.cleared')",
            # A collision only refolds a block that did not need it.
            item="CASE WHEN block IS NOT NULL THEN hash(holder, block) END",
            weight="coalesce(len(blocks), 1)",
        ),
    )
}


class Refolder:
    """Makes a store's spans agree with the events of a cut.

    `changed` has, for each topic, subqueries for the events whose effect may differ from what the
    spans reflect.
    """

    def __init__(self, db: Database, store: Store, cut: Cut, changed: dict[str, list[str]]) -> None:
        self._db = db
        self._store = store
        self._cut = cut
        self._changed = {topic: list(changed.get(topic, [])) for topic in TOPICS}
        self._done: set[str] = set()
        db.keep("touched_resources", "SELECT '' AS resource, 0::BIGINT AS since WHERE false")
        self._settle_facts()

    def refold_all(self) -> None:
        for name in (*FOLDS, "overcommit"):
            self.refold(name)

    def refold(self, name: str) -> None:
        """A fold by its topic, or `overcommit`. A second call does nothing."""
        if name in self._done:
            return
        if name == "overcommit":
            self.refold("topology")
            self.refold("allocations")
        with self._db.joining_as_written():
            if name == "overcommit":
                self._refold_overcommit()
            elif self._changed[name]:
                self._refold(FOLDS[name])
        self._done.add(name)

    def _changed_events(self, topic: str) -> str:
        return "(" + " UNION ALL ".join(f"FROM {rows}" for rows in self._changed[topic]) + ")"

    def _unvoided(self, topic: str, from_clock: int = 0) -> str:
        events = self._cut.inside(self._store.scan(events_table(topic), from_clock=from_clock))
        if not self._store.count("voided"):
            return events
        return f"(FROM {events} ANTI JOIN {self._store.scan('voided')} USING (source, epoch))"

    def _effective(self, topic: str, from_clock: int) -> str:
        events = self._unvoided(topic, from_clock)
        if not self._store.count("shadowed"):
            return events
        shadowed = self._store.scan("shadowed")
        return f"(FROM {events} AS e ANTI JOIN {shadowed} AS s ON s.event_row = e.row_id)"

    def _settle_facts(self) -> None:
        db, store = self._db, self._store
        facts = [
            f"SELECT fact FROM {self._changed_events(topic)} WHERE fact IS NOT NULL"
            for topic in TOPICS
            if self._changed[topic]
        ]
        if not facts or not db.keep("touched_facts", " UNION ".join(facts)):
            return
        holders = (
            f"SELECT '{topic}' AS topic, row_id, fact, source, epoch, seq, clock"
            f" FROM {self._unvoided(topic)} WHERE fact IS NOT NULL AND type <> 'source.voided'"
            for topic in TOPICS
        )
        db.define("fact_holders", " UNION ALL ".join(holders))
        db.define("shadowed", f"FROM {store.scan('shadowed')}")
        if not db.keep("fact_changes", sql_file("facts")):
            return
        store.retract("shadowed", db.arrow("FROM fact_changes WHERE row_id NOT NULL")["row_id"])
        store.append("shadowed", db.arrow("FROM fact_changes WHERE row_id IS NULL"))
        for (topic,) in db.rows("SELECT DISTINCT topic FROM fact_changes WHERE topic NOT NULL"):
            self._changed[topic].append(
                f"(FROM {store.scan(events_table(topic))} AS e"
                " SEMI JOIN fact_changes AS f ON f.event_row = e.row_id)"
            )

    def _refold(self, fold: Fold) -> None:
        changed = f"(FROM {self._changed_events(fold.topic)} WHERE {fold.relevant})"
        whole = "bool_or(type = 'kv.cleared')" if fold.item else "true"
        if not self._db.keep(
            "all_touched",
            f"SELECT {fold.key}, min(clock) AS wound_to, {whole} AS whole,"
            f" sum({fold.weight}) AS steps FROM {changed} GROUP BY ALL",
        ):
            return
        steps, since = self._db.rows("SELECT sum(steps), min(wound_to) FROM all_touched")[0]
        shards = max(1, math.ceil(steps / _STEPS_PER_SHARD))
        for shard in range(shards):
            in_shard = f"hash({fold.key}) % {shards} = {shard}" if shards > 1 else "true"
            self._db.define("touched", f"FROM all_touched WHERE {in_shard}")
            if fold.item:
                items = f"SELECT {fold.steps} FROM {changed} WHERE {in_shard}"
                self._db.keep("touched_items", f"SELECT {fold.item} AS item FROM ({items})")
            self._refold_touched(fold, since)

    def _refold_touched(self, fold: Fold, since: int) -> None:
        db, store = self._db, self._store

        def reached(rows: str, clock: str | None) -> str:
            conditions = [f"{clock} >= wound_to"] if clock else []
            if fold.item:
                conditions.append(
                    f"(whole OR {fold.item} IS NULL OR {fold.item} IN (FROM touched_items))"
                )
            return (
                f"SELECT r.*, wound_to FROM {rows} AS r JOIN touched USING ({fold.key})"
                f" WHERE {' AND '.join(conditions) or 'true'}"
            )

        tables = {"open": None, "closed": "to_clock", "unmatched": "from_clock"}
        stale = (
            f"SELECT '{table}' AS kept_in, * FROM"
            f" ({reached(store.scan(f'{fold.topic}_{table}', from_clock=since), clock)})"
            for table, clock in tables.items()
        )
        db.keep("stale", " UNION ALL BY NAME ".join(stale))
        db.define("seeds", "FROM stale WHERE from_clock < wound_to")
        events = f"{self._effective(fold.topic, since)} WHERE {fold.relevant}"
        db.define("steps", reached(f"(SELECT {fold.steps} FROM {events})", "clock"))
        fresh = db.arrow(sql_file(f"fold_{fold.topic}"))

        is_open, unmatched = pc.field("to_clock").is_null(), pc.field("unmatched")
        belongs = {"open": is_open & ~unmatched, "closed": ~is_open & ~unmatched}
        for table in tables:
            name = f"{fold.topic}_{table}"
            gone = db.arrow("SELECT row_id FROM stale WHERE kept_in = ?", [table])
            store.retract(name, gone["row_id"])
            store.append(name, fresh.filter(belongs.get(table, unmatched)))
        if fold.resources:
            db.register("fresh", fresh)
            spans = f"SELECT {fold.key}, {fold.resources} AS names FROM"
            db.run(
                "INSERT INTO touched_resources SELECT name, min(wound_to) FROM"
                f" (SELECT unnest(names) AS name, wound_to FROM ({spans} stale UNION ALL"
                f" {spans} fresh) JOIN touched USING ({fold.key})) WHERE name NOT NULL GROUP BY ALL"
            )
            db.connection.unregister("fresh")

    def _refold_overcommit(self) -> None:
        db, store = self._db, self._store
        if (since := db.value("SELECT min(since) FROM touched_resources")) is None:
            return
        for name, topic in (("resource_spans", "topology"), ("allocation_spans", "allocations")):
            closed = store.scan(f"{topic}_closed", from_clock=since)
            spans = f"(FROM {store.scan(f'{topic}_open')} UNION ALL BY NAME FROM {closed})"
            db.define(name, f"FROM {self._cut.up_to_clock(spans, 'from_clock')}")
        db.keep("scope", sql_file("overcommit_scope"))
        stale = db.arrow(
            f"SELECT row_id FROM {store.scan('overcommit', from_clock=since)}"
            " JOIN scope USING (resource) WHERE clock >= judged_since"
        )
        store.retract("overcommit", stale["row_id"])
        store.append("overcommit", db.arrow(sql_file("overcommit")))
