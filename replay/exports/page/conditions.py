"""What was wrong with each resource, and whom that concerned, as spans of clocks.

The model decides all of it, so that the page's script has only to look up the spans that hold.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import pyarrow as pa

from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.damage import Damage
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.exports.page.inventory import Inventory, whole_of
from fabriclog.replay.exports.page.packing import table_of
from fabriclog.replay.postmortem.causes.suspect_index import index_suspects
from fabriclog.replay.postmortem.victims import find_victims
from fabriclog.replay.window import Window
from fabriclog.schemas.ids import CLOCK_LIMIT

Level = Literal["failed", "cut off", "part failed", "degraded", "out of service"]

_SUMMARY_MAX = 400
_SPAN = {"from_clock": pa.int64(), "to_clock": pa.int64()}
_CONDITIONS = pa.schema(
    dict.fromkeys(("resource", "level", "origin", "summary", "from_event"), pa.string())
    | {"is_inferred": pa.bool_(), **_SPAN}
)
_USERS = pa.schema(dict.fromkeys(("resource", "job", "reliance"), pa.string()) | _SPAN)
_REPAIRS = pa.schema(
    dict.fromkeys(("resource", "severity", "kind", "code"), pa.string())
    | {"clock": pa.int64(), "mended_clock": pa.int64()}
)


class Condition(NamedTuple):
    """Something that was wrong with a resource, because of a fault or a finding at `origin`."""

    resource: str
    level: Level
    origin: str
    summary: str
    from_event: str
    is_inferred: bool
    from_clock: int
    to_clock: int


def conditions(context: Context, window: Window, inventory: Inventory) -> pa.Table:
    """The conditions of the page's resources that reach into a window."""
    found = (
        *_of_faults(context, window),
        *_of_isolations(context),
        *_of_cordons(context.cluster),
        *_of_findings(context),
    )
    kept = (
        each._replace(summary=each.summary[:_SUMMARY_MAX])
        for each in found
        if each.resource in inventory and each.to_clock > window.start
    )
    return table_of(kept, _CONDITIONS)


def users(cluster: Cluster, window: Window, resources: Iterable[str]) -> pa.Table:
    """The jobs that relied on each of some resources, as `impact` judges that.

    `reliance` is `sure`, or `maybe` for a job that held a count of its host's GPUs, or `partial`
    for one that would run on without it.
    """
    rows = []
    for name in sorted(resources):
        for damage, low, high in _damages(cluster, window, name):
            victims = find_victims(cluster, damage, low, high - 1)
            for event, claim in (victims.degraded | victims.lost).items():
                is_unsure = claim.allocation in victims.uncertain
                reliance = (
                    "partial" if event not in victims.lost else "maybe" if is_unsure else "sure"
                )
                span = max(low, claim.from_clock), min(high, claim.to_clock)
                rows.append((name, claim.owner, reliance, *span))
    return table_of(rows, _USERS)


def repairs(context: Context) -> pa.Table:
    """Each burst of a fault, with the clock at which it was evidently mended, though not cleared."""
    rows = []
    for fault in context.cluster.faults.all:
        end = _end_of(context, fault)
        mended = end if end < (fault.to_clock or CLOCK_LIMIT) else None
        likeness = fault.resource, fault.severity, fault.kind or "", fault.code or ""
        rows.append((*likeness, fault.clock, mended))
    return table_of(rows, _REPAIRS)


def _end_of(context: Context, fault: Fault) -> int:
    mended = context.repairs.mended(fault)
    return min(fault.to_clock or CLOCK_LIMIT, mended.clock if mended else CLOCK_LIMIT)


def _of_faults(context: Context, window: Window) -> Iterator[Condition]:
    cluster = context.cluster
    drains = {cordon.event for its in cluster.cordons.values() for cordon in its}
    for fault in cluster.faults.all:
        is_told_as_cordon = fault.event in drains and not fault.is_fatal
        if fault.severity not in ("fatal", "degraded") or is_told_as_cordon:
            continue
        if (end := _end_of(context, fault)) > window.start:
            told = fault.resource, fault.summary, fault.event, False, fault.clock, end
            for name, level in sorted(_reach(cluster, fault).items()):
                yield Condition(name, level, *told)


def _reach(cluster: Cluster, fault: Fault) -> dict[str, Level]:
    """The resources that a fault bears on, and how. What it cuts off has spans of its own."""
    topology, name = cluster.topology(fault.clock), fault.resource
    if not fault.is_hardware_severity:
        return {name: "failed" if fault.severity == "fatal" else "degraded"}
    wholes = [whole] if (whole := whole_of(topology, name)) else []
    if fault.is_fatal:
        damage = cluster.damage_of(fault)
        reach: dict[str, Level] = {
            each: "degraded" for each in damage.degraded if whole_of(topology, each) is None
        }
        reach |= dict.fromkeys(wholes, "part failed")
        return reach | dict.fromkeys(damage.down, "failed")
    if fault.harm == Harm.NOTICE or cluster.faults.is_off_the_fabric(fault):
        return {name: "degraded"}
    ends = (whole_of(topology, end) or end for end in topology.ends(name) if not wholes)
    members = (each for each in topology.below([name]) if whole_of(topology, each) is None)
    return dict.fromkeys((name, *wholes, *ends, *members), "degraded")


def _of_isolations(context: Context) -> Iterator[Condition]:
    for name, fault, until in context.cluster.isolations():
        told = fault.resource, fault.summary, fault.event, False, fault.clock
        for part in sorted(context.cluster.topology(fault.clock).below([name])):
            yield Condition(part, "cut off", *told, _end_of(context, until))


def _of_cordons(cluster: Cluster) -> Iterator[Condition]:
    for name, cordons in cluster.cordons.items():
        for cordon in cordons:
            summary = ": ".join(filter(None, (cordon.state, cordon.reason)))
            span = cordon.from_clock, cordon.to_clock
            yield Condition(name, "out of service", name, summary, cordon.event, False, *span)


def _of_findings(context: Context) -> Iterator[Condition]:
    """What no source reported, such as a switch that is known by its hosts' faults."""
    for suspect in index_suspects(context).suspects:
        is_about_a_place = suspect.detector and not suspect.detector.is_about_job
        if is_about_a_place and suspect.resource and suspect.harm != Harm.NOTICE:
            told = suspect.summary, suspect.event, True, suspect.clock, suspect.ended
            for name in sorted({suspect.resource, suspect.host or suspect.resource}):
                yield Condition(name, "degraded", suspect.resource, *told)


def _damages(cluster: Cluster, window: Window, name: str) -> Iterator[tuple[Damage, int, int]]:
    """What the loss of a resource would do, from one clock up to another.

    Paths come and go, so that is judged anew at each of its hardware's faults.
    """
    faults = [
        fault
        for fault in cluster.faults.on(name)
        if fault.is_hardware_severity and fault.ended > window.start
    ]
    if not faults:
        yield cluster.damage([name], window.end), window.start, CLOCK_LIMIT
        return
    turns = [max(fault.clock, window.start) for fault in faults[1:]]
    for fault, low, high in zip(faults, [window.start, *turns], [*turns, CLOCK_LIMIT], strict=True):
        if low < high:
            yield cluster.damage_of(fault), low, high
