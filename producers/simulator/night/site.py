"""The parts of a running cluster that workloads, troubles and noise all act on."""

from collections.abc import Callable, Iterator
from random import Random

from fabriclog.producers.simulator.night.agenda import MINUTE, MORNING, Agenda
from fabriclog.producers.simulator.night.cluster import Cluster
from fabriclog.producers.simulator.night.records import Attempt, Host, Trouble
from fabriclog.producers.simulator.night.scheduler import Scheduler
from fabriclog.producers.simulator.night.service import Service

HOSTS_DEFAULT = 256


class Site:
    """The night's fixed facts: its hosts, leaves and clocks."""

    def __init__(self, seed: int, hosts: int) -> None:
        self.rng = Random(seed)
        self.agenda = Agenda()
        self.cluster = Cluster(hosts, self.agenda, self.rng)
        self.scheduler = Scheduler(self.cluster)
        self.service = Service(self.cluster, self.scheduler)
        self.troubles: list[Trouble] = []

    def times(self, usual: float, *, at_least: int = 0) -> Iterator[float]:
        """Draws the times of what happens `usual` times a night on a cluster of the default size."""
        expected = usual * len(self.cluster.hosts) / HOSTS_DEFAULT
        for _ in range(max(int(expected + self.rng.random()), at_least)):
            yield self.any_time()

    def any_time(self) -> float:
        return self.rng.uniform(0, MORNING)

    def well_host(self, suits: Callable[[Host], object] = lambda host: True) -> Host | None:
        hosts = [host for host in self.cluster.hosts if host.is_well and suits(host)]
        return self.rng.choice(hosts) if hosts else None

    def begin_trouble(
        self, kind: str, culprit: str, hosts: list[Host], verdict: str = "hardware"
    ) -> Trouble:
        trouble = Trouble(kind, verdict, self.agenda.now, culprit, [host.name for host in hosts])
        self.troubles.append(trouble)
        return trouble

    def crash(self, attempt: Attempt, trouble: Trouble) -> None:
        """Fails a job of which a rank died, and whose launcher then stops the others."""
        seconds = self.rng.uniform(15, 90) if attempt.uses_fabric else self.rng.uniform(2, 25)
        exit_code = self.rng.choice(("1:0", "1:0", "134:0", "143:0"))
        self.scheduler.strike(attempt, trouble, seconds, "FAILED", exit_code)

    def hang(self, attempt: Attempt, trouble: Trouble) -> None:
        """Fails a job once its collective has timed out, and its ranks have been torn down."""
        seconds = collective_timeout(attempt) + self.rng.uniform(10, 100)
        self.scheduler.strike(
            attempt, trouble, seconds, "FAILED", self.rng.choice(("1:0", "134:0"))
        )

    def crash_or_hang(self, attempt: Attempt, trouble: Trouble, hang_share: float) -> None:
        """Fails a job either way. One that is on a single host has no peers to wait for."""
        if attempt.uses_fabric and self.rng.random() < hang_share:
            self.hang(attempt, trouble)
        else:
            self.crash(attempt, trouble)


def collective_timeout(attempt: Attempt) -> int:
    """Gives the seconds that a job's ranks wait for each other, which its owner has set."""
    return (10, 10, 10, 20, 30)[attempt.job.user % 5] * MINUTE
