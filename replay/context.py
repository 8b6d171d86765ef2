"""What all the questions about one cut share. `State` is its public face."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Self, TypeVar

import pyarrow as pa

from fabriclog.projections.query.digest import state_digest
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Parameters
from fabriclog.projections.store.home import Generation
from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.repairs import Repairs
from fabriclog.replay.cuts.causality import Causality
from fabriclog.replay.cuts.coverage import Coverage, LogStatus, assess
from fabriclog.replay.cuts.lookup import Found, find_event
from fabriclog.replay.cuts.positions import resolve
from fabriclog.schemas.errors import InvalidInput

Result = TypeVar("Result")


class Context:
    """One cut of a log: its views, its causal order, its coverage and its cluster.

    It holds a generation of the store open, so close it when done.
    """

    def __init__(self, generation: Generation, position: str, status: LogStatus) -> None:
        self.generation, self.status = generation, status
        self._snapshots: list[Snapshot] = []
        self._results: dict[Hashable, Any] = {}
        self.head = self._open(Cut())
        self.causality = Causality(self.head)
        try:
            self.position = resolve(self.head, self.causality, position)
            cut = self.position.cut
            self.snapshot = self.head if cut == Cut() else self._open(cut)
        except BaseException:
            self.close()
            raise

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.snapshot, self.causality, lambda: self.is_complete("jobs"))

    @cached_property
    def repairs(self) -> Repairs:
        return Repairs(self.cluster)

    @cached_property
    def coverage(self) -> Coverage:
        return assess(self.head, self.snapshot, self.status, self.position.time)

    @cached_property
    def digest(self) -> str:
        return state_digest(self.snapshot)

    @cached_property
    def events(self) -> int:
        """How many events the cut has."""
        return int(self.snapshot.value("SELECT coalesce(sum(events), 0) FROM store.frontier"))

    def query(
        self, sql: str, parameters: Parameters = None, **tables: pa.Table
    ) -> list[dict[str, Any]]:
        """The rows of a query on the cut's views. Arrow tables passed by name can be joined."""
        return list(self.snapshot.arrow(sql, parameters or None, **tables).to_pylist())

    def is_complete(self, *topics: str) -> bool:
        """Whether the cut has every event of these topics, as far as can be known."""
        return all(self.coverage.topics[topic] for topic in topics)

    def find(self, event: str) -> Found:
        """The event of this cut that a typed id means."""
        found = find_event(self.head, event)
        if not self.position.cut.holds(found.epoch, found.seq, found.clock):
            raise InvalidInput(f"{found.id} is in the log, but not in the cut at {self.position}")
        return found

    def once(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """The result of some work, which is done only for the first question that needs it."""
        if key not in self._results:
            self._results[key] = work()
        result: Result = self._results[key]
        return result

    def at(self, position: str) -> "Context":
        """Another cut of the very same events."""
        return Context(self.generation.reopen(), position, self.status)

    def close(self) -> None:
        while self._snapshots:
            self._snapshots.pop().close()
        self.generation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, cut: Cut) -> Snapshot:
        self._snapshots.append(Snapshot(self.generation, cut))
        return self._snapshots[-1]
