"""What a job does when the cluster leaves it alone, and what its owner does when it has ended."""

from dataclasses import replace
from random import Random

from fabriclog.producers.simulator.night import messages
from fabriclog.producers.simulator.night.agenda import HOUR, MINUTE
from fabriclog.producers.simulator.night.records import Attempt, Fate, Job
from fabriclog.producers.simulator.night.site import Site

_FATE_SHARES = {"bug": 0.075, "app_xid": 0.012, "oom_kill": 0.012, "cancel": 0.03, "requeue": 0.01}
_STEP_SECONDS = 6


def draw_fate(rng: Random, work_seconds: float) -> Fate | None:
    """Draws what goes wrong with a job by itself. For most jobs it is nothing."""
    if rng.random() >= sum(_FATE_SHARES.values()):
        return None
    [kind] = rng.choices(list(_FATE_SHARES), list(_FATE_SHARES.values()))
    # Half of all mistakes show in the first minutes.
    latest = min(5 * MINUTE, work_seconds) if rng.random() < 0.5 else work_seconds
    return Fate(kind, rng.uniform(10, latest))


class Lives:
    """Runs jobs from their start to their end, and resubmits some that fail."""

    def __init__(self, site: Site) -> None:
        self._site, self._rng, self._agenda = site, site.rng, site.agenda
        self._scheduler = site.scheduler

    def follow_jobs(self) -> None:
        self._scheduler.on_start.append(self._started)
        self._scheduler.on_end.append(self._ended)

    def _started(self, attempt: Attempt) -> None:
        job = attempt.job
        self._agenda.after(job.work_seconds, self._complete, attempt)
        if job.fate:
            seconds = job.fate.after * self._rng.uniform(0.95, 1.05)
            self._agenda.after(seconds, self._meet_fate, attempt, job.fate.kind)
        if job.save_seconds:
            loading = self._rng.uniform(2, 6) * MINUTE
            self._agenda.after(loading + job.save_seconds, self._save, attempt, job.save_seconds)

    def _complete(self, attempt: Attempt) -> None:
        if attempt.is_working:
            self._scheduler.end(attempt, "COMPLETED")

    def _save(self, attempt: Attempt, interval: int) -> None:
        if attempt.is_working:
            attempt.job.saved_step += interval // _STEP_SECONDS
            attempt.saves.append((self._agenda.now, attempt.job.saved_step))
            self._agenda.after(interval + self._rng.uniform(0, 40), self._save, attempt, interval)

    def _meet_fate(self, attempt: Attempt, kind: str) -> None:
        if not attempt.is_working:
            return
        match kind:
            case "bug":
                self._scheduler.end(attempt, "FAILED", self._rng.choice(("1:0", "1:0", "2:0")))
            case "cancel":
                self._scheduler.end(attempt, f"CANCELLED by {attempt.job.uid}")
            case "requeue":
                attempt.job.fate = None
                self._scheduler.end(attempt, "REQUEUED")
            case _:
                self._fail_in_the_kernel(attempt, kind)

    def _fail_in_the_kernel(self, attempt: Attempt, kind: str) -> None:
        """Fails a job by a mistake of its own that a kernel reports."""
        site, rng, job = self._site, self._rng, attempt.job
        host = rng.choice(list(attempt.gpus))
        gpu = rng.choice(attempt.gpus[host])
        trouble = site.begin_trouble(kind, host.name, [host], "software")
        if kind == "app_xid":
            for code in rng.choice(((13, 43), (31,), (31, 43), (43,))):
                site.cluster.log_xid(host, gpu, code, job, trouble)
            site.crash_or_hang(attempt, trouble, 0.25)
            return
        site.cluster.log(host, messages.oom_kill(job, gpu, len(attempt.gpus[host])), trouble)
        # A launcher that outlives its worker gives the job an exit code of its own.
        if rng.random() < 0.6:
            self._scheduler.strike(attempt, trouble, rng.uniform(2, 40), "OUT_OF_MEMORY", "0:125")
        else:
            site.crash_or_hang(attempt, trouble, 0.25)

    def _ended(self, attempt: Attempt) -> None:
        job, state = attempt.job, attempt.state
        if state == "COMPLETED":
            return
        self._log_teardown(attempt)
        if state == "REQUEUED" or (job.may_requeue and state in ("NODE_FAIL", "PREEMPTED")):
            self._scheduler.requeue(job)
        elif job.queue.name == "large":
            seconds = 5 if state == "TIMEOUT" else self._rng.uniform(1, 20) * MINUTE
            self._agenda.after(seconds, self._resubmit, job)
        elif not state.startswith("CANCELLED") and self._rng.random() < 0.35:
            self._agenda.after(self._rng.uniform(2 * MINUTE, HOUR), self._resubmit, job)

    def _log_teardown(self, attempt: Attempt) -> None:
        """Prints the Xid 45 of ranks that are killed with work on their GPUs, whatever the reason."""
        if self._rng.random() < (0.5 if attempt.uses_fabric else 0.1):
            hosts = self._rng.sample(list(attempt.gpus), min(len(attempt.gpus), 6))
            for host in hosts:
                gpu, seconds = self._rng.choice(attempt.gpus[host]), self._rng.uniform(0, 3)
                self._agenda.after(seconds, self._site.cluster.log_xid, host, gpu, 45, attempt.job)

    def _resubmit(self, job: Job) -> None:
        """Submits a job anew under its name. Its owner has not always found the bug."""
        fate = job.fate if self._rng.random() < 0.4 else None
        if job.queue.name == "large" and self._rng.random() < 0.15:
            fate = Fate("bug", self._rng.uniform(5 * MINUTE, 3 * HOUR))
        self._scheduler.submit(replace(job, fate=fate))
