"""`shared_domain_failure`: many members of one PDU, switch or chassis fail together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Layout
from fabriclog.replay.cluster.topology import Topology
from fabriclog.replay.detectors.case import Case, Finding, causal_if
from fabriclog.replay.wording import some

_DOMAIN_KINDS = ("pdu", "switch", "chassis")
_EVENTS_SHOWN = 6
_SUSPECTS_SHOWN = 16
# More faulty members than this are never all parts of each other.
_MEMBERS_COMPARED = 64


class _Episode(NamedTuple):
    domain: str
    faults: list[Fault]
    clock: int
    to_clock: int | None
    members: set[str]
    layout: Layout


def shared_domain_failures(case: Case) -> Iterator[Finding]:
    needed = int(case.thresholds["shared_domain_failure"]["members"])
    faults_in: dict[str, list[Fault]] = defaultdict(list)
    domains: dict[tuple[int, str], set[str]] = {}
    for fault in case.inquiry.faults.all:
        if fault.is_real:
            layout = case.inquiry.layout_near(fault.clock)
            if (key := (id(layout), fault.resource)) not in domains:
                domains[key] = _domains_of(layout, fault.resource)
            for domain in domains[key]:
                faults_in[domain].append(fault)
    episodes = [
        episode
        for domain, faults in faults_in.items()
        if len(faults) >= needed
        for episode in _episodes(case, domain, faults, needed)
    ]
    return map(_finding, _tightest(episodes, needed))


def _domains_of(layout: Layout, name: str) -> set[str]:
    topology, fabric = layout
    switches = {fabric.unit(end) for end in topology.ends(name)} & fabric.switches
    # A host with one switch fails with it. Its GPUs report no fault for that.
    if topology.kinds.get(name) != "gpu" and (unit := fabric.unit(name)) not in fabric.switches:
        own = {port.peer for port in fabric.ports.get(unit, ())} & fabric.switches
        switches |= own if len(own) == 1 else set()
    return {
        above
        for above in topology.above([name, *switches]) - {name}
        if topology.kinds.get(above) in _DOMAIN_KINDS
        or above in switches
        or (above not in topology.kinds and above in topology.members)
    }


def _members(layout: Layout, domain: str) -> set[str]:
    topology, fabric = layout
    below = topology.below([domain])
    ports = [port for switch in below & fabric.switches for port in fabric.ports[switch]]
    linked = {name for port in ports for name in (port.link.name, port.peer)} - fabric.switches
    return (below | linked) - {domain}


def _episodes(case: Case, domain: str, faults: list[Fault], needed: int) -> Iterator[_Episode]:
    layout = case.inquiry.layout_near(faults[0].clock)
    members = _members(layout, domain) | {fault.resource for fault in faults}
    turns = [(fault.clock, True, index) for index, fault in enumerate(faults)]
    turns += [(f.to_clock, False, index) for index, f in enumerate(faults) if f.to_clock]
    opened: dict[int, Fault] = {}
    faulty: Counter[str] = Counter()
    current: _Episode | None = None
    for clock, is_raise, index in sorted(turns):
        fault = faults[index]
        if is_raise and fault.to_clock != clock:
            opened[index] = fault
            faulty[fault.resource] += 1
        elif opened.pop(index, None):
            faulty[fault.resource] -= 1
            if not faulty[fault.resource]:
                del faulty[fault.resource]
        holds = len(faulty) >= needed and _implicate(layout, domain, faulty, needed)
        if holds and current is None:
            first = min(each.clock for each in opened.values())
            current = _Episode(domain, list(opened.values()), first, None, members, layout)
        elif holds and current and is_raise:
            current.faults.append(fault)
        elif current and not holds:
            yield current._replace(to_clock=clock)
            current = None
    if current:
        yield current


def _implicate(layout: Layout, domain: str, faulty: Iterable[str], needed: int) -> bool:
    topology = layout.topology
    parts = _innermost(topology, islice(faulty, max(_MEMBERS_COMPARED, 4 * needed)))
    direct = {*topology.members.get(domain, ()), *topology.children.get(domain, ())}
    # One node's trouble says nothing of a domain that the node shares with others.
    is_one_node = len({layout.fabric.unit(part) for part in parts}) == 1 and not parts <= direct
    return len(parts) >= needed and not (is_one_node and len(direct) > 1)


def _innermost(topology: Topology, names: Iterable[str]) -> set[str]:
    """A node and its faulty GPUs count as those GPUs."""
    found = set(names)
    return found - {whole for name in found for whole in topology.ancestors(name)}


def _tightest(episodes: list[_Episode], needed: int) -> list[_Episode]:
    kept: dict[int, _Episode] = {}
    holders: dict[Fault, set[int]] = defaultdict(set)
    ordered = sorted(episodes, key=lambda each: (len(each.members), each.domain, each.clock))
    for index, episode in enumerate(ordered):
        rivals = {i for fault in episode.faults for i in holders[fault] if i in kept}
        # Two feeds of the same members are equally suspect.
        rivals -= {i for i in rivals if kept[i].members == episode.members - {kept[i].domain}}
        inner = {i for i in rivals if _is_within(kept[i], episode)}
        if len({kept[i].domain for i in inner}) > 1 and _is_mostly_hit(episode):
            for i in inner:
                del kept[i]
        elif len({f.resource for f in episode.faults if not holders[f] & rivals}) < needed:
            continue
        kept[index] = episode
        for fault in episode.faults:
            holders[fault].add(index)
    return list(kept.values())


def _is_within(inner: _Episode, outer: _Episode) -> bool:
    is_chassis = inner.layout.topology.kinds.get(inner.domain) == "chassis"
    return inner.domain in outer.members or (is_chassis and inner.members <= outer.members)


def _is_mostly_hit(episode: _Episode) -> bool:
    topology, domain = episode.layout.topology, episode.domain
    direct = {*topology.members.get(domain, ()), *topology.children.get(domain, ())}
    hit = topology.above(fault.resource for fault in episode.faults)
    return 2 * len(direct & hit) > len(direct)


def _finding(episode: _Episode) -> Finding:
    topology, faults = episode.layout.topology, episode.faults
    faulty = sorted(_innermost(topology, (fault.resource for fault in faults)))
    touched = topology.parts(fault.resource for fault in faults)
    kinds = {topology.kinds.get(name) for name in faulty}
    suspects = sorted(
        name
        for name in episode.members - touched - {w for n in faulty for w in topology.ancestors(n)}
        if topology.kinds.get(name) in kinds or episode.domain in topology.domains.get(name, ())
    )
    message = f"{len(faulty):,} of its members had faults open at once: {some(faulty)}"
    if suspects:
        message += f". Suspects, which may corrupt silently: {some(suspects, _SUSPECTS_SHOWN)}"
    writers = {fault.raise_event.epoch for fault in faults}
    is_ordered = len(writers) == 1 and not any(f.inferred or f.to_event for f in faults)
    first_of_each = {fault.resource: fault.event for fault in reversed(faults)}
    return Finding(
        "shared_domain_failure",
        episode.domain,
        message,
        causal_if(is_ordered),
        tuple(f.event for f in faults if first_of_each[f.resource] == f.event)[:_EVENTS_SHOWN],
        episode.clock,
        episode.to_clock,
        related=(*suspects, *faulty),
    )
