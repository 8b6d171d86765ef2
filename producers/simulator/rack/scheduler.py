"""The elected controller, which grants and releases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fabriclog.producers.simulator.rack.hardware import CONTROLLERS, gpu_names
from fabriclog.producers.simulator.rack.sources import Recording
from fabriclog.schemas.ids import EventId


@dataclass
class Grant:
    """What one job holds."""

    allocation: str
    job: str
    tenant: str
    gpus: list[str]
    memory: dict[str, int]
    event: EventId | None = None


class Scheduler:
    """The elected controller, which grants and releases."""

    def __init__(self, recording: Recording) -> None:
        self.leader, self.term = CONTROLLERS[0], 1
        self.held: dict[str, Grant] = {}
        self._recording = recording
        self._allocations = 0

    def start(
        self, job: str, tenant: str, nodes: Sequence[int], memory: dict[str, int], *causes: EventId
    ) -> Grant:
        self._allocations += 1
        grant = self.held[job] = Grant(
            f"a{self._allocations}", job, tenant, gpu_names(*nodes), memory
        )
        wanted = [{"gpu_milli": 1000 * len(grant.gpus), "bytes": sum(memory.values())}]
        owner = {"allocation": grant.allocation, "job": job, "tenant": tenant}
        self._recording.emit(self.leader, "allocation.requested", *causes, claims=wanted, **owner)
        self._recording.wait(0.5)
        self.regrant(grant)
        return grant

    def regrant(self, grant: Grant, *causes: EventId) -> None:
        claims: list[dict[str, Any]] = [{"resource": gpu, "gpu_milli": 1000} for gpu in grant.gpus]
        claims += [{"resource": pool, "bytes": size} for pool, size in grant.memory.items()]
        owner = {"allocation": grant.allocation, "job": grant.job, "tenant": grant.tenant}
        grant.event = self._recording.emit(
            self.leader, "allocation.granted", *causes, claims=claims, term=self.term, **owner
        )

    def release(self, job: str, reason: str, *causes: EventId) -> EventId:
        allocation = self.held.pop(job).allocation
        return self._recording.emit(
            self.leader, "allocation.released", *causes, allocation=allocation, reason=reason
        )

    def elect(self, *, hands_over: bool) -> None:
        causes = (
            [self._recording.emit(self.leader, "note", message="stepping down")]
            if hands_over
            else []
        )
        self._recording.wait(0.3)
        self.leader, self.term = CONTROLLERS[self.term % len(CONTROLLERS)], self.term + 1
        self._recording.emit(self.leader, "note", *causes, message=f"leading term {self.term}")
