"""Where the heavy parts of an increment run. The caller alone changes the manifest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from fabriclog.log.protocol import Log, Offsets
from fabriclog.projections.folds.shard import FoldShard, Refolded, refold_shard
from fabriclog.projections.intake.log_reader import Chunk, read_chunks
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.store import Store


class Engine:
    """Reads the log and runs the large folds, on threads of the calling process."""

    # The folds that it takes. The caller does the others meanwhile.
    topics: tuple[str, ...] = ("kv",)

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "fabriclog-fold")

    def width(self) -> int:
        """How many shards it can fold at once."""
        return 1

    def read(self, log: Log, start: Offsets, end: Offsets, store: Store) -> Iterator[Chunk]:
        """The log in chunks. The store must take each before the next is asked for."""
        return read_chunks(log, start, end)

    def fold(self, shards: Sequence[FoldShard]) -> Iterator[Refolded]:
        """Start folding these shards at once. They name nothing but files."""
        return self._thread.map(refold_alone, shards)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def refold_alone(shard: FoldShard) -> Refolded:
    """Fold a shard in a database of its own."""
    with closing(Database(keep_order=False)) as db, db.joining_as_written():
        return refold_shard(db, shard)
