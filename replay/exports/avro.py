"""Avro container files, from which `import` gives another home the same events and state."""

import json
import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.query.digest import state_digest
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.tables import events_table
from fabriclog.replay.context import Context
from fabriclog.replay.window import Window
from fabriclog.schemas.codec import BLOCK_BYTES_MAX
from fabriclog.schemas.fast_avro import encode_bodies, varint
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import schema_text
from fabriclog.schemas.tables import arrow_schema

_BEARING = """
SELECT source, epoch FROM events WHERE clock > $start OR type = 'source.voided'
UNION SELECT from_source, from_epoch FROM (
    SELECT COLUMNS('^(from_source|from_epoch|to_clock)$') FROM store.topology_spans
    UNION ALL SELECT COLUMNS('^(from_source|from_epoch|to_clock)$') FROM store.allocations_spans
    UNION ALL SELECT COLUMNS('^(from_source|from_epoch|to_clock)$') FROM store.faults_spans
    UNION ALL SELECT COLUMNS('^(from_source|from_epoch|to_clock)$') FROM store.kv_spans
)
WHERE coalesce(to_clock > $start, true)
"""


def needed_cut(context: Context, window: Window) -> Cut:
    """The epochs that wrote in the window or left something standing, and all that they cite.

    Each goes in from its first event, so the copy has no gaps. If the state would still differ,
    as when an epoch that is left out released something, the whole cut is needed.
    """
    snapshot, whole = context.snapshot, context.position.cut
    if not window.start:
        return whole
    cites = defaultdict(set)
    for row in snapshot.rows(
        "SELECT DISTINCT source, epoch, cause_source, cause_epoch FROM causes"
    ):
        cites[Epoch(*row[:2])].add(Epoch(*row[2:]))
    needed = {Epoch(*row) for row in snapshot.rows(_BEARING, {"start": window.start})}
    while more := {cited for epoch in needed for cited in cites[epoch]} - needed:
        needed |= more
    frontier = snapshot.rows("SELECT source, epoch, last_seq FROM store.frontier")
    if len(vector := {Epoch(*r[:2]): r[2] for r in frontier if r[:2] in needed}) == len(frontier):
        return whole

    def digest(cut: Cut, clock: int) -> str:
        with closing(Snapshot(snapshot.generation, replace(cut, clock=clock))) as then:
            return state_digest(then)

    fewer = replace(whole, vector=vector)
    return fewer if all(digest(fewer, c) == digest(whole, c) for c in window) else whole


def write_avro(snapshot: Snapshot, topics: Sequence[str], path: Path) -> int:
    """Write a cut's events of some topics as an Avro container file."""

    def events_of(topic: str) -> Iterable[pa.RecordBatch]:
        return snapshot.batches(f"SELECT * EXCLUDE (row_id) FROM store.{events_table(topic)}")

    return write_events(events_of, topics, path)


def write_events(
    events_of: Callable[[str], Iterable[pa.RecordBatch]], topics: Sequence[str], path: Path
) -> int:
    """Write stored events as a container file. With several topics, its schema is a union."""
    schemas, events = [json.loads(schema_text(topic)) for topic in topics], 0
    marker = secrets.token_bytes(16)
    with path.open("wb") as file:
        schema = schemas if len(topics) > 1 else schemas[0]
        fastavro.writer(file, schema, [], codec="deflate", sync_marker=marker)
        for branch, topic in enumerate(topics):
            for batch in filter(len, events_of(topic)):
                table = pa.Table.from_batches([batch]).cast(arrow_schema(topic), safe=False)
                prefix = varint(branch) if len(topics) > 1 else b""
                bodies = pc.binary_join_element_wise(
                    prefix, encode_bodies(schema_text(topic), table), b""
                )
                file.writelines(_blocks(bodies, marker))
                events += len(bodies)
    return events


def _blocks(bodies: pa.Array, marker: bytes) -> Iterator[bytes]:
    """Split encoded events into the blocks of a container file.

    Each is well below the size that `import` refuses.
    """
    ends = np.cumsum(pc.binary_length(bodies), dtype=np.int64)
    starts = np.concatenate([[0], ends])
    firsts = np.flatnonzero(np.diff(ends // (BLOCK_BYTES_MAX // 4), prepend=-1)).tolist()
    for first, stop in pairwise([*firsts, len(bodies)]):
        content = memoryview(bodies.buffers()[2])[starts[first] : starts[stop]]
        packed = zlib.compress(content, 1, -zlib.MAX_WBITS)
        yield b"".join((varint(stop - first), varint(len(packed)), packed, marker))
