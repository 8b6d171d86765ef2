"""Where the heavy parts of an increment run. The caller alone changes the manifest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from fabriclog.projections.database import Database
from fabriclog.projections.fold_shard import Refolded, Shard, refold_shard


class Engine:
    """This one uses a thread of the calling process."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "fabriclog-fold")

    def fold(self, shards: Sequence[Shard]) -> Iterator[Refolded]:
        """Starts at once. The shards name nothing but files."""
        return self._thread.map(refold_alone, shards)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def refold_alone(shard: Shard) -> Refolded:
    with closing(Database(keep_order=False)) as db, db.joining_as_written():
        return refold_shard(db, shard)
