"""GPUs that fail: what their hosts print, whom they stop, and when anybody notices."""

from collections.abc import Callable

from fabriclog.producers.simulator.night import messages
from fabriclog.producers.simulator.night.agenda import HOUR, MINUTE
from fabriclog.producers.simulator.night.records import GPUS_PER_HOST, Attempt, Host
from fabriclog.producers.simulator.night.service import OPERATOR, ROOT
from fabriclog.producers.simulator.night.site import Site

_NHC_REASONS = {
    48: "NHC: check_gpu_ecc: uncorrectable errors on GPU {gpu}",
    74: "NHC: check_nvlink_status: GPU {gpu} has inactive links",
    79: "NHC: check_gpu_count: found 7 GPUs, expected 8",
    95: "NHC: check_gpu_xid: found Xid 95",
    119: "NHC: Script timed out while executing check_nvsmi_healthmon",
}
XIDS = tuple(_NHC_REASONS)
NHC_INTERVAL = 5 * MINUTE

_NOTICED_SHARE = 0.8
# After so many, users complain and an operator looks.
_FAILED_JOBS_MAX = 3


def fail_gpu(site: Site, code: int, suits: Callable[[Host], object]) -> None:
    """Breaks a GPU of a host that suits, as soon as there is one."""
    if host := site.well_host(suits):
        _BrokenGpu(site, host, site.rng.randrange(GPUS_PER_HOST), code).fail()
    else:
        site.agenda.after(5 * MINUTE, fail_gpu, site, code, suits)


class _BrokenGpu:
    """One failure, which lasts until the host is rebooted."""

    def __init__(self, site: Site, host: Host, gpu: int, code: int) -> None:
        self._site, self._rng, self._agenda = site, site.rng, site.agenda
        self._host, self._gpu, self._code = host, gpu, code
        self._trouble = site.begin_trouble(f"xid_{code}", host.name, [host])
        self._failed_jobs = 0

    def fail(self) -> None:
        self._host.trouble = self._trouble
        holder = next(filter(self._is_held_by, self._host.running), None)
        self._log(self._code, holder)
        self._plan_aftermath(holder)
        if holder:
            self._failed_jobs += 1
            # A memory error is raised in the process. The others leave it waiting.
            self._site.crash_or_hang(holder, self._trouble, 0.15 if self._code in (48, 95) else 0.6)
        self._site.scheduler.on_start.append(self._job_started)
        if self._rng.random() < _NOTICED_SHARE:
            # NHC runs every few minutes, and in each job's epilog.
            self._agenda.after(self._rng.uniform(5, NHC_INTERVAL), self._fail_health_check)
            self._site.scheduler.on_end.append(self._job_ended)

    def _job_ended(self, attempt: Attempt) -> None:
        if self._host in attempt.gpus:
            self._agenda.after(self._rng.uniform(0.2, 1), self._fail_health_check)

    def _fail_health_check(self) -> None:
        self._drain(ROOT, _NHC_REASONS[self._code].format(gpu=self._gpu))

    def _is_held_by(self, attempt: Attempt) -> bool:
        return self._gpu in attempt.gpus.get(self._host, ())

    def _is_mended(self) -> bool:
        return self._host.trouble is not self._trouble

    def _log(self, code: int, holder: Attempt | None, gpu: int | None = None) -> None:
        if not self._is_mended():
            gpu, job = self._gpu if gpu is None else gpu, holder.job if holder else None
            self._site.cluster.log_xid(self._host, gpu, code, job, self._trouble)

    def _plan_aftermath(self, holder: Attempt | None) -> None:
        rng, after = self._rng, self._agenda.after
        if self._code in (74, 79):
            lines = messages.nvswitch_links_lost(rng)
            seconds = rng.uniform(1, 14)
            after(seconds, self._site.cluster.log, self._host, lines)
            for peer in holder.gpus[self._host] if holder else ():
                if peer != self._gpu:
                    after(seconds + rng.uniform(0.01, 1), self._log, 45, holder, peer)
            return
        after(rng.uniform(0.5, 3), self._log, 154, None)
        if self._code == 48:
            after(rng.uniform(0.001, 0.4), self._log, 63, None)
            return
        # Whatever touches the GPU, the exporter too, draws the error again.
        seconds = 0.0
        for _ in range(rng.randint(3, 60)):
            seconds += rng.uniform(6, 30)
            after(seconds, self._log, self._code, None)

    def _job_started(self, attempt: Attempt) -> None:
        """Fails a job that Slurm gave the GPU, not knowing that it is broken."""
        if self._is_mended() or not self._is_held_by(attempt):
            return
        if self._code in (95, 119):
            self._agenda.after(8, self._log, self._code, attempt)
        elif self._code == 79:
            lines = messages.gpu_fails_to_start(self._gpu)
            self._agenda.after(8, self._site.cluster.log, self._host, lines)
        seconds = self._rng.uniform(15, 2 * MINUTE)
        self._site.scheduler.strike(attempt, self._trouble, seconds, "FAILED", "1:0")
        self._failed_jobs += 1
        if self._failed_jobs == _FAILED_JOBS_MAX:
            delay = seconds + self._rng.uniform(0, 2 * MINUTE)
            self._agenda.after(delay, self._drain, OPERATOR, "jobs die at start, CUDA init fails")

    def _drain(self, user: str, reason: str) -> None:
        if not self._is_mended() and not self._host.is_closed:
            self._site.service.drain(self._host, user, reason, self._trouble, self._plan_repair)

    def _plan_repair(self) -> None:
        """Has half of the hosts rebooted in the night. On some of those the GPU fails again."""
        if self._rng.random() < 0.5:
            seconds = self._rng.uniform(5, 40) * MINUTE
            self._agenda.after(seconds, self._site.service.reboot, self._host)
            if self._rng.random() < 0.3:
                self._agenda.after(seconds + self._rng.uniform(1, 3) * HOUR, self._fail_again)

    def _fail_again(self) -> None:
        if self._host.is_well:
            _BrokenGpu(self._site, self._host, self._gpu, self._code).fail()
