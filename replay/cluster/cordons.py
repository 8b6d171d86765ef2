"""When schedulers and operators kept work off hosts."""

from collections import defaultdict
from typing import NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cluster.harm import is_planned

_CORDONS = """
SELECT
    resource, state, reason, from_event, from_clock, epoch_us(store.believed(from_clock, from_time)),
    coalesce(to_clock, store.never()), epoch_us(store.believed(to_clock, to_time))
FROM cordons ORDER BY from_clock, from_event
"""


class Cordon(NamedTuple):
    """A row of the view `cordons`. Its times are microseconds."""

    resource: str
    state: str
    reason: str | None
    event: str
    from_clock: int
    from_time: int | None
    to_clock: int
    to_time: int | None

    @property
    def is_planned(self) -> bool:
        return self.state in ("maintenance", "reboot") or is_planned(self.reason)


def read_cordons(snapshot: Snapshot) -> dict[str, list[Cordon]]:
    """The cordons of each resource, in order."""
    found = defaultdict(list)
    for cordon in map(Cordon._make, snapshot.rows(_CORDONS)):
        found[cordon.resource].append(cordon)
    return dict(found)
