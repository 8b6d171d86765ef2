"""The hosts under their leaves, and the syslog server that hears their kernels."""

from random import Random

from fabriclog.producers.simulator.night import messages
from fabriclog.producers.simulator.night.agenda import DAY, MINUTE, Agenda, moment
from fabriclog.producers.simulator.night.records import Host, Job, Trouble

SPINE = "spine"

_WRONG_CLOCK_SHARE, _MISSING_LOG_SHARE = 0.12, 0.04
_CLOCK_ERROR_MAX = 3 * MINUTE


class Cluster:
    """The hosts of the night as they stand, with their jobs and their logs."""

    def __init__(self, hosts: int, agenda: Agenda, rng: Random) -> None:
        self.agenda, self.rng = agenda, rng
        self.kernel_log: list[str] = []
        # Sites differ in these, so each night is of another site.
        hosts_per_leaf = rng.choice((16, 32))
        self._prints_uptime = rng.random() < 0.5
        self._names_ib_ports = rng.random() < 0.3

        width = max(3, len(str(hosts)))
        self.hosts = [
            Host(
                name=f"gpu{number + 1:0{width}}",
                leaf=f"leaf{number // hosts_per_leaf + 1:02}",
                booted=-rng.uniform(2, 40) * DAY,
                clock_error=self._draw_clock_error(),
            )
            for number in range(hosts)
        ]
        for host in rng.sample(self.hosts, round(hosts * _MISSING_LOG_SHARE)):
            host.has_logs = False
        self.leaves: dict[str, list[Host]] = {}
        for host in self.hosts:
            self.leaves.setdefault(host.leaf, []).append(host)
        self._last_printed: dict[Host, float] = {}
        self._gpus_identified: dict[Host, set[int]] = {}

    def log(self, host: Host, lines: list[str], about: Trouble | None = None) -> None:
        """Prints lines on a host now. They are kept if it is up and forwards its log."""
        if not (host.is_up and host.has_logs) or self.agenda.now < 0:
            return
        if about:
            about.logged_by.add(host.name)
        for line in lines:
            time = max(self.agenda.now, self._last_printed.get(host, 0))
            self._last_printed[host] = time + self.rng.uniform(4e-6, 3e-4)
            stamp = moment(time + host.clock_error).isoformat(timespec="microseconds")
            uptime = f"[{time - host.booted:12.6f}] " if self._prints_uptime else ""
            self.kernel_log.append(f"{stamp} {host.name} kernel: {uptime}{line}")

    def log_xid(
        self, host: Host, gpu: int, code: int, job: Job | None = None, about: Trouble | None = None
    ) -> None:
        identified = self._gpus_identified.setdefault(host, set())
        identity = [] if gpu in identified else messages.gpu_identity(host.name, gpu)
        identified.add(gpu)
        self.log(host, identity + messages.xid(self.rng, code, gpu, job), about)

    def log_ib_link(self, host: Host, port: int, is_up: bool, about: Trouble | None = None) -> None:
        self.log(host, messages.ib_link(port, is_up=is_up, names_ports=self._names_ib_ports), about)

    def boot(self, host: Host) -> None:
        """Brings a host up, which mends whatever was wrong with it."""
        host.is_up, host.trouble, host.booted = True, None, self.agenda.now
        self._gpus_identified.pop(host, None)
        release = "6.14.0-27-generic" if self._names_ib_ports else "6.8.0-58-generic"
        self.log(host, messages.boot(release))
        self.agenda.after(25, self.log, host, messages.drivers_loaded())
        self.agenda.after(30, self.log, host, messages.spare_ethernet_link(is_up=False))
        for port in messages.IB_PORTS:
            self.agenda.after(self.rng.uniform(35, 45), self.log_ib_link, host, port, True)

    def _draw_clock_error(self) -> float:
        if self.rng.random() >= _WRONG_CLOCK_SHARE:
            return self.rng.gauss(0, 0.02)
        # Errors of seconds are as common as those of minutes.
        size: float = 2 * (_CLOCK_ERROR_MAX / 2) ** self.rng.random()
        return self.rng.choice((-1, 1)) * size
