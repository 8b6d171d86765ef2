"""Slurm's part in jobs: it queues, places, preempts and ends them, and never shares a GPU."""

from collections import Counter
from collections.abc import Callable
from itertools import count

from fabriclog.producers.simulator.night.cluster import Cluster
from fabriclog.producers.simulator.night.records import (
    GPUS_PER_HOST,
    Attempt,
    Host,
    Job,
    Queue,
    Trouble,
)

_FIRST_JOB = 41_001
_PASS_SECONDS = 15
# Slurm holds a requeued job back until its old credentials have expired.
_REQUEUE_DELAY_SECONDS = 120


class Scheduler:
    """Places waiting jobs on free GPUs, as Slurm would."""

    def __init__(self, cluster: Cluster) -> None:
        self.attempts: list[Attempt] = []
        self.on_start: list[Callable[[Attempt], None]] = []
        self.on_end: list[Callable[[Attempt], None]] = []
        self._cluster, self._agenda = cluster, cluster.agenda
        self._numbers = count(_FIRST_JOB)
        self._pending: list[Attempt] = []
        self._gpus_held: Counter[Queue] = Counter()
        self._shared_hosts: dict[Host, Queue] = {}
        self._is_pass_due = False

    @property
    def running(self) -> list[Attempt]:
        return list(dict.fromkeys(each for host in self._cluster.hosts for each in host.running))

    def submit(self, *tasks: Job) -> list[Attempt]:
        """Queues one job, or several as the tasks of an array."""
        for index, job in enumerate(tasks):
            job.number = next(self._numbers)
            job.id = f"{tasks[0].number}_{index}" if len(tasks) > 1 else str(job.number)
        return [self._enqueue(job, is_requeue=False) for job in tasks]

    def requeue(self, job: Job) -> None:
        self._enqueue(job, is_requeue=True)

    def strike(
        self, attempt: Attempt, trouble: Trouble, seconds: float, state: str, exit_code: str
    ) -> None:
        """Stops a job's work now. It ends after `seconds`, unless something ends it sooner."""
        if trouble not in attempt.troubles:
            attempt.troubles.append(trouble)
        self._agenda.after(seconds, self.end, attempt, state, exit_code)

    def end(self, attempt: Attempt, state: str, exit_code: str = "0:0") -> None:
        if attempt.end is not None:
            return
        attempt.end, attempt.state, attempt.exit_code = self._agenda.now, state, exit_code
        if attempt.start is None:
            return
        self._gpus_held[attempt.job.queue] -= attempt.job.gpus
        for host, gpus in attempt.gpus.items():
            host.free_gpus = sorted(host.free_gpus + gpus)
            host.running.remove(attempt)
            if not host.running:
                self._shared_hosts.pop(host, None)
        for listener in self.on_end:
            listener(attempt)
        self.wake()

    def wake(self) -> None:
        """Plans a pass over the queue, as something may fit now."""
        if not self._is_pass_due:
            self._is_pass_due = True
            self._agenda.after(self._cluster.rng.uniform(1, _PASS_SECONDS), self._start_what_fits)

    def _enqueue(self, job: Job, *, is_requeue: bool) -> Attempt:
        attempt = Attempt(job, self._agenda.now, is_requeue)
        self.attempts.append(attempt)
        held_seconds = _REQUEUE_DELAY_SECONDS if is_requeue else 0
        self._agenda.after(held_seconds, self._make_eligible, attempt)
        return attempt

    def _make_eligible(self, attempt: Attempt) -> None:
        self._pending.append(attempt)
        self.wake()

    def _start_what_fits(self) -> None:
        self._is_pass_due = False
        too_large: dict[Queue, int] = {}
        for attempt in sorted(self._pending, key=lambda each: -each.job.queue.priority):
            job, queue = attempt.job, attempt.job.queue
            is_over_quota = self._gpus_held[queue] + job.gpus > queue.gpus_max
            cannot_fit = queue in too_large and job.gpus >= too_large[queue]
            if attempt.end is not None or is_over_quota or cannot_fit:
                continue
            if hosts := self._place(job):
                self._start(attempt, hosts)
            else:
                too_large[queue] = job.gpus
        self._pending = [each for each in self._pending if each.state == "PENDING"]

    def _place(self, job: Job) -> list[Host]:
        """Chooses a job's hosts and preempts what is in the way. Gives none if it must wait."""
        shared = [
            host
            for host, queue in self._shared_hosts.items()
            if queue == job.queue and len(host.free_gpus) >= job.gpus and host.takes_jobs
        ]
        if shared:
            return [min(shared, key=lambda host: len(host.free_gpus))]
        usable = [host for host in self._cluster.hosts if host.takes_jobs]
        idle = [host for host in usable if not host.running]
        if len(idle) >= job.host_count:
            return _on_few_leaves(idle, job.host_count)
        if job.queue.is_preemptible:
            return []
        borrowed = [h for h in usable if h.running and h.running[0].job.queue.is_preemptible]
        if len(idle) + len(borrowed) < job.host_count:
            return []
        taken = _on_few_leaves(borrowed, job.host_count - len(idle))
        for attempt in [each for host in taken for each in host.running]:
            self.end(attempt, "PREEMPTED")
        return idle + taken

    def _start(self, attempt: Attempt, hosts: list[Host]) -> None:
        job = attempt.job
        attempt.start, attempt.state = self._agenda.now, "RUNNING"
        self._gpus_held[job.queue] += job.gpus
        share = min(job.gpus, GPUS_PER_HOST)
        for host in sorted(hosts, key=lambda host: host.name):
            attempt.gpus[host], host.free_gpus = host.free_gpus[:share], host.free_gpus[share:]
            host.running.append(attempt)
            if share < GPUS_PER_HOST:
                self._shared_hosts[host] = job.queue
        # Slurm looks for jobs past their limit twice a minute.
        overrun = self._cluster.rng.uniform(0, 30)
        self._agenda.after(job.limit_seconds + overrun, self.end, attempt, "TIMEOUT")
        for listener in list(self.on_start):
            listener(attempt)


def _on_few_leaves(hosts: list[Host], wanted: int) -> list[Host]:
    """Takes the tightest leaf that has enough, else the roomiest leaves first."""
    by_leaf: dict[str, list[Host]] = {}
    for host in hosts:
        by_leaf.setdefault(host.leaf, []).append(host)
    if enough := [group for group in by_leaf.values() if len(group) >= wanted]:
        return min(enough, key=len)[:wanted]
    groups = sorted(by_leaf.values(), key=len, reverse=True)
    return [host for group in groups for host in group][:wanted]
