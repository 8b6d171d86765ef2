"""The canonical form of an event or a row, as SQL. docs/digest.md defines it."""

from fabriclog.schemas.model import (
    QUANTITIES,
    RULES,
    Integer,
    Kind,
    ListOf,
    MapOf,
    RecordOf,
    Rule,
    topic_fields,
)

# Values that mean the same as leaving the field out, as SQL literals.
_EVENT_DEFAULTS = {
    **dict.fromkeys(("tier", "group", "hash_space"), "''"),
    "severity": "'fatal'",
    "inferred": "false",
}
# In a declaration, an empty set replaces the earlier one, and so says something.
_KEPT_WHEN_EMPTY = ("domains", "aliases")

STATE_COLUMNS = {
    "resources": ("resource", "kind", "parent", "domains", "aliases", *QUANTITIES),
    "links": ("resource", "from_resource", "to_resource", "medium", "one_way"),
    "allocations": ("allocation", "job", "tenant", "resource", *QUANTITIES),
    "faults": ("fault", "resource", "kind", "severity", "code", "message"),
    "kv_blocks": ("holder", "tier", "kv_group", "block", "copies", "version", "bytes"),
}
"""The views that make up a state, and their columns that name no clock, time or event."""

_ROW_DEFAULTS = {
    "allocations": dict.fromkeys(QUANTITIES, "0"),
    "faults": {"severity": "'fatal'"},
    "kv_blocks": {"tier": "''", "kv_group": "''"},
}
_ROW_RULES: dict[str, Rule] = RULES | {"block": Kind.BLOCK, "copies": Integer()}

HASH_HALVES = ("(hash >> 64)::UBIGINT", f"(hash & {2**64 - 1}::UHUGEINT)::UBIGINT")
"""The two halves of a column `hash` of 128 bits, which can be summed with no overflow."""


def canonical_row(view: str) -> str:
    """An SQL expression for the canonical form of a row of one of `STATE_COLUMNS`."""
    fields = {column: _ROW_RULES.get(column, Kind.TEXT) for column in STATE_COLUMNS[view]}
    return canonical_object(fields, _ROW_DEFAULTS.get(view, {}))


def canonical_event(topic: str) -> str:
    """An SQL expression for the canonical form of a topic's stored events."""
    fields = {field: RULES[field] for field in topic_fields(topic) if field != "time"}
    return canonical_object(fields, _EVENT_DEFAULTS, kept_when_empty=_KEPT_WHEN_EMPTY)


def canonical_object(
    fields: dict[str, Rule],
    defaults: dict[str, str],
    *,
    kept_when_empty: tuple[str, ...] = (),
    owner: str = "",
) -> str:
    """An SQL expression for these columns as a JSON object, without nulls and defaults."""
    members = []
    for field, rule in sorted(fields.items()):
        column = f'{owner}"{field}"'
        member = f"'\"{field}\":' || {_value(rule, column)}"
        if field in defaults:
            member = f"CASE WHEN {column} <> {defaults[field]} THEN {member} END"
        elif isinstance(rule, MapOf):
            member = f"CASE WHEN cardinality({column}) > 0 THEN {member} END"
        elif isinstance(rule, ListOf):
            least = 0 if field in kept_when_empty else 1
            member = f"CASE WHEN len({column}) >= {least} THEN {member} END"
        members.append(member)
    return f"'{{' || concat_ws(',', {', '.join(members)}) || '}}'"


def _string(text: str) -> str:
    return f"""'"' || replace(replace({text}, '\\', '\\\\'), '"', '\\"') || '"'"""


def _joined(items: str, render: str) -> str:
    return f"coalesce(array_to_string(list_transform({items}, lambda item: {render}), ','), '')"


def _value(rule: Rule, value: str) -> str:
    match rule:
        case Integer() | Kind.FLAG:
            return f"{value}::VARCHAR"
        case Kind.BLOCK:
            return f"""'"' || {value} || '"'"""
        case Kind.NUMBER:
            # Libraries print doubles differently, but agree on their bits.
            return f"""'"' || lower(hex({value}::BIT::BLOB)) || '"'"""
        case ListOf(item=RecordOf() as record):
            zeros = {} if record.required else _zeros(record)
            render = canonical_object(record.fields, zeros, owner="item.")
            texts = f"list_sort(list_transform({value}, lambda item: {render}))"
            return f"'[' || {_joined(texts, 'item')} || ']'"
        case ListOf():
            items = f"list_sort(list_distinct({value}))" if rule.is_set else value
            return f"'[' || {_joined(items, _value(rule.item, 'item'))} || ']'"
        case MapOf():
            render = f"{_string('item.key')} || ':' || {_value(rule.value, 'item.value')}"
            return f"'{{' || {_joined(f'list_sort(map_entries({value}))', render)} || '}}'"
    return _string(value)


def _zeros(record: RecordOf) -> dict[str, str]:
    return {field: "0" for field, rule in record.fields.items() if isinstance(rule, Integer)}
