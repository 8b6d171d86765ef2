"""Splits a file of `CREATE` statements, and finds the tables that each reads.

DuckDB's lexer says where a statement ends, and its parser what a query names, so comments and
strings may hold anything. Splitting is cheap and is done for a whole file. Parsing costs ten times
as much, so a statement is parsed only when it is about to be used.
"""

import json
import re
from typing import Any, NamedTuple

import duckdb

from fabriclog.projections.store.database import Database, quote

_AS = re.compile(rb"as\b", re.IGNORECASE)


class Statement(NamedTuple):
    """A `CREATE` statement, split at its first `AS`, without its semicolon."""

    comment: str
    """The comment lines directly above it."""
    head: str
    body: str

    @property
    def name(self) -> str:
        return self.head.partition("(")[0].split()[-1]

    @property
    def sql(self) -> str:
        return f"{self.head}AS{self.body}"

    @property
    def is_macro(self) -> bool:
        return self.head.split()[1] == "MACRO"

    @property
    def query(self) -> str:
        """The body as a query of its own, which a macro's is not."""
        if not self.is_macro:
            return self.body
        table = self.body.lstrip().removeprefix("TABLE")
        return f"SELECT {table}" if table == self.body.lstrip() else table


def split_statements(script: str) -> dict[str, Statement]:
    """The statements by the name of what each creates, in their order."""
    text = script.encode()  # The lexer counts in bytes.
    statements, previous_end, start, body = [], 0, None, None
    for place, kind in duckdb.tokenize(script):
        if kind == duckdb.token_type.keyword:
            if start is None:
                start = place
            elif body is None and _AS.match(text, place):
                body = place
        elif text.startswith(b";", place) and start is not None and body is not None:
            comment = text[previous_end:start].rpartition(b"\n\n")[2].lstrip()
            pieces = comment, text[start:body], text[body + 2 : place]
            statements.append(Statement(*(piece.decode() for piece in pieces)))
            previous_end, start, body = place + 1, None, None
    return {each.name: each for each in statements}


def names_used(db: Database, query: str) -> set[str]:
    """The tables, views and functions that a query names. None of them needs to exist."""
    names: set[str] = set()

    def collect(node: dict[str, Any]) -> None:
        if name := node.get("table_name") or node.get("function_name"):
            schema = node.get("schema_name") or node.get("schema")
            names.add(f"{schema}.{name}".removeprefix("main.") if schema else name)
        elif node.get("error"):
            raise duckdb.ParserException(node["error_message"])

    tree = db.value(
        f"SELECT json_serialize_sql({quote(query)}, skip_null := true, skip_empty := true)"
    )
    json.loads(tree, object_hook=collect)
    return names
