"""Splits a file of `CREATE` statements.

DuckDB's lexer says where a statement ends, so comments and strings may hold anything.
"""

import re
from typing import NamedTuple

import duckdb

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
