"""Finds what a typed name means: a job, an allocation, a fault, an event or a resource."""

import difflib
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cluster.names import find_resource
from fabriclog.replay.context import Context
from fabriclog.schemas.errors import InvalidInput

Kind = Literal["resource", "fault", "job", "job name", "allocation", "event", "request", "block"]

_NAMED: dict[Kind, str] = {
    "job": "SELECT job AS name FROM store.allocations_spans"
    " UNION ALL SELECT job FROM store.jobs_events",
    "job name": "SELECT attrs['name'] AS name FROM store.allocations_spans WHERE held",
    "allocation": "SELECT allocation AS name FROM store.allocations_events",
    "fault": "SELECT fault AS name FROM store.faults_spans",
    "resource": "SELECT resource AS name FROM store.topology_spans"
    " UNION ALL SELECT resource FROM store.faults_spans"
    " UNION ALL SELECT unnest(aliases) FROM store.topology_spans",
}
# In rising order of cost: a name that only KV events have is looked for last.
_MENTIONS = (
    "SELECT resource AS name FROM store.metrics_events"
    " UNION ALL SELECT resource FROM store.control_events",
    "SELECT unnest([holder, reader, to_holder]) AS name FROM store.kv_events",
    # Its writes may have been pruned.
    "SELECT holder AS name FROM store.kv_live",
)
_WITH_BLOCK = "SELECT true FROM store.kv_events WHERE list_contains(blocks, ?::UBIGINT) LIMIT 1"
_FOR_WHY: tuple[Kind, ...] = ("job", "job name", "allocation")
_SUGGESTIONS, _CANDIDATES = 3, 200


class Subject(NamedTuple):
    """What a question is about. A resource is under its own name, and not an alias."""

    kind: Kind
    name: str


def identify(context: Context, text: str, kinds: Sequence[Kind]) -> Subject:
    """The first of `kinds` of which the cut has one by this name."""
    snapshot = context.snapshot
    for kind in kinds:
        if kind in _NAMED and _has(snapshot, _NAMED[kind], text):
            name = context.cluster.topology().resolve(text) if kind == "resource" else text
            return Subject(kind, name)
    if "#" in text and "event" in kinds:
        return Subject("event", context.find(text.strip()).id)
    if resource := find_resource(snapshot, text):
        return Subject("resource", resource)
    for kind in _FOR_WHY:
        if _has(snapshot, _NAMED[kind], text):
            raise InvalidInput(f"{text!r} is a name of kind {kind}: ask `why` about it")
    if any(_has(snapshot, query, text) for query in _MENTIONS):
        return Subject("resource", text)
    if "request" in kinds and _has(snapshot, "SELECT request AS name FROM store.kv_events", text):
        return Subject("request", text)
    block = block_named(text) if "block" in kinds else None
    if block is not None and snapshot.rows(_WITH_BLOCK, [block]):
        return Subject("block", str(block))
    raise InvalidInput(_unknown(context, text, kinds))


def block_named(text: str) -> int | None:
    """The unsigned hash that a text spells, as in 42, -7, 0x2a or block:42. None if it spells none."""
    if not (found := re.fullmatch(r"(?:block:)?(-?[0-9]{1,20}|0x[0-9a-f]{1,16})", text, re.I)):
        return None
    number = int(found[1], 16 if "x" in found[1].lower() else 10)
    return number % 2**64 if -(2**63) <= number < 2**64 else None


def _has(snapshot: Snapshot, names: str, text: str) -> bool:
    return bool(snapshot.rows(f"FROM ({names}) WHERE name = ? LIMIT 1", [text]))


def _unknown(context: Context, text: str, kinds: Sequence[Kind]) -> str:
    names = " UNION ALL ".join(f"FROM ({_NAMED[kind]})" for kind in kinds if kind in _NAMED)
    *others, last = (kind for kind in kinds if kind != "job name")
    message = f"no {', '.join(others)} or {last} is named {text!r}"
    if context.head is not context.snapshot and _has(context.head, names, text):
        return f"{message} at {context.position}; the log has it later"
    rows = context.snapshot.rows(
        f"SELECT name FROM (SELECT DISTINCT name FROM ({names}) WHERE name IS NOT NULL)"
        " ORDER BY contains(lower(name), $text) DESC,"
        " jaro_winkler_similarity(lower(name), $text) DESC, name LIMIT $limit",
        {"text": text.lower()[:200], "limit": _CANDIDATES},
    )
    known = [name for (name,) in rows]
    close = [name for name in known if text and text.lower() in name.lower()]
    close += difflib.get_close_matches(text[:200], known, _SUGGESTIONS)
    suggestions = list(dict.fromkeys(close))[:_SUGGESTIONS]
    return f"{message}. Did you mean {', '.join(suggestions)}?" if suggestions else message
