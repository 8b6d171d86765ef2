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

_OPENS_A_QUERY = re.compile(r"(\s|\(|--.*\n)*(pivot|select|from|with)\b", re.I)


def require_reading_only(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    kinds = [statement.type for statement in connection.extract_statements(query)]
    for name in _called_names(query):
        if ACTING_FUNCTIONS.fullmatch(name):
            raise InvalidInput(f"only queries are allowed here, and {name}() does more than read")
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


def _called_names(query: str) -> list[str]:
    # DuckDB reads Unicode's other spaces as spaces, and counts places in bytes.
    text = re.sub(r"[^\x00-\x7f]", " ", query)
    places = duckdb.tokenize(text)
    ends = [place for place, _ in places[1:]] + [len(text)]
    tokens = [
        text[place:end].strip()
        for (place, kind), end in zip(places, ends, strict=False)
        if kind != duckdb.token_type.comment
    ]
    return [name.strip("\"'").lower() for name, after in pairwise(tokens) if after.startswith("(")]
