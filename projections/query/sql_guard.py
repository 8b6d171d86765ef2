"""Refuses a user's SQL unless it is one statement that only reads."""

import re
from itertools import pairwise

import duckdb

from fabriclog.schemas.errors import InvalidInput

# A SELECT can call these. They write files, change settings, or run SQL that was not checked.
ACTING_FUNCTIONS = re.compile(
    r"(enable|disable|truncate|add|remove|create|destroy|(de)?register|force)_\w+"
    r"|checkpoint|query|\w+_(attach|execute|query)|json_execute_serialized_sql|write_log"
    # These take addresses in memory.
    r"|(python_)?arrow_scan\w*|pandas_scan|python_map_function"
)

# DuckDB reports a SELECT, even where its WITH clause holds another kind of statement.
_WRITING = "copy|insert|update|delete|merge|truncate"
_OTHERS = "alter|attach|call|create|detach|drop|execute|export|import|install|load|pragma|set"
_NESTED_STATEMENT = re.compile(
    rf"(?:[()] ({_WRITING})|\b(?:as|materialized)(?: \()+ ({_OTHERS})) [\w(]"
)
_OPENS_A_QUERY = re.compile(r"(\s|\(|--.*\n)*(pivot|select|from|with)\b", re.I)


def require_reading_only(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    kinds = [statement.type for statement in connection.extract_statements(query)]
    tokens = _tokens(query)
    for name in (name.strip("\"'") for name, after in pairwise(tokens) if after.startswith("(")):
        if ACTING_FUNCTIONS.fullmatch(name):
            raise InvalidInput(f"only queries are allowed here, and {name}() does more than read")
    outline = " ".join("text" if "'" in each or each[0] in '"$' else each for each in tokens)
    if nested := _NESTED_STATEMENT.search(outline):
        word = (nested[1] or nested[2]).upper()
        raise InvalidInput(f"only queries are allowed here, not {word}. If it is a name, quote it")
    # DuckDB reads a PIVOT as the creation of a type, followed by the query.
    if [kind.name for kind in kinds] == ["MULTI"] and _OPENS_A_QUERY.match(query):
        return
    if len(kinds) != 1:
        raise InvalidInput(f"give one query, not {len(kinds)}")
    explained = re.match(r"(?is)\s*explain\s+(?:analy[sz]e\s+)?(.*)", query)
    if kinds[0] == duckdb.StatementType.EXPLAIN and explained:
        require_reading_only(connection, explained[1])
    elif kinds[0] != duckdb.StatementType.SELECT:
        raise InvalidInput(f"only queries are allowed here, not {kinds[0].name} statements")


def _tokens(query: str) -> list[str]:
    """In lower case, without comments, and with each parenthesis on its own."""
    # DuckDB reads Unicode's other spaces as spaces, and counts places in bytes.
    text = re.sub(
        r"[^\x00-\x7f]", "x", re.sub(r"[^\S\x00-\x7f]|[\u200b-\u200f\u2060\ufeff]", " ", query)
    )
    places = duckdb.tokenize(text)
    ends = [place for place, _ in places[1:]] + [len(text)]
    tokens: list[str] = []
    for (place, kind), end in zip(places, ends, strict=False):
        token = text[place:end].strip().lower()
        if kind == duckdb.token_type.operator:
            tokens += token
        elif token and kind != duckdb.token_type.comment:
            tokens.append(token)
    return tokens
