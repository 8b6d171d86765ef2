"""Decides which held events may be delivered, and in what order. It reads no log and no clock.

An event depends on the one before it in its epoch, and on its causes. A dependency is met if that
event was delivered, is held too, or was *excused*, that is, signalled as a gap. A part of a large
grant also waits for the event that closes it, so that they all leave together.

`ready` keeps a *barrier* for each epoch: the lowest seq that is awaited or has to wait. The
barriers start at the unmet dependencies. An event that cites one at or past a barrier has to wait
too, which lowers its own epoch's barrier, and this repeats until none moves. What lies below the
barriers is ready, and is sorted by clock. Only where clocks fail to rise along a dependency is a
topological sort needed.

Invariant: no event is delivered before a held one that it depends on, unless causes form a cycle.
The caller decides when to stop waiting, and says so with a `Waiver`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fabriclog.schemas.ids import SEQ_LIMIT
from fabriclog.subscription.arrivals import Arrivals
from fabriclog.subscription.delivered import IdTracker
from fabriclog.subscription.large_grants import awaited_closings
from fabriclog.subscription.ranges import (
    NONE,
    Mask,
    Numbers,
    Ranges,
    RangeSet,
    last_at_or_before,
)


class Dependencies(NamedTuple):
    """Pairs of a held row and the id of an event that must come before it."""

    row: Numbers
    epoch: Numbers
    seq: Numbers

    def pick(self, which: Mask) -> "Dependencies":
        return Dependencies(self.row[which], self.epoch[which], self.seq[which])


Waiver = Callable[[Dependencies], Mask]
"""Says which needs are not worth any more waiting."""


def never(needs: Dependencies) -> Mask:
    return np.zeros(len(needs.row), bool)


def always(needs: Dependencies) -> Mask:
    return np.ones(len(needs.row), bool)


def of_rows(chosen: Mask) -> Waiver:
    return lambda needs: chosen[needs.row]


class Ordering:
    """What some held events, in order of epoch and seq, are waiting for.

    A need is *missing* if it is known to lie on a topic that is read. Under a filter it can also
    be *doubtful*: it has not come, but may lie on another topic and never come.
    """

    def __init__(self, held: Arrivals, tracker: IdTracker) -> None:
        self._tracker = tracker
        self._epoch, self._seq, self._clock = held["epoch"], held["seq"], held["clock"]
        self._known = tracker.delivered.plus(tracker.excused.ranges, held.ranges)
        self._causes = Dependencies(*held.causes())
        rows, after, linked = np.arange(len(held)), held["after"], held["linked"]
        needs, key = Dependencies(rows, self._epoch, after).pick(linked), held["key"][linked]
        self._doubtful = Dependencies(NONE, NONE, NONE)
        if tracker.filtered:
            is_open = ~linked | (after < self._seq - 1)
            just_before = Dependencies(rows, self._epoch, self._seq - 1).pick(is_open)
            self._doubtful = self._in_doubt(_both(self._causes, just_before))
        else:
            needs, key = _both(needs, self._causes), np.append(key, self._causes.epoch)
        parts, closing_seqs = awaited_closings(held.events)
        self._closings = Dependencies(parts, self._epoch[parts], closing_seqs)
        needs, key = _both(needs, self._closings), np.append(key, held["key"][parts])
        reach = self._known.reach(key, needs.seq)
        is_missing = reach < needs.seq
        self._missing = needs.pick(is_missing)
        self._holes = Ranges(key, reach + 1, needs.seq).pick(is_missing)

    def gaps(self, waived: Waiver) -> Ranges:
        """The ranges to give up, so that the waived needs are no longer missing."""
        return RangeSet(self._holes.pick(waived(self._missing))).ranges

    def ready(self, doubt_waived: Waiver) -> Numbers:
        """The rows that wait for nothing, each after all that happened before it."""
        # For each epoch, the lowest seq that is awaited or has to wait.
        barrier = np.full(self._tracker.epochs, SEQ_LIMIT)
        np.minimum.at(barrier, self._missing.epoch, self._holes.first)
        doubtful = self._doubtful.row[~doubt_waived(self._doubtful)]
        waiting = np.append(self._missing.row, doubtful)
        causes = _both(self._causes, self._closings)
        while len(waiting):
            np.minimum.at(barrier, self._epoch[waiting], self._seq[waiting])
            causes = causes.pick(self._seq[causes.row] < barrier[self._epoch[causes.row]])
            waiting = causes.row[causes.seq >= barrier[causes.epoch]]
        is_ready = self._seq < barrier[self._epoch]
        return self._in_order(is_ready, self._causes.pick(is_ready[self._causes.row]))

    def _in_doubt(self, needs: Dependencies) -> Dependencies:
        lanes = self._tracker.lanes
        in_lanes = [self._known.has(needs.epoch * lanes + lane, needs.seq) for lane in range(lanes)]
        is_held = np.append(self._seq, -1)[self._latest_held(needs)] == needs.seq
        return needs.pick(~is_held & ~np.logical_and.reduce(in_lanes))

    def _latest_held(self, needs: Dependencies) -> Numbers:
        return last_at_or_before(self._epoch, self._seq, needs.epoch, needs.seq)

    def _in_order(self, is_ready: Mask, causes: Dependencies) -> Numbers:
        rows = np.flatnonzero(is_ready)
        steps = np.flatnonzero(is_ready[1:] & (self._epoch[1:] == self._epoch[:-1]))
        cited = self._latest_held(causes)
        earlier = np.append(steps, cited[cited >= 0])
        later = np.append(steps + 1, causes.row[cited >= 0])
        rows = rows[np.argsort(self._clock[rows], kind="stable")]
        if (self._clock[earlier] < self._clock[later]).all():
            return rows
        return _sort_by_edges(rows, earlier, later)


def _both(one: Dependencies, other: Dependencies) -> Dependencies:
    return Dependencies(*map(np.concatenate, zip(one, other, strict=True)))


def _sort_by_edges(rows: Numbers, earlier: Numbers, later: Numbers) -> Numbers:
    """For clocks that break their rule: depth first, each row after those that it follows.

    Where causes form a circle, the edge that closes it is ignored.
    """
    follows: dict[int, list[int]] = {}
    for first, then in zip(earlier.tolist(), later.tolist(), strict=True):
        follows.setdefault(then, []).append(first)
    order: list[int] = []
    entered: set[int] = set()
    for row in rows.tolist():
        path = [] if row in entered else [row]
        entered.add(row)
        while path:
            if not (pending := follows.get(path[-1])):
                order.append(path.pop())
            elif (first := pending.pop()) not in entered:
                entered.add(first)
                path.append(first)
    return np.array(order, np.int64)
