"""Links each fault and finding to what brought it about, so that one incident is one tree.

A suspect keeps the first parent that it is given, so what events say of their own causes is never
overturned by a guess. No link closes a circle.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import STATES, Harm, is_planned
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.domains import domains_that_can_cause
from fabriclog.replay.phrases import some
from fabriclog.replay.postmortem.causes.chain import Chain
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.replay.postmortem.causes.windows import Windows
from fabriclog.schemas.hostlists import hostlist
from fabriclog.schemas.times import DAY, MINUTE

# What can follow from what, on one host.
_LEADS_TO = {
    Harm.FATAL: set(Harm) - {Harm.FILESYSTEM},
    Harm.LINK_DOWN: {*STATES, Harm.LINK_DOWN, Harm.FILESYSTEM, Harm.TIMEOUT, Harm.GLITCH},
    Harm.GLITCH: {*STATES, Harm.GLITCH, Harm.TIMEOUT},
    Harm.FILESYSTEM: {Harm.HEALTH_CHECK, Harm.DRAIN, Harm.JOB_ERROR, Harm.TIMEOUT},
    Harm.JOB_ERROR: {Harm.JOB_ERROR, Harm.NOTICE, Harm.HOST_DOWN},
    Harm.SLOWS: {Harm.HEALTH_CHECK},
    Harm.WEAR: {Harm.HEALTH_CHECK},
    **dict.fromkeys(STATES, frozenset(STATES)),
}
_GRAVEST_FIRST = {harm: place for place, harm in enumerate(_LEADS_TO)}
_OWN_REPORTS = (Harm.FATAL, Harm.HOST_DOWN)
_PARENTS_TRIED = 32
_RANGES_SHOWN = 6
_SERVER_OUTAGE_PAUSE = 10 * MINUTE
_LUSTRE_TARGET = re.compile(r"-(?:OST|MDT)[0-9a-f]{4}.*")


def link_symptoms(context: Context, windows: Windows, faults: dict[Fault, Suspect]) -> None:
    """Link the faults among themselves, after `link_findings` has placed those of a domain."""
    cluster = context.cluster
    _follow_citations(cluster, faults)
    _follow_failed_wholes(cluster, windows, faults)
    on_host: dict[str, list[Suspect]] = defaultdict(list)
    for suspect in faults.values():
        on_host[suspect.host or cluster.topology(suspect.clock).unit(_place(suspect))].append(
            suspect
        )
    for suspects in on_host.values():
        _follow_on_one_host(context, windows, suspects)


def link_findings(cluster: Cluster, findings: list[Suspect], faults: dict[Fault, Suspect]) -> None:
    """Link findings to the faults that they are made of, and to what explains or follows them."""
    at: dict[tuple[str, str], list[Suspect]] = defaultdict(list)
    first_on_host: dict[tuple[str, int], Suspect] = {}
    for each in findings:
        at[each.kind, _place(each)].append(each)
    for each in findings:
        assert each.finding and each.detector
        for event in each.finding.faults if each.detector.harm == Harm.FATAL else ():
            _link(faults[cluster.faults.by_event[event]], [each])
        for effect in _explained_by(cluster, each, at, faults):
            _link(effect, [each])
    for each in (
        finding for finding in findings if finding.is_hardware and finding.harm != Harm.WEAR
    ):
        # What the part itself reported is better than what was worked out about it.
        own = (faults[fault] for fault in cluster.faults.on(_place(each)))
        _link(
            each, (fault for fault in own if fault.harm in _OWN_REPORTS and _overlap(fault, each))
        )
        # A slow switch makes its links slow, and a slow host its GPUs.
        topology = cluster.topology(each.clock)
        wholes = topology.above([_place(each), *topology.ends(_place(each))]) - {_place(each)}
        alike = [other for name in sorted(wholes) for other in at.get((each.kind, name), ())]
        if each.kind == "straggler" and each.host:
            alike.append(first_on_host.setdefault((each.host, each.ended), each))
        _link(each, (other for other in alike if each.harm == Harm.SLOWS and _overlap(other, each)))


def _explained_by(
    cluster: Cluster,
    cause: Suspect,
    findings_at: dict[tuple[str, str], list[Suspect]],
    faults: dict[Fault, Suspect],
) -> Iterator[Suspect]:
    """What a finding's detector says that it explains, at the names that the finding concerns."""
    assert cause.finding and cause.detector
    for name in sorted({_place(cause), *cause.finding.related}):
        for kind in cause.detector.explains:
            lesser = (faults[each] for each in cluster.faults.on(name) if each.severity != "fatal")
            for effect in lesser if kind == "fault" else findings_at.get((kind, name), ()):
                # A wrong clock or a missing right may be noticed only after the harm.
                if _overlap(cause, effect) or cause.detector.is_costly:
                    yield effect


def _follow_citations(cluster: Cluster, faults: dict[Fault, Suspect]) -> None:
    """Link each fault to the fault that it cites, directly or through other events."""
    citing = [fault for fault in faults if fault.causes]
    chain = Chain(cluster.records, (cause for fault in citing for cause in fault.causes))
    for fault in citing:
        cited = map(cluster.faults.raised_by, chain.nearest_faults(fault.causes))
        found = [faults[each] for each in cited if each in faults]
        # A fault that was found late cites the error that revealed it.
        causes = (each for each in found if each.is_hardware or not faults[fault].is_hardware)
        _link(faults[fault], sorted(causes, key=lambda each: each.turn))


def _follow_failed_wholes(cluster: Cluster, windows: Windows, faults: dict[Fault, Suspect]) -> None:
    """Link each fault to one of the switch, PDU or store that it depends on, if that can cause it."""
    shared = {f.resource for f in faults if f.host is None and f.harm == Harm.FATAL}
    for fault, suspect in faults.items() if shared else ():
        topology = cluster.topology(fault.clock)
        wholes = domains_that_can_cause(cluster, fault)
        if fault.host is None and fault.is_hardware_severity:
            wholes |= topology.fails_with(fault.resource)
        causes = [
            faults[other]
            for name in sorted(wholes & shared)
            for other in cluster.faults.on(name)
            if other.harm == Harm.FATAL and _came_with(faults[other], suspect, windows)
        ]
        _link(suspect, causes)


def _follow_on_one_host(context: Context, windows: Windows, suspects: list[Suspect]) -> None:
    """Link the faults of one host.

    Within a host, the first grave fault leads to the rest: other errors, its drain, its death.
    """
    if all(each.time is not None for each in suspects):
        # A host's clock may put its fault after the scheduler's word on it.
        suspects.sort(key=lambda each: (each.time or 0) + windows.skew * (each.harm in STATES))
    earlier: dict[Harm, list[Suspect]] = defaultdict(list)
    for suspect in suspects:
        recent = (each for harm in _LEADS_TO for each in earlier[harm][-_PARENTS_TRIED:])
        causes = [each for each in recent if _leads_to(context, windows, each, suspect)]
        _link(suspect, sorted(causes, key=lambda each: (_GRAVEST_FIRST[each.harm], each.turn)))
        if suspect.harm == Harm.FATAL:
            for harm in (Harm.GLITCH, Harm.WEAR, Harm.LINK_DOWN):
                for warning in earlier[harm][-_PARENTS_TRIED:]:
                    _link(warning, [suspect] if _is_precursor(warning, suspect) else [])
        if not suspect.is_ridden_out and not (
            suspect.fault and _is_spare_port(context.cluster, suspect.fault)
        ):
            earlier[suspect.harm].append(suspect)


def _leads_to(context: Context, windows: Windows, cause: Suspect, effect: Suspect) -> bool:
    first, then = cause.fault, effect.fault
    assert first and then
    if effect.harm not in _LEADS_TO[cause.harm] or _is_independent(first, then):
        return False
    if not (first.order_known and then.order_known):
        return False
    if first.time is None or then.time is None:
        # With no times, a lesser fault of another part may be weeks away.
        is_lesser = effect.harm in (Harm.GLITCH, Harm.SLOWS, Harm.WEAR, Harm.JOB_ERROR)
        return first.ended > then.clock and not (is_lesser and first.resource != then.resource)
    if cause.harm in STATES:
        return first.to_time is None or then.time - first.to_time <= MINUTE
    gap = then.time - first.time
    if cause.harm == Harm.JOB_ERROR:
        return gap <= (windows.timeout if effect.harm == Harm.HOST_DOWN else MINUTE)
    is_open = context.repairs.is_open(first, then.clock)
    if cause.harm == Harm.LINK_DOWN and not is_open:
        # A health check may report a link that is back. Nothing else follows from it for long.
        since_back = then.time - (first.to_time or first.time)
        is_same_link = first.resource == then.resource and effect.harm == Harm.LINK_DOWN
        return since_back <= (windows.timeout if is_same_link or effect.harm in STATES else MINUTE)
    if cause.harm == Harm.FATAL and not is_open and effect.harm not in STATES:
        is_replaced = first.is_raised_again and first.to_event == then.event
        return (
            not is_replaced
            and first.to_time is not None
            and first.to_time >= then.time
            and gap <= windows.timeout
        )
    if gap <= windows.timeout + windows.skew * (effect.harm in STATES):
        return True
    # Slurm may record a drain only once the host is empty, and a dead GPU fails each job it gets.
    is_late_drain = effect.harm in STATES and not then.is_silence
    is_same_part = first.resource == then.resource and effect.harm == cause.harm
    can_last = cause.harm in (Harm.FATAL, Harm.LINK_DOWN)
    return can_last and is_open and gap <= DAY and (is_late_drain or is_same_part)


def _is_independent(first: Fault, then: Fault) -> bool:
    """Whether their kinds show that one did not lead to the other, however close they are."""
    if then.harm == Harm.DRAIN and (then.severity == "info" or is_planned(then.message)):
        return first.harm != Harm.FATAL
    if first.harm == Harm.DRAIN:
        return then.harm != Harm.DRAIN and then.is_silence
    if first.harm == Harm.JOB_ERROR and then.harm == Harm.HOST_DOWN:
        # A program can starve a whole host. One that hit its own limit did not.
        return not (then.is_silence and first.kind == "oom" and first.code == "host")
    if first.harm == Harm.JOB_ERROR:
        return first.job != then.job or first.resource != then.resource
    if then.harm == Harm.JOB_ERROR:
        return then.kind == "oom" or (first.harm == Harm.FILESYSTEM and then.kind != "hung_task")
    if then.harm == Harm.GLITCH and first.harm in (Harm.GLITCH, Harm.LINK_DOWN):
        return first.resource != then.resource
    # A GPU's error does not silence its host, unless it is fatal.
    return then.is_silence and first.harm == Harm.GLITCH and first.resource != first.host


def _is_precursor(warning: Suspect, failure: Suspect) -> bool:
    """Whether a lesser error of the same part came in the same breath, as an oops before a panic."""
    if warning.resource != failure.resource or warning.time is None or failure.time is None:
        return False
    return failure.time - warning.time <= 2 * MINUTE


def failed_servers(suspects: Iterable[Suspect]) -> Iterator[Suspect]:
    """A suspect for each file server that several hosts lost together. Their faults follow it."""
    clients: dict[str, list[Suspect]] = defaultdict(list)
    for each in suspects:
        if (
            each.fault
            and each.harm == Harm.FILESYSTEM
            and each.follows is None
            and not each.is_ridden_out
        ):
            system = each.fault.server or (each.fault.code or each.label).partition("_")[0]
            clients[_LUSTRE_TARGET.sub("", system)].append(each)
    for system, alike in clients.items():
        for outage in _outages(alike):
            first = min(outage, key=lambda each: (each.is_wait, each.turn))
            if len({each.host for each in outage}) > 1:
                yield (first := _failed_server(system, first, outage))
            for client in outage:
                _link(client, [first])


def _failed_server(system: str, worst: Suspect, clients: list[Suspect]) -> Suspect:
    """The suspect that stands for a file server.

    It is named by the target that did the worst, or by its file system if several did.
    """
    alike = (each.fault for each in clients if each.label == worst.label)
    servers = sorted({fault.server for fault in alike if fault and fault.server})
    hosts = {each.host or "" for each in clients}
    lasted = [each.lasted for each in clients]
    what = worst.label.removeprefix("filesystem ").replace("_", " ")
    return replace(
        clients[0],
        kind="filesystem",
        resource=servers[0] if len(servers) == 1 else system,
        host=None,
        summary=f"{what} on {len(hosts):,} hosts: {hostlist(hosts, _RANGES_SHOWN)}"
        + (f", by {some(servers)}" if len(servers) > 1 else ""),
        events=tuple(each.event for each in clients[:4]),
        ended=max(each.ended for each in clients),
        label=worst.label,
        lasted=None if None in lasted else max(each or 0 for each in lasted),
        fault=None,
    )


def _outages(clients: list[Suspect]) -> Iterator[list[Suspect]]:
    outage = clients[:1]
    for each in clients[1:]:
        last = outage[-1]
        if each.time is None or last.time is None:
            is_same = last.ended > each.clock
        else:
            is_same = each.time - last.time <= _SERVER_OUTAGE_PAUSE
        if not is_same:
            yield outage
            outage = []
        outage.append(each)
    yield outage


def _is_spare_port(cluster: Cluster, fault: Fault) -> bool:
    return fault.harm == Harm.LINK_DOWN and cluster.faults.is_off_the_fabric(fault)


def _came_with(cause: Suspect, effect: Suspect, windows: Windows) -> bool:
    """Whether two faults are close enough for the first to explain the second.

    A switch may be reported after its links, as it is polled and they are not.
    """
    if cause.time is None or effect.time is None:
        return _overlap(cause, effect)
    gap = effect.time - cause.time
    return -windows.skew <= gap <= windows.timeout and (
        _overlap(cause, effect) or abs(gap) <= windows.crash
    )


def _overlap(a: Suspect, b: Suspect) -> bool:
    return a.began <= b.ended and b.began <= a.ended


def _place(suspect: Suspect) -> str:
    return suspect.resource or ""


def _link(effect: Suspect, causes: Iterable[Suspect]) -> None:
    for cause in causes:
        if effect.follows is None and (root := cause.root) is not effect:
            # Pointing at the root keeps a storm of repeats from making a long chain.
            is_repeat = cause.signature == effect.signature and cause.follows is not None
            effect.follows = cause.follows if is_repeat and root is not cause else cause
