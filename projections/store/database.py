"""An in-memory DuckDB that works on the store's files, and the SQL kept in `sql/`."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

Parameters = Sequence[Any] | dict[str, Any] | None

_DEFAULT_MEMORY_LIMIT = "1GB"


@cache
def sql_file(name: str, package: str) -> str:
    """The text of a query in the `sql/` folder of a package."""
    return (files(package) / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Database:
    """An in-memory DuckDB with a private scratch folder, for one thread at a time."""

    def __init__(self, *, keep_order: bool = True) -> None:
        self._is_session = False
        self._scratch = Path(tempfile.gettempdir()) / f"fabriclog-{uuid.uuid4().hex}"
        # Made now, as DuckDB would make a folder that anyone can read. Most queries need none.
        with suppress(OSError):
            self.scratch_folder()
        self._remove_scratch = weakref.finalize(self, _remove, self._scratch, os.getpid())
        self.connection = duckdb.connect(
            config={
                "memory_limit": os.environ.get("FABRICLOG_MEMORY_LIMIT", _DEFAULT_MEMORY_LIMIT),
                "temp_directory": str(self._scratch / "spill"),
                "preserve_insertion_order": keep_order,
                "autoinstall_known_extensions": False,
                # The operating system caches the files already.
                "enable_external_file_cache": False,
                "python_enable_replacements": False,
                # Where it expects few rows, DuckDB runs an ASOF join in quadratic time, and it
                # often errs. A SET would not reach the sessions.
                "asof_loop_join_threshold": 0,
            }
        )
        self.run("SET parquet_metadata_cache = true; SET enable_progress_bar = false")

    def session(self) -> Self:
        """Another connection to this database, with temporary tables of its own."""
        session = copy(self)
        session.connection, session._is_session = self.connection.cursor(), True
        session.run("SET enable_progress_bar = false")
        return session

    def scratch_folder(self) -> Path:
        """A private folder that is removed on `close`."""
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        return self._scratch

    def run(self, statement: str, parameters: Parameters = None) -> None:
        self.connection.execute(statement, parameters)

    def rows(self, query: str, parameters: Parameters = None) -> list[tuple[Any, ...]]:
        return self.connection.execute(query, parameters).fetchall()

    def value(self, query: str, parameters: Parameters = None) -> Any:
        return self.rows(query, parameters)[0][0]

    def arrow(self, query: str, parameters: Parameters = None) -> pa.Table:
        return self.connection.sql(query, params=parameters).to_arrow_table()

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """A large result in pieces. Another query ends it."""
        yield from self.connection.sql(query).to_arrow_reader(1 << 18)

    @contextmanager
    def joining_as_written(self) -> Iterator[None]:
        """Build hash tables from a join's right side. DuckDB cannot estimate a fold's sizes."""
        self.run("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        try:
            yield
        finally:
            self.run("RESET disabled_optimizers")

    def define(self, name: str, query: str) -> None:
        self.run(f"CREATE OR REPLACE TEMP VIEW {name} AS {query}")

    def keep(self, name: str, query: str, parameters: Parameters = None) -> int:
        """Store a query's rows as a temporary table, and count them."""
        return int(self.value(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}", parameters))

    def register(self, name: str, table: pa.Table) -> None:
        self.connection.register(name, table)

    def close(self) -> None:
        self.connection.close()
        if not self._is_session:
            self._remove_scratch()


def _remove(folder: Path, owner: int) -> None:
    """Remove a scratch folder, unless this is a forked child of its owner."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
