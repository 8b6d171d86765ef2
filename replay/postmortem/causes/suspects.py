"""Whatever might have caused some problem, be it a fault, a finding or an event, in one shape."""

from dataclasses import dataclass

from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import HARDWARE, Harm
from fabriclog.replay.cluster.records import EventRow
from fabriclog.replay.cluster.topology import STORES
from fabriclog.replay.detectors.detector import Detector, Finding
from fabriclog.replay.phrases import distinct
from fabriclog.replay.postmortem.answers import Area, Cause, Entry
from fabriclog.schemas.times import MINUTE, SECOND, to_naive_utc

# InfiniBand retries for longer than this before it fails a transfer.
_FLAP = 8 * SECOND
# No collective times out while its ranks wait this long for a file server.
_SHORT_WAIT = 5 * MINUTE
# How a label, or its first word, reads after "the".
_NOUNS = {
    "degraded": "slowdown",
    "silent_source": "silence",
    **dict.fromkeys(("down", "not_responding", "NotReady"), "outage"),
    "mlx5 link": "loss of the link",
    "filesystem": "loss of its file system",
    "lockup": "{code} lock-up",
    "mce": "{code} machine check",
    "memory": "{code} memory error",
    "oom": "OOM kill",
    "pcie": "{code} PCIe error",
}
# Someone or something decided. Any other event that is cited only tells of problem.
_DECISIONS = ("operator.acted", "allocation.", "resource.retired", "kv.evicted", "kv.cleared")


@dataclass(eq=False, slots=True)
class Suspect:
    """Something that went wrong. Times are microseconds."""

    kind: str
    resource: str | None
    host: str | None
    harm: Harm
    summary: str
    events: tuple[str, ...]
    event: str
    """The one with which it began."""

    clock: int
    began: int
    """The clock of a fault's `since`, else `clock`."""

    ended: int
    time: int | None
    label: str
    """Its sort, by which failures are counted: xid 79, link down, pool_leak."""

    lasted: int | None = None
    """How long it was open. None if it still is, or has no times."""

    fault: Fault | None = None
    finding: Finding | None = None
    detector: Detector | None = None
    follows: "Suspect | None" = None
    """What brought it about. symptoms.py decides."""

    @property
    def root(self) -> "Suspect":
        suspect = self
        while suspect.follows is not None:
            suspect = suspect.follows
        return suspect

    @property
    def account(self) -> dict[str, str]:
        """Its attrs, if a job's own output or dumps tell of it. Otherwise empty."""
        return self.fault.account if self.fault else {}

    @property
    def code(self) -> str | None:
        return self.fault.code if self.fault else None

    @property
    def is_hardware(self) -> bool:
        if self.detector:
            return self.detector.is_hardware
        is_hardware_severity = self.fault is not None and self.fault.is_hardware_severity
        return self.harm in HARDWARE or (
            is_hardware_severity and self.harm in (Harm.SLOWS, Harm.WEAR)
        )

    @property
    def order_known(self) -> bool:
        return self.fault is None or self.fault.order_known

    @property
    def is_link_loss(self) -> bool:
        return self.fault.is_link_loss if self.fault else self.harm == Harm.LINK_DOWN

    @property
    def is_bare_event(self) -> bool:
        """Whether it is only a cited note, sample or decision, and no fault or finding."""
        return "." in self.kind or self.kind == "note"

    @property
    def is_wait(self) -> bool:
        """Whether a client only waited for its file server. No call failed by that."""
        return self.harm == Harm.FILESYSTEM and "respond" in self.label

    @property
    def is_ridden_out(self) -> bool:
        """Whether a link or a file server was back before any job could fail of it."""
        longest = _FLAP if self.is_link_loss else _SHORT_WAIT if self.is_wait else 0
        return self.lasted is not None and 0 <= self.lasted < longest

    @property
    def signature(self) -> tuple[str, ...]:
        """Equal for repeats of one thing, wherever they are."""
        if self.account:
            # Each rank that is at fault has a line of its own.
            return self.label, self.resource or ""
        if self.fault:
            return self.label, self.fault.severity
        return self.label, self.finding.subject if self.finding and self.finding.resource else ""

    @property
    def turn(self) -> tuple[bool, int, str]:
        """Its place in logical order. A producer that was cut off gives none, and comes last."""
        return not self.order_known, self.began if self.order_known else 0, self.event


def of_fault(fault: Fault) -> Suspect:
    return Suspect(
        "fault",
        fault.resource,
        fault.host,
        fault.harm,
        fault.summary,
        distinct((fault.event, fault.last_event)),
        fault.event,
        fault.clock,
        fault.began,
        fault.ended,
        None if "undated" in fault.account else fault.time,
        fault.label or "fault",
        _lasted(fault),
        fault=fault,
    )


def _lasted(fault: Fault) -> int | None:
    if fault.time is None or fault.to_time is None:
        return None
    # A kernel log closes a file system's error at its last line, if it tells of no recovery.
    is_unknown = fault.harm == Harm.FILESYSTEM and fault.to_time == fault.last_time
    return None if is_unknown else fault.to_time - fault.time


def of_findings(cluster: Cluster, detector: Detector, findings: list[Finding]) -> list[Suspect]:
    records = cluster.records.fetch(event for each in findings for event in each.events)
    is_lasting = detector.harm == Harm.BREAKS and detector.strikes == "while it lasts"
    ends = cluster.records.times_at(
        each.to_clock for each in findings if is_lasting and each.to_clock
    )
    suspects = []
    for finding in findings:
        resource = finding.resource or finding.subject
        about = "" if resource == finding.subject else f"{finding.subject}: "
        proofs = [records[event] for event in finding.events if event in records]
        # Its first event may only be its baseline.
        onset = next((proof for proof in proofs if proof.clock >= finding.clock), None)
        harm, lasted = detector.harm or Harm.NOTICE, None
        if finding.ended in ends and onset and onset.time is not None:
            lasted = max(ends[finding.ended] - onset.time, 0)
        faults = [cluster.faults.by_event[event] for event in finding.faults]
        # A switch that is known by its links' loss can do no more than they can.
        if harm == Harm.FATAL and faults and all(each.harm == Harm.LINK_DOWN for each in faults):
            durations = list(map(_lasted, faults))
            harm, lasted = (
                Harm.LINK_DOWN,
                None if None in durations else max(d or 0 for d in durations),
            )
        suspects.append(
            Suspect(
                finding.kind,
                resource,
                cluster.topology(finding.clock).host(resource),
                harm,
                about + finding.message,
                finding.events,
                onset.id if onset else finding.events[-1],
                finding.clock,
                finding.clock,
                finding.clock + 1 if detector.strikes == "as it happens" else finding.ended,
                onset.time if onset else None,
                "common_domain" if finding.kind == "shared_domain_failure" else finding.kind,
                lasted,
                finding=finding,
                detector=detector,
            )
        )
    return suspects


def of_event(cluster: Cluster, record: EventRow) -> Suspect:
    """An event that something cites."""
    topology = cluster.topology(record.clock)
    resource = record.resource and topology.resolve(record.resource)
    return Suspect(
        record.type,
        resource,
        topology.host(resource) if resource else None,
        Harm.BREAKS if record.type.startswith(_DECISIONS) else Harm.TIMEOUT,
        " ".join(filter(None, (record.type, record.name, record.text))),
        (record.id,),
        record.id,
        record.clock,
        record.clock,
        record.clock + 1,
        record.time,
        record.type,
    )


def to_cause(
    cluster: Cluster,
    alike: list[Suspect],
    reason: str,
    *,
    cited: str | None = None,
    symptom_of: Suspect | None = None,
) -> Cause:
    """One line of an answer. The first suspect stands for the others, which are its repeats."""
    first = alike[0]
    elsewhere = len({each.resource for each in alike}) - 1
    # Only the event that is cited is known to have come before the problem.
    events = (cited,) if cited else distinct(e for s in alike[:4] for e in s.events)
    return Cause(
        resource=first.resource,
        evidence="causal" if cited else "inferred",
        events=events[: max(len(first.events), 4)],
        kind=first.label if first.finding else first.kind,
        area=area_of(cluster, first.resource, first.clock),
        summary=first.summary + (f" (and on {elsewhere:,} more)" if elsewhere else ""),
        reason=reason,
        clock=first.clock,
        time=None if first.time is None else to_naive_utc(first.time),
        fault=first.fault.name if first.fault else None,
        severity=first.fault.severity if first.fault else None,
        repeats=sum(each.fault.repeats if each.fault else 1 for each in alike),
        symptom_of=symptom_of.resource if symptom_of else None,
        order_known=first.order_known,
        host=first.host,
        place=_place_of(cluster, first),
    )


def _place_of(cluster: Cluster, suspect: Suspect) -> str | None:
    """Its resource as people know it: a GPU by its slot, and a rank with its host and GPU."""
    if suspect.resource is None:
        return None
    label = cluster.topology(suspect.clock).label(suspect.resource)
    if not suspect.account or suspect.host in (None, suspect.resource):
        return label
    return f"{label} on " + "/".join(filter(None, (suspect.host, suspect.account.get("gpu"))))


def named(cluster: Cluster, suspect: Suspect) -> str:
    """A suspect inside a sentence: the xid 79 on gpu117/gpu3, the failure of leaf06."""
    place = _place_of(cluster, suspect)
    if suspect.account and suspect.harm in (Harm.NOTICE, Harm.TIMEOUT):
        return f"the end of {place}"
    if suspect.account or suspect.kind in ("shared_domain_failure", "filesystem", "node_failure"):
        return f"the failure of {place}"
    kind, _, code = suspect.label.partition(" ")
    what = _NOUNS.get(suspect.label) or _NOUNS.get(kind, "{kind} {code}")
    what = what.format(kind=kind, code=code).replace("_", " ").strip()
    return f"the {what} on {place}" if place else f"the {what}"


def to_entry(cluster: Cluster, suspect: Suspect) -> Entry:
    """A suspect as a line of a timeline."""
    time = None if suspect.time is None else to_naive_utc(suspect.time)
    place = _place_of(cluster, suspect)
    what = suspect.kind, suspect.resource, suspect.summary
    return Entry(suspect.event, suspect.clock, time, *what, place=place)


def fold_alike(suspects: list[Suspect], kept_apart: int = 3) -> list[list[Suspect]]:
    """Groups the repeats on one resource, and then what is alike on more than a few resources."""
    alike: dict[tuple[str, ...], dict[str | None, list[Suspect]]] = {}
    for each in suspects:
        alike.setdefault(each.signature, {}).setdefault(each.resource, []).append(each)
    groups: list[list[Suspect]] = []
    for places in alike.values():
        if len(places) > kept_apart:
            groups.append([each for repeats in places.values() for each in repeats])
        else:
            groups += places.values()
    place = {each: number for number, each in enumerate(suspects)}
    return sorted(groups, key=lambda group: place[group[0]])


def area_of(cluster: Cluster, resource: str | None, clock: int) -> Area:
    if resource is None:
        return "other"
    topology = cluster.topology(clock)
    if cluster.fabric(clock).is_path(resource):
        return "fabric"
    if topology.kind(topology.unit(resource)) in STORES:
        return "pool"
    return "gpu" if topology.kind(resource) in ("gpu", "node") else "other"
