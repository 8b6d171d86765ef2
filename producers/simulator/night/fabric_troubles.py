"""InfiniBand links that go down for long: a host's own, or all those of a leaf that reboots.

Storage is on Ethernet, so a job on one host does not notice.
"""

from collections.abc import Sequence

from fabriclog.producers.simulator.night import messages
from fabriclog.producers.simulator.night.agenda import DAY, MINUTE
from fabriclog.producers.simulator.night.gpu_troubles import NHC_INTERVAL
from fabriclog.producers.simulator.night.records import Attempt, Host, Trouble
from fabriclog.producers.simulator.night.service import ROOT
from fabriclog.producers.simulator.night.site import Site

# How long a queue pair goes on retrying. Jobs outlive a link that is back by then.
_RETRY_SECONDS = 30
_NHC_REASON = "NHC: check_hw_ib: No IB port mlx5_{port}:1 is ACTIVE (LinkUp 400 Gb/sec)"


def drop_link(site: Site) -> None:
    """Takes one link of a host down, for minutes or for good."""
    host = site.well_host(lambda host: any(each.uses_fabric for each in host.running))
    if not host:
        return
    rng = site.rng
    trouble = host.trouble = site.begin_trouble("ib_link", host.name, [host])
    seconds = rng.uniform(1, 9) * MINUTE if rng.random() < 0.65 else DAY
    _cut_off(site, trouble, [host], [rng.choice(messages.IB_PORTS)], seconds)


def reboot_leaf(site: Site) -> None:
    """Reboots a leaf switch. Only its hosts tell of that."""
    leaves = site.cluster.leaves
    full_size = max(map(len, leaves.values()))
    leaf = site.rng.choice([name for name, hosts in leaves.items() if len(hosts) == full_size])
    trouble = site.begin_trouble("leaf_reboot", leaf, leaves[leaf])
    _cut_off(site, trouble, leaves[leaf], messages.IB_PORTS, site.rng.uniform(3, 6) * MINUTE)


def _cut_off(
    site: Site, trouble: Trouble, hosts: list[Host], ports: Sequence[int], seconds: float
) -> None:
    rng, agenda = site.rng, site.agenda
    back = agenda.now + seconds

    def strike(attempt: Attempt) -> None:
        is_down_for_long = back - agenda.now > _RETRY_SECONDS
        if is_down_for_long and attempt.uses_fabric and any(h in attempt.gpus for h in hosts):
            site.crash_or_hang(attempt, trouble, 0.75)

    for attempt in site.scheduler.running:
        strike(attempt)
    site.scheduler.on_start.append(strike)
    agenda.after(seconds, site.scheduler.on_start.remove, strike)
    is_checked = rng.random() < 0.5 or seconds == DAY
    for host in hosts:
        # Ports go down together, and come up as the subnet manager gets to them.
        down, up = rng.uniform(0, 1.5), seconds + rng.uniform(0, 20)
        agenda.after(down, _set_links, site, trouble, host, ports, False)
        agenda.after(up, _set_links, site, trouble, host, ports, True)
        if is_checked and (check := rng.uniform(5, NHC_INTERVAL)) < seconds:
            # NHC returns a host that it has drained, at the first run that passes.
            out_for = NHC_INTERVAL * ((up - check) // NHC_INTERVAL + 1)
            agenda.after(check, _fail_health_check, site, trouble, host, ports[0], out_for)


def _set_links(site: Site, trouble: Trouble, host: Host, ports: Sequence[int], is_up: bool) -> None:
    # A link that is down for a reason of its own does not follow the leaf.
    if host.trouble and host.trouble is not trouble and host.trouble.kind == "ib_link":
        return
    for port in ports:
        site.cluster.log_ib_link(host, port, is_up, trouble)
    if is_up and host.trouble is trouble:
        host.trouble = None


def _fail_health_check(site: Site, trouble: Trouble, host: Host, port: int, out_for: float) -> None:
    if host.takes_jobs and host.trouble in (None, trouble):
        site.service.drain(host, ROOT, _NHC_REASON.format(port=port), trouble)
        site.agenda.after(out_for, site.service.resume, host)
