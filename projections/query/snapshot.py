"""SQL over one generation of the store, at one cut."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from copy import copy
from typing import Any, Self, TypeVar

import duckdb
import pyarrow as pa

from fabriclog.projections.query.sql_guard import require_reading_only
from fabriclog.projections.query.view_maker import ViewMaker
from fabriclog.projections.query.views import names_in, names_read_by, public_views
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Parameters
from fabriclog.projections.store.home import Generation
from fabriclog.schemas.errors import InvalidInput, StoreError

Result = TypeVar("Result")

_LISTS_THE_CATALOG = re.compile(r"\b(show|information_schema|duckdb_\w+|pg_\w+|sqlite_\w+)", re.I)
# One more than the cores, as a worker may wait for a table that another makes.
_WORKERS = min((os.cpu_count() or 1) + 1, 4)


class Snapshot:
    """An SQL session in which the public views show one cut. It is for one thread at a time.

    Views are made, and folds are run, only once a query names them. With `refold`, the stored spans
    are not used at all.

    Most queries of a question are small, and keep one core busy. So those that it is sure to ask
    can be begun ahead, each in a session of its own.
    """

    def __init__(self, generation: Generation, cut: Cut, *, refold: bool = False) -> None:
        self.generation, self.cut = generation, cut
        self._views = ViewMaker(generation, cut, refold=refold)
        self._db = self._views.session()
        self._workers = ThreadPoolExecutor(_WORKERS, "fabriclog-sql")
        self._begun: list[Future[Any]] = []
        self._sessions: set[Snapshot] = set()
        self._ahead: dict[tuple[str, str], Future[pa.Table]] = {}

    def rows(self, query: str, parameters: Parameters = None) -> list[tuple[Any, ...]]:
        return self._answer(query, lambda: self._db.rows(query, parameters))

    def value(self, query: str, parameters: Parameters = None) -> Any:
        return self.rows(query, parameters)[0][0]

    def arrow(self, query: str, parameters: Parameters = None, **tables: pa.Table) -> pa.Table:
        begun = None if tables else self._ahead.get((query, repr(parameters)))
        # One that still waits for a worker is run here.
        if begun and not begun.cancel():
            return begun.result()
        table = self._answer(query, lambda: self._db.arrow(query, parameters), **tables)
        if begun:
            done: Future[pa.Table] = Future()
            self._ahead[query, repr(parameters)] = done
            done.set_result(table)
        return table

    def keep(self, name: str, query: str, parameters: Parameters = None, **tables: pa.Table) -> int:
        """Hold a query's rows as a temporary table for later queries, and count them."""
        return self._answer(query, lambda: self._db.keep(name, query, parameters), **tables)

    def copy_to(self, table: str, query: str, **tables: pa.Table) -> None:
        """Make a table of a query's rows, in a database that is attached."""
        self._answer(query, lambda: self._db.run(f"CREATE TABLE {table} AS {query}"), **tables)

    def batches(
        self, query: str, parameters: Parameters = None, **tables: pa.Table
    ) -> Iterator[pa.RecordBatch]:
        """The result in pieces, at least one. Another query on this snapshot ends it."""
        with self._explaining_errors():
            self._prepare(query, names_in(query))
        with self._explaining_errors(), self._lending(tables):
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

    def kv_totals(self) -> pa.Table:
        """For each holder and tier, its live `blocks`, their `bytes`, and the digest's sums."""
        with self._explaining_errors():
            return self._views.kv_totals(self._db)

    def ask_ahead(self, query: str, parameters: Parameters = None) -> None:
        """Begin a query on the views. `arrow` gives its result from then on, or raises its error."""
        if (key := (query, repr(parameters))) not in self._ahead:
            # A worker must not wait for itself.
            self._ahead[key] = self.aside(
                lambda own: own._answer(query, lambda: own._db.arrow(query, parameters))
            )

    def remembered(self, name: str, query: str) -> pa.Table:
        """The small result of a slow query on the views, kept on disk for later questions."""
        return self._views.remembered(name, query, lambda: self.arrow(query))

    def aside(self, work: Callable[[Self], Result]) -> Future[Result]:
        """Begin some work on another thread, and pass it a session of its own."""

        def run() -> Result:
            with self.session() as own:
                return work(own)

        self._begun.append(future := self._workers.submit(run))
        return future

    @contextmanager
    def session(self) -> Iterator[Self]:
        """The same views, with other temporary tables."""
        own = copy(self)
        with closing(self._views.session()) as own._db:
            self._sessions.add(own)
            try:
                yield own
            finally:
                self._sessions.discard(own)

    def supply_model(self, sets: pa.Table) -> None:
        """Give the views the model's rows at this cut. See `model_sets`."""
        self._views.supply_model(self._db, sets)

    def check_query(self, query: str) -> None:
        """Refuse anything but one statement that only reads."""
        with self._explaining_errors():
            require_reading_only(self._db.connection, query)
            self._db.run("SET TimeZone = 'UTC'")

    def close(self) -> None:
        self._workers.shutdown(wait=False, cancel_futures=True)
        # Work may be between two queries, and so miss an interrupt.
        while running := [future for future in self._begun if not future.done()]:
            self._views.interrupt()
            for session in list(self._sessions):
                with suppress(duckdb.ConnectionException):
                    session._db.connection.interrupt()
            wait(running, 0.01)
        self._db.close()
        self._views.close()

    def _answer(self, query: str, run: Callable[[], Result], /, **tables: pa.Table) -> Result:
        with self._explaining_errors():
            self._prepare(query, names_read_by(query))
            try:
                with self._lending(tables):
                    return run()
            except duckdb.CatalogException:
                # It may name a view in a less usual way, as after a comma.
                if not (others := names_in(query) - names_read_by(query)):
                    raise
            self._prepare(query, others)
            with self._lending(tables):
                return run()

    def _prepare(self, query: str, views: set[str]) -> None:
        if _LISTS_THE_CATALOG.search(query):
            self._views.describe_all(self._db)
        self._views.make(self._db, sorted(views))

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
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            if str(self.generation.folder) in str(error) or "TProtocolException" in str(error):
                raise StoreError(
                    f"the projections are damaged ({error}): run `fabriclog project --rebuild`"
                ) from error
            message = str(error)
            if isinstance(error, duckdb.CatalogException) and "Table with name" in message:
                views = sorted(name for name, each in public_views().items() if not each.is_macro)
                shown = ", ".join(name for name in views if "." not in name)
                message = f"{message.splitlines()[0]} The views are {shown}."
            raise InvalidInput(message) from error
