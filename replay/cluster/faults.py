"""The faults of a cut, with aliases resolved, repeats folded, and the harm that each can do."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import sql_file
from fabriclog.replay.cluster.harm import Harm, harm_of, harm_of_account
from fabriclog.replay.cluster.records import EventRows
from fabriclog.replay.cluster.rows import Intervals, tuples
from fabriclog.replay.cluster.topology import PORT_KINDS, TopologyHistory
from fabriclog.replay.cuts.lookup import Found
from fabriclog.schemas.job_accounts import FAULT_KINDS
from fabriclog.schemas.times import MINUTE, SECOND

_KEPT_APART = 50
_PAUSE, _APP_PAUSE = 10 * MINUTE, 20 * SECOND
_SILENCE = re.compile(r"(?i)respon|unexpected|unreachable|heartbeat|power|lost|timed? ?out")


@dataclass(eq=False, slots=True)
class Fault:
    """One burst of a fault, from a raise to its clear or its next burst. Times are microseconds."""

    name: str
    resource: str
    severity: str
    kind: str | None
    code: str | None
    message: str | None
    job: str | None
    """The job or service that it says it is about, as an OOM kill does."""

    port: str | None
    server: str | None
    event: str
    clock: int
    time: int | None
    since: str | None
    causes: list[str]
    inferred: bool
    is_repeat: bool
    """An earlier burst of it was never cleared."""

    repeats: int
    is_storm: bool
    """Each repeat is a flap: its link came up in between, for less than a minute."""

    last_event: str
    last_clock: int
    last_time: int | None
    to_event: str | None
    to_clock: int | None
    to_time: int | None
    is_raised_again: bool
    """`to_event` begins its next burst, and is no clear."""

    order_known: bool
    latest: int
    """The last clock at which it may have been raised."""

    ended: int
    """The last clock at which it may have been open."""

    account: dict[str, str] = field(default_factory=dict)
    """Its attrs, if a job's own output or dumps tell of it."""

    began: int = 0
    """The clock of its `since`, else of its raise."""

    harm: Harm = Harm.NOTICE
    host: str | None = None
    is_on_port: bool = False
    """Whether its resource is a link, a NIC or a port."""

    @property
    def is_hardware_severity(self) -> bool:
        """Whether it is degraded or fatal. Info, app and a hung rank say nothing against hardware."""
        is_a_ranks = bool(self.account) and self.kind == "collective"
        return self.severity not in ("info", "app") and not is_a_ranks

    @property
    def is_fatal(self) -> bool:
        """Whether hardware stopped working."""
        return self.severity == "fatal" and self.is_hardware_severity

    @property
    def is_silence(self) -> bool:
        """Whether a host is reported down as it stopped answering, and not by someone's choice."""
        is_chosen = (self.kind or "").lower() == "down" and self.message
        return self.harm == Harm.HOST_DOWN and (
            not is_chosen or bool(_SILENCE.search(self.message or ""))
        )

    @property
    def is_link_loss(self) -> bool:
        """Whether a link was down, at whatever severity that was reported."""
        return self.harm == Harm.LINK_DOWN or (self.harm == Harm.FATAL and self.is_on_port)

    @property
    def downs(self) -> int:
        """How often its link went down, if it is the loss of one."""
        return self.repeats if self.is_storm else 1

    @property
    def raise_event(self) -> Found:
        return Found.of(self.event, self.clock, self.inferred)

    @property
    def label(self) -> str:
        """Its kind and code: xid 79. A code that only repeats the kind is left out."""
        kind, code = self.kind or "", self.code or ""
        is_echo = code.lower().strip("*") == kind.lower()
        return kind if is_echo else f"{kind} {code}".strip()

    @property
    def summary(self) -> str:
        return ": ".join(filter(None, (self.label, self.message))) or f"fault {self.name}"

    def overlaps(self, low: int, high: int) -> bool:
        return self.began <= high and self.ended > low


class Faults:
    """All the faults of a cut, in order, and ways to find them."""

    @staticmethod
    def read_ahead(snapshot: Snapshot) -> None:
        snapshot.ask_ahead(*_query(None))

    def __init__(self, snapshot: Snapshot, records: EventRows, topology: TopologyHistory) -> None:
        self._snapshot, self._records, self._topology = snapshot, records, topology
        self.all = self._load(None)
        self.by_event = {fault.event: fault for fault in self.all}
        self._by_name: dict[str, list[Fault]] = defaultdict(list)
        self._on: dict[str, list[Fault]] = defaultdict(list)
        for fault in self.all:
            self._by_name[fault.name].append(fault)
            self._on[fault.resource].append(fault)
        self._fatal_on: dict[str, Intervals[Fault]] = {}

    @cached_property
    def fatal(self) -> list[Fault]:
        return [fault for fault in self.all if fault.is_fatal]

    def on(self, resource: str) -> list[Fault]:
        """The faults of a resource itself, without those of its parts."""
        return self._on.get(resource, [])

    def named(self, name: str) -> list[Fault]:
        """A fault's bursts in order, also where `all` has folded them into another."""
        if name not in self._by_name:
            self._by_name[name] = self._load(name)
        return self._by_name[name]

    def raised_by(self, event: str) -> Fault | None:
        """The burst that this event began or repeated."""
        if event in self.by_event:
            return self.by_event[event]
        record = self._records.get(event)
        if record is None or record.type != "fault.raised" or record.voided:
            return None
        bursts = self.named(record.name or "")
        begun = [fault for fault in bursts if fault.clock <= record.clock]
        return (begun or bursts)[-1] if bursts else None

    def has_failed(self, resource: str, clock: int) -> bool:
        """Whether a resource had a fatal fault of its own open at a clock."""
        if resource not in self._on:
            return False
        if resource not in self._fatal_on:
            fatal = (fault for fault in self._on[resource] if fault.is_fatal)
            self._fatal_on[resource] = Intervals(fatal, open_span)
        return any(self._fatal_on[resource].overlapping(clock, clock))

    def is_off_the_fabric(self, fault: Fault) -> bool:
        """Whether it is about an Ethernet port, in a cluster whose jobs talk over InfiniBand."""
        return self._has_infiniband and (fault.port or "").startswith(("en", "eth"))

    @cached_property
    def _has_infiniband(self) -> bool:
        ports = (fault.port or "" for fault in self.all)
        media = self._topology.link_media_known_from
        return "infiniband" in media or any(port.startswith(("ib", "mlx5_")) for port in ports)

    def _load(self, name: str | None) -> list[Fault]:
        faults = list(starmap(Fault, tuples(self._snapshot.arrow(*_query(name)))))
        earlier = self._records.fetch({fault.since for fault in faults if fault.since})
        for fault in faults:
            since = earlier.get(fault.since or "")
            fault.began = min(fault.clock, since.clock) if since else fault.clock
            topology = self._topology.at(fault.clock)
            fault.host = topology.host(fault.resource)
            fault.is_on_port = topology.kind(fault.resource) in PORT_KINDS
            fault.harm = harm_of(
                *(fault.kind, fault.code, fault.severity, fault.message),
                on=topology.kind(fault.resource),
                in_host=fault.host is not None,
            )
            is_told = fault.account and fault.code in FAULT_KINDS
            fault.account = dict(fault.account) if is_told else {}
            if fault.account and fault.code:
                host = fault.account.get("host")
                fault.host, fault.harm = (
                    host and topology.resolve(host),
                    harm_of_account(fault.code),
                )
            elif topology.kind(fault.resource) == "rank" and fault.job is None:
                # Version 1 named the job only in the fault's own name.
                fault.job = fault.name.rpartition(f"/{fault.resource}")[0] or None
        return faults


def _query(name: str | None) -> tuple[str, dict[str, object]]:
    """The query for the bursts of one fault, or of all, and its parameters."""
    given = {"name": name, "apart": _KEPT_APART, "pause": _PAUSE, "app_pause": _APP_PAUSE}
    return sql_file("faults", __package__), dict(given)


def open_span(fault: Fault) -> tuple[int, int]:
    """The first and the last clock at which a fault was open. One that still is has no end."""
    return fault.clock, fault.ended if fault.to_clock is None else fault.to_clock - 1
