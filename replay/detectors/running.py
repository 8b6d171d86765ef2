"""Runs the detectors, and adds what they find to the findings that the folds keep."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from fabriclog.replay.cluster.inquiry import Inquiry
from fabriclog.replay.detectors import (
    cycles,
    domains,
    grants,
    kv,
    links,
    pools,
    samples,
    saves,
    sources,
)
from fabriclog.replay.detectors.case import COLUMNS, Case, Finding
from fabriclog.replay.detectors.thresholds import Config, read_thresholds
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog.replay.state import State

DETECTORS: dict[str, Callable[[Case], Iterable[Finding]]] = {
    "shared_domain_failure": domains.shared_domain_failures,
    "pool_pressure": pools.pool_pressure,
    "pool_leak": pools.pool_leaks,
    "degraded": samples.degraded,
    "pause_storm": samples.pause_storms,
    "link_flap": links.link_flaps,
    "unreachable_peers": links.unreachable_peers,
    "torn_save": saves.torn_saves,
    "stale_read": kv.stale_reads,
    "unflushed_kv": kv.unflushed_kv,
    "read_after_evict": kv.reads_after_eviction,
    "unauthorized_read": kv.unauthorized_reads,
    "bulk_read": kv.bulk_reads,
    "stale_leader": grants.stale_leaders,
    "granted_while_faulty": grants.grants_while_faulty,
    "clock_skew": sources.clock_skews,
    "silent_source": sources.silent_sources,
    "cause_cycle": cycles.cause_cycles,
    "containment_cycle": cycles.containment_cycles,
}
_FOLDED_BY = {
    "overcommit": "store.overcommit_findings",
    **{f"unmatched_{end}": "store.unmatched_findings" for end in ("release", "clear", "evict")},
    **dict.fromkeys(("conflicting_duplicate", "clock_violation"), "store.record_findings"),
}
KINDS = (*DETECTORS, *_FOLDED_BY)


def find(
    state: "State",
    kinds: Iterable[str] | None = None,
    subjects: Iterable[str] | None = None,
    config: Config = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Finding]:
    """Oldest first. A subject is also matched by its aliases, and by a finding's `resource`."""
    case = Case(Inquiry(state), read_thresholds(config))
    chosen = KINDS if kinds is None else tuple(dict.fromkeys(kinds))
    if unknown := [kind for kind in chosen if kind not in KINDS]:
        raise InvalidInput(f"{unknown[0]!r} is not a kind of finding: {', '.join(KINDS)}")
    found: list[Finding] = []
    for done, kind in enumerate(chosen, 1):
        found += detect(case, kind)
        if progress:
            progress(done, len(chosen))
    if subjects is not None:
        topology = case.inquiry.layout().topology
        names = set(topology.spellings(map(topology.resolve, subjects)))
        found = [each for each in found if names & {each.subject, each.resource}]
    return sorted(found, key=lambda each: (each.clock, each.kind, each.subject, each.events))


def detect(case: Case, *kinds: str) -> Iterator[Finding]:
    for kind in kinds:
        if kind in DETECTORS:
            yield from DETECTORS[kind](case)
        else:
            query = f"SELECT {', '.join(COLUMNS)} FROM {_FOLDED_BY[kind]} WHERE kind = ?"
            for row in case.inquiry.snapshot.arrow(query, [kind]).to_pylist():
                yield Finding(**row | {"events": tuple(row["events"])})
