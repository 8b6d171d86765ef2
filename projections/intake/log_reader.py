"""Reads a log and decodes it on other threads, into chunks that are large enough for the store."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count

import pyarrow as pa

from fabriclog.log.cursor import Cursor
from fabriclog.log.protocol import Log, Offsets, Records
from fabriclog.projections.intake.intake import as_stored
from fabriclog.projections.store.manifest import Part
from fabriclog.projections.store.parts import coded

_CHUNK_BYTES = 24 << 20
_CHUNKS_AHEAD = 3
_REJECT_BYTES_KEPT = 4096


@dataclass
class Chunk:
    """A stretch of the log, decoded: its events, its rejected records and where it ends."""

    events: dict[str, list[pa.Table]] = field(default_factory=dict)
    # Events that are already in files of the store's folder, by topic, in the order of their ids.
    written: list[tuple[str, Part]] = field(default_factory=list)
    rejects: list[dict[str, object]] = field(default_factory=list)
    reached: Cursor = field(default_factory=Cursor)
    size: int = 0

    def add(self, log: Log, records: Records) -> None:
        table, rejects = log.codec.decode(records.topic, records.values)
        self.events.setdefault(records.topic, []).append(as_stored(records.topic, table))
        self.rejects += [
            {
                "partition": records.partition,
                "offset": int(records.offsets[index]),
                "reason": reason,
                "record": (records.values[index].as_py() or b"")[:_REJECT_BYTES_KEPT],
            }
            for index, reason in sorted(rejects.items())
        ]

    def extend(self, later: "Chunk") -> None:
        """Add a later chunk, whose events are all in files already."""
        self.written += later.written
        self.rejects += later.rejects
        self.reached.advance(later.reached)
        self.size += later.size

    def tables(self) -> dict[str, pa.Table]:
        return {topic: pa.concat_tables(tables) for topic, tables in self.events.items()}


def read_chunks(log: Log, start: Offsets, end: Offsets) -> Iterator[Chunk]:
    """The log between two positions, in order. The next chunks are decoded meanwhile."""
    stream = log.read(start, end)
    turn = threading.Condition()
    taken = 0

    def next_chunk(number: int) -> Chunk:
        """Threads read in turn, and decode at once."""
        nonlocal taken
        chunk, batches = Chunk(), deque[Records]()
        with turn:
            turn.wait_for(lambda: taken == number)
            try:
                while chunk.size < _CHUNK_BYTES and (records := next(stream, None)):
                    batches.append(records)
                    chunk.reached.pass_over(records)
                    chunk.size += records.values.nbytes
            finally:
                taken += 1
                turn.notify_all()
        while batches:
            chunk.add(log, batches.popleft())
        chunk.events = {topic: [coded(table)] for topic, table in chunk.tables().items()}
        return chunk

    threads = ThreadPoolExecutor(2, "fabriclog-decode")
    pending: deque[Future[Chunk]] = deque()
    try:
        for number in count():
            pending.append(threads.submit(next_chunk, number))
            if number >= _CHUNKS_AHEAD:
                if not (chunk := pending.popleft().result()).reached.offsets:
                    return
                yield chunk
    finally:
        threads.shutdown(cancel_futures=True)
        if isinstance(stream, Generator):
            stream.close()
