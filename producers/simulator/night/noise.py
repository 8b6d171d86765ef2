"""What a cluster reports on any night, and what ends no job. It falls where it falls."""

from functools import partial

from fabriclog.producers.simulator.night import messages
from fabriclog.producers.simulator.night.agenda import DAY, HOUR, MINUTE
from fabriclog.producers.simulator.night.records import GPUS_PER_HOST, Host
from fabriclog.producers.simulator.night.service import OPERATOR
from fabriclog.producers.simulator.night.site import Site
from fabriclog.producers.simulator.night.storage_troubles import LUSTRE_TARGETS

_OLD_REASONS = (
    ("DOWN", "RMA HW-{ticket}: baseboard"),
    ("DRAIN", "HW-{ticket}: waiting for a DIMM"),
    ("DRAIN", "HW-{ticket}: GPU 5 row remap failure"),
    ("DRAIN", "HW-{ticket}: IB cable, symbol errors"),
    ("DOWN", "HW-{ticket}: PSU"),
)
_MAINTENANCE_HOSTS, _MAINTENANCE_WAVE = 16, 4


def plan_noise(site: Site) -> None:
    _close_hosts_long_ago(site)
    _plan_maintenance(site)
    for usual, noise in (
        (14, _flap),
        (4, _drop_spare_port),
        (5, _remap_row),
        (3, _contain_memory_error),
        (8, _correct_memory_errors),
        (8, _correct_pcie_errors),
        (6, _reconnect_to_lustre),
        (4, _wait_for_nfs),
        (2, _stall_one_cpu),
        (700, _chatter),
    ):
        for time in site.times(usual, at_least=1):
            site.agenda.at(time, noise, site, site.rng.choice(site.cluster.hosts))


def _close_hosts_long_ago(site: Site) -> None:
    """Leaves hosts waiting for parts. Three are under one leaf, as happens by chance."""
    rng, cluster = site.rng, site.cluster
    neighbours = rng.sample(cluster.leaves[rng.choice(cluster.hosts[:32]).leaf], 3)
    others = rng.sample(cluster.hosts, len(cluster.hosts) // 80)
    for host in dict.fromkeys(neighbours + others):
        state, reason = rng.choice(_OLD_REASONS)
        since, ticket = -rng.uniform(3, 35) * DAY, rng.randrange(1000, 2000)
        site.service.closed_since(host, since, state, reason.format(ticket=ticket))
        host.is_up = False


def _plan_maintenance(site: Site) -> None:
    """Drains a run of neighbours in waves, and reboots each when its jobs have ended."""
    rng, hosts = site.rng, site.cluster.hosts
    size = min(_MAINTENANCE_HOSTS, len(hosts) // 8)
    first, begin = rng.randrange(0, len(hosts) - size + 1, size), rng.uniform(0, 6 * HOUR)
    for place, host in enumerate(hosts[first : first + size]):
        site.agenda.at(begin + place // _MAINTENANCE_WAVE * 40 * MINUTE, _maintain, site, host)


def _maintain(site: Site, host: Host) -> None:
    if host.is_well:
        reboot = partial(site.agenda.after, site.rng.uniform(20, 90), site.service.reboot, host)
        site.service.drain(host, OPERATOR, "rolling firmware update", once_empty=reboot)


def _flap(site: Site, host: Host) -> None:
    """Drops a link for seconds, which its queue pairs ride out. A poor cable does so again."""
    rng, port = site.rng, site.rng.choice(messages.IB_PORTS)
    seconds = 0.0
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        site.agenda.after(seconds, _set_link, site, host, port, False)
        site.agenda.after(seconds + rng.uniform(2, 12), _set_link, site, host, port, True)
        seconds += rng.uniform(5, 90) * MINUTE


def _set_link(site: Site, host: Host, port: int, is_up: bool) -> None:
    if not (host.trouble and host.trouble.kind == "ib_link"):
        site.cluster.log_ib_link(host, port, is_up)


def _drop_spare_port(site: Site, host: Host) -> None:
    site.cluster.log(host, messages.spare_ethernet_link(is_up=False))
    if site.rng.random() < 0.3:
        lines = messages.spare_ethernet_link(is_up=True)
        site.agenda.after(site.rng.uniform(MINUTE, HOUR), site.cluster.log, host, lines)


def _remap_row(site: Site, host: Host) -> None:
    site.cluster.log_xid(host, site.rng.randrange(GPUS_PER_HOST), 63)


def _contain_memory_error(site: Site, _: Host) -> None:
    """Prints Xid 94 for a free GPU. On one in use it would end the process."""
    if host := site.well_host(lambda host: host.free_gpus):
        gpu = site.rng.choice(host.free_gpus)
        site.cluster.log_xid(host, gpu, 94)
        site.cluster.log_xid(host, gpu, 63)


def _correct_memory_errors(site: Site, host: Host) -> None:
    _repeat(site, host, messages.corrected_memory_error(site.rng))


def _correct_pcie_errors(site: Site, host: Host) -> None:
    _repeat(site, host, messages.corrected_pcie_error(site.rng.randrange(GPUS_PER_HOST)))


def _repeat(site: Site, host: Host, lines: list[str]) -> None:
    for _ in range(site.rng.choice((1, 1, 3, 12))):
        site.agenda.after(site.rng.uniform(0, 3 * HOUR), site.cluster.log, host, lines)


def _reconnect_to_lustre(site: Site, host: Host) -> None:
    number = site.rng.randrange(LUSTRE_TARGETS)
    site.cluster.log(host, messages.lustre_lost(number))
    lines = messages.lustre_restored(number)
    site.agenda.after(site.rng.uniform(0.1, 20), site.cluster.log, host, lines)


def _wait_for_nfs(site: Site, host: Host) -> None:
    site.cluster.log(host, messages.nfs_server(answers=False))
    lines = messages.nfs_server(answers=True)
    site.agenda.after(site.rng.uniform(1, 25), site.cluster.log, host, lines)


def _stall_one_cpu(site: Site, host: Host) -> None:
    site.cluster.log(host, messages.soft_lockup(site.rng.randrange(96), 22))


def _chatter(site: Site, host: Host) -> None:
    site.cluster.log(host, messages.chatter(site.rng))
