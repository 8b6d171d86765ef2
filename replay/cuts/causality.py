"""Happens-before, found on demand by searching backwards over the causes.

Vectors for every event would grow with the cluster. A search needs only the events that cite
others, and only those between the two clocks in question.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cuts.cause_graph import CauseGraph, TooManyEdges
from fabriclog.replay.cuts.lookup import Found
from fabriclog.schemas.ids import CLOCK_LIMIT, Epoch

Vector = dict[Epoch, int]
Relation = Literal["before", "after", "same", "concurrent", "unknown"]
Evidence = Literal["causal", "inferred"]

_EDGE_BUDGET = 5_000_000


def causal_if(condition: bool) -> Evidence:
    return "causal" if condition else "inferred"


@dataclass(frozen=True)
class Order:
    """How event `a` relates to event `b`."""

    a: str
    b: str
    relation: Relation
    evidence: Evidence
    reason: str


class Causality:
    """Answers whether one event happened before another, from their causes and seqs."""

    def __init__(self, head: Snapshot) -> None:
        self._head = head
        self._graph: CauseGraph | None = None

    def past(self, event: Found, since: int = 0) -> Vector:
        """The last seq of each epoch that happened before the event, or is the event.

        It is exact for the events from the clock `since` on.
        """
        return self._graph_over(since, event.clock).past(event.epoch, event.seq, since)

    def link(self, earlier: Found, later: Found, past: Vector | None = None) -> Evidence | None:
        """How the first is known to have happened before the second. None if it is not.

        Someone with many questions about `later` passes its past.
        """
        if earlier == later or (self._clocks_hold and earlier.clock >= later.clock):
            return None
        if earlier.epoch == later.epoch and earlier.seq < later.seq and not later.inferred:
            return "causal"
        past = self.past(later, earlier.clock) if past is None else past
        if past.get(earlier.epoch, 0) < earlier.seq:
            return None
        if imports := self._inferred_epochs & past.keys():
            graph = self._graph_over(earlier.clock, later.clock)
            if not graph.leads(earlier[:2], later[:2], earlier.clock, imports):
                return "inferred"
        return "causal"

    def order(self, a: Found, b: Found) -> Order:
        def verdict(relation: Relation, is_causal: bool, reason: str) -> Order:
            return Order(a.id, b.id, relation, "causal" if is_causal else "inferred", reason)

        if a == b:
            return verdict("same", True, "they are one event")
        low, high = self._bounds(min(a.clock, b.clock), max(a.clock, b.clock))
        try:
            self._graph_over(low, high, _EDGE_BUDGET)
        except TooManyEdges:
            return verdict("unknown", False, "too many causes lie between them to search")

        candidates: list[tuple[Relation, Found, Found]] = [("before", a, b), ("after", b, a)]
        if self._clocks_hold:
            candidates = [pair for pair in candidates if pair[1].clock < pair[2].clock]
        pasts = [self.past(later, low) for _, _, later in candidates]
        for (relation, earlier, later), past in zip(candidates, pasts, strict=True):
            if (evidence := self.link(earlier, later, past)) == "causal":
                return verdict(relation, True, "a chain of causes and seqs links them")
            if evidence:
                return verdict(relation, False, "their chain relies on an import's recorded times")
        for (_, earlier, later), past in zip(candidates, pasts, strict=True):
            if gap := self._gap_that_could_link(earlier, later, past):
                return verdict("unknown", False, f"the missing {gap} could link them")
            if epoch := self._pruned_that_could_link(earlier, past):
                return verdict("unknown", False, f"pruned events of {epoch} could link them")
        if a.inferred or b.inferred:
            return verdict(
                "concurrent", False, "neither cites the other, but imported events cite little"
            )
        return verdict("concurrent", True, "no chain of causes and seqs links them")

    def close_under_causes(self, limits: Vector) -> Vector:
        """Lower the limits until no event within them cites one beyond. Other epochs are free."""
        citers = dict(self._graph_over(0, CLOCK_LIMIT).citers())
        limits, lowered = dict(limits), list(limits)
        while lowered:
            cited = lowered.pop()
            citations = citers.get(cited, [])
            while citations and citations[-1][0] > limits[cited]:
                _, epoch, seq = citations.pop()
                if seq <= limits.get(epoch, 0):
                    limits[epoch] = seq - 1
                    lowered.append(epoch)
        return limits

    @cached_property
    def _clocks_hold(self) -> bool:
        return not self._head.value("SELECT count(*) FROM store.violations")

    @cached_property
    def _inferred_epochs(self) -> set[Epoch]:
        return {Epoch(*row) for row in self._head.rows("FROM store.inferred_epochs")}

    @cached_property
    def _runs(self) -> dict[Epoch, list[tuple[int, int, int]]]:
        runs: dict[Epoch, list[tuple[int, int, int]]] = {}
        query = "SELECT source, epoch, from_seq, to_seq, from_clock FROM store.runs ORDER BY ALL"
        for source, epoch, from_seq, to_seq, from_clock in self._head.rows(query):
            runs.setdefault(Epoch(source, epoch), []).append((from_seq, to_seq, from_clock))
        return runs

    def _bounds(self, low: int, high: int) -> tuple[int, int]:
        return (low, high) if self._clocks_hold else (0, CLOCK_LIMIT)

    def _has_graph(self, low: int, high: int) -> bool:
        return self._graph is not None and self._graph.low <= low and high <= self._graph.high

    def _graph_over(self, low: int, high: int, budget: int | None = None) -> CauseGraph:
        low, high = self._bounds(low, high)
        if self._graph is None or not self._has_graph(low, high):
            # Someone with a second question tends to have a third.
            if self._graph is not None:
                with suppress(TooManyEdges):
                    self._graph = self._new_graph(0, CLOCK_LIMIT, budget)
                    return self._graph
            self._graph = self._new_graph(low, high, budget)
        return self._graph

    def _new_graph(self, low: int, high: int, budget: int | None) -> CauseGraph:
        return CauseGraph(self._head, low, high, clocks_hold=self._clocks_hold, budget=budget)

    def _pruned_that_could_link(self, earlier: Found, past: Vector) -> Epoch | None:
        """An epoch whose pruned events had causes, and of which a past has only some."""
        rows = self._head.rows(
            "SELECT source, epoch, from_seq, to_seq FROM store.pruned"
            " WHERE len(causes) > 0 AND last_clock > ? ORDER BY ALL",
            [earlier.clock],
        )
        partly = (row for row in rows if row[2] <= past.get(Epoch(*row[:2]), 0) < row[3])
        return next((Epoch(*row[:2]) for row in partly), None)

    def _gap_that_could_link(self, earlier: Found, later: Found, past: Vector) -> str | None:
        suspects = []
        for epoch, last in sorted(past.items()):
            runs = [run for run in self._runs.get(epoch, []) if run[0] <= last]
            if not runs or runs[-1][1] < last:
                cited_at = self._graph_over(earlier.clock, later.clock).first_cited_at(epoch, past)
                runs.append((last + 1, 0, cited_at))
            next_seq = 1
            for from_seq, to_seq, clock in runs:
                has_room = clock > earlier.clock + 1 or not self._clocks_hold
                if from_seq > next_seq and has_room:
                    suspects.append((epoch, next_seq, from_seq - 1))
                next_seq = to_seq + 1
        # What came before the earlier event cannot also come after it.
        known = self.past(earlier) if suspects else {}
        for epoch, from_seq, to_seq in suspects:
            if to_seq > known.get(epoch, 0):
                return f"{epoch}#{from_seq}" + (f"..{to_seq}" if to_seq > from_seq else "")
        return None
