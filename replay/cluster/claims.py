"""Who held what, and for which clocks."""

from functools import cached_property
from typing import NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cluster.rows import Intervals, RowsByKey
from fabriclog.replay.cluster.topology import PATH_KINDS, STORES, Topology

_CLAIMS = """
SELECT
    allocation, job, tenant, resource, gpu_milli,
    gpu_milli = 0 AND cpu_milli = 0 AND bytes = 0 AND bandwidth_mbps = 0 AS is_bare,
    from_clock, coalesce(to_clock, store.never()) AS to_clock, from_event
FROM resolved_allocation_history ORDER BY from_clock, from_event, resource
"""
_SMALLEST_USUAL_HOST = 4000


class Claim(NamedTuple):
    """One grant's hold on one resource."""

    allocation: str
    job: str | None
    tenant: str | None
    resource: str | None
    gpu_milli: int
    is_bare: bool
    """It gives no quantity, and so stands for the whole resource."""

    from_clock: int
    to_clock: int
    from_event: str

    @property
    def owner(self) -> str:
        """Its job, or its allocation where it names none."""
        return self.job or self.allocation


class Grant(NamedTuple):
    """All that one event granted."""

    resources: frozenset[str]
    gpu_milli: int
    hosts: frozenset[str]
    named_within: frozenset[str]
    """The wholes of which it names parts. A claim on one of those takes no other part."""


class Claims:
    """All the claims of a cut, with aliases resolved."""

    @staticmethod
    def read_ahead(snapshot: Snapshot) -> None:
        snapshot.ask_ahead(_CLAIMS)

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._table = snapshot.arrow(_CLAIMS)
        self._spans_on: dict[str, Intervals[Claim]] = {}
        self._grants: dict[str, Grant] = {}

    def of(self, allocation: str) -> list[Claim]:
        return self._by_allocation[allocation]

    def on(self, resource: str, low: int, high: int) -> list[Claim]:
        """The claims that name this very resource at some clock from `low` to `high`."""
        if resource not in self._by_resource:
            return []
        if resource not in self._spans_on:
            claims = self._by_resource[resource]
            self._spans_on[resource] = Intervals(claims, lambda c: (c.from_clock, c.to_clock))
        return list(self._spans_on[resource].overlapping(low, high))

    def grant(self, claim: Claim, topology: Topology) -> Grant:
        """The grant that a claim is a part of."""
        if claim.from_event not in self._grants:
            # A claim on a slot is split where its GPU was swapped, and counts once.
            claims = [
                each for each in self.of(claim.allocation) if each.from_event == claim.from_event
            ]
            first = [each for each in claims if each.from_clock == claims[0].from_clock]
            names = frozenset(each.resource for each in claims if each.resource)
            self._grants[claim.from_event] = Grant(
                names,
                sum(each.gpu_milli for each in first),
                frozenset(filter(None, map(topology.host, names))),
                frozenset(whole for name in names for whole in topology.ancestors(name)),
            )
        return self._grants[claim.from_event]

    def may_use(self, claim: Claim, part: str, topology: Topology) -> bool:
        """Whether a claim that names only a whole may be using this part of it."""
        kind = topology.kind(part)
        if topology.shards(claim.resource or "") or kind in PATH_KINDS or kind in STORES:
            return False
        if kind in ("gpu", "node", None) and not (claim.gpu_milli or claim.is_bare):
            return False
        return kind != "gpu" or not any(
            other.allocation != claim.allocation and other.gpu_milli >= 1000
            for other in self.on(part, claim.from_clock + 1, claim.to_clock - 1)
        )

    def surely_uses(self, claim: Claim, part: str, topology: Topology) -> bool:
        """Whether a claim on a whole must be using this part of it."""
        return (
            claim.resource not in self.grant(claim, topology).named_within
            and self.may_use(claim, part, topology)
            and self.takes_all(claim)
        )

    def takes_all(self, claim: Claim) -> bool:
        """Whether a claim by count leaves none of its host's GPUs to others."""
        size, is_declared = self._host_sizes.get(claim.resource or "", (0, False))
        # Where no job has taken more than a few GPUs, the estimate is only those jobs' size.
        is_credible = is_declared or size >= _SMALLEST_USUAL_HOST
        return claim.gpu_milli == 0 or (is_credible and claim.gpu_milli >= size)

    @cached_property
    def _host_sizes(self) -> dict[str, tuple[int, bool]]:
        rows = self._snapshot.rows("SELECT host, gpu_milli, is_declared FROM host_sizes")
        return {host: (size, is_declared) for host, size, is_declared in rows}

    @cached_property
    def _by_allocation(self) -> RowsByKey[Claim]:
        return RowsByKey(self._table, "allocation", Claim)

    @cached_property
    def _by_resource(self) -> RowsByKey[Claim]:
        return RowsByKey(self._table, "resource", Claim)
