"""The cluster's health at a cut, as the few figures that monitoring watches.

Nothing is judged here. Each figure is that of `state`, `hosts`, `incidents` or `findings`.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from fabriclog.replay.context import Context
from fabriclog.replay.cuts.blind_spots import blind_streams
from fabriclog.replay.detectors.run import find
from fabriclog.replay.overview import overview
from fabriclog.replay.postmortem.answers import HostAction, Verdict
from fabriclog.replay.postmortem.hosts import hosts
from fabriclog.replay.postmortem.outages import outages_of


class FaultGroup(NamedTuple):
    """What open faults are counted by. A part that lies in no host stands for itself."""

    host: str
    kind: str
    severity: str


class PoolFill(NamedTuple):
    """A memory pool or a store, with the bytes that it has and those that allocations hold."""

    pool: str
    bytes: int
    bytes_held: int


@dataclass(frozen=True)
class Health:
    """What is wrong at one cut, and how full the cluster is. The worst of each list comes first."""

    open_faults: Counter[FaultGroup]
    hosts: tuple[HostAction, ...]
    incidents: Counter[Verdict]
    open_incidents: Counter[Verdict]
    gpus: float | None
    """None if no capacity is declared."""

    gpus_held: float
    gpus_faulted: float
    pools: tuple[PoolFill, ...]
    """Those with a declared size."""

    silent_sources: tuple[str, ...]
    blind_streams: tuple[tuple[str, str], ...]
    """Each is a collector's source, and what it cannot see."""


def health(context: Context) -> Health:
    summary, outages = overview(context, None, {}), outages_of(context)
    totals, faults = summary.totals, summary.sections["faults"].rows.to_pylist()
    capacity = totals["gpu_milli_capacity"]
    silences = find(context, ["silent_source"])
    return Health(
        open_faults=Counter(
            FaultGroup(row["host"] or row["resource"], row["kind"] or "", row["severity"])
            for row in faults
        ),
        hosts=hosts(context).hosts,
        incidents=Counter(outage.verdict for outage in outages.all),
        open_incidents=Counter(each.verdict for each in outages.all if outages.is_open(each)),
        gpus=None if capacity is None else capacity / 1000,
        gpus_held=(totals["gpu_milli_held"] or 0) / 1000,
        gpus_faulted=(totals["gpu_milli_faulted"] or 0) / 1000,
        pools=tuple(
            PoolFill(row["pool"], int(row["bytes"]), int(row["bytes_held"]))
            for row in summary.sections["pools"].rows.to_pylist()
            if row["bytes"]
        ),
        silent_sources=tuple(sorted({each.subject for each in silences if each.to_clock is None})),
        blind_streams=tuple(blind_streams(context.head, context.snapshot)),
    )
