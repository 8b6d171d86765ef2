"""Where the heavy parts of an increment run. The caller alone changes the manifest."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from fabriclog.log.protocol import Log, Offsets
from fabriclog.projections.folds.kv_shard import KvShard
from fabriclog.projections.folds.shard import FoldShard, Refolded
from fabriclog.projections.intake.log_reader import Chunk, read_chunks
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.store import Store

Shard = FoldShard | KvShard

_RESULTS_AHEAD = 2


class Engine:
    """Reads the log and runs the large folds, on threads of the calling process."""

    # The folds that it takes. The caller does the others meanwhile.
    topics: tuple[str, ...] = ("kv",)
    shares_memory = True

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "fabriclog-fold")

    def width(self) -> int:
        """How many shards it can fold at once."""
        return 1

    def read(self, log: Log, start: Offsets, end: Offsets, store: Store) -> Iterator[Chunk]:
        """The log in chunks. The store must take each before the next is asked for."""
        return read_chunks(log, start, end)

    def fold(self, shards: Sequence[Shard]) -> Iterator[Refolded]:
        """Start folding these shards at once. Unless it shares memory, they name only files."""
        results = (result for shard in shards for result in refold_alone(shard))
        pending = deque(self._thread.submit(next, results, None) for _ in range(_RESULTS_AHEAD))

        def take() -> Refolded | None:
            pending.append(self._thread.submit(next, results, None))
            return pending.popleft().result()

        return iter(take, None)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def refold_alone(shard: Shard) -> Iterator[Refolded]:
    """Fold a shard in a database of its own."""
    with closing(Database(keep_order=False)) as db, db.joining_as_written():
        yield from shard.refold(db)
