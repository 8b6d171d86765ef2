"""What each rank of an attempt, and its launcher, said of its own end."""

import signal
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from fabriclog.producers.importers.training.attempts import Attempt
from fabriclog.producers.importers.training.blame import Blame
from fabriclog.producers.importers.training.meanings import Role
from fabriclog.producers.importers.training.output_reader import FAULTY_ROLES, Line
from fabriclog.schemas.job_accounts import Basis
from fabriclog.schemas.times import MINUTE, SECOND

_SIGNALS = {
    **{each.name: each.value for each in signal.Signals},
    # As srun spells them.
    **{"Killed": 9, "Segmentation fault": 11, "Bus error": 7, "Aborted": 6},
}
_SIGNAL_NAMES = {4: "ILL", 6: "ABRT", 7: "BUS", 8: "FPE", 9: "KILL", 11: "SEGV", 15: "TERM"}
_SIGABRT, _SIGKILL, _SIGTERM = 6, 9, 15
_CRASHES = (4, _SIGABRT, 7, 8, 11)
# What a failing GPU's process says first may be vaguer than what it says as it dies.
_TELLING = ("ecc", "gpu_lost", "nvlink")
_STEPS_THAT_OUTLIVE, _LAST_WORDS, _LONG = 2, 2 * SECOND, 5 * MINUTE


class Testimony:
    """The lines of one attempt, less its teardown and the errors that it outlived."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._ranks = attempt, attempt.ranks
        self.steps = attempt.having(Role.STEP)
        self._step_times = sorted(step.time for step in self.steps if step.time)
        self._last_steps: dict[str, list[int]] = {}
        for step in self.steps:
            self._last_steps[step.file] = [*self._last_steps.get(step.file, ())[-1:], step.number]
        # "Epoch 1: training complete" is no end.
        self._finishes = {
            line.file: line
            for line in attempt.having(Role.FINISH)
            if line.number > self._last_steps.get(line.file, [0])[-1]
        }
        self._gave_up = any(line.code == "first_exit" for line in attempt.lines)
        self.stops = stops = [x for x in attempt.having(Role.STOP) if not self._went_on_after(x)]
        self.signals = [line for line in stops if line.code == "signalled"]
        """A step's cancellation or a launcher's signal, which may follow a failure elsewhere."""

        decided = (line for line in stops if line.code not in ("signalled", "out_of_memory"))
        self.stop = min(decided, key=lambda line: line.code == "cancelled", default=None)
        """The scheduler's word on why it ended the job."""

        kills = (line for line in stops if line.code == "out_of_memory")
        self.oom_kill = min(kills, key=lambda line: line.origin.host is None, default=None)
        self._first_stops = {x.file: x for x in reversed(stops) if x.code != "out_of_memory"}
        self.exits = [line for line in attempt.having(Role.EXIT) if self._counts(line)]
        self._exit_of = {x.rank: x for x in reversed(self.exits) if x.rank is not None}
        self._all_errors = [x for x in attempt.having(*FAULTY_ROLES) if self._counts(x)]
        self.errors = [line for line in self._all_errors if not self._is_outlived(line)]
        self.unsigned = [line for line in self.errors if line.rank is None]
        self._deciding = self._deciding_lines()
        self.victims = {r: x for r, x in sorted(self._deciding.items()) if x.role != Role.OWN_FAULT}
        self.waits = [line for line in self.errors if line.role == Role.WAITED]
        self.mismatch = next((line for line in self.errors if line.code == "mismatch"), None)
        counters = [line for line in attempt.having(Role.COUNTERS) if line.rank is not None]
        self.dump_signals = {x.rank: x for x in counters if x.code == "dump_signal"}
        self.groups = {x.rank: x.facts.get("group") for x in counters if x.code == "failed_work"}
        """The group in which each rank's collective failed."""

        self.frozen = {line.rank for line in attempt.having(Role.STOPPED) if line.code == "frozen"}

    @cached_property
    def has_finished(self) -> bool:
        # A batch script may say that all is done, whatever became of its program.
        is_broken = self._is_surely_broken or any(x.code != "exception" for x in self._raised)
        return bool(self._finishes) and self.stop is None and not is_broken

    @cached_property
    def _raised(self) -> list[Line]:
        """The errors that can end a process by themselves. NCCL also warns of what it gets over."""
        own = (line for line in self.errors if line.role != Role.LOST_PEER)
        return [line for line in own if "NCCL WARN" not in line.text]

    @cached_property
    def has_failed(self) -> bool:
        """Whether a process failed, other than by being stopped."""
        has_broken = bool(self._raised or self.oom_kill)
        return self._is_surely_broken or (has_broken and not self.has_finished and not self.stop)

    @cached_property
    def excused(self) -> set[int | None]:
        """The ranks whose silence proves nothing: they were in a collective, or failed unheard."""
        counts = ((rank, line.facts) for rank, line in self.dump_signals.items())
        busy = {rank for rank, of in counts if int(of["enqueued"]) > int(of["completed"])}
        return busy | self.groups.keys() | {r for r in self._exit_of if not self._is_heard(r)}

    def _is_heard(self, rank: int | None) -> bool:
        """Whether an error of this rank would be in the files."""
        return rank in self._ranks.printed or (bool(self.victims) and not self._is_teed)

    @cached_property
    def _is_teed(self) -> bool:
        return any(one.local is not None for x in self._attempt.outputs for one in x.processes)

    @cached_property
    def left_early(self) -> dict[int, Line | None]:
        """The ranks that ended well in an attempt that did not, each with the line that says so."""
        if not self.has_failed:
            return {}
        found: dict[int, Line | None] = {}
        # A launcher that lists the ranks that it stopped leaves out only those that exited with 0.
        listed = [line for line in self._attempt.having(Role.EXIT) if line.code == "listed_exit"]
        hosts = {self._ranks.host_of(line) for line in listed if _signal_of(line) == _SIGTERM}
        on_them = {rank for rank, host in self._ranks.hosts.items() if host in hosts}
        found |= dict.fromkeys(on_them - {line.rank for line in listed})
        found |= {x.rank: x for x in self._attempt.having(Role.FINISH) if x.rank is not None}
        return {rank: line for rank, line in found.items() if rank not in self._deciding}

    @cached_property
    def stalled_at(self) -> int | None:
        """When the work stopped: a timeout's time less its length, or else at the last step."""
        timed = (line for line in self.waits if line.time and "ms" in line.facts)
        starts = ((line.time or 0) - 1000 * int(line.facts["ms"]) for line in timed)
        return min(starts, default=self._step_times[-1] if self._step_times else None)

    def own_faults(self) -> Iterator[Blame]:
        """Each rank that broke by itself. If no line says which did, the job is blamed."""
        if not self.has_failed:
            return
        blames = [
            self._blame(line, rank)
            for rank, line in self._deciding.items()
            if line.role == Role.OWN_FAULT
        ]
        exits = (line for rank, line in self._exit_of.items() if rank not in self._deciding)
        blames += filter(None, map(self._blame_exit, exits))
        told = {blame.code for blame in blames} | ({"exception"} if blames else set())
        if (line := self._unsigned_fault) and line.code not in told:
            blames.append(self._blame(line, None))
        if not blames and not self.victims:
            struck = (x for x in self.exits if x.rank is None and _signal_of(x))
            blames += filter(None, map(self._blame_exit, islice(struck, 1)))
        yield from sorted(blames, key=lambda one: (one.rank is None, one.time or 0, one.rank))

    @cached_property
    def _is_surely_broken(self) -> bool:
        return bool(self.exits) or any(line.is_fatal for line in self.errors)

    @cached_property
    def _unsigned_fault(self) -> Line | None:
        own = [line for line in self.unsigned if line.role == Role.OWN_FAULT]
        if not own and self.exits and not self.waits:
            # Another rank's buffered steps can make a fatal error look outlived.
            own = [x for x in self._all_errors if x.rank is None and x.role == Role.OWN_FAULT][-1:]
        elif self.waits and all(_signal_of(x) or x.rank in self.victims for x in self.exits):
            own = [line for line in own if line.code != "exception" or not self.victims]
        return min(own, key=lambda x: (x.code not in _TELLING, not x.is_fatal), default=None)

    def _deciding_lines(self) -> dict[int, Line]:
        """Each rank's first error, which tells whether it broke or suffered."""
        first: dict[int, Line] = {}
        revived = (
            x for x in self._all_errors if x.rank in self._exit_of and x.role == Role.OWN_FAULT
        )
        for line in self.errors:
            if line.rank is None:
                continue
            known = first.setdefault(line.rank, line)
            was_caught = not known.is_fatal and known.code in ("exception", "cuda_out_of_memory")
            is_clearer = known.role == Role.OWN_FAULT and line.code in _TELLING
            is_surer = line.is_fatal and not known.is_fatal and line.role == known.role
            if (was_caught and line.role != Role.OWN_FAULT) or is_clearer or is_surer:
                first[line.rank] = known if known.code in _TELLING else line
        for line in revived:
            if line.rank is not None and not _signal_of(self._exit_of[line.rank]):
                first.setdefault(line.rank, line)
        return first

    def _blame(self, line: Line, rank: int | None) -> Blame:
        exit = self._exit_of.get(rank) if rank is not None else None
        if exit and not line.is_fatal and line.code == "exception" and _signal_of(exit):
            return self._blame_exit(exit) or Blame(
                line.code, "inferred", line.text, rank, exit.time, line
            )
        # Either end of an NVLink may be the bad one.
        is_stated = (line.is_fatal or exit is not None) and line.code != "nvlink"
        basis: Basis = "stated" if is_stated else "inferred"
        time = line.time or (exit.time if exit else None)
        return Blame(line.code, basis, line.text, rank, time, line, self._ranks.host_of(line))

    def _blame_exit(self, line: Line) -> Blame | None:
        """The fault of a rank that ended with no error of its own on record."""
        if line.code == "worker_died":
            return None
        number, host = _signal_of(line), self._ranks.host_of(line)
        who = "a process" if line.rank is None else "it"
        unsigned_victims = not self.victims and any(x.role != Role.OWN_FAULT for x in self.unsigned)
        said = self._unsigned_fault
        if number == _SIGKILL and self.oom_kill:
            message = f"{who} was killed by SIGKILL, and Slurm reports: {self.oom_kill.text}"
            return Blame("out_of_memory", "stated", message, line.rank, line.time, line, host)
        if number and number != _SIGABRT:
            name = f"SIG{_SIGNAL_NAMES[number]}" if number in _SIGNAL_NAMES else f"signal {number}"
            code = "crashed" if number in _CRASHES else "killed"
            message = f"{who} was ended by {name}, which its launcher did not send"
            return Blame(code, "stated", message, line.rank, line.time, line, host)
        # A victim exits with 1 too, and PyTorch's watchdog aborts one.
        if unsigned_victims or self.mismatch or (number and self.waits):
            return None
        if said:
            return Blame(said.code, "inferred", said.text, line.rank, line.time, said)
        if not self._is_heard(line.rank) and (number or line.facts["exit"] == "1"):
            return None
        how = "aborted" if number else f"exited with {line.facts['exit']}"
        code = "crashed" if number else "exited"
        return Blame(
            code, "inferred", f"{who} {how}, and printed no error", line.rank, line.time, line
        )

    def _is_outlived(self, line: Line) -> bool:
        if line.is_fatal:
            return False
        last_steps = self._step_times[-_STEPS_THAT_OUTLIVE:]
        if line.time and len(last_steps) == _STEPS_THAT_OUTLIVE:
            # Where a process did die, a clock that is a little off must not excuse its error.
            return last_steps[0] > line.time + _LAST_WORDS * bool(self.exits)
        return line.is_outlived

    def _counts(self, line: Line) -> bool:
        return not self._is_teardown(line) and not self._went_on_after(line)

    def _went_on_after(self, line: Line) -> bool:
        """Whether the job worked on for long after a line, or to its end, however grave that sounds."""
        last_times = self._step_times[-_STEPS_THAT_OUTLIVE:]
        if (
            line.time
            and len(last_times) == _STEPS_THAT_OUTLIVE
            and last_times[0] > line.time + _LONG
        ):
            return True
        # Where a launcher gave up, those steps may only have been buffered.
        steps = self._last_steps.get(line.file, [])
        is_outlived = len(steps) == _STEPS_THAT_OUTLIVE and steps[0] > line.number
        return is_outlived and line.file in self._finishes and not self._gave_up

    def _is_teardown(self, line: Line) -> bool:
        """Whether a line only tells of a process being ended, by its launcher or from outside."""
        if line.role == Role.EXIT and self._was_stopped(line):
            return True
        first = self._first_stops.get(line.file)
        if first is not None and line.number > first.number:
            return True
        # The signal that stops a job also takes its data loaders' workers.
        if "DataLoader worker" in line.text and "exited unexpectedly" in line.text:
            return bool(self._first_stops) and first is None
        if self.stop is None or line.role not in (Role.EXIT, Role.LOST_PEER):
            return False
        # Slurm's banner and the ranks' last words race each other into the file.
        return not (line.time and self.stop.time and line.time < self.stop.time - MINUTE)

    def _was_stopped(self, exit: Line) -> bool:
        if exit.code == "task_exit":
            # Under a launcher a task is that launcher. srun kills the other tasks when one fails.
            return self._ranks.has_launcher and _signal_of(exit) is None
        if exit.code != "listed_exit":
            return False
        return (
            _signal_of(exit) == _SIGTERM or (exit.origin.launcher, exit.origin.pid) in self._stopped
        )

    @cached_property
    def _stopped(self) -> set[tuple[str, int | None]]:
        return {(x.origin.launcher, x.origin.pid) for x in self._attempt.having(Role.STOPPED)}


def _signal_of(exit: Line) -> int | None:
    if "signal" in exit.facts:
        name = exit.facts["signal"]
        return int(name) if name.isdecimal() else _SIGNALS.get(name, _SIGKILL)
    code = int(exit.facts.get("exit", 0))
    return -code if code < 0 else None
