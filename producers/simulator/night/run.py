"""Runs one night from its seed. The same settings always give the same bytes."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass

from fabriclog.producers.simulator.night import dumps
from fabriclog.producers.simulator.night.fabric_troubles import drop_link, reboot_leaf
from fabriclog.producers.simulator.night.gpu_troubles import XIDS, fail_gpu
from fabriclog.producers.simulator.night.host_troubles import kill_host
from fabriclog.producers.simulator.night.lives import Lives
from fabriclog.producers.simulator.night.noise import plan_noise
from fabriclog.producers.simulator.night.records import Host
from fabriclog.producers.simulator.night.site import HOSTS_DEFAULT, Site
from fabriclog.producers.simulator.night.storage_troubles import (
    fail_lustre_target,
    stall_nfs_server,
)
from fabriclog.producers.simulator.night.truth import Truth, tell_truth
from fabriclog.producers.simulator.night.workload import plan_workload

HOSTS_MIN, HOSTS_MAX = 64, 4096
TRUTH_FILE = "truth.json"


@dataclass(frozen=True)
class Night:
    """`logs` has the text of each file that the cluster left, by its name."""

    logs: dict[str, str]
    truth: Truth

    @property
    def truth_text(self) -> str:
        return json.dumps(asdict(self.truth), indent=1) + "\n"


def run_night(seed: int, hosts: int = HOSTS_DEFAULT) -> Night:
    site = Site(seed, hosts)
    Lives(site).follow_jobs()
    plan_noise(site)
    plan_workload(site)
    _plan_troubles(site)
    site.agenda.run_until_morning()

    attempts = [each for each in site.scheduler.attempts if each.end is None or each.end >= 0]
    lines = {
        "sacct.txt": dumps.sacct(attempts),
        "events.txt": dumps.node_events(site.service.events),
        "kern.log": site.cluster.kernel_log,
        "topology.conf": dumps.topology(site.cluster),
        "saves.jsonl": dumps.saves(attempts),
    }
    logs = {name: "".join(f"{line}\n" for line in text) for name, text in lines.items()}
    folded = dumps.shares_a_row(attempts)
    return Night(logs, tell_truth(site, [each for each in attempts if each not in folded], seed))


def _plan_troubles(site: Site) -> None:
    """Plans far more than a real night has, so that a few nights try every kind."""
    agenda, rng = site.agenda, site.rng
    for time in site.times(1.5, at_least=1):
        agenda.at(time, fail_gpu, site, 79, _is_busy)
    aims: tuple[tuple[float, Callable[[Host], bool]], ...] = (
        (3, _is_busy),
        (2, _is_shared),
        (1.5, _is_idle),
    )
    for usual, suits in aims:
        for time in site.times(usual, at_least=1):
            agenda.at(time, fail_gpu, site, rng.choice(XIDS), suits)
    for usual, kind in ((1.2, "panic"), (0.5, "lock_up"), (1.2, "silent_death")):
        for time in site.times(usual):
            agenda.at(time, kill_host, site, kind)
    for time in site.times(2, at_least=1):
        agenda.at(time, drop_link, site)
    # A larger cluster has no more of these, or they would overlap all night.
    for share, trouble in ((0.8, reboot_leaf), (0.8, fail_lustre_target), (0.4, stall_nfs_server)):
        if rng.random() < share:
            agenda.at(site.any_time(), trouble, site)


def _is_busy(host: Host) -> bool:
    return not host.free_gpus


def _is_shared(host: Host) -> bool:
    return len(host.running) > 1


def _is_idle(host: Host) -> bool:
    return not host.running
