"""`impact`: all that depended on a resource or a fault."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fabriclog.replay.cluster.claims import Claim
from fabriclog.replay.cluster.damage import assess_damage
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Inquiry
from fabriclog.replay.postmortem.answers import Impact, Names
from fabriclog.replay.postmortem.victims import Grants, count_blocks, find_victims
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT

if TYPE_CHECKING:
    from fabriclog.replay.state import State

__all__ = ["Impact", "impact"]


def impact(state: "State", name: str) -> Impact:
    """A resource is judged at the cut; a fault when it was raised, and back to its `since`."""
    inquiry = Inquiry(state)
    subject = inquiry.identify(name, ("resource", "fault", "event"))
    if subject.kind == "resource":
        return impact_of(inquiry, name, [inquiry.layout().topology.resolve(subject.name)])
    if subject.kind == "fault":
        episodes = inquiry.faults.named(subject.name)
    elif fault := inquiry.faults.raised_by(subject.name):
        episodes = [fault]
    else:
        raise InvalidInput(f"{subject.name} raises no fault: ask `why` about it")
    last = episodes[-1]
    # A change of severity starts an episode, but the fault has been open since the first.
    while len(episodes) > 1 and episodes[-2].to_event == episodes[-1].event:
        if episodes[-2].resource != last.resource or not episodes[-2].is_real:
            break
        episodes = episodes[:-1]
    notes = []
    if len(episodes) > 1:
        notes.append(
            f"{name} was raised before; this is the last time. Use --at for an earlier one"
        )
    return impact_of(inquiry, name, [last.resource], [episodes[-1], last], notes)


def impact_of(
    inquiry: Inquiry,
    subject: str,
    failing: list[str],
    faults: Iterable[Fault] = (),
    notes: Iterable[str] = (),
    *,
    clock: int = CLOCK_LIMIT,
) -> Impact:
    """The loss of `failing` while the faults were raised, or else at the clock."""
    faults = list(faults)
    low = min((fault.began for fault in faults), default=clock)
    high = max((max(fault.latest, fault.last_clock) for fault in faults), default=clock)
    layout = inquiry.layout(low, high)
    if faults and failing[0] not in layout.topology.kinds:
        layout = inquiry.layout(low, high, hindsight=True)
    topology = layout.topology
    dead = inquiry.faults.dead_at(high)
    damage = assess_damage(topology, layout.fabric, failing, dead)
    victims = find_victims(inquiry.snapshot, layout, damage, low, high)
    lost, degraded = _flat(victims.lost), _flat(victims.degraded)
    blocks = count_blocks(inquiry.snapshot, topology, damage.lost, topology.below(dead), low, high)
    allocations, jobs = _names(c.allocation for c in lost), _names(c.job for c in lost)
    held = {
        claims[0].allocation: sum(claim.gpu_milli for claim in claims)
        for claims in sorted(victims.lost.values(), key=lambda claims: claims[0].from_clock)
    }
    kinds = Counter(topology.kinds.get(name, "undeclared") for name in damage.lost)
    notes = [*notes, *_caveats(inquiry, faults)]
    if failing[0] not in topology.kinds:
        notes.append(f"{failing[0]} is not declared at this point, so its parts may be unknown")
    return Impact(
        subject=subject,
        resource=failing[0],
        fault=faults[-1].name if faults else None,
        severity=faults[-1].severity if faults else None,
        events=tuple(dict.fromkeys(e for f in faults for e in (f.since, f.event) if e)),
        resources=_names(damage.lost),
        links=_names(damage.lost & topology.links.keys()),
        kinds=dict(sorted(kinds.items(), key=lambda item: (-item[1], item[0]))),
        allocations=allocations,
        jobs=jobs,
        tenants=_names(claim.tenant for claim in lost),
        gpu_milli_held=sum(held.values()),
        uncertain_allocations=_names(victims.uncertain),
        degraded=_names(damage.degraded),
        degraded_allocations=_names({c.allocation for c in degraded} - set(allocations)),
        degraded_jobs=_names({claim.job for claim in degraded} - set(jobs)),
        kv_blocks_lost=blocks[0],
        kv_blocks_surviving=blocks[1],
        storage=damage.storage,
        complete=inquiry.is_complete("topology", "allocations", "faults", "kv"),
        notes=tuple(notes),
    )


def _caveats(inquiry: Inquiry, faults: list[Fault]) -> list[str]:
    notes = []
    if faults and (severity := faults[-1].severity) != "fatal":
        notes.append(
            f"its severity is {severity}: this is what depended on it, and may have run on"
        )
    if not all(fault.order_known for fault in faults):
        notes.append("its producer was cut off, so all that was held until it was back is counted")
    for since in {fault.since for fault in faults if fault.since}:
        if inquiry.records.get(since) is None:
            notes.append(f"its since, {since}, is missing, so only the time of its raise is judged")
    return notes


def _flat(grants: Grants) -> list[Claim]:
    return [claims[0] for claims in grants.values()]


def _names(names: Iterable[str | None]) -> Names:
    return tuple(sorted({name for name in names if name is not None}))
