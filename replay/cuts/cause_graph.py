"""The causes that events name, as arrays that can be searched backwards."""

from collections import deque
from collections.abc import Iterator, Set

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.ids import Epoch

Numbers = npt.NDArray[np.int64]

# The last of some pruned events cites all that they did.
_EDGES = """
SELECT source || '/' || epoch AS citing, seq, clock, unnest(causes) AS cause
FROM (
    SELECT source, epoch, seq, clock, causes FROM events
    UNION ALL SELECT source, epoch, to_seq, to_clock, causes FROM store.pruned
)
WHERE len(causes) > 0 AND clock BETWEEN ? AND ?
"""


class TooManyEdges(Exception):
    """The causes between two clocks are more than the search may load."""

    pass


class CauseGraph:
    """An edge for each cause of the events between two clocks, sorted by citing epoch and seq.

    `clocks_hold` says that no clock breaks its rule, so that a search can stop at a clock.
    """

    def __init__(
        self, head: Snapshot, low: int, high: int, *, clocks_hold: bool, budget: int | None
    ) -> None:
        self.low, self.high, self._clocks_hold = low, high, clocks_hold
        edges = head.arrow(_EDGES + ("" if budget is None else f"LIMIT {budget + 1}"), [low, high])
        if budget is not None and edges.num_rows > budget:
            raise TooManyEdges
        halves = pc.split_pattern(edges["cause"], "#", max_splits=1, reverse=True)
        named = [*edges["citing"].chunks, *pc.list_element(halves, 0).chunks]
        coded = pa.chunked_array(named, pa.string()).combine_chunks().dictionary_encode()
        self._epochs = [Epoch.parse(name) for name in coded.dictionary.to_pylist()]
        self._codes = {epoch: code for code, epoch in enumerate(self._epochs)}
        citing, cited = np.split(np.asarray(coded.indices, np.int64), 2)
        order = _by_epoch_and_seq(citing, np.asarray(edges["seq"]))
        self._citing, self._cited = citing[order], cited[order]
        self._seq: Numbers = np.asarray(edges["seq"])[order]
        self._clock: Numbers = np.asarray(edges["clock"])[order]
        self._cited_seq: Numbers = np.asarray(pc.list_element(halves, 1).cast(pa.int64()))[order]
        self._starts = np.searchsorted(self._citing, np.arange(len(self._epochs) + 1)).tolist()

    def past(self, epoch: Epoch, seq: int, low: int) -> dict[Epoch, int]:
        """The last seq of each epoch that leads to the event, by way of events from `low` up."""
        if epoch not in self._codes:
            return {epoch: seq}
        reached = np.zeros(len(self._epochs), np.int64)
        reached[self._codes[epoch]] = seq
        searched: dict[int, int] = {}
        pending = deque([self._codes[epoch]])
        while pending:
            code = pending.popleft()
            if (before := searched.get(code, 0)) < (last := int(reached[code])):
                searched[code] = last
                rows = self._rows(code, before + 1, last, low)
                cited, seqs = self._cited[rows], self._cited_seq[rows]
                if (further := seqs > reached[cited]).any():
                    np.maximum.at(reached, cited[further], seqs[further])
                    pending.extend(set(cited[further].tolist()))
        return {self._epochs[code]: last for code, last in searched.items()}

    def leads(
        self, earlier: tuple[Epoch, int], later: tuple[Epoch, int], low: int, unordered: Set[Epoch]
    ) -> bool:
        """Whether a chain links them that takes no seq step within an `unordered` epoch."""
        searched: dict[Epoch, int] = {}
        visited: set[tuple[Epoch, int]] = set()
        pending = [later]
        while pending:
            epoch, seq = step = pending.pop()
            first = seq if epoch in unordered else searched.get(epoch, 0) + 1
            if step in visited or first > seq:
                continue
            if epoch == earlier[0] and first <= earlier[1] <= seq:
                return True
            visited.add(step)
            searched[epoch] = seq
            if epoch in self._codes:
                rows = self._rows(self._codes[epoch], first, seq, low)
                cited = map(self._epochs.__getitem__, self._cited[rows].tolist())
                pending += zip(cited, self._cited_seq[rows].tolist(), strict=True)
        return False

    def first_cited_at(self, epoch: Epoch, past: dict[Epoch, int]) -> int:
        """The lowest clock, within a past, of those that cite the epoch's last event in it."""
        rows = np.flatnonzero(
            (self._cited == self._codes[epoch]) & (self._cited_seq == past[epoch])
        )
        return min(
            int(self._clock[row])
            for row in rows
            if self._seq[row] <= past.get(self._epochs[self._citing[row]], 0)
        )

    def citers(self) -> Iterator[tuple[Epoch, list[tuple[int, Epoch, int]]]]:
        """For each epoch: a seq of it, and the epoch and seq that cite that, in rising order."""
        order = np.lexsort((self._cited_seq, self._cited))
        bounds = np.searchsorted(self._cited[order], np.arange(1, len(self._epochs)))
        for epoch, rows in zip(self._epochs, np.split(order, bounds), strict=False):
            citing = map(self._epochs.__getitem__, self._citing[rows].tolist())
            columns = self._cited_seq[rows].tolist(), citing, self._seq[rows].tolist()
            yield epoch, list(zip(*columns, strict=True))

    def _rows(self, code: int, from_seq: int, to_seq: int, low: int) -> slice:
        start, stop = self._starts[code : code + 2]
        first, last = self._seq[start:stop].searchsorted((from_seq, to_seq + 1)).tolist()
        if self._clocks_hold and low > self.low:
            first += int(self._clock[start + first : start + last].searchsorted(low))
        return slice(start + first, start + last)


def _by_epoch_and_seq(epochs: Numbers, seqs: Numbers) -> Numbers:
    """The order that sorts edges by epoch and then by seq.

    An epoch's events mostly come in order, and then a quick sort of small numbers is enough.
    """
    order = np.argsort(epochs.astype(np.min_scalar_type(epochs.max(initial=0))), kind="stable")
    is_backwards = (np.diff(seqs[order]) < 0) & (np.diff(epochs[order]) == 0)
    return np.lexsort((seqs, epochs)) if is_backwards.any() else order
