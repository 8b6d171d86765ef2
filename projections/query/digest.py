"""The digest of a state and the hash of a set of events. docs/digest.md defines both."""

import hashlib

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.canonical import canonical_event, canonical_object
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.model import QUANTITIES, RULES, TOPICS, Integer, Kind, Rule

DIGEST_VERSION = 1

STATE_COLUMNS = {
    "resources": ("resource", "kind", "parent", "domains", "aliases", *QUANTITIES),
    "links": ("resource", "from_resource", "to_resource", "medium", "one_way"),
    "allocations": ("allocation", "job", "tenant", "resource", *QUANTITIES),
    "faults": ("fault", "resource", "kind", "severity", "code", "message"),
    "kv_blocks": ("holder", "tier", "kv_group", "block", "copies", "version", "bytes"),
}
"""The views that make up a state, and their columns that name no clock, time or event."""

_DEFAULTS = {
    "allocations": dict.fromkeys(QUANTITIES, "0"),
    "faults": {"severity": "'fatal'"},
    "kv_blocks": {"tier": "''", "kv_group": "''"},
}
_RULES: dict[str, Rule] = RULES | {"block": Kind.BLOCK, "copies": Integer()}


def canonical_row(view: str) -> str:
    fields = {column: _RULES.get(column, Kind.TEXT) for column in STATE_COLUMNS[view]}
    return canonical_object(fields, _DEFAULTS.get(view, {}))


def state_digest(snapshot: Snapshot) -> str:
    """A hash of the state at a cut. Equal states have equal digests."""
    lines = []
    for view in STATE_COLUMNS:
        rows, total = sum_hashes(snapshot, view, canonical_row(view))
        lines.append(f"{view} {rows} {total:032x}\n")
    return f"{DIGEST_VERSION}:{hashlib.sha256(''.join(lines).encode()).hexdigest()[:32]}"


def events_hash(snapshot: Snapshot) -> str:
    """A hash of the events in a cut, whatever their order."""
    total = sum(
        sum_hashes(snapshot, f"store.{events_table(topic)}", canonical_event(topic))[1]
        for topic in TOPICS
    )
    return f"{total % 2**128:032x}"


def sum_hashes(snapshot: Snapshot, view: str, text: str) -> tuple[int, int]:
    """The row count, and a sum of the rows' MD5s. A sum needs no sort, and shards add up."""
    [(rows, high, low)] = snapshot.rows(
        f"SELECT count(*), sum((hash >> 64)::UBIGINT), sum((hash & {2**64 - 1}::UHUGEINT)::UBIGINT)"
        f" FROM (SELECT md5_number({text}) AS hash FROM {view})"
    )
    return rows, (((high or 0) << 64) + (low or 0)) % 2**128
