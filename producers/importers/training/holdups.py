"""Finds, in the dumps of a job's ranks, who waited and for whom. Its work is linear in the ranks."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from fabriclog.producers.importers.training.blame import Blame, ranks_text
from fabriclog.producers.importers.training.collectives import WORLD, CollectiveCall, RankDump
from fabriclog.schemas.job_accounts import Basis

# Every member must give these the same number of elements.
_EVEN = ("all_reduce", "allreduce", "broadcast", "all_gather_base", "reduce_scatter_base")


class Holdups:
    """The waiting among the ranks that left a dump."""

    def __init__(self, dumps: dict[int, RankDump]) -> None:
        self._dumps = dumps
        self.members = _members(dumps)
        self._waiting: dict[str, dict[int, CollectiveCall]] = defaultdict(dict)
        """By group and rank, the furthest collective that it had not come out of."""

        self._waited_for: dict[int, str] = {}
        """The ranks that are behind, each with a group in which it is waited for."""

        self.blocked: set[int] = set()
        """The ranks that wait for one that is behind, or has no dump, or should send."""

        self.has_timed_out = False
        """Whether gloo has retired a collective that a member never issued."""

        self._reached = {group: self._reached_in(group) for group in self.members}
        self._lowest = {g: min(r.values(), default=0) for g, r in self._reached.items()}
        self._waiters: dict[tuple[str, int], str] = {}
        self._find_waiting()
        for group, waiting in self._waiting.items():
            furthest = max(call.number for call in waiting.values())
            for rank, number in self._reached[group].items():
                if number < furthest:
                    self._waited_for.setdefault(rank, group)

    @cached_property
    def world(self) -> set[int]:
        return set(self._dumps).union(*self.members.values())

    @property
    def waiting(self) -> set[int]:
        """The ranks that were inside some collective, send or receive."""
        return self.blocked.union(*self._waiting.values())

    def mismatches(self) -> Iterator[Blame]:
        """The ranks whose call differs from most others', at the first collective where any does."""
        first: dict[tuple[str, int], tuple[str, str]] = {}
        differing: dict[tuple[str, int], int] = {}
        for dump in self._dumps.values():
            for key, call in _comparable(dump).items():
                if first.setdefault(key, _form(call)) != _form(call):
                    differing.setdefault(key, call.time)
        if not differing:
            return
        key = min(differing, key=differing.__getitem__)
        calls = {
            r: own[key] for r, dump in self._dumps.items() if key in (own := _comparable(dump))
        }
        forms = {rank: " of ".join(filter(None, _form(call))) for rank, call in calls.items()}
        yield from odd_ones_out(forms, f"collective {key[1]} of group {key[0]}", differing[key])

    def behind(self, basis: Basis, victims: Collection[int]) -> Iterator[Blame]:
        """The ranks that others wait for, and that wait for nobody."""
        for rank, group in sorted(self._waited_for.items()):
            dump = self._dumps[rank]
            if rank in self.blocked or rank in victims or self._is_stuck_with_its_group(dump):
                continue
            # It may be inside a call that its dump does not show as such.
            is_unclear = bool(dump.unfinished) or (dump.is_gloo and dump.has_p2p)
            call, waiters = self._ahead_of(group, self._reached[group][rank])
            message = f"it never issued {call}, in which {waiters} waited"
            doubted: Basis = "inferred" if is_unclear and basis == "stated" else basis
            yield Blame("never_issued", doubted, message, rank, call.time)

    def without_a_dump(self, basis: Basis, victims: Collection[int]) -> Iterator[Blame]:
        """The members that left no dump and are waited for, if most ranks did leave one."""
        if 2 * len(self._dumps) <= len(self.world):
            return
        groups = {r: g for g in self._waiting for r in self.members[g] - self._dumps.keys()}
        for rank in sorted(groups.keys() - victims):
            call, waiters = self._ahead_of(groups[rank], -1)
            message = f"it left no dump, and may have died before {call}, in which {waiters} waited"
            yield Blame("no_dump", basis, message, rank, call.time)

    def unfinishing(self, basis: Basis) -> Iterator[Blame]:
        """The ranks that are still in a collective that their peers have long left.

        Their GPUs have stopped, while their CPUs went on to issue calls that wait for others.
        """
        named: set[int] = set()
        for group, waiting in self._waiting.items():
            done = {r: self._dumps[r].completed.get(group, 0) for r in self._reached[group]}
            furthest = max(done.values(), default=0)
            peers = ranks_text(rank for rank, number in done.items() if number == furthest)
            for rank in sorted(waiting.keys() - named):
                own = (c for c in self._dumps[rank].unfinished if c.group == group and c.is_barrier)
                call = next((c for c in own if c.number > done[rank] > 0), None)
                # One behind may be only its watchdog's delay. Its peers are past the next one too.
                if call and furthest > call.number:
                    named.add(rank)
                    message = f"it never finished {call}, which {peers} had long left"
                    yield Blame("never_finished", basis, message, rank, call.time)

    def deadlocked(self, basis: Basis) -> Iterator[Blame]:
        """Of ranks that wait for each other in different groups, those that fewest keep company."""
        company = {
            rank: (len(waiting), call)
            for waiting in self._waiting.values()
            for rank, call in waiting.items()
            if rank in self._waited_for and call.number > self._lowest[call.group]
        }
        sizes = {size for size, _ in company.values()}
        if len(sizes) < 2 or self._waited_for.keys() - company.keys() or self._lacks_a_dump():
            return
        for rank, (size, own) in sorted(company.items()):
            if size == min(sizes):
                group = self._waited_for[rank]
                call, waiters = self._ahead_of(group, self._reached[group][rank])
                message = f"it waits in {own}, while {waiters} wait for it in {call}"
                yield Blame("deadlock", basis, message, rank, own.time)

    def _lacks_a_dump(self) -> bool:
        return len(self.world) > len(self._dumps)

    def _reached_in(self, group: str) -> dict[int, int]:
        """How far each member got. One whose dump may have lost the group's calls is left out."""
        dumps = (self._dumps[rank] for rank in self.members[group] if rank in self._dumps)
        known = (dump for dump in dumps if group in dump.enqueued or dump.is_from_the_start)
        return {dump.rank: dump.enqueued.get(group, 0) for dump in known}

    def _find_waiting(self) -> None:
        is_short = {group: not ranks <= self._dumps.keys() for group, ranks in self.members.items()}
        for rank, dump in self._dumps.items():
            calls, last = list(dump.unfinished), dump.last
            if dump.is_gloo and last and last.is_finished and last.is_barrier:
                is_alone = last.number > self._lowest[last.group]
                self.has_timed_out |= is_alone
                calls += [last] * is_alone
            for call in calls:
                if call.is_p2p:
                    self.blocked.add(rank)
                elif dump.is_gloo or call.number > dump.completed.get(call.group, 0):
                    self._waiting[call.group][rank] = call
                    if call.number > self._lowest[call.group] or is_short[call.group]:
                        self.blocked.add(rank)

    def _is_stuck_with_its_group(self, dump: RankDump) -> bool:
        """Whether all members entered one of its collectives and none came out. Any may be why."""
        return any(
            dump.rank in self._waiting.get(call.group, ()) and call.group in self._stuck_groups
            for call in dump.unfinished
        )

    @cached_property
    def _stuck_groups(self) -> set[str]:
        return {
            g for g, waiting in self._waiting.items() if len(waiting) >= len(self._reached[g]) > 1
        }

    def _ahead_of(self, group: str, reached: int) -> tuple[CollectiveCall, str]:
        """The first collective after `reached` in which some wait, and who waits there or later."""
        calls = self._open_calls[group]
        call = calls[min(bisect_right(calls, reached, key=lambda c: c.number), len(calls) - 1)]
        if (group, call.number) not in self._waiters:
            ahead = (r for r, own in self._waiting[group].items() if own.number >= call.number)
            self._waiters[group, call.number] = ranks_text(ahead)
        return call, self._waiters[group, call.number]

    @cached_property
    def _open_calls(self) -> dict[str, list[CollectiveCall]]:
        """By group, one call of each number in which some member waits, in order."""
        found: dict[str, dict[int, CollectiveCall]] = defaultdict(dict)
        for group, waiting in self._waiting.items():
            for rank, furthest in waiting.items():
                for call in (*self._dumps[rank].unfinished, furthest):
                    if call.group == group and not call.is_p2p:
                        found[group].setdefault(call.number, call)
        return {group: [calls[n] for n in sorted(calls)] for group, calls in found.items()}


def odd_ones_out(calls: dict[int, str], place: str, time: int | None) -> Iterator[Blame]:
    """Blames the ranks whose call differs from that of most. With no majority, the job is blamed."""
    (usual, count), *others = Counter(calls.values()).most_common()
    if not others:
        return
    theirs = ranks_text(rank for rank, call in calls.items() if call == usual)
    if count == others[0][1]:
        message = f"at {place}, {theirs} called {usual}, and as many called {others[0][0]}"
        yield Blame("mismatch", "inferred", message, time=time)
        return
    for rank, call in sorted(calls.items()):
        if call != usual:
            message = f"at {place} it called {call}, where {theirs} called {usual}"
            yield Blame("mismatch", "inferred", message, rank, time)


def _members(dumps: dict[int, RankDump]) -> dict[str, set[int]]:
    members: dict[str, set[int]] = defaultdict(set)
    for rank, dump in dumps.items():
        for group, ranks in dump.members.items():
            if len(ranks) > len(members[group]):
                members[group].update(ranks)
        for group in dump.enqueued:
            members[group].add(rank)
    if WORLD in members:
        members[WORLD].update(dumps)
    return dict(members)


def _comparable(dump: RankDump) -> dict[tuple[str, int], CollectiveCall]:
    """A rank's collectives by group and number, where those numbers mean the same on all members."""
    calls = dump.calls()
    with_p2p = {call.group for call in calls if call.is_p2p}
    counts = Counter((call.group, call.number) for call in calls)
    # The parts of a coalesced call share one number.
    return {
        key: call
        for call in calls
        if call.group not in with_p2p and counts[key := (call.group, call.number)] == 1
    }


def _form(call: CollectiveCall) -> tuple[str, str]:
    return call.operation, call.inputs if call.operation in _EVEN else ""
