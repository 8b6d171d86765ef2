"""Stateless serving GPUs: each caches weights and KV from a pool, and writes its KV back there."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.producers.simulator.rack.hardware import GPUS_PER_NODE, gpu_names, node_name
from fabriclog.producers.simulator.rack.sources import Ints, Recording, Stamps
from fabriclog.schemas.ids import EventId

EVENTS_PER_REQUEST = 6.2
BLOCKS_PER_REQUEST = 2
BLOCK_BYTES = 2 << 20

_BLOCK_TOKENS = 16
_WEIGHT_BLOCKS, _WEIGHT_BYTES = 4, 1 << 30
_CONTINUED_SHARE = 0.3
_TICKS_ON_GPU, _TICKS_IN_POOL = 6, 30


class _Turn(NamedTuple):
    """Requests that wrote the same version of their blocks, each on one GPU."""

    requests: Ints
    gpus: Ints
    version: int
    stamps: Stamps

    def take(self, rows: Any) -> "_Turn":
        return _Turn(self.requests[rows], self.gpus[rows], self.version, self.stamps.take(rows))


class Serving:
    """A GPU is known by its place in `names`."""

    def __init__(
        self,
        recording: Recording,
        rng: np.random.Generator,
        job: str,
        pool: str,
        nodes: Sequence[int],
    ) -> None:
        self.job, self.pool, self.names = job, pool, gpu_names(*nodes)
        self.hosts = np.repeat(nodes, GPUS_PER_NODE)
        self.is_up = np.ones(len(self.names), bool)
        self.dirty: list[_Turn] = []
        self._recording, self._rng = recording, rng
        self._holders = pa.array(self.names)
        self._salt = int(rng.integers(2**62))
        self._requests = 0
        self._flushed: _Turn | None = None
        self._on_gpus: deque[list[_Turn]] = deque()
        self._in_pool: deque[Ints] = deque()

    def load_weights(self, granted: EventId | None) -> None:
        """Each GPU of a node takes one shard of the model."""
        gpus, emit = np.arange(len(self.names)), self._recording.emit_many
        shard: dict[str, Any] = {"group": "weights", "bytes": _WEIGHT_BYTES, "model": self.job}
        blocks = self._blocks(-1 - np.arange(GPUS_PER_NODE), _WEIGHT_BLOCKS)
        stored = emit(
            self._at_pool(len(blocks)),
            "kv.written",
            granted,
            holder=self.pool,
            blocks=blocks,
            tier="pool",
            **shard,
        )
        self._recording.wait(0.2)
        own = gpus % GPUS_PER_NODE
        read = {"holder": self.pool, "reader": self._holders, "tier": "pool", "group": "weights"}
        emit(self.hosts, "kv.read", stored.take(own), blocks=blocks.take(own), **read)
        emit(
            self.hosts,
            "kv.written",
            holder=self._holders,
            blocks=blocks.take(own),
            tier="gpu",
            **shard,
        )

    def serve(self, requests: int) -> None:
        """New requests write KV on their GPUs, and some earlier ones go on at another GPU."""
        if not len(up := np.flatnonzero(self.is_up)):
            return
        numbers = self.new_requests(requests)
        gpus = self._rng.choice(up, requests)
        holders = self._holders.take(gpus)
        self._read(numbers, gpus, None, holder=holders, tier="gpu", hit_tokens=0)
        self.dirty = [self._write(numbers, gpus, 1)]
        if (done := self._flushed) is not None:
            # A request whose GPU has died must move. Others are moved to even out the load.
            moves = ~self.is_up[done.gpus] | (self._rng.random(len(done.gpus)) < _CONTINUED_SHARE)
            moved = done.take(moves)
            gpus = up[np.searchsorted(up, moved.gpus, "right") % len(up)]
            hit = {"version": 1, "hit_tokens": BLOCKS_PER_REQUEST * _BLOCK_TOKENS}
            self._read(moved.requests, gpus, moved.stamps, holder=self.pool, tier="pool", **hit)
            self.dirty.append(self._write(moved.requests, gpus, 2))

    def write_back(self) -> None:
        turns = [turn.take(self.is_up[turn.gpus]) for turn in self.dirty]
        self.dirty, self._flushed = [], None
        for turn in turns:
            stamps = self._recording.emit_many(
                self._at_pool(len(turn.gpus)), "kv.written", turn.stamps, holder=self.pool,
                tier="pool", **self._content(turn.requests, turn.version),
            )  # fmt: skip
            if turn.version == 1:
                self._flushed = turn._replace(stamps=stamps)
                self._in_pool.append(turn.requests)
        self._on_gpus.append(turns)
        self._evict()

    def fail(self, gpus: Sequence[str]) -> None:
        self.is_up &= ~np.isin(self.names, gpus)

    def new_requests(self, count: int) -> Ints:
        self._requests += count
        return np.arange(self._requests - count, self._requests)

    def blocks_of(self, requests: Ints) -> list[int]:
        return list(self._blocks(requests).flatten().to_pylist())

    def pooled_blocks(self) -> list[int]:
        return self.blocks_of(np.concatenate(self._in_pool))

    def host_of(self, gpu: int) -> str:
        return node_name(int(self.hosts[gpu]))

    def _evict(self) -> None:
        emit = self._recording.emit_many
        for turn in self._on_gpus.popleft() if len(self._on_gpus) > _TICKS_ON_GPU else ():
            kept = turn.take(self.is_up[turn.gpus])
            holders, blocks = self._holders.take(kept.gpus), self._blocks(kept.requests)
            emit(self.hosts[kept.gpus], "kv.evicted", holder=holders, blocks=blocks, tier="gpu")
        if len(self._in_pool) > _TICKS_IN_POOL:
            blocks = self._blocks(self._in_pool.popleft())
            emit(
                self._at_pool(len(blocks)),
                "kv.evicted",
                holder=self.pool,
                blocks=blocks,
                tier="pool",
            )

    def _read(self, requests: Ints, gpus: Ints, causes: Stamps | None, **fields: Any) -> None:
        self._recording.emit_many(
            self.hosts[gpus], "kv.read", causes, reader=self._holders.take(gpus),
            request=self._named(requests), blocks=self._blocks(requests),
            tokens=BLOCKS_PER_REQUEST * _BLOCK_TOKENS, **fields,
        )  # fmt: skip

    def _write(self, requests: Ints, gpus: Ints, version: int) -> _Turn:
        place = {"holder": self._holders.take(gpus), "tier": "gpu"}
        content = self._content(requests, version)
        stamps = self._recording.emit_many(self.hosts[gpus], "kv.written", **place, **content)
        return _Turn(requests, gpus, version, stamps)

    def _content(self, requests: Ints, version: int) -> dict[str, Any]:
        named = {"request": self._named(requests), "blocks": self._blocks(requests)}
        return {**named, "version": version, "bytes": BLOCK_BYTES, "model": self.job}

    def _named(self, requests: Ints) -> pa.Array:
        return pc.binary_join_element_wise(self.job, pa.array(requests).cast(pa.string()), "-")

    def _at_pool(self, count: int) -> Ints:
        return np.full(count, self._recording.numbers[self.pool])

    def _blocks(self, requests: Ints, width: int = BLOCKS_PER_REQUEST) -> pa.Array:
        numbers = (requests[:, None] * _WEIGHT_BLOCKS + np.arange(width) + self._salt).ravel()
        # An odd multiplier maps 64-bit numbers one to one, and makes them look like hashes.
        hashes = (numbers.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
        return pa.ListArray.from_arrays(
            np.arange(0, len(hashes) + 1, width, dtype=np.int32), hashes
        )
