"""The places in a log where something went wrong, from which an incident is chosen."""

from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.detectors.case import Case, Finding
from fabriclog.replay.detectors.running import detect
from fabriclog.replay.postmortem.trouble import BAD_ENDING

# What harms work by itself. The second kind reads the KV stream, and is looked for last.
_HARMFUL = (
    *("pool_leak", "degraded", "pause_storm", "link_flap"),
    *("unreachable_peers", "torn_save", "stale_leader", "overcommit"),
)
_HARMFUL_READS = ("stale_read", "read_after_evict", "unauthorized_read", "bulk_read")

_BAD_ENDINGS = """
SELECT id, clock FROM allocation_events
WHERE effective AND type = 'allocation.released' AND (
    regexp_matches(reason, ?) OR id IN (
        SELECT id FROM (SELECT id, unnest(causes) AS cause FROM allocation_events)
        WHERE cause IN (SELECT from_event FROM fault_history)
    )
)
"""


class Sign(NamedTuple):
    clock: int
    event: str
    fault: Fault | None = None
    finding: Finding | None = None

    @property
    def resource(self) -> str | None:
        return self.finding.subject if self.finding else self.fault.resource if self.fault else None


def signs_by_gravity(case: Case) -> Iterator[list[Sign]]:
    """Each list is in order, and less grave than the one before it."""
    faults = [Sign(fault.clock, fault.event, fault) for fault in case.inquiry.faults.all]
    fatal = [sign for sign in faults if sign.fault and sign.fault.severity == "fatal"]
    degraded = [sign for sign in faults if sign.fault and sign.fault.severity == "degraded"]
    endings = [
        Sign(clock, id_) for id_, clock in case.inquiry.snapshot.rows(_BAD_ENDINGS, [BAD_ENDING])
    ]
    yield _in_order([*fatal, *_of_findings(case, _HARMFUL)])
    yield _in_order([*degraded, *_of_findings(case, _HARMFUL_READS)])
    yield _in_order(endings)


def _of_findings(case: Case, kinds: tuple[str, ...]) -> list[Sign]:
    return [Sign(each.clock, each.events[-1], finding=each) for each in detect(case, *kinds)]


def _in_order(signs: list[Sign]) -> list[Sign]:
    return sorted(signs, key=lambda sign: (sign.clock, sign.event))
