"""When a fault was over, where its source may never say so.

A kernel log tells that a GPU fell off the bus, and often not that it was reset or replaced. So an
imported fault that was never cleared counts as mended once its host was put back in service, or a
job that surely had the part went on to succeed.
"""

from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

from fabriclog.replay.cluster.claims import Claims
from fabriclog.replay.cluster.cordons import Cordon
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.jobs import Jobs
from fabriclog.replay.cluster.topology import Topology
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import MINUTE

_STATES = (Harm.HOST_DOWN, Harm.HEALTH_CHECK, Harm.DRAIN)
# A job that ends sooner may not have touched all its GPUs.
_PROOF_OF_WORK = 10 * MINUTE


class Moment(NamedTuple):
    clock: int
    time: int | None


class Repairs:
    """Tells for each fault when it was over."""

    def __init__(
        self,
        cordons: dict[str, list[Cordon]],
        claims: Callable[[], Claims],
        jobs: Jobs,
        topology: Callable[[int], Topology],
    ) -> None:
        self._cordons, self._claims, self._jobs, self._topology = cordons, claims, jobs, topology
        self._mended: dict[Fault, Moment | None] = {}

    def mended(self, fault: Fault) -> Moment | None:
        """When a fault was cleared or evidently mended. None if it is still open."""
        if fault.to_clock is not None:
            return Moment(fault.to_clock, fault.to_time)
        if not fault.inferred or fault.harm in _STATES:
            return None
        if fault not in self._mended:
            signs = filter(None, (self._back_in_service(fault), self._worked_again(fault)))
            self._mended[fault] = min(signs, key=lambda sign: sign.clock, default=None)
        return self._mended[fault]

    def is_open(self, fault: Fault, clock: int = CLOCK_LIMIT) -> bool:
        """Whether a fault had not been mended by a clock, or by the cut."""
        mended = self.mended(fault)
        return mended is None or mended.clock > clock

    def _back_in_service(self, fault: Fault) -> Moment | None:
        later = [
            c for c in self._cordons.get(fault.host or "", ()) if c.to_clock > fault.last_clock
        ]
        reach = 0
        for cordon, following in zip_longest(later, later[1:]):
            reach = max(reach, cordon.to_clock)
            # A host that goes from drained to down was not back in between.
            if following is None or not _continues(following, cordon, reach):
                return Moment(reach, cordon.to_time) if reach < CLOCK_LIMIT else None
        return None

    def _worked_again(self, fault: Fault) -> Moment | None:
        if fault.harm != Harm.FATAL or fault.host is None:
            return None
        claims, topology = self._claims(), self._topology(fault.clock)
        starts = (
            Moment(holding.from_clock, holding.from_time)
            for name in {fault.resource, fault.host}
            for claim in claims.on(name, fault.last_clock, CLOCK_LIMIT)
            if claim.from_clock > fault.last_clock
            and (name == fault.resource or claims.surely_uses(claim, fault.resource, topology))
            for holding in self._jobs.holdings_of_allocation(claim.allocation)
            if holding.from_clock == claim.from_clock
            and holding.outcome == "succeeded"
            and (holding.to_time or 0) - (holding.from_time or 0) >= _PROOF_OF_WORK
        )
        return min(starts, key=lambda start: start.clock, default=None)


def _continues(following: Cordon, cordon: Cordon, reach: int) -> bool:
    if following.from_time is None or cordon.to_time is None:
        return following.from_clock <= reach + 1
    return following.from_clock <= reach or following.from_time - cordon.to_time <= MINUTE
