"""File servers that stall. Many clients complain, and few of their jobs die."""

from fabriclog.producers.simulator.night import messages
from fabriclog.producers.simulator.night.agenda import MINUTE
from fabriclog.producers.simulator.night.records import Attempt, Host, Trouble
from fabriclog.producers.simulator.night.site import Site, collective_timeout

LUSTRE_TARGETS = 32


def fail_lustre_target(site: Site) -> None:
    """Fails a storage target over. Its clients wait, and those that miss recovery are evicted."""
    rng, agenda, log = site.rng, site.agenda, site.cluster.log
    number, seconds = rng.randrange(LUSTRE_TARGETS), rng.uniform(2, 6) * MINUTE
    clients = _some_clients(site)
    trouble = site.begin_trouble("lustre", messages.lustre_target(number), clients)
    evicted = rng.sample(clients, min(len(clients), rng.randint(3, 8)))
    for host in clients:
        agenda.after(rng.uniform(0, 50), log, host, messages.lustre_lost(number))
        back = seconds + rng.uniform(0, 25)
        if host in evicted:
            agenda.after(back, _evict, site, trouble, host, number)
        agenda.after(back + rng.uniform(0.1, 2), log, host, messages.lustre_restored(number))


def stall_nfs_server(site: Site) -> None:
    """Silences the home server. A rank that reads from it waits, and its peers may give up."""
    rng, agenda, log = site.rng, site.agenda, site.cluster.log
    seconds = rng.uniform(12, 25) * MINUTE
    clients = _some_clients(site)
    trouble = site.begin_trouble("nfs", messages.NFS_SERVER, clients)
    blocked: list[Attempt] = []
    for host in clients:
        # The client speaks up only after its retries.
        noticed = rng.uniform(1, 3) * MINUTE
        agenda.after(noticed, log, host, messages.nfs_server(answers=False), trouble)
        agenda.after(seconds + rng.uniform(0, 20), log, host, messages.nfs_server(answers=True))
        attempt = rng.choice(host.running)
        if attempt not in blocked and rng.random() < 0.6:
            blocked.append(attempt)
            if attempt.uses_fabric and collective_timeout(attempt) < seconds:
                agenda.after(noticed + MINUTE, log, host, messages.hung_task(attempt.job))
                site.hang(attempt, trouble)


def _some_clients(site: Site) -> list[Host]:
    """Draws the hosts that were using the server: some of those of some jobs."""
    rng, running = site.rng, site.scheduler.running
    wide = [attempt for attempt in running if attempt.uses_fabric]
    users = rng.sample(wide, min(len(wide), 4)) + rng.sample(running, min(len(running), 6))
    hosts = (host for each in users for host in rng.sample(list(each.gpus), min(len(each.gpus), 4)))
    return [host for host in dict.fromkeys(hosts) if host.is_up]


def _evict(site: Site, trouble: Trouble, host: Host, number: int) -> None:
    if not host.is_up:
        return
    site.cluster.log(host, messages.lustre_evicted(number), trouble)
    for attempt in host.running:
        # Only a job with a write in flight gets the error.
        is_writing = site.rng.random() < (0.8 if attempt.uses_fabric else 0.4)
        if is_writing and trouble not in attempt.troubles:
            site.crash_or_hang(attempt, trouble, 0.3)
