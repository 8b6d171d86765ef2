"""The store's tables and their columns. Every table also has a `row_id`, unique in the store."""

from dataclasses import dataclass

import pyarrow as pa

from fabriclog.schemas.model import QUANTITIES, RULES, TOPICS
from fabriclog.schemas.tables import arrow_schema, arrow_type

_TEXT, _INT, _FLAG = pa.string(), pa.int64(), pa.bool_()
Columns = dict[str, pa.DataType]


@dataclass(frozen=True)
class TableSpec:
    """The declared columns of one table of the store."""

    schema: pa.Schema
    # Each file records this column's highest value, so that work from a clock on skips the rest.
    clock_column: str | None = None


INDEXED_TABLE = "kv_open"
"""The table whose large parts have a `block_index`."""


PRUNABLE_TOPICS = ("kv", "metrics")
"""The topics whose old events may be deleted. All others keep their whole history."""

TOO_LATE = ""
"""The `fact` in `shadowed` of a KV event that arrived for a stretch which was already pruned."""


def events_table(topic: str) -> str:
    return f"{topic}_events"


def events_view(topic: str) -> str:
    """The public view of a topic's events, such as `fault_events`."""
    return f"{topic.removesuffix('s')}_events"


def _table(columns: Columns, clock_column: str | None = None) -> TableSpec:
    return TableSpec(pa.schema({"row_id": _INT, **columns}), clock_column)


def _as_given(*fields: str) -> Columns:
    return {field: arrow_type(RULES[field]) for field in fields}


def _stamp(prefix: str = "") -> Columns:
    return {prefix + "source": _TEXT, **{prefix + name: _INT for name in ("epoch", "seq", "clock")}}


def _event_columns(topic: str) -> Columns:
    columns = {field.name: field.type for field in arrow_schema(topic)}
    if topic == "kv":
        columns |= {"blocks": pa.list_(pa.uint64()), "parent_block": pa.uint64()}
    return columns


def _fold_tables(name: str, key: Columns, state: Columns, ending: Columns) -> dict[str, TableSpec]:
    start = {**_stamp("from_"), "from_time": pa.timestamp("us")}
    end = {**_stamp("to_"), "to_time": pa.timestamp("us"), **ending}
    return {
        f"{name}_open": _table(key | state | start),
        f"{name}_closed": _table(key | state | start | end, "to_clock"),
        f"{name}_unmatched": _table(key | start, "from_clock"),
    }


TABLES: dict[str, TableSpec] = {
    **{events_table(topic): _table(_event_columns(topic), "clock") for topic in TOPICS},
    # Records that are not events.
    "rejects": _table({"partition": _TEXT, "offset": _INT, "reason": _TEXT, "record": pa.binary()}),
    # Every version of an id that came with more than one.
    "conflicts": _table(_stamp() | {"canonical": _TEXT}),
    # The longest stretches of consecutive seqs that are present.
    "runs": _table(
        {"source": _TEXT, "epoch": _INT, "inferred": _FLAG}
        | dict.fromkeys(("from_seq", "to_seq", "from_clock", "to_clock"), _INT)
    ),
    # Causes that name an event which has not arrived.
    "dangling": _table(_stamp() | {"cause_source": _TEXT, "cause_epoch": _INT, "cause_seq": _INT}),
    # Events whose clock is not above that of a cause, or of the seq just before.
    "violations": _table(_stamp() | _stamp("earlier_")),
    "voided": _table({"source": _TEXT, "epoch": _INT}),
    # Events that have no effect because an earlier one has their fact. With a null fact, large
    # grants and requests that lack a part, and with `TOO_LATE`, events below the horizon.
    "shadowed": _table({"event_row": _INT, "fact": _TEXT}),
    **_fold_tables(
        "topology",
        {"resource": _TEXT},
        _as_given("kind", "parent", "domains", "aliases", *QUANTITIES, "medium", "one_way", "attrs")
        | {"from_resource": _TEXT, "to_resource": _TEXT},
        {},
    ),
    **_fold_tables(
        "allocations",
        {"allocation": _TEXT},
        {"held": _FLAG} | _as_given("job", "tenant", "claims", "term", "attrs"),
        {"to_reason": _TEXT},
    ),
    **_fold_tables(
        "faults",
        {"fault": _TEXT},
        _as_given("resource", "kind", "severity", "code", "message", "since", "attrs"),
        {},
    ),
    **_fold_tables(
        "kv",
        {"holder": _TEXT, "block": pa.uint64()},
        {"tier": _TEXT, "kv_group": _TEXT, "copies": _INT}
        | _as_given("version", "bytes", "hash_space", "model"),
        {},
    ),
    # What is known of the pruned events of one topic in one run. Every seq from the first to the
    # last was present. `causes` has the last event that they cite of each epoch. Of those that change
    # state, the `folded` ones had their effect, and the `unfolded` ones were void or too late. The
    # hash is their share of `events_hash`. `from_prev` is the `prev` of the first, which tells
    # whether a gap before it is of this topic.
    "pruned": _table(
        {"topic": _TEXT, "source": _TEXT, "epoch": _INT, "inferred": _FLAG}
        | dict.fromkeys(("from_seq", "to_seq", "from_clock", "to_clock"), _INT)
        | dict.fromkeys(("first_clock", "last_clock"), _INT)
        | dict.fromkeys(("first_time", "last_time"), pa.timestamp("us"))
        | dict.fromkeys(("events", "folded", "unfolded"), _INT)
        | {"causes": pa.list_(_TEXT)}
        | dict.fromkeys(("hash_high", "hash_low"), pa.uint64())
        | {"from_prev": _INT}
    ),
    # The pruned events that still keep another from having effect: one with their fact, or another
    # version of their id.
    "pruned_winners": _table(_stamp() | {"fact": _TEXT}),
    # What `findings --save` last found. No fold makes it, so a rebuild empties it.
    "saved_findings": _table(
        dict.fromkeys(("kind", "subject", "message", "evidence", "position"), _TEXT)
        | {"events": pa.list_(_TEXT), "clock": _INT}
    ),
    # The sets of `model_sets.py`, as they were last saved. A rebuild empties it too.
    "saved_model": _table(
        dict.fromkeys(("name", "content", "mark", "position"), _TEXT) | {"clock": _INT}
    ),
    # The event at which each episode began.
    "overcommit": _table(
        _stamp()
        | {"resource": _TEXT, "excess": _TEXT, "claimants": _INT, "claimant_epochs": _INT}
        | {"witnesses": pa.list_(pa.struct({"allocation": _TEXT, **_stamp()}))},
        "clock",
    ),
}
# Only in a base: the KV spans that were open at the horizon.
TABLES["kv_base"] = TABLES["kv_open"]


def select_declared(declared: pa.Schema, written: pa.Schema) -> str:
    """A select list that gives a file the declared columns, with nulls for those that it lacks."""
    if written == declared:
        return "*"
    return ", ".join(f'{_declared(field, written)} AS "{field.name}"' for field in declared)


def _declared(field: pa.Field, written: pa.Schema | pa.StructType, owner: str = "") -> str:
    if field.name not in written.names:
        return f"NULL::{sql_type(field.type)}"
    column, found = f'{owner}"{field.name}"', written.field(field.name).type
    if found == field.type or not pa.types.is_list(found):
        return column
    # A list of records, such as claims. DuckDB 1.0 cannot cast between structs of different sizes.
    members = (
        f'"{inner.name}": {_declared(inner, found.value_type, "item.")}'
        for inner in field.type.value_type
    )
    return f"[{{{', '.join(members)}}} FOR item IN {column}]"


def sql_type(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"MAP({sql_type(kind.key_type)}, {sql_type(kind.item_type)})"
    if pa.types.is_list(kind):
        return f"{sql_type(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        members = (f'"{field.name}" {sql_type(field.type)}' for field in kind)
        return f"STRUCT({', '.join(members)})"
    return _SQL_TYPES[kind]


_SQL_TYPES = {
    _TEXT: "VARCHAR",
    _INT: "BIGINT",
    _FLAG: "BOOLEAN",
    pa.uint64(): "UBIGINT",
    pa.float64(): "DOUBLE",
    pa.binary(): "BLOB",
    pa.timestamp("us"): "TIMESTAMP",
}
