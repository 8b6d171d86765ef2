"""Keeps the rows of a view in a table, in a file that every DuckDB from 1.0 on reads.

DuckDB 1.0 cannot read a list column that a later version wrote, if all the lists of a row group are
empty or null. So a list is kept behind two null items, a null list as one, and a map as its entries.
"""

from collections.abc import Callable, Iterable
from typing import Any

SLOW_VIEWS = (
    *("store.wrong_cluster_times", "store.wrong_kv_times", "store.kv_period"),
    *("store.alias_spans", "store.resource_spans", "store.placements"),
)
"""Small views that take long to plan, and that the macros over time name many times."""

Described = Iterable[tuple[Any, ...]]
"""What DESCRIBE gives: for each column its name and its type first."""


def keep_rows(ask: Callable[[str], Described], view: str, query: str, *, file: str) -> str:
    """Put a query's rows in a table of an attached file.

    Gives the statement that, run in that file, makes `view` show them.
    """
    columns = ask(f"DESCRIBE {query}")
    ask(f"CREATE TABLE {file}.{_table_of(view)} AS {_rows_to_keep(query, columns)}")
    return _view_of_table(view, columns)


def _table_of(view: str) -> str:
    return f"{view}_rows"


def _rows_to_keep(query: str, columns: Described) -> str:
    """A query's rows, as the table has them."""

    def kept(column: str, kind: str) -> str:
        items = f"map_entries({column})" if kind.startswith("MAP(") else column
        padded = (
            f"CASE WHEN {column} IS NULL THEN [NULL] ELSE list_concat([NULL, NULL], {items}) END"
        )
        return padded if _has_items(kind) else column

    values = (f"{kept(name, kind)} AS {name}" for name, kind in _quoted(columns))
    return f"SELECT {', '.join(values)} FROM ({query})"


def _view_of_table(view: str, columns: Described) -> str:
    """The statement that makes a view give the rows of its table."""

    def given(column: str, kind: str) -> str:
        items = f"map_from_entries({column}[3:])" if kind.startswith("MAP(") else f"{column}[3:]"
        return f"CASE WHEN len({column}) > 1 THEN {items} END" if _has_items(kind) else column

    values = (f"{given(name, kind)} AS {name}" for name, kind in _quoted(columns))
    return f"CREATE OR REPLACE VIEW {view} AS SELECT {', '.join(values)} FROM {_table_of(view)}"


def _has_items(kind: str) -> bool:
    return kind.startswith("MAP(") or kind.endswith("[]")


def _quoted(columns: Described) -> list[tuple[str, str]]:
    return [(f'"{name}"', kind) for name, kind, *_ in columns]
