"""`impact`: all that depended on a resource or a fault."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fabriclog.replay.cluster.damage import Damage
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.pruned import window_notes
from fabriclog.replay.postmortem.answers import Impact, Names
from fabriclog.replay.postmortem.victims import LostHolders, count_blocks, find_victims
from fabriclog.replay.subjects import identify
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.job_accounts import OWN_KINDS


class Removal(NamedTuple):
    """Some resources taken away, while some faults were raised or else at a clock."""

    subject: str
    failing: list[str]
    faults: Sequence[Fault] = ()
    clock: int = CLOCK_LIMIT
    notes: Sequence[str] = ()

    @property
    def span(self) -> tuple[int, int]:
        return (
            min((self.clock, *(fault.began for fault in self.faults))),
            max((max(fault.latest, fault.last_clock) for fault in self.faults), default=self.clock),
        )


def impact(context: Context, name: str) -> Impact:
    """List all that depended on a resource or a fault.

    A resource is judged at the cut; a fault when it was raised, and back to its `since`.
    """
    context.cluster.read_faults_ahead()
    subject = identify(context, name, ("resource", "fault", "event"))
    if subject.kind == "resource":
        return impacts(context, [Removal(name, [subject.name])])[0]
    if subject.kind == "fault":
        bursts = context.cluster.faults.named(subject.name)
    elif fault := context.cluster.faults.raised_by(subject.name):
        bursts = [fault]
    else:
        raise InvalidInput(f"{subject.name} raises no fault: ask `why` about it")
    last = bursts[-1]
    # A repeat or a change of severity starts a burst, but the fault has been open since the first.
    while len(bursts) > 1 and bursts[-2].to_event == bursts[-1].event:
        if bursts[-2].resource != last.resource or not bursts[-2].is_hardware_severity:
            break
        bursts = bursts[:-1]
    notes = [f"{name} was raised before; this is the last time. Use --at for an earlier one"]
    removal = Removal(
        name, [last.resource], [bursts[-1], last], notes=notes if len(bursts) > 1 else ()
    )
    return impacts(context, [removal])[0]


def impacts(context: Context, removals: Sequence[Removal]) -> list[Impact]:
    """The impact of each removal. KV blocks are counted for them all in one query."""
    cluster = context.cluster
    damages = [cluster.damage(removal.failing, removal.span[1]) for removal in removals]
    holders = [
        LostHolders(cluster.topology(removal.span[1]).spellings(damage.lost), *removal.span)
        for removal, damage in zip(removals, damages, strict=True)
    ]
    blocks = count_blocks(context.snapshot, cluster, holders)
    return [_impact(context, *each) for each in zip(removals, damages, blocks, strict=True)]


def _impact(context: Context, removal: Removal, damage: Damage, blocks: tuple[int, int]) -> Impact:
    cluster, (low, high), faults = context.cluster, removal.span, removal.faults
    topology = cluster.topology(high)
    victims = find_victims(cluster, damage, low, high)
    lost = sorted(victims.lost.values(), key=lambda claim: claim.from_clock)
    if faults and faults[-1].job and topology.kind(faults[-1].resource) in OWN_KINDS:
        # Other jobs have ranks of the same name.
        lost = [claim for claim in lost if claim.job == faults[-1].job]
    degraded = victims.degraded.values()
    allocations, jobs = _names(c.allocation for c in lost), _names(c.job for c in lost)
    kinds = Counter(topology.kind(name) or "undeclared" for name in damage.lost)
    pruned = window_notes(context.head, low, ["kv"])
    notes = [*removal.notes, *_caveats(context, faults), *pruned]
    if topology.kind(removal.failing[0]) is None:
        notes.append(f"{removal.failing[0]} is not declared, so its parts may be unknown")
    # Of an allocation's grants, or a job's attempts in a row, only the last counts.
    latest = {claim.allocation: claim for claim in lost}.values()
    last_start = {claim.owner: claim.from_clock for claim in lost}
    together = (claim for claim in latest if claim.to_clock >= last_start[claim.owner])
    return Impact(
        subject=removal.subject,
        resource=removal.failing[0],
        fault=faults[-1].name if faults else None,
        severity=faults[-1].severity if faults else None,
        events=tuple(dict.fromkeys(e for f in faults for e in (f.since, f.event) if e)),
        resources=_names(damage.lost),
        links=_names(name for name in damage.lost if topology.link(name)),
        kinds=dict(sorted(kinds.items(), key=lambda item: (-item[1], item[0]))),
        allocations=allocations,
        jobs=jobs,
        tenants=_names(claim.tenant for claim in lost),
        gpu_milli_held=sum(cluster.claims.grant(claim, topology).gpu_milli for claim in together),
        uncertain_allocations=_names(victims.uncertain),
        degraded=_names(damage.degraded),
        degraded_allocations=_names({c.allocation for c in degraded} - set(allocations)),
        degraded_jobs=_names({claim.job for claim in degraded} - set(jobs)),
        kv_blocks_lost=blocks[0],
        kv_blocks_surviving=blocks[1],
        storage=damage.storage,
        complete=context.is_complete("topology", "allocations", "faults", "kv") and not pruned,
        notes=tuple(notes),
    )


def _caveats(context: Context, faults: Sequence[Fault]) -> list[str]:
    notes = []
    if faults and not faults[-1].account and (severity := faults[-1].severity) != "fatal":
        notes.append(
            f"its severity is {severity}: this is what depended on it, and may have run on"
        )
    if not all(fault.order_known for fault in faults):
        notes.append("its producer could not reach the log, so all that was held until then counts")
    for since in sorted({fault.since for fault in faults if fault.since}):
        if context.cluster.records.get(since) is None:
            notes.append(f"its since, {since}, is missing, so only the time of its raise is judged")
    return notes


def _names(names: Iterable[str | None]) -> Names:
    return tuple(sorted({name for name in names if name is not None}))
