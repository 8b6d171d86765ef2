"""Slurm's part in hosts: it takes them out of service, returns them, and records both."""

from collections.abc import Callable
from typing import NamedTuple

from fabriclog.producers.simulator.night.agenda import MINUTE
from fabriclog.producers.simulator.night.cluster import Cluster
from fabriclog.producers.simulator.night.records import Attempt, Host, NodeEvent, Trouble
from fabriclog.producers.simulator.night.scheduler import Scheduler

ROOT, SLURM, OPERATOR = "root(0)", "slurm(64030)", "ops(1001)"


class _Drain(NamedTuple):
    user: str
    reason: str
    trouble: Trouble | None
    once_empty: Callable[[], None] | None


class Service:
    """Takes hosts out of service, and brings them back."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler) -> None:
        self.events: list[NodeEvent] = []
        self._cluster, self._agenda, self._scheduler = cluster, cluster.agenda, scheduler
        # Slurm 22.05 records a drain only once the host is empty. Other nights have it from the
        # moment when it was set, so that no answer comes to rely on either.
        self._records_draining = cluster.rng.random() < 0.5
        self._draining: dict[Host, _Drain] = {}
        self._open: dict[Host, NodeEvent] = {}
        scheduler.on_end.append(self._job_ended)

    def drain(
        self,
        host: Host,
        user: str,
        reason: str,
        trouble: Trouble | None = None,
        once_empty: Callable[[], None] | None = None,
    ) -> None:
        """Gives a host no more jobs, and lets those on it finish."""
        host.is_closed = True
        self._draining[host] = _Drain(user, reason, trouble, once_empty)
        if self._records_draining:
            self._record(host, "DRAIN", user, reason, trouble)
        self._check_empty(host)

    def set_down(self, host: Host, trouble: Trouble) -> None:
        """Gives a silent host up. Its jobs end in the same second."""
        host.is_closed = True
        self._record(host, "DOWN*", SLURM, "Not responding", trouble)
        for attempt in list(host.running):
            self._scheduler.end(attempt, "NODE_FAIL", "1:0")

    def closed_since(self, host: Host, time: float, state: str, reason: str) -> None:
        """Has a host out of service from long before the night."""
        host.is_closed = True
        self._open[host] = NodeEvent(host.name, time, state, OPERATOR, reason)
        self.events.append(self._open[host])

    def reboot(self, host: Host) -> None:
        """Restarts an empty host, and returns it to service once it is back."""
        host.is_up = False
        seconds = self._cluster.rng.uniform(5, 9) * MINUTE
        self._agenda.after(seconds, self._cluster.boot, host)
        self._agenda.after(seconds + self._cluster.rng.uniform(1.5, 4) * MINUTE, self.resume, host)

    def resume(self, host: Host) -> None:
        host.is_closed = False
        self._draining.pop(host, None)
        if event := self._open.pop(host, None):
            event.end = self._agenda.now
        self._scheduler.wake()

    def _job_ended(self, attempt: Attempt) -> None:
        for host in attempt.gpus:
            self._check_empty(host)

    def _check_empty(self, host: Host) -> None:
        if host.running or not (drain := self._draining.pop(host, None)):
            return
        if not self._records_draining:
            self._record(host, "DRAIN", drain.user, drain.reason, drain.trouble)
        if drain.once_empty:
            drain.once_empty()

    def _record(
        self, host: Host, state: str, user: str, reason: str, trouble: Trouble | None
    ) -> None:
        self._open[host] = NodeEvent(host.name, self._agenda.now, state, user, reason)
        self.events.append(self._open[host])
        if trouble and trouble.noticed is None:
            trouble.noticed = self._agenda.now
