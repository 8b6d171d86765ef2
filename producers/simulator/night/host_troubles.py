"""Hosts that die, with or without a last word. Slurm learns of it minutes later."""

from fabriclog.producers.simulator.night import messages
from fabriclog.producers.simulator.night.agenda import MINUTE
from fabriclog.producers.simulator.night.records import Host, Trouble
from fabriclog.producers.simulator.night.site import Site

_SLURMD_TIMEOUT = 5 * MINUTE
_PING_INTERVAL = 100
_LOCKUP_REPORT_SECONDS = 26


def kill_host(site: Site, kind: str) -> None:
    """Ends a host by a `panic`, a `lock_up` or a `silent_death`."""
    if not (host := site.well_host()):
        return
    rng, log = site.rng, site.cluster.log
    trouble = host.trouble = site.begin_trouble(kind, host.name, [host])
    seconds = 0
    if kind == "panic":
        last_words = rng.choice((messages.fatal_machine_check, messages.kernel_oops))
        log(host, last_words(rng), trouble)
    elif kind == "lock_up":
        cpu = rng.randrange(96)
        for report in range(rng.randint(2, 4)):
            seconds = report * _LOCKUP_REPORT_SECONDS
            lines = messages.soft_lockup(cpu, seconds + _LOCKUP_REPORT_SECONDS)
            site.agenda.after(seconds, log, host, lines, trouble)
        site.agenda.after(seconds, log, host, messages.hard_lockup(cpu), trouble)
    site.agenda.after(seconds, _die, site, host, trouble)


def _die(site: Site, host: Host, trouble: Trouble) -> None:
    rng = site.rng
    host.is_up = False
    given_up = _SLURMD_TIMEOUT + rng.uniform(0, _PING_INTERVAL)
    site.agenda.after(given_up, site.service.set_down, host, trouble)
    for attempt in host.running:
        # Peers may run out of retries first, unless the batch script died with the host.
        if host is not next(iter(attempt.gpus)) and rng.random() < 0.2:
            site.crash(attempt, trouble)
        else:
            attempt.troubles.append(trouble)
    if rng.random() < (0.7 if trouble.kind == "panic" else 0.3):
        back = given_up + rng.uniform(2, 40) * MINUTE
        site.agenda.after(back, site.cluster.boot, host)
        site.agenda.after(back + rng.uniform(2, 30) * MINUTE, site.service.resume, host)
