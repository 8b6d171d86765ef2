"""What the ranks of a job had done of their collectives, and whom they were waiting for."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class CollectiveCall(NamedTuple):
    """One collective, send or receive that a rank issued."""

    record: int
    group: str
    number: int
    """The same on every member of the group. A send or a receive repeats the last one."""

    operation: str
    time: int
    is_p2p: bool
    is_finished: bool


@dataclass
class RankDump:
    """What one rank had issued and completed, in each of its process groups."""

    where: str
    rank: int
    entries: list[CollectiveCall] = field(default_factory=list)
    members: dict[str, list[int]] = field(default_factory=dict)
    enqueued: dict[str, int] = field(default_factory=dict)
    completed: dict[str, int] = field(default_factory=dict)


class Holdup(NamedTuple):
    """A rank that others waited for."""

    code: str
    entry: CollectiveCall
    waiters: list[int]
    waits_for: set[int]


def find_holdups(dumps: dict[int, RankDump]) -> dict[int, Holdup]:
    """By rank, those that never issued a collective, left no dump, or never finished one."""
    members: dict[str, set[int]] = defaultdict(set)
    waiting: dict[str, dict[int, list[CollectiveCall]]] = defaultdict(lambda: defaultdict(list))
    has_p2p = set()
    for rank, dump in dumps.items():
        for group, ranks in dump.members.items():
            if len(ranks) > len(members[group]):
                members[group].update(ranks)
        for entry in dump.entries:
            members[entry.group].add(rank)
            if entry.is_p2p:
                has_p2p.add(entry.group)
            elif not entry.is_finished:
                waiting[entry.group][rank].append(entry)
    # A few dumps of a large job say nothing about the ranks that were not imported.
    has_most = 2 * len(dumps) > len(set(dumps).union(*members.values()))

    found: dict[int, Holdup] = {}
    waits_for: dict[int, set[int]] = defaultdict(set)
    for group, unfinished in waiting.items():
        furthest = max(entry.number for entries in unfinished.values() for entry in entries)
        for rank in sorted(members[group]):
            if rank in dumps:
                code, reached = "never_issued", dumps[rank].enqueued.get(group, furthest)
            else:
                code, reached = "no_dump", 0 if has_most else furthest
            if reached >= furthest:
                continue
            ahead = {
                r: e
                for r, entries in unfinished.items()
                for e in reversed(entries)
                if e.number > reached
            }
            for waiter in ahead:
                waits_for[waiter].add(rank)
            entry = min(ahead.values(), key=lambda one: one.number)
            if rank not in found or entry.time < found[rank].entry.time:
                found[rank] = Holdup(code, entry, sorted(ahead), waits_for[rank])
    for group, unfinished in waiting.items():
        done = {rank: dumps[rank].completed.get(group, 0) for rank in members[group] & dumps.keys()}
        furthest = max(done.values())
        for rank, (entry, *_) in unfinished.items() if group not in has_p2p else ():
            # One behind may be only its watchdog's delay. Its peers are past the next one too.
            if furthest > entry.number > done[rank] > 0 and rank not in found:
                peers = sorted(peer for peer, number in done.items() if number > entry.number)
                found[rank] = Holdup("never_finished", entry, peers, set())
    return found
