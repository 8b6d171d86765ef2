"""Happens-before, found on demand by searching backwards over the causes.

Vectors for every event would grow with the cluster. A search needs only the events that cite
others, and only those between the two clocks in question.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fabriclog.projections.snapshot import Snapshot
from fabriclog.replay.lookup import Found
from fabriclog.schemas.ids import CLOCK_LIMIT, Epoch

Vector = dict[Epoch, int]
Relation = Literal["before", "after", "same", "concurrent", "unknown"]
Evidence = Literal["causal", "inferred"]

_EDGE_BUDGET = 5_000_000


@dataclass(frozen=True)
class Order:
    """How event `a` relates to event `b`."""

    a: str
    b: str
    relation: Relation
    evidence: Evidence
    reason: str


class _Reached(NamedTuple):
    seq: int
    cited_at: int
    """The clock of the event that led here."""


class _Graph:
    """The causes of events within a range of clocks, sorted by the citing epoch and seq."""

    def __init__(self, head: Snapshot, low: int, high: int) -> None:
        self.low, self.high = low, high
        edges = head.arrow(
            """
            SELECT
                source || '/' || epoch AS citing, seq, clock,
                cause_source || '/' || cause_epoch AS cited, cause_seq
            FROM causes WHERE clock BETWEEN ? AND ? ORDER BY source, epoch, seq
            """,
            [low, high],
        )
        citing, cited = (edges[c].combine_chunks().dictionary_encode() for c in ("citing", "cited"))
        bounds = np.searchsorted(citing.indices, np.arange(len(citing.dictionary) + 1)).tolist()
        self.rows = {
            Epoch.parse(name): range(bounds[index], bounds[index + 1])
            for index, name in enumerate(citing.dictionary.to_pylist())
        }
        names = np.empty(len(cited.dictionary), dtype=object)
        for index, name in enumerate(cited.dictionary.to_pylist()):
            names[index] = Epoch.parse(name)
        self.cited: list[Epoch] = names[np.asarray(cited.indices)].tolist()
        self.seq, self.clock, self.cited_seq = (
            np.asarray(edges[column]).tolist() for column in ("seq", "clock", "cause_seq")
        )

    def citations(self, epoch: Epoch, from_seq: int, to_seq: int) -> range:
        rows = self.rows.get(epoch, range(0))
        return range(
            bisect_left(self.seq, from_seq, rows.start, rows.stop),
            bisect_right(self.seq, to_seq, rows.start, rows.stop),
        )


class Causality:
    def __init__(self, head: Snapshot) -> None:
        self._head = head
        self._graph: _Graph | None = None

    def past(self, event: Found) -> Vector:
        """The last seq of each epoch that happened before the event, or is the event."""
        return {epoch: reached.seq for epoch, reached in self._walk(event, 0).items()}

    def order(self, a: Found, b: Found) -> Order:
        def verdict(relation: Relation, is_causal: bool, reason: str) -> Order:
            return Order(a.id, b.id, relation, "causal" if is_causal else "inferred", reason)

        if a == b:
            return verdict("same", True, "they are one event")
        low, high = self._bounds(min(a.clock, b.clock), max(a.clock, b.clock))
        count = "SELECT count(*) FROM events WHERE len(causes) > 0 AND clock BETWEEN ? AND ?"
        if not self._has_graph(low, high) and self._head.value(count, [low, high]) > _EDGE_BUDGET:
            return verdict("unknown", False, "too many causes lie between them to search")

        candidates: list[tuple[Relation, Found, Found]] = [("before", a, b), ("after", b, a)]
        if self._clocks_hold:
            candidates = [pair for pair in candidates if pair[1].clock < pair[2].clock]
        pasts = [self._walk(later, low) for _, _, later in candidates]
        for (relation, earlier, later), past in zip(candidates, pasts, strict=True):
            if earlier.epoch in past and past[earlier.epoch].seq >= earlier.seq:
                if self._follows_causally(earlier, later, low):
                    return verdict(relation, True, "a chain of causes and seqs links them")
                return verdict(relation, False, "their chain relies on an import's recorded times")
        for (_, earlier, _), past in zip(candidates, pasts, strict=True):
            if gap := self._gap_that_could_link(earlier, past):
                return verdict("unknown", False, f"the missing {gap} could link them")
        if a.inferred or b.inferred:
            return verdict("concurrent", False, "no chain links them; imports record few causes")
        return verdict("concurrent", True, "no chain of causes and seqs links them")

    def close_under_causes(self, limits: Vector) -> Vector:
        """Lower the limits until no event within them cites one beyond. Other epochs are free."""
        graph = self._graph_over(0, CLOCK_LIMIT)
        citers: dict[Epoch, list[tuple[int, Epoch, int]]] = {}
        for epoch, rows in graph.rows.items():
            for row in rows if epoch in limits else ():
                citation = (graph.cited_seq[row], epoch, graph.seq[row])
                citers.setdefault(graph.cited[row], []).append(citation)
        for citations in citers.values():
            citations.sort()
        limits, lowered = dict(limits), list(limits)
        while lowered:
            cited = lowered.pop()
            citations = citers.get(cited, [])
            while citations and citations[-1][0] > limits[cited]:
                _, epoch, seq = citations.pop()
                if seq <= limits[epoch]:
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

    def _graph_over(self, low: int, high: int) -> _Graph:
        if self._graph is not None and not self._has_graph(low, high):
            # Someone with a second question tends to have a third.
            self._graph = _Graph(self._head, min(low, self._graph.low), CLOCK_LIMIT)
        self._graph = self._graph or _Graph(self._head, low, high)
        return self._graph

    def _walk(self, start: Found, low: int) -> dict[Epoch, _Reached]:
        graph = self._graph_over(*self._bounds(low, start.clock))
        past: dict[Epoch, _Reached] = {}
        pending = [(start.epoch, start.seq, start.clock)]
        while pending:
            epoch, seq, cited_at = pending.pop()
            before = past[epoch].seq if epoch in past else 0
            if seq > before:
                past[epoch] = _Reached(seq, cited_at)
                pending += [
                    (graph.cited[row], graph.cited_seq[row], graph.clock[row])
                    for row in graph.citations(epoch, before + 1, seq)
                ]
        return past

    def _follows_causally(self, earlier: Found, later: Found, low: int) -> bool:
        """Like `_walk`, but an import's seqs come from timestamps and so are no steps."""
        if not self._inferred_epochs:
            return True
        graph = self._graph_over(*self._bounds(low, later.clock))
        reach: Vector = {}
        visited: set[tuple[Epoch, int]] = set()
        pending = [(later.epoch, later.seq)]
        while pending:
            epoch, seq = step = pending.pop()
            first = seq if epoch in self._inferred_epochs else reach.get(epoch, 0) + 1
            if step in visited or first > seq:
                continue
            if epoch == earlier.epoch and first <= earlier.seq <= seq:
                return True
            visited.add(step)
            reach[epoch] = seq
            rows = graph.citations(epoch, first, seq)
            pending += [(graph.cited[row], graph.cited_seq[row]) for row in rows]
        return False

    def _gap_that_could_link(self, earlier: Found, past: dict[Epoch, _Reached]) -> str | None:
        suspects = []
        for epoch, reached in sorted(past.items()):
            runs = [run for run in self._runs.get(epoch, []) if run[0] <= reached.seq]
            next_seq = 1
            for from_seq, to_seq, clock in [*runs, (reached.seq + 1, 0, reached.cited_at)]:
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
