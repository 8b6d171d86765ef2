"""`hosts`: the machines that need draining, repair or watching."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, get_args

from fabriclog.replay.cluster.harm import STATES, Harm
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.phrases import count, some
from fabriclog.replay.postmortem.answers import Action, HostAction, Hosts
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.replay.postmortem.outages import Outages, outages_of
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import DAY, to_naive_utc

Scheduler = Literal["slurm", "kubernetes"]

_RECENT_DAYS = 28
_REPEAT_OFFENCES = 3
_WORTH_WATCHING = (Harm.LINK_DOWN, Harm.GLITCH, Harm.SLOWS, Harm.WEAR)
_IS_KUBERNETES = """
SELECT count(*) FILTER (regexp_matches(source, '(?i)kube|k8s'))
    > count(*) FILTER (regexp_matches(source, '(?i)slurm|sacct|scontrol'))
FROM store.frontier
"""


def hosts(context: Context, scheduler: str | None = None, config: Config = None) -> Hosts:
    """List the hosts to drain, then to repair, then to watch.

    Without `scheduler`, the sources tell whose commands to give.
    """
    if scheduler not in (None, *get_args(Scheduler)):
        raise InvalidInput(f"{scheduler!r} is not a scheduler: {', '.join(get_args(Scheduler))}")
    is_kubernetes = (
        scheduler == "kubernetes" if scheduler else context.snapshot.value(_IS_KUBERNETES)
    )
    triage = _Triage(outages_of(context, config), bool(is_kubernetes))
    found = [action for host in triage.hosts if (action := triage.judge(host))]
    order = get_args(Action)
    found.sort(key=lambda each: (order.index(each.action), -each.incidents, each.host))
    notes = []
    if found and not context.cluster.cordons:
        notes.append("no drain or cordon is on record, so every host is taken to be in service")
    return Hosts(
        position=str(context.position),
        hosts=tuple(found),
        complete=context.is_complete("topology", "allocations", "faults", "control"),
        notes=tuple(notes),
    )


class _Triage:
    """Decides what each host needs."""

    def __init__(self, outages: Outages, is_kubernetes: bool) -> None:
        self._outages, self._is_kubernetes = outages, is_kubernetes
        self._index, self._cluster = outages.index, outages.index.cluster
        self._suspects: dict[str, list[Suspect]] = defaultdict(list)
        for suspect in self._index.suspects:
            if suspect.host:
                self._suspects[suspect.host].append(suspect)
        self._incidents: dict[str, list[Suspect]] = defaultdict(list)
        for root in outages.hardware_failures:
            if root.host and self._is_recent(root):
                self._incidents[root.host].append(root)
        topology = self._cluster.topology()
        cordoned = {name for name in self._cluster.cordons if topology.host(name) in (name, None)}
        retired = {
            name
            for name, spans in self._cluster.history.placements.items()
            if spans[-1].to_clock < CLOCK_LIMIT
        }
        machines = {n for n in cordoned if topology.kind(n) in (None, "node", "host")}
        self.hosts = sorted({*self._suspects, *self._incidents, *machines} - retired)
        self._retired = retired
        all_hosts = set(map(topology.host, self._cluster.history.placements)) - {None}
        self._mean = sum(map(len, self._incidents.values())) / max(len(all_hosts), 2)

    def judge(self, host: str) -> HostAction | None:
        cordon = next(
            (c for c in self._cluster.cordons.get(host, ()) if c.to_clock == CLOCK_LIMIT), None
        )
        incidents = self._incidents.get(host, [])
        unmended = list(self._unmended(host))
        broken = next((each for each in unmended if self._needs_draining(each)), None)
        is_offender = len(incidents) >= _REPEAT_OFFENCES and len(incidents) > self._mean
        record = f"{count(len(incidents), 'incident')} in {_RECENT_DAYS} days"
        action: Action
        command = None
        if broken and not cordon:
            action, reason, first = "drain", self._told(broken), broken
            command = self._drain_command(host, broken.label)
        elif cordon and (broken or not cordon.is_planned):
            why = self._told(broken) if broken else cordon.reason
            reason = f"out of service ({cordon.state})" + (f": {why}" if why else "")
            since = None if cordon.from_time is None else to_naive_utc(cordon.from_time)
            reason += f"; {record}" * is_offender
            return HostAction(
                host,
                "repair",
                reason,
                None,
                since,
                cordon.event,
                False,
                len(incidents),
                self._jobs(host),
            )
        elif is_offender:
            labels = some(dict.fromkeys(each.label for each in incidents))
            action, reason, first = (
                "repair",
                f"a repeat offender, with {record}: {labels}",
                incidents[0],
            )
            command = None if cordon else self._drain_command(host, record)
        elif warning := next((each for each in unmended if self._is_worth_watching(each)), None):
            action, reason, first = "watch", self._told(warning), warning
        elif incidents:
            first = incidents[-1]
            action, reason = "watch", f"{record}, lately {self._told(first)}"
        else:
            return None
        since = None if first.time is None else to_naive_utc(first.time)
        return HostAction(
            host,
            action,
            reason,
            command,
            since,
            first.event,
            not cordon,
            len(incidents),
            self._jobs(host),
        )

    def _unmended(self, host: str) -> Iterator[Suspect]:
        for suspect in self._suspects.get(host, ()):
            if suspect.resource not in self._retired and suspect.harm not in STATES:
                is_flapping = suspect.kind == "link_flap" and self._is_recent(suspect)
                if is_flapping or self._outages.is_unmended(suspect):
                    yield suspect

    def _needs_draining(self, suspect: Suspect) -> bool:
        """Whether an open fault is a reason to drain its host.

        A link that a switch took down is back with that switch, and no fault of its host.
        """
        topology = self._cluster.topology(suspect.clock)
        is_switchs = topology.kind(suspect.root.resource or "") == "switch"
        return suspect.fault is not None and suspect.harm == Harm.FATAL and not is_switchs

    def _is_worth_watching(self, suspect: Suspect) -> bool:
        is_spare = suspect.fault is not None and self._cluster.faults.is_off_the_fabric(
            suspect.fault
        )
        is_own = suspect.root.host == suspect.host and suspect.root.is_hardware
        return suspect.harm in _WORTH_WATCHING and is_own and not is_spare

    def _is_recent(self, suspect: Suspect) -> bool:
        now = self._index.cluster.now
        return now is None or suspect.time is None or now - suspect.time <= _RECENT_DAYS * DAY

    def _told(self, suspect: Suspect) -> str:
        place = self._cluster.topology(suspect.clock).label(suspect.resource or "")
        return suspect.summary if place == suspect.host else f"{place}: {suspect.summary}"

    def _jobs(self, host: str) -> tuple[str, ...]:
        parts = self._cluster.topology().parts([host])
        claims = (
            c for part in parts for c in self._cluster.claims.on(part, CLOCK_LIMIT, CLOCK_LIMIT)
        )
        return tuple(sorted({claim.owner for claim in claims}))

    def _drain_command(self, host: str, reason: str) -> str:
        if self._is_kubernetes:
            return shlex.join(["kubectl", "cordon", *["--"] * host.startswith("-"), host])
        return shlex.join(["scontrol", "update", f"NodeName={host}", "State=DRAIN"]) + (
            f" Reason={shlex.quote(f'fabriclog: {reason}')}"
        )
