"""When a fault was over, where its source may never say so.

A kernel log tells that a GPU fell off the bus, and often not that it was reset or replaced. So an
imported fault that was never cleared counts as mended once its host was put back in service, or a
job that needed the part went on to work.
"""

from itertools import zip_longest
from typing import NamedTuple

from fabriclog.replay.cluster.claims import Claim
from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.cordons import Cordon
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import STATES, Harm
from fabriclog.replay.cluster.jobs import Holding
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import HOUR, MINUTE

# A job that ends sooner may not have touched all its GPUs.
_PROOF_OF_WORK = 10 * MINUTE
# One that never succeeded may have hung on the part, but hardly for this long.
_PROOF_WITHOUT_SUCCESS = 6 * HOUR


class Moment(NamedTuple):
    """A clock, with its recorded time in microseconds."""

    clock: int
    time: int | None


class Repairs:
    """Tells for each fault when it was over."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._mended: dict[Fault, Moment | None] = {}

    def mended(self, fault: Fault) -> Moment | None:
        """When a fault was cleared or evidently mended. None if it is still open."""
        bursts = [fault]
        # A burst with no sign of repair before the next one lasts as long as that does.
        while (last := bursts[-1]) not in self._mended:
            end = self._own_end(last)
            following = self._cluster.faults.by_event.get(last.to_event or "")
            if end is None and following and following.severity == last.severity:
                bursts.append(following)
            else:
                is_replaced = end is None and last.to_clock is not None
                self._mended[last] = (
                    Moment(last.to_clock or 0, last.to_time) if is_replaced else end
                )
        self._mended |= dict.fromkeys(bursts, self._mended[last])
        return self._mended[fault]

    def is_open(self, fault: Fault, clock: int = CLOCK_LIMIT) -> bool:
        """Whether a fault had not been mended by a clock, or by the cut."""
        mended = self.mended(fault)
        return mended is None or mended.clock > clock

    def _own_end(self, fault: Fault) -> Moment | None:
        if fault.to_clock is not None and not fault.is_raised_again:
            return Moment(fault.to_clock, fault.to_time)
        if not fault.inferred or fault.harm in STATES or fault.host is None:
            return None
        signs = filter(None, (self._back_in_service(fault), self._worked_again(fault)))
        before_next = (sign for sign in signs if sign.clock < fault.ended)
        return min(before_next, key=lambda sign: sign.clock, default=None)

    def _back_in_service(self, fault: Fault) -> Moment | None:
        cordons = self._cluster.cordons.get(fault.host or "", ())
        later = [cordon for cordon in cordons if cordon.to_clock > fault.last_clock]
        reach = 0
        for cordon, following in zip_longest(later, later[1:]):
            reach = max(reach, cordon.to_clock)
            # A host that goes from drained to down was not back in between.
            if following is None or not _continues(following, cordon, reach):
                return Moment(reach, cordon.to_time) if reach < CLOCK_LIMIT else None
        return None

    def _worked_again(self, fault: Fault) -> Moment | None:
        if fault.harm not in (Harm.FATAL, Harm.LINK_DOWN):
            return None
        cluster = self._cluster
        starts = (
            Moment(holding.from_clock, holding.from_time)
            for name in {fault.resource, fault.host or ""}
            for claim in cluster.claims.on(name, fault.last_clock, fault.ended)
            if claim.from_clock > fault.last_clock and self._needs(claim, fault)
            for holding in cluster.jobs.holdings_of_allocation(claim.allocation)
            if holding.from_clock == claim.from_clock and self._has_worked(holding, fault)
        )
        return min(starts, key=lambda start: start.clock, default=None)

    def _needs(self, claim: Claim, fault: Fault) -> bool:
        claims, topology = self._cluster.claims, self._cluster.topology(fault.clock)
        if fault.is_link_loss:
            return len(claims.grant(claim, topology).hosts) > 1
        return claim.resource == fault.resource or claims.surely_uses(
            claim, fault.resource, topology
        )

    def _has_worked(self, holding: Holding, fault: Fault) -> bool:
        until = self._cluster.now if holding.outcome == "running" else holding.to_time
        ran = 0 if until is None or holding.from_time is None else until - holding.from_time
        # No job can so much as hang on a host that has crashed.
        has_crashed = fault.resource == fault.host and fault.kind in ("panic", "lockup", "mce")
        is_proof = holding.outcome == "succeeded" or has_crashed
        return ran >= (_PROOF_OF_WORK if is_proof else _PROOF_WITHOUT_SUCCESS)


def _continues(following: Cordon, cordon: Cordon, reach: int) -> bool:
    if following.from_time is None or cordon.to_time is None:
        return following.from_clock <= reach + 1
    return following.from_clock <= reach or following.from_time - cordon.to_time <= MINUTE
