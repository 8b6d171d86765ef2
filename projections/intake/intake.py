"""Takes decoded events into the store, each id once.

The log may hold an id many times, and in any order. For each batch:

- The runs of present seqs (see `runs`) tell new ids from repeats. New events are appended.
- A repeat that equals the stored event is a redelivery, and is dropped. So is a repeat of an event
  that was pruned (see `pruned_ids`).
- Any other repeat is a conflict. The version with the lowest clock wins, and then that with the
  lowest canonical form. If the stored one loses it is retracted, and listed in `replaced_rows` so
  that the folds undo it. All versions are kept in the table `conflicts`.

`finish` then records the causes that have not arrived (`dangling`), and the events whose clock is
not above that of a cause (`violations`).

Invariant: apart from row ids, the tables depend only on the set of records read, and not on their
order or on how they were split into increments.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from fabriclog.projections.intake.pruned_ids import PrunedIds, SpannedIds, places_in, spanned_runs
from fabriclog.projections.intake.runs import ENVELOPE, extend_runs
from fabriclog.projections.store.canonical import canonical_event
from fabriclog.projections.store.database import Database, sql_file
from fabriclog.projections.store.manifest import Part
from fabriclog.projections.store.parts import read_part
from fabriclog.projections.store.store import PART_ROWS_MAX, Store
from fabriclog.projections.store.tables import TABLES, events_table
from fabriclog.schemas.model import TOPICS, topic_fields

_ID = ENVELOPE[:3]


def all_events(
    store: Store,
    columns: str,
    *,
    from_clock: int = 0,
    from_row: int = 0,
    topics: Collection[str] = TOPICS,
) -> str:
    """A subquery for envelope columns of the events of every topic, or of some."""
    scans = (store.scan(events_table(t), from_clock=from_clock, from_row=from_row) for t in topics)
    return "(" + " UNION ALL ".join(f"SELECT {columns} FROM {scan}" for scan in scans) + ")"


def as_stored(topic: str, table: pa.Table) -> pa.Table:
    """Give decoded events the store's types: blocks are signed in Avro, and unsigned here."""
    return table.cast(TABLES[events_table(topic)].schema.remove(0), safe=False)


class Intake:
    """Adds the events of one increment to a store. Rows from `first_row` on are its own.

    With `kv_steps_of` it also keeps the new KV events as the fold takes them, to save reading them back.
    A rebuild on a base passes the same `spanned` to each of its increments.
    """

    def __init__(
        self,
        db: Database,
        store: Store,
        kv_steps_of: Callable[[pa.Table], Iterable[pa.RecordBatch]] | None = None,
        spanned: SpannedIds | None = None,
    ) -> None:
        self._pruned, self._spanned = PrunedIds(db, store), spanned
        self._kv_steps_of = kv_steps_of
        self._db = db
        self._store = store
        self._runs = store.read("runs")
        self._content_replaced = False
        self._citing_topics: set[str] = set()
        self.first_row = store.next_row
        self.replaced_rows: list[int] = []
        self.kv_steps: list[pa.RecordBatch] | None = [] if kv_steps_of else None
        """The steps of all new KV events. None if they are not kept, or some came as files."""

    def add(self, tables: dict[str, pa.Table]) -> None:
        """Take in decoded events, by topic."""
        tables = {topic: self._unpruned(topic, table) for topic, table in tables.items()}
        tables = {topic: table for topic, table in tables.items() if table.num_rows}
        if not tables:
            return
        repeats = self._extend(pa.concat_tables(t.select(ENVELOPE) for t in tables.values()))
        repeated = {}
        for topic, table in tables.items():
            mask, repeats = repeats[: table.num_rows], repeats[table.num_rows :]
            if mask.any():
                repeated[topic], table = as_stored(topic, table.filter(mask)), table.filter(~mask)
            self._append(topic, table)
        self._check_repeats(repeated)

    def has(self, topic: str, events: pa.Table) -> np.typing.NDArray[np.bool_]:
        """For each event, whether the store has its id, or has pruned it."""
        found = extend_runs(self._runs, events.select(ENVELOPE)).repeats
        if self._spanned:
            found &= ~self._spanned.unmet(events) | self._pruned.has(topic, events)
        return found

    def adopt(self, written: list[tuple[str, Part]]) -> None:
        """Take in files of events. Their writers could not tell repeats, so those are retracted."""
        store, repeated = self._store, defaultdict(list)
        for topic, part in written:
            store.adopt(events_table(topic), part)
            self._citing_topics.add(topic)
            self.kv_steps = None
        for batch in _batches_of(written):
            envelopes = [read_part(store.folder, part, ENVELOPE) for _, part in batch]
            repeats = self._extend(pa.concat_tables(envelopes))
            for (topic, part), stamps in zip(batch, envelopes, strict=True):
                mask, repeats = repeats[: part.rows], repeats[part.rows :]
                mask = mask | self._pruned.has(topic, stamps)
                if mask.any():
                    (table,) = store.read_parts(events_table(topic), [part])
                    repeated[topic].append(table.filter(mask))
        tables = {topic: pa.concat_tables(parts) for topic, parts in repeated.items()}
        for topic, table in tables.items():
            store.retract(events_table(topic), table["row_id"])
        self._check_repeats(
            {topic: self._unpruned(topic, t.drop_columns("row_id")) for topic, t in tables.items()}
        )

    def finish(self) -> None:
        """Bring the runs, the dangling causes and the clock violations up to date."""
        if self._content_replaced:
            # The loser's clock and causes went into all three. This is rare: start over.
            self.rederive()
        elif self._store.next_row > self.first_row:
            self._store.replace("runs", self._runs)
            self._check_causes(self.first_row, self._citing_topics)

    def rederive(self) -> None:
        """Derive those three tables from all stored events, and from what is known of pruned ones."""
        self._runs = spanned_runs(self._db, self._store)
        for name, prefixes in (("dangling", [""]), ("violations", ["", "earlier_"])):
            rows = self._store.read(name)
            ids = (rows.select([p + key for key in _ID]).rename_columns(_ID) for p in prefixes)
            is_spanned = [places_in(self._db, self._runs, each) >= 0 for each in ids]
            self._store.replace(name, rows.filter(np.logical_or.reduce(is_spanned)))
        for topic in TOPICS:
            for table in self._store.read_parts(events_table(topic)):
                if table.num_rows:
                    self._extend(table.select(ENVELOPE))
        self._store.replace("runs", self._runs)
        self._check_causes(0, TOPICS)

    def _append(self, topic: str, events: pa.Table) -> None:
        self._store.append(events_table(topic), events)
        if any(len(chunk.values) for chunk in events["causes"].chunks):
            self._citing_topics.add(topic)
        if topic == "kv" and self._kv_steps_of and self.kv_steps is not None:
            self.kv_steps += self._kv_steps_of(events)

    def _extend(self, envelopes: pa.Table) -> np.typing.NDArray[np.bool_]:
        self._runs, violations, repeats = extend_runs(self._runs, envelopes)
        self._store.append("violations", violations)
        if self._spanned and repeats.any():
            repeats[repeats] = ~self._spanned.meet(envelopes.filter(repeats))
        return repeats

    def _unpruned(self, topic: str, events: pa.Table) -> pa.Table:
        is_pruned = self._pruned.has(topic, events)
        return events.filter(~is_pruned) if is_pruned.any() else events

    def _check_repeats(self, repeated: dict[str, pa.Table]) -> None:
        conflicts = {
            topic: self._unlike_stored(topic, t) for topic, t in repeated.items() if len(t)
        }
        if conflicts := {topic: table for topic, table in conflicts.items() if table.num_rows}:
            self._resolve_conflicts(conflicts)

    def _unlike_stored(self, topic: str, repeats: pa.Table) -> pa.Table:
        """Drop plain redeliveries, which need no canonical form and only files near their clock."""
        self._db.register("repeats", repeats)
        from_clock = int(np.min(repeats["clock"]))
        stored = self._store.scan(events_table(topic), from_clock=from_clock)
        columns = ", ".join(f'"{field}"' for field in topic_fields(topic))
        return self._db.arrow(
            f"FROM repeats EXCEPT SELECT {columns} FROM {stored}"
            " SEMI JOIN repeats USING (source, epoch, seq)"
        )

    def _resolve_conflicts(self, conflicts: dict[str, pa.Table]) -> None:
        """Among the versions of an id, keep the one that wins in any order of arrival."""
        db, store = self._db, self._store
        columns = "row_id, source, epoch, seq, clock, time"
        ids = pa.concat_tables(t.select(["source", "epoch", "seq"]) for t in conflicts.values())
        db.register("conflict_ids", ids)
        versions = [
            f"SELECT '{topic}' AS topic, true AS stored, {columns},"
            f" {canonical_event(topic)} AS canonical FROM {store.scan(events_table(topic))}"
            " SEMI JOIN conflict_ids USING (source, epoch, seq)"
            for topic in TOPICS
            if store.parts(events_table(topic))
        ]
        for topic, table in conflicts.items():
            db.register(f"new_{topic}", table.append_column("row_id", [np.arange(len(table))]))
            versions.append(
                f"SELECT '{topic}', false, {columns}, {canonical_event(topic)} FROM new_{topic}"
            )
        db.define("versions", " UNION ALL ".join(versions))
        db.keep("ranked", sql_file("rank_versions", __package__))

        pick = "SELECT row_id FROM ranked WHERE topic = ? AND stored = ? AND wins = ?"
        for (topic,) in db.rows("SELECT DISTINCT topic FROM ranked WHERE stored <> wins"):
            losers = db.arrow(pick, [topic, True, False])["row_id"]
            store.retract(events_table(topic), losers)
            self.replaced_rows += losers.to_pylist()
            if topic in conflicts:
                winners = db.arrow(pick, [topic, False, True])["row_id"]
                self._append(topic, conflicts[topic].take(winners))
        if db.value("SELECT count(*) FROM ranked WHERE stored AND canonical <> winning_form"):
            self._content_replaced = True
        found = "SELECT source, epoch, seq, clock, canonical FROM"
        store.append(
            "conflicts",
            db.arrow(f"{found} ranked WHERE forms > 1 EXCEPT {found} {store.scan('conflicts')}"),
        )

    def _check_causes(self, from_row: int, topics: Collection[str]) -> None:
        """Check the dangling causes, and those that events of these topics cite from a row on."""
        db, store = self._db, self._store
        if not topics and not store.count("dangling"):
            return
        columns = "source, epoch, seq, clock, causes"
        citing = all_events(store, columns, from_row=from_row, topics=topics or TOPICS)
        db.define("citing", f"FROM {citing}")
        db.define("dangling", f"FROM {store.scan('dangling')}")
        db.define("runs", f"FROM {store.scan('runs')}")
        if not db.keep("citations", sql_file("citations", __package__)):
            return
        store.append("dangling", db.arrow("FROM citations WHERE row_id IS NULL AND NOT present"))
        resolved = "SELECT row_id FROM citations WHERE row_id IS NOT NULL AND present"
        store.retract("dangling", db.arrow(resolved)["row_id"])
        # Only a cause at or above the citing clock breaks the rule, so older files are skipped.
        if lowest := db.value("SELECT min(clock) FROM citations WHERE present"):
            causes = all_events(store, "source, epoch, seq, clock", from_clock=lowest)
            db.define("possible_causes", f"FROM {causes}")
            with db.joining_as_written():
                store.append("violations", db.arrow(sql_file("cause_violations", __package__)))


def _batches_of(written: list[tuple[str, Part]]) -> Iterator[list[tuple[str, Part]]]:
    """Seqs run across topics, so one file alone would leave a run for almost every event."""
    start = rows = 0
    for end, (_, part) in enumerate(written, 1):
        rows += part.rows
        if rows >= PART_ROWS_MAX or end == len(written):
            yield written[start:end]
            start, rows = end, 0
