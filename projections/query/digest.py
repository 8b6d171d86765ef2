"""The digest of a state and the hash of a set of events. docs/digest.md defines both."""

import hashlib

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.canonical import (
    HASH_HALVES,
    STATE_COLUMNS,
    canonical_event,
    canonical_row,
)
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.model import TOPICS

DIGEST_VERSION = 1


def state_digest(snapshot: Snapshot) -> str:
    """A hash of the state at a cut. Equal states have equal digests."""
    lines = []
    for view in STATE_COLUMNS:
        if view == "kv_blocks":
            query = "SELECT sum(blocks), sum(high::HUGEINT), sum(low::HUGEINT) FROM totals"
            rows, total = _as_sum(snapshot.arrow(query, totals=snapshot.kv_totals()))
        else:
            rows, total = sum_hashes(snapshot, view, canonical_row(view))
        lines.append(f"{view} {rows} {total:032x}\n")
    return f"{DIGEST_VERSION}:{hashlib.sha256(''.join(lines).encode()).hexdigest()[:32]}"


def events_hash(snapshot: Snapshot) -> str:
    """A hash of the events in a cut, whatever their order."""
    total = sum(
        sum_hashes(snapshot, f"store.{events_table(topic)}", canonical_event(topic))[1]
        for topic in TOPICS
    )
    pruned = "SELECT count(*), sum(hash_high), sum(hash_low) FROM store.pruned"
    total += _as_sum(snapshot.arrow(pruned))[1]
    return f"{total % 2**128:032x}"


def sum_hashes(snapshot: Snapshot, view: str, text: str) -> tuple[int, int]:
    """The row count, and a sum of the rows' MD5s. A sum needs no sort, and shards add up."""
    high, low = HASH_HALVES
    hashes = f"SELECT md5_number({text}) AS hash FROM {view}"
    return _as_sum(snapshot.arrow(f"SELECT count(*), sum({high}), sum({low}) FROM ({hashes})"))


def _as_sum(result: pa.Table) -> tuple[int, int]:
    rows, high, low = (int(column[0].as_py() or 0) for column in result.columns)
    return rows, ((high << 64) + low) % 2**128
