"""Decides how an attempt ended and whose fault that was.

In a hang only the victims print, so a line's place in the file proves nothing. The evidence is
tried from the strongest to the weakest, and the first that blames anything settles it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from statistics import median

from fabriclog.producers.importers.training.attempts import Attempt
from fabriclog.producers.importers.training.blame import Blame, ranks_text
from fabriclog.producers.importers.training.collectives import WORLD
from fabriclog.producers.importers.training.holdups import Holdups, odd_ones_out
from fabriclog.producers.importers.training.meanings import Role
from fabriclog.producers.importers.training.output_reader import Line
from fabriclog.producers.importers.training.stragglers import find_stragglers
from fabriclog.producers.importers.training.testimony import Testimony
from fabriclog.schemas.hostlists import expand_hostlist, is_hostlist
from fabriclog.schemas.job_accounts import FAULT_KINDS as KINDS
from fabriclog.schemas.job_accounts import HARDWARE_KINDS, Basis
from fabriclog.schemas.times import MINUTE, SECOND

_GRAVEST_FIRST = ("ecc", "gpu_lost", "adapter_error", "nvlink")
_REASONS = {
    "time_limit": "TIMEOUT",
    "cancelled": "CANCELLED",
    "preempted": "PREEMPTED",
    "requeued": "REQUEUED",
    "node_failure": "NODE_FAIL",
}
_POINT_TO_POINT = ("send", "recv", "isend", "irecv", "batch_isend_irecv")
_WORDS_COMPARED = 50
_SILENT_MAX, _FAILED_NODES_MAX = 16, 64
_STEPS_TO_A_HANG, _SHORTEST_HANG = 10, 10 * MINUTE


class Culprits:
    """The diagnosis of one attempt."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._ranks = attempt, attempt.ranks
        self._told, self._holdups = Testimony(attempt), Holdups(attempt.dumps)
        self.blames = self._decide()
        """What went wrong, the most telling first, and then who suffered of it."""

    @property
    def evidence(self) -> set[Line]:
        """The lines that tell of the end."""
        blamed = (blame.line for blame in self.blames if blame.line)
        told = [] if self._told.has_finished else [*self._told.errors, *self._told.exits]
        return {*blamed, *told, *self._attempt.having(Role.COUNTERS, Role.STOP)}

    @property
    def reason(self) -> str:
        """How the attempt ended, in words that `store.outcomes` understands."""
        told = self._told
        if told.stop:
            return _REASONS[told.stop.code]
        if told.has_failed:
            return "FAILED"
        if any(one.code == "cancelled" for one in self.blames):
            return "CANCELLED"
        if told.has_finished:
            return "COMPLETED"
        if any(KINDS[one.code] == "collective" and one.basis != "possible" for one in self.blames):
            return "hung in collectives"
        if self._attempt.outputs:
            return "its output stops"
        if not self._holdups.waiting:
            return "dumped with all collectives done"
        return "hung in collectives" if self._stall != "possible" else "dumped while at work"

    def _decide(self) -> list[Blame]:
        told = self._told
        if told.has_finished:
            return list(self._stragglers())
        tests: tuple[Callable[[], Iterable[Blame]], ...] = (
            self._failed_nodes,
            lambda: (one for one in self._own if one.basis == "stated" or _is_hardware(one)),
            lambda: (one for one in self._own if KINDS[one.code] == "cuda"),
            self._holdups.mismatches,
            self._mismatched_timeouts,
            self._named_absent,
            lambda: self._own,
            self._behind,
            self._unreachable_peer,
            self._silent,
            self._hints_of_the_dumps,
            self._waiting_elsewhere,
            self._reported_deaths,
        )
        blames = next(filter(None, (list(test()) for test in tests)), [])
        sure = [one for one in blames if one.basis != "possible"]
        if not sure and not told.has_failed:
            blames = [*self._stops(), *self._stragglers(), *blames]
        elif told.stop and told.stop.code != "node_failure":
            blames += self._stops()
        return [*blames, *self._victims({one.rank for one in sure}, is_explained=bool(sure))]

    def _failed_nodes(self) -> Iterator[Blame]:
        lines = [line for line in self._told.stops if line.code == "node_failure"]
        named = {
            host: line
            for line in lines
            if is_hostlist(nodes := line.facts.get("nodes", "")) and nodes
            for host in expand_hostlist(nodes)[:_FAILED_NODES_MAX]
        }
        for host, line in named.items() if named else [(None, line) for line in lines[:1]]:
            yield Blame("node_failure", "stated", line.text, None, line.time, line, host)

    @cached_property
    def _own(self) -> list[Blame]:
        """The ranks that broke by themselves. What most ranks do alike is no fault of any one."""
        found = list(self._told.own_faults())
        # A dying GPU's peers often raise something less telling.
        found.sort(key=lambda one: (*_GRAVEST_FIRST, one.code).index(one.code))
        alike = Counter(map(_sort_of, found))
        [(usual, count)] = alike.most_common(1) or [("", 0)]
        many = [one for one in found if _sort_of(one) == usual]
        if count <= max(self._ranks.world / 2, 1) or _is_hardware(many[0]):
            return found
        whose = ranks_text(one.rank for one in many if one.rank is not None)
        folded = many[0]._replace(rank=None, host=None, message=f"{whose} alike: {many[0].message}")
        return [*(one for one in found if _sort_of(one) != usual), folded]

    def _mismatched_timeouts(self) -> Iterator[Blame]:
        """Ranks that timed out at the same number of the same group, in different calls."""
        lines = {
            x.rank: x
            for x in reversed(self._told.waits)
            if x.rank is not None and "number" in x.facts
        }
        calls: dict[tuple[str | None, str], dict[int, str]] = defaultdict(dict)
        for rank, line in lines.items():
            operation, elements = line.facts["operation"], line.facts.get("elements")
            if operation not in ("SEND", "RECV", "COALESCED"):
                is_even = operation in ("ALLREDUCE", "BROADCAST") and elements
                size = f" of {elements} elements" if is_even else ""
                calls[self._told.groups.get(rank), line.facts["number"]][rank] = operation + size
        for (group, number), theirs in calls.items():
            # With no group named, only a number that all ranks share is surely of one group.
            if group is not None or len(theirs) == self._ranks.world:
                for blame in odd_ones_out(theirs, f"collective {number}", None):
                    yield blame._replace(line=lines[blame.rank or min(theirs)])

    def _named_absent(self) -> Iterator[Blame]:
        """The ranks that PyTorch's own desync report or monitored barrier names."""
        for line in (x for x in self._told.waits if "absent" in x.facts):
            absent = {int(n) for n in line.facts["absent"].replace(",", " ").split()}
            # They are counted within their group, which need not be the world.
            if absent.isdisjoint(self._told.victims):
                for rank in sorted(absent):
                    yield Blame("never_issued", "inferred", line.text, rank, line.time, line)
                return

    @cached_property
    def _stall(self) -> Basis:
        """How sure it is that the dumps show a stall, and not a moment of healthy work."""
        told, dumps = self._told, self._attempt.dumps.values()
        if told.waits:
            return "stated"
        if told.has_failed or self._hung_before_the_stop:
            return "inferred"
        last_call = max((dump.last.time for dump in dumps if dump.last), default=0)
        if told.stop or any((step.time or 0) > last_call + SECOND for step in told.steps):
            return "possible"
        if any(dump.is_gloo for dump in dumps):
            return "inferred" if self._holdups.has_timed_out else "possible"
        # NCCL dumps by itself only when a collective has timed out.
        return "inferred" if self._attempt.outputs else "stated"

    def _behind(self) -> Iterator[Blame]:
        stopped = {blame.rank: blame for blame in self._holdups.unfinishing(self._stall)}
        behind = self._holdups.behind(self._stall, self._told.victims)
        blames = {blame.rank: blame for blame in behind} | stopped
        for blame in sorted(blames.values(), key=lambda one: one.rank or 0):
            line = self._told.left_early.get(blame.rank or 0)
            if blame.rank in self._told.left_early:
                message = f"it ended before the others, so {blame.message}"
                yield blame._replace(code="left_early", message=message, line=line)
            else:
                yield blame

    def _hints_of_the_dumps(self) -> list[Blame]:
        holdups, victims = self._holdups, self._told.victims
        basis: Basis = "possible" if self._stall == "possible" else "inferred"
        return list(holdups.without_a_dump(basis, victims)) or list(holdups.deadlocked(basis))

    def _unreachable_peer(self) -> Iterator[Blame]:
        """The peer to which most hosts got no acknowledgement."""
        lines = [line for line in self._attempt.lines if "peer" in line.facts]
        reports = {(line.facts["peer"], line.origin.host) for line in lines}
        (peer, count), *others = Counter(peer for peer, _ in reports).most_common() or [("", 0)]
        if count > 1 and all(count > other for _, other in others):
            line, host = (
                next(x for x in lines if x.facts["peer"] == peer),
                self._ranks.host_at(peer),
            )
            name = f"{host} ({peer})" if host else peer
            message = f"{count:,} hosts got no acknowledgement from {name} over InfiniBand"
            yield Blame("unreachable", "inferred", message, None, line.time, line, host)

    def _silent(self) -> Iterator[Blame]:
        """The few ranks that said nothing while all the others complained."""
        told, ranks = self._told, self._ranks
        if not told.victims or told.mismatch:
            return
        quiet = set(range(ranks.world)) - told.victims.keys() - told.excused - self._holdups.blocked
        quiet = quiet & told.left_early.keys() or quiet & told.frozen or quiet
        is_one_machine = len({ranks.machines.get(rank, rank) for rank in quiet}) == 1
        is_few = len(quiet) <= min(max(2, ranks.world // 8), _SILENT_MAX) or is_one_machine
        # Ranks whose output was not imported are silent too.
        if not is_few or 2 * len(quiet) > ranks.world or 4 * len(quiet - ranks.seen) > ranks.world:
            return
        others = f"{ranks_text(told.victims)} {'waited' if told.waits else 'lost a peer'}"
        for rank in sorted(quiet):
            counters = told.dump_signals.get(rank)
            if rank in told.left_early:
                message = f"it ended without an error, while {others}"
                yield Blame("left_early", "inferred", message, rank, None, told.left_early[rank])
            elif counters and (number := self._missed_by(counters)):
                message = f"it did not enqueue collective {number}, in which {others}"
                yield Blame("never_issued", "stated", message, rank, told.stalled_at, counters)
            else:
                yield Blame(
                    "silent", "inferred", f"it said nothing, while {others}", rank, told.stalled_at
                )

    def _missed_by(self, counters: Line) -> int | None:
        """The default group's collective that timed out, if a rank's counters are short of it."""
        waits = [
            line for line in self._told.waits if "number" in line.facts and line.rank is not None
        ]
        if not waits or any(self._told.groups.get(line.rank or 0) != WORLD for line in waits):
            return None
        number = min(int(line.facts["number"]) for line in waits)
        return number if int(counters.facts["enqueued"]) < number else None

    def _waiting_elsewhere(self) -> Iterator[Blame]:
        """The one rank whose traceback ends in another call, when every rank waited for the others."""
        errors = (x for x in reversed(self._told.errors) if "call" in x.facts)
        lines = {x.rank: x for x in errors if x.rank is not None and x.rank in self._told.victims}
        calls = {rank: line.facts["call"] for rank, line in lines.items()}
        counts = Counter(calls.values())
        is_one_odd = len(calls) > 2 and sorted(counts.values()) == [1, self._ranks.world - 1]
        # In a pipeline, the stages wait in different calls by design.
        if is_one_odd and counts.keys().isdisjoint(_POINT_TO_POINT):
            for blame in odd_ones_out(calls, "the end", self._told.stalled_at):
                yield blame._replace(line=lines[blame.rank or 0])

    def _reported_deaths(self) -> Iterator[Blame]:
        """What only others report. vLLM names the first exit that it saw, which may be a victim's."""
        told = self._told
        if told.mismatch:
            message = f"the ranks disagree, and only their dumps can say which is wrong: {told.mismatch.text}"
            yield Blame("mismatch", "inferred", message, None, told.mismatch.time, told.mismatch)
        elif line := told.oom_kill:
            yield Blame("out_of_memory", "stated", line.text, line.rank, line.time, line)
        elif died := [
            x for x in told.exits if x.code == "worker_died" and x.rank not in told.victims
        ]:
            yield Blame("killed", "inferred", died[0].text, died[0].rank, died[0].time, died[0])

    def _stragglers(self) -> Iterator[Blame]:
        return find_stragglers(self._attempt.dumps, self._ranks.machines)

    def _stops(self) -> Iterator[Blame]:
        if line := self._told.stop or next(iter(self._told.signals), None):
            code = line.code if line is self._told.stop else "cancelled"
            message = line.text
            if idle := self._hung_before_the_stop:
                message += (
                    f" (it may have hung: its last step was {idle // MINUTE:,} minutes before)"
                )
            yield Blame(code, "stated", message, None, line.time, line)

    @cached_property
    def _hung_before_the_stop(self) -> int | None:
        """For how long a job that was stopped had made no step, if that is far longer than usual."""
        stop = self._told.stop
        times = sorted({step.time for step in self._told.steps if step.time})
        if stop is None or stop.time is None or len(times) < 3:
            return None
        usual = median(later - earlier for earlier, later in pairwise(times))
        idle = stop.time - times[-1]
        return idle if idle > max(_STEPS_TO_A_HANG * usual, _SHORTEST_HANG) else None

    def _victims(self, blamed: set[int | None], *, is_explained: bool) -> Iterator[Blame]:
        """One line for those that waited, and one for those that lost a peer."""
        told = self._told
        for role, code, verb in (
            (Role.WAITED, "waited", "timed out"),
            (Role.LOST_PEER, "lost_peer", "lost a peer"),
        ):
            ranks = {r: x for r, x in told.victims.items() if x.role == role and r not in blamed}
            unsigned = (line for line in told.unsigned if line.role == role and not told.victims)
            if line := next(iter(ranks.values()), None) or next(unsigned, None):
                who = ranks_text(ranks) if ranks else "some ranks"
                who = "every rank" if len(ranks) == self._ranks.world > 1 else who
                yield Blame(code, "inferred", f"{who} {verb}: {line.text}", None, line.time, line)
                is_explained = True
        if told.has_failed and not is_explained and told.exits:
            line = told.exits[0]
            message = f"a process failed, and the output does not say why: {line.text}"
            yield Blame("failed", "inferred", message, None, line.time, line)


def _is_hardware(blame: Blame) -> bool:
    return KINDS[blame.code] in HARDWARE_KINDS


def _sort_of(blame: Blame) -> str:
    """Equal for one error on different ranks, whose numbers and sizes differ."""
    return blame.code + re.sub(r"[\d.]+", "", blame.message)[:_WORDS_COMPARED]
