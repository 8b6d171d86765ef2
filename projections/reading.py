"""Reads a log and decodes it on other threads, into chunks that are large enough for the store."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa

from fabriclog.log.protocol import Log, Offsets, Records
from fabriclog.projections.intake import as_stored

_CHUNK_BYTES = 40 << 20
# Enough to keep one core busy while a fold has the other.
_DECODES_AHEAD = 16
_REJECT_BYTES_KEPT = 4096


@dataclass
class Chunk:
    events: dict[str, list[pa.Table]] = field(default_factory=dict)
    rejects: list[dict[str, object]] = field(default_factory=list)
    offsets: Offsets = field(default_factory=dict)
    size: int = 0

    def tables(self) -> dict[str, pa.Table]:
        return {topic: pa.concat_tables(tables) for topic, tables in self.events.items()}


def read_chunks(log: Log, start: Offsets, end: Offsets) -> Iterator[Chunk]:
    chunk = Chunk()
    for records, table, rejects in _decoded(log, start, end):
        chunk.events.setdefault(records.topic, []).append(table)
        chunk.rejects += [
            {
                "partition": records.partition,
                "offset": int(records.offsets[index]),
                "reason": reason,
                "record": (records.values[index].as_py() or b"")[:_REJECT_BYTES_KEPT],
            }
            for index, reason in sorted(rejects.items())
        ]
        chunk.offsets[records.partition] = records.next_offset
        chunk.size += records.values.nbytes
        if chunk.size >= _CHUNK_BYTES:
            yield chunk
            chunk = Chunk()
    if chunk.offsets:
        yield chunk


_Decoded = tuple[Records, pa.Table, dict[int, str]]


def _decoded(log: Log, start: Offsets, end: Offsets) -> Iterator[_Decoded]:
    def decode(records: Records) -> _Decoded:
        table, rejects = log.codec.decode(records.topic, records.values)
        return records, as_stored(records.topic, table), rejects

    pending: deque[Future[_Decoded]] = deque()
    with ThreadPoolExecutor(2, "fabriclog-decode") as decoders:
        for records in log.read(start, end):
            pending.append(decoders.submit(decode, records))
            if len(pending) > _DECODES_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
