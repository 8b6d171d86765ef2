"""What one rank's flight recorder says of its collectives."""

import pickle
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

WORLD = "0"
"""The name of the default process group."""

_FINISHED_KEPT = 400
# No member can finish one of these before every member has issued it.
_BARRIERS = ("allreduce", "allgather", "alltoall", "reducescatter", "barrier")


class CollectiveCall(NamedTuple):
    """One collective, send or receive that a rank issued."""

    record: int
    group: str
    number: int
    """The same on every member of the group. A send or a receive repeats the last one."""

    operation: str
    time: int
    is_p2p: bool
    is_finished: bool
    inputs: str = ""
    """How many elements it was given, and of which type."""

    @property
    def is_barrier(self) -> bool:
        return _is_barrier(self.operation)

    def __str__(self) -> str:
        return f"{self.operation} {self.number} of group {self.group}"


@lru_cache(maxsize=256)
def _is_barrier(operation: str) -> bool:
    return any(name in operation.replace("_", "") for name in _BARRIERS)


@dataclass
class RankDump:
    """What one rank had issued and completed, in each of its process groups."""

    where: str
    rank: int
    is_gloo: bool = False
    """Gloo marks a collective that timed out as finished, and records no sends or receives."""

    has_p2p: bool = False
    is_from_the_start: bool = False
    members: dict[str, frozenset[int]] = field(default_factory=dict)
    enqueued: dict[str, int] = field(default_factory=dict)
    completed: dict[str, int] = field(default_factory=dict)
    unfinished: list[CollectiveCall] = field(default_factory=list)
    last: CollectiveCall | None = None
    # The calls of thousands of ranks would not fit in memory as objects.
    packed: bytes = b""

    def keep(self, calls: Iterable[CollectiveCall]) -> None:
        """Hold the unfinished calls, and the latest of the others."""
        in_order = sorted(calls)
        self.is_from_the_start = bool(in_order) and in_order[0].record == 0
        self.last = in_order[-1] if in_order else None
        self.unfinished = [call for call in in_order if not call.is_finished]
        finished = [call for call in in_order if call.is_finished][-_FINISHED_KEPT:]
        kept = list(map(tuple, sorted([*finished, *self.unfinished])))
        self.packed = zlib.compress(pickle.dumps(kept), 1)

    def calls(self) -> list[CollectiveCall]:
        return list(map(CollectiveCall._make, pickle.loads(zlib.decompress(self.packed))))
