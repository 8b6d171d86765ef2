"""Makes the views of one cut as queries come to need them, for any number of threads."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby
from threading import Lock

import pyarrow as pa

from fabriclog.projections.folds.folds import FOLDS, Refolder
from fabriclog.projections.intake.intake import all_events
from fabriclog.projections.intake.voids import set_voids
from fabriclog.projections.query.frontier import summarised_frontier_query
from fabriclog.projections.query.kv_totals import stored_totals, totals_query
from fabriclog.projections.query.views import (
    STORE_VIEWS,
    built_on,
    fold_behind,
    names_in,
    public_views,
    store_query,
    tables_behind,
    view_comments,
    views_version,
)
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Generation
from fabriclog.projections.store.horizon import kv_at_horizon, topics_not_within
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.summaries import DerivedTables
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.model import TOPICS

# Many views are built on these, which are small beside the work of making them.
_KEPT_AS_TABLES = (
    *("store.frontier", "store.alias_spans", "store.resource_spans", "store.placements"),
    *("store.fault_raises", "store.holdings", "store.wrong_cluster_times"),
)


class ViewMaker:
    """A database whose sessions all see the views of one cut.

    A cut by clock is a filter on the stored spans. Any other cut refolds the keys of the events
    that it leaves out, into scratch files. With `refold`, the stored spans are not used at all.
    """

    def __init__(self, generation: Generation, cut: Cut, *, refold: bool) -> None:
        self.cut = self._bounded_cut = cut
        self.made: set[str] = set()
        self._db = Database()
        self._db.run("CREATE SCHEMA store")
        cut.register(self._db)
        self._lock = Lock()
        self._table_locks = {name: Lock() for name in _KEPT_AS_TABLES}
        self._kv_totals: pa.Table | None = None
        self._kv_totals_lock = Lock()
        self._is_described = self._has_model = False
        self._refolder: Refolder | None = None
        self._is_stored = cut.vector is None and cut.voided is None and not refold
        self._from_scratch = refold
        scratch = None if self._is_stored else self._db.scratch_folder()
        self._store = Store(generation.folder, generation.manifest, scratch)
        self._derived = DerivedTables(generation.folder, generation.manifest, cut, views_version())
        self._loaded: dict[str, pa.Table | None] = {}
        self._results: dict[str, pa.Table] = {}
        self._voids_differ = cut.voided is not None and set_voids(self._db, self._store, cut.voided)

    def session(self) -> Database:
        """A connection for one thread, with temporary tables of its own."""
        with self._lock:
            session = self._db.session()
        self.cut.register(session)
        return session

    def make(self, session: Database, names: Iterable[str]) -> None:
        """Create these views, after whatever they are built on."""
        for are_kept, some in groupby(self._unmade(names), _KEPT_AS_TABLES.__contains__):
            if are_kept:
                for name in some:
                    self._make_table(session, name)
            else:
                self._make_views(session, some)

    def describe_all(self, session: Database) -> None:
        """Create every view, with its columns and comments in the catalog."""
        self.make(session, public_views())
        with self._lock:
            if not self._is_described:
                for name in (*STORE_VIEWS, *public_views()):
                    if name in self.made and name not in _KEPT_AS_TABLES:
                        session.run(self._definition(name, options=""))
                for statement in view_comments():
                    session.run(statement)
                self._is_described = True

    def kv_totals(self, session: Database) -> pa.Table:
        """The sums of `kv_totals` at this cut, which are worked out once."""
        with self._kv_totals_lock:
            if self._kv_totals is None and self._is_stored:
                self._kv_totals = stored_totals(session, self._store, self.cut.clock)
            elif self._kv_totals is None:
                self.make(session, ["kv_blocks"])
                self._kv_totals = session.arrow(totals_query("kv_blocks"))
            return self._kv_totals

    def remembered(self, name: str, query: str, run: Callable[[], pa.Table]) -> pa.Table:
        """The result of a query on the views, which is run only if no earlier question kept it."""
        if query not in self._results:
            tables = frozenset().union(*map(tables_behind, names_in(query)))
            saved = self._derived.load(name, tables, query) if self._is_stored else None
            self._results[query] = run() if saved is None else saved
            if saved is None and self._is_stored:
                self._derived.save(name, tables, self._results[query], query)
        return self._results[query]

    def supply_model(self, session: Database, sets: pa.Table) -> None:
        """Make these the rows of `store.model`, in place of those that were saved."""
        with self._lock:
            session.register("supplied_sets", sets)
            session.run("CREATE OR REPLACE TABLE store.supplied_model AS FROM supplied_sets")
            session.connection.unregister("supplied_sets")
            self._has_model = True
            session.run(self._definition("store.model", options=""))
            self.made.add("store.model")

    def interrupt(self) -> None:
        """Stop any refolding that is under way."""
        self._db.connection.interrupt()

    def close(self) -> None:
        self._store.close()
        self._db.close()

    def _unmade(self, names: Iterable[str]) -> list[str]:
        """Those still to make, each after all that it needs."""
        found: dict[str, None] = {}

        def visit(name: str) -> None:
            if name not in found and name not in self.made:
                for other in built_on(name) if self._saved(name) is None else ():
                    visit(other)
                found[name] = None

        for name in names:
            visit(name)
        return list(found)

    def _make_views(self, session: Database, names: Iterable[str]) -> None:
        with self._lock:
            if wanted := [name for name in names if name not in self.made]:
                # Else a view is planned when it is made, and again for each view above it.
                unplanned = (self._definition(name, "WITH (defer_binding)") for name in wanted)
                session.run("\n;".join(unplanned))
                self.made.update(wanted)

    def _make_table(self, session: Database, name: str) -> None:
        with self._table_locks[name]:
            if name in self.made:
                return
            if (saved := self._saved(name)) is not None:
                session.register("saved_rows", saved)
                query = "FROM saved_rows"
            elif name == "store.frontier" and self._is_stored:
                query = summarised_frontier_query(session, self._store, self.cut)
            else:
                with self._lock:
                    query = self._query(name)
            session.run(f"CREATE OR REPLACE TABLE {name} AS {query}")
            if saved is not None:
                session.connection.unregister("saved_rows")
            self.made.add(name)
            if saved is None and self._is_stored:
                self._derived.save(name, tables_behind(name), session.arrow(f"FROM {name}"))

    def _saved(self, name: str) -> pa.Table | None:
        """The rows of a table that an earlier question made at this cut."""
        if name not in _KEPT_AS_TABLES or not self._is_stored:
            return None
        if name not in self._loaded:
            self._loaded.setdefault(name, self._derived.load(name, tables_behind(name)))
        return self._loaded[name]

    def _definition(self, name: str, options: str) -> str:
        if name in STORE_VIEWS or not public_views()[name].is_macro:
            return f"CREATE OR REPLACE VIEW {name} {options} AS {self._query(name)}"
        return public_views()[name].sql.replace("CREATE", "CREATE OR REPLACE", 1)

    def _query(self, name: str) -> str:
        if name not in STORE_VIEWS:
            return public_views()[name].body
        if name == "store.model" and self._has_model:
            return "FROM store.supplied_model"
        fold = fold_behind(name)
        if not self._is_stored and (fold or name == "store.shadowed"):
            self._refolder = self._refolder or self._start_refolding()
            if fold:
                self._refolder.refold(fold)
        return store_query(name, self._store, self._bounded_cut)

    def _start_refolding(self) -> Refolder:
        """Find the events whose effect at this cut differs from the stored spans'."""
        db, store, cut = self._db, self._store, self.cut
        stamps = all_events(store, "source, epoch, seq, clock")
        scans = {topic: store.scan(events_table(topic)) for topic in TOPICS}
        scans = {topic: scan for topic, scan in scans.items() if store.count(events_table(topic))}
        changed: dict[str, list[str]] = {topic: [] for topic in scans}
        horizon = store.horizons.get("kv", 0)
        is_parted = dict(db.rows(topics_not_within(store.scan("pruned"), cut)) if horizon else ())
        has_base = "kv" not in is_parted
        self._from_scratch |= not has_base
        if cut.vector is not None and not self._from_scratch:
            [(count, top)] = db.rows(f"SELECT count(*), max(clock) FROM {cut.inside(stamps)}")
            # What lies above the cut's highest clock is filtered out, and needs no refolding.
            cut = self._bounded_cut = replace(cut, clock=max(top or 0, horizon))
            left_out = db.value(f"SELECT count(*) FROM {cut.up_to_clock(stamps)}") - count
            self._from_scratch = left_out > count
            if left_out:
                changed = {topic: [cut.outside(scan)] for topic, scan in scans.items()}
        if self._from_scratch:
            base = kv_at_horizon(store)
            for name in ("shadowed", "overcommit"):
                store.clear(name)
            for topic in FOLDS:
                for rows in ("open", "closed", "unmatched"):
                    store.clear(f"{topic}_{rows}")
            changed = {topic: [cut.inside(scan)] for topic, scan in scans.items()}
            for spans in db.batches(base) if horizon and has_base else ():
                store.append("kv_open", pa.Table.from_batches([spans]))
            if is_parted.get("kv"):
                # Later events alone would give a state that never was.
                changed["kv"] = []
        elif self._voids_differ:
            for topic, scan in scans.items():
                changed[topic].append(f"(FROM {scan} SEMI JOIN void_changes USING (source, epoch))")
        return Refolder(db, store, cut, changed, new_from=0 if self._from_scratch else None)
