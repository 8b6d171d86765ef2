"""SQL over one generation of the store, at one cut."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Any

import duckdb
import pyarrow as pa

from fabriclog.projections.folds.folds import FOLDS, Refolder
from fabriclog.projections.intake.intake import all_events
from fabriclog.projections.intake.voids import set_voids
from fabriclog.projections.query.sql_guard import require_reading_only
from fabriclog.projections.query.statements import Statement, names_used
from fabriclog.projections.query.views import (
    STORE_VIEWS,
    fold_behind,
    names_in,
    public_views,
    store_query,
    view_comments,
)
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Database, Parameters
from fabriclog.projections.store.home import Generation
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.errors import InvalidInput, StoreError
from fabriclog.schemas.model import TOPICS

_LISTS_THE_CATALOG = re.compile(r"\b(show|information_schema|duckdb_\w+|pg_\w+|sqlite_\w+)", re.I)

# Many views are built on these, which are small beside the work of making them.
_KEPT_AS_TABLES = (
    *("store.frontier", "store.alias_spans", "store.resource_spans", "store.placements"),
    *("store.fault_raises", "store.holdings", "store.wrong_cluster_times"),
)


class Snapshot:
    """An SQL session in which the public views show one cut.

    Views are made, and folds are run, only once a query names them.

    A cut by clock is a filter on the stored spans. Any other cut refolds the keys of the events
    that it leaves out, into scratch files. With `refold`, the stored spans are not used at all.
    """

    def __init__(self, generation: Generation, cut: Cut, *, refold: bool = False) -> None:
        self.generation = generation
        self.cut = self._bounded_cut = cut
        self._db = Database()
        self._db.run("CREATE SCHEMA store")
        cut.register(self._db)
        self._made: set[str] = set()
        self._is_described = False
        self._refolder: Refolder | None = None
        self._is_stored = cut.vector is None and cut.voided is None and not refold
        self._from_scratch = refold
        scratch = None if self._is_stored else self._db.scratch_folder()
        self._store = Store(generation.folder, generation.manifest, scratch)
        self._voids_differ = cut.voided is not None and set_voids(self._db, self._store, cut.voided)

    def rows(self, query: str, parameters: Parameters = None) -> list[tuple[Any, ...]]:
        with self._answering(query):
            return self._db.rows(query, parameters)

    def value(self, query: str, parameters: Parameters = None) -> Any:
        return self.rows(query, parameters)[0][0]

    def arrow(self, query: str, parameters: Parameters = None, **tables: pa.Table) -> pa.Table:
        with self._answering(query), self._lending(tables):
            return self._db.arrow(query, parameters)

    def keep(self, name: str, query: str, parameters: Parameters = None, **tables: pa.Table) -> int:
        """Hold a query's rows as a temporary table for later queries, and count them."""
        with self._answering(query), self._lending(tables):
            return self._db.keep(name, query, parameters)

    def batches(
        self, query: str, parameters: Parameters = None, **tables: pa.Table
    ) -> Iterator[pa.RecordBatch]:
        """The result in pieces, at least one. Another query on this snapshot ends it."""
        with self._answering(query), self._lending(tables):
            reader = self._db.connection.sql(query, params=parameters).to_arrow_reader(16384)
            is_empty = True
            try:
                for batch in reader:
                    is_empty = False
                    yield batch
            except OSError as error:
                # Arrow wraps what DuckDB raises in the middle of a result.
                raise duckdb.Error(str(error)) from None
            if is_empty:
                yield pa.RecordBatch.from_pylist([], reader.schema)

    def names_used(self, query: str) -> set[str]:
        """What a query reads or calls, by DuckDB's parser. It is not run."""
        return names_used(self._db, query)

    def check_query(self, query: str) -> None:
        """Refuse anything but one statement that only reads."""
        with self._answering(""):
            require_reading_only(self._db.connection, query)
            self._db.run("SET TimeZone = 'UTC'")

    def close(self) -> None:
        self._store.close()
        self._db.close()

    @contextmanager
    def _lending(self, tables: dict[str, pa.Table]) -> Iterator[None]:
        for name, table in tables.items():
            self._db.register(name, table)
        try:
            yield
        finally:
            for name in tables:
                self._db.connection.unregister(name)

    @contextmanager
    def _answering(self, query: str) -> Iterator[None]:
        try:
            if _LISTS_THE_CATALOG.search(query):
                self._make_catalog()
            self._make(sorted(names_in(query)))
            yield
        except duckdb.Error as error:
            if str(self.generation.folder) in str(error) or "TProtocolException" in str(error):
                raise StoreError(
                    f"the projections are damaged ({error}): run `fabriclog project --rebuild`"
                ) from error
            message = str(error)
            if isinstance(error, duckdb.CatalogException) and "Table with name" in message:
                views = sorted(name for name in public_views() if not name.endswith("_at"))
                shown = ", ".join(name for name in views if "." not in name)
                message = f"{message.splitlines()[0]} The views are {shown}."
            raise InvalidInput(message) from error

    def _make_catalog(self) -> None:
        if not self._is_described:
            self._make(public_views())
            for statement in view_comments():
                self._db.run(statement)
            self._is_described = True

    def _make(self, names: Iterable[str]) -> None:
        """Create these views, after whatever they are built on."""
        for name in names:
            if name in self._made:
                continue
            if name in STORE_VIEWS:
                fold = fold_behind(name)
                if not self._is_stored and (fold or name == "store.shadowed"):
                    self._refolder = self._refolder or self._start_refolding()
                    if fold:
                        self._refolder.refold(fold)
                query = store_query(name, self._store, self._bounded_cut)
                statement = Statement("", f"CREATE VIEW {name} ", f" {query}")
            else:
                statement = public_views()[name]
                # The parser is asked only if a word of the text could be a view still to make.
                if unmade := (names_in(statement.query) & _defined_before(name)) - self._made:
                    self._make(sorted(self.names_used(statement.query) & unmade))
            is_kept = name in _KEPT_AS_TABLES
            self._db.run(f"CREATE TABLE {name} AS {statement.body}" if is_kept else statement.sql)
            self._made.add(name)

    def _start_refolding(self) -> Refolder:
        """Find the events whose effect at this cut differs from the stored spans'."""
        db, store, cut = self._db, self._store, self.cut
        stamps = all_events(store, "source, epoch, seq, clock")
        scans = {topic: store.scan(events_table(topic)) for topic in TOPICS}
        scans = {topic: scan for topic, scan in scans.items() if store.count(events_table(topic))}
        changed: dict[str, list[str]] = {topic: [] for topic in scans}
        if cut.vector is not None and not self._from_scratch:
            [(count, top)] = db.rows(f"SELECT count(*), max(clock) FROM {cut.inside(stamps)}")
            # What lies above the cut's highest clock is filtered out, and needs no refolding.
            cut = self._bounded_cut = replace(cut, clock=top or 0)
            left_out = db.value(f"SELECT count(*) FROM {cut.up_to_clock(stamps)}") - count
            self._from_scratch = left_out > count
            if left_out:
                changed = {topic: [cut.outside(scan)] for topic, scan in scans.items()}
        if self._from_scratch:
            for name in ("shadowed", "overcommit"):
                store.clear(name)
            for topic in FOLDS:
                for rows in ("open", "closed", "unmatched"):
                    store.clear(f"{topic}_{rows}")
            changed = {topic: [cut.inside(scan)] for topic, scan in scans.items()}
        elif self._voids_differ:
            for topic, scan in scans.items():
                changed[topic].append(f"(FROM {scan} SEMI JOIN void_changes USING (source, epoch))")
        return Refolder(db, store, cut, changed, new_from=0 if self._from_scratch else None)


def _defined_before(view: str) -> set[str]:
    """What a view can be built on. A `WITH` clause of its own may be named like a later one."""
    return {*STORE_VIEWS, *takewhile(lambda name: name != view, public_views())}
