"""Keeps apart the jobs that share a name in different namespaces or clusters."""

from fabriclog.producers.importers.state_changes import Memory
from fabriclog.schemas.times import DAY

_FORGOTTEN_AFTER = 90 * DAY


class JobNames:
    """The first namespace to use a name keeps it, and the others' jobs are `NAMESPACE/NAME`."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def name(self, scope: str, job: str, time: int) -> str:
        """`scope` is the namespace, after the cluster's name if that has one."""
        owner, seen = self._memory.get(key := f"job:{job}", (scope, -DAY))
        if owner == scope and time - seen >= DAY:
            self._memory[key] = [owner, time]
        return job if owner == scope else f"{scope}/{job}"

    def forget_old(self, now: int) -> None:
        """Frees the names that were long unused, so that a collector's memory stays bounded."""
        for key in [key for key in self._memory if key.startswith("job:")]:
            if now - self._memory[key][1] > _FORGOTTEN_AFTER:
                del self._memory[key]
