"""Gathers the KV changes of all engines, and hands them to the log as Arrow batches."""

from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.producers.collectors.session import Recording
from fabriclog.producers.collectors.streams import Stream
from fabriclog.producers.importers.kv.frames import WRITTEN, Change


class KvRows:
    """A buffer of KV changes, which `flush` adds to the recording as one table.

    `written` holds the fields that every `kv.written` gets, such as its model.
    """

    def __init__(self, recording: Recording, written: dict[str, str | int]) -> None:
        self.size_bytes = 0
        self._recording = recording
        self.written = written
        self._streams: set[Stream] = set()
        self._changes: list[Change] = []
        self._holders: list[str] = []
        self._times: list[int | None] = []

    def add(
        self, stream: Stream, holder: str, time: int | None, changes: list[Change], size_bytes: int
    ) -> None:
        self._streams.add(stream)
        self._changes += changes
        self._holders += [holder] * len(changes)
        self._times += [time] * len(changes)
        self.size_bytes += size_bytes

    def flush(self) -> None:
        if self._changes:
            self._recording.add_table(self._table(), self._streams)
        self._streams = set()
        self._changes, self._holders, self._times, self.size_bytes = [], [], [], 0

    def _table(self) -> pa.Table:
        changes = self._changes
        types = pa.array([change.type for change in changes], pa.string())
        lists = [change.blocks or () for change in changes]
        offsets = np.fromiter(accumulate(map(len, lists), initial=0), np.int32)
        blocks = np.fromiter(chain.from_iterable(lists), np.int64, int(offsets[-1]))
        is_clear = pa.array(np.diff(offsets) == 0)
        columns = {
            "type": types,
            "time": pa.array(self._times, pa.timestamp("us")),
            "holder": pa.array(self._holders, pa.string()),
            "blocks": pa.ListArray.from_arrays(offsets, blocks, mask=is_clear),
            "parent_block": pa.array([change.parent for change in changes], pa.int64()),
            "tier": pa.array([change.tier for change in changes], pa.string()),
            "group": pa.array([change.group for change in changes], pa.string()),
        }
        for name, value in self.written.items():
            columns[name] = pc.if_else(pc.equal(types, WRITTEN), value, None)
        return pa.table(columns)
