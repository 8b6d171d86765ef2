"""Records that go round in a circle: in their causes, or in what contains what."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any, TypeVar

from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
)
from fabriclog.replay.phrases import distinct, some
from fabriclog.schemas.ids import CLOCK_LIMIT, split_id

Node = TypeVar("Node", bound=Hashable)

_SHOWN = 8

# Clocks rise along every edge but a violation, so a cycle lies between the violations' clocks.
_CITATIONS = """
SELECT id, unnest(causes), clock FROM events
WHERE NOT voided AND len(causes) > 0 AND clock BETWEEN ? AND ?
"""
_BELONGINGS = """
SELECT
    resource, unnest(list_distinct(list_append(domains, parent))), from_clock,
    coalesce(to_clock, $never), from_event
FROM resource_history
"""


def cause_cycles(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find events that claim to follow themselves."""
    snapshot = context.snapshot
    [(low, high)] = snapshot.rows("SELECT min(clock), max(earlier_clock) FROM store.violations")
    if low is None:
        return
    citations = snapshot.rows(_CITATIONS, [low, high])
    clocks = {citing: clock for citing, _, clock in citations}
    edges = [(citing, cause) for citing, cause, _ in citations]
    ids = sorted({name for edge in edges for name in edge}, key=split_id)
    for _, of_epoch in groupby(ids, lambda name: split_id(name)[:2]):
        edges += [(later, earlier) for earlier, later in pairwise(of_epoch)]
    for members in cycles(edges):
        events = sorted(members, key=split_id)
        message = f"each of these claims to follow itself: {some(events, _SHOWN)}"
        clock = max(clocks.get(event, low) for event in events)
        yield Finding("cause_cycle", events[0], message, "causal", tuple(events[:_SHOWN]), clock)


def containment_cycles(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find resources that lie within themselves.

    Only what ever forms a cycle, in any mix of its declarations, is replayed.
    """
    spans = context.snapshot.rows(_BELONGINGS, {"never": CLOCK_LIMIT})
    suspects = {name for members in cycles(span[:2] for span in spans) for name in members}
    spans = [span for span in spans if span[0] in suspects and span[1] in suspects]
    begun: dict[frozenset[str], tuple[int, list[Any]]] = {}
    for clock in sorted({clock for span in spans for clock in span[2:4]} | {CLOCK_LIMIT}):
        held = [span for span in spans if span[2] <= clock < span[3]]
        current = set(map(frozenset, cycles(span[:2] for span in held)))
        for members in begun.keys() - current:
            start, proof = begun.pop(members)
            names = sorted(members)
            yield Finding(
                "containment_cycle",
                names[0],
                f"each of these lies within itself, by its parent or domains: {some(names, _SHOWN)}",
                "causal" if len({split_id(span[4])[:2] for span in proof}) == 1 else "inferred",
                distinct(span[4] for span in sorted(proof))[:_SHOWN],
                start,
                None if clock == CLOCK_LIMIT else clock,
                related=tuple(names[1:]),
            )
        for members in current - begun.keys():
            begun[members] = clock, [span for span in held if members.issuperset(span[:2])]


def cycles(edges: Iterable[tuple[Node, ...]]) -> Iterator[set[Node]]:
    """The strongly connected sets that hold a cycle, by Kosaraju's method, without recursion."""
    forward, backward = defaultdict(list), defaultdict(list)
    for start, end in edges:
        forward[start].append(end)
        backward[end].append(start)
    finished: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in forward]
    while stack:
        node, is_done = stack.pop()
        if is_done:
            finished.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((other, False) for other in forward.get(node, ()))]
    for root in reversed(finished):
        members, pending = set(), [root]
        while pending:
            if (node := pending.pop()) in seen:
                seen.remove(node)
                members.add(node)
                pending += backward.get(node, ())
        if len(members) > 1 or (members and root in forward.get(root, ())):
            yield members


DETECTORS = (
    Detector("cause_cycle", cause_cycles),
    Detector("containment_cycle", containment_cycles),
)
