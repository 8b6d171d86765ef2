"""Reads one file of a job's output line by line, and keeps the few lines that matter."""

import re
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from fabriclog.producers.importers.training.meanings import (
    ERRORS,
    EXCEPTION,
    MAY_MATTER,
    STATEMENTS,
    Meaning,
    Role,
    meaning_in,
)
from fabriclog.producers.importers.training.prefixes import (
    Origin,
    Prefixed,
    of_path,
    split,
    time_of,
)

FAULTY_ROLES = (Role.OWN_FAULT, Role.WAITED, Role.LOST_PEER)
ENDING_ROLES = (Role.EXIT, Role.STOPPED, Role.STOP)

_READ_LENGTH, _KEPT_LENGTH = 4000, 500
_STEPS_KEPT, _STEPS_KEPT_OF_A_RANK = 512, 8
_UNSIGNED_KEPT = 16
_LINES_TO_DATE_THE_END = 200

_NAME = r"(?:[A-Za-z_]\w*\.)*"
_EXCEPTION = re.compile(rf"{_NAME}(?:[A-Z_]\w*(?:Error|Exception)(?::|$)|Exception: )", re.ASCII)
_ANY_EXCEPTION = re.compile(
    r"(?:(?:[A-Za-z_]\w*\.)+[a-z]\w*: |(?:[A-Za-z_]\w*\.)*[A-Z_]\w*(?::|$))", re.ASCII
)
_DYING_WORDS = re.compile(r" *what\(\): |.*watchdog thread terminated with exception")
_LOGGED_ERROR = re.compile(r"\[[EF][\d ]|.*NCCL WARN|Cuda failure|.{0,60}\b(?:ERROR|CRITICAL)\b")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_HARMLESS_TRACEBACK = ("Exception ignored", "Exception in thread", "--- Logging error")
_NCCL = re.compile(r"([\w.-]{1,100}):(\d{1,10}):\d+ \[\d+\] (?:\S+ ){0,2}NCCL [A-Z]", re.ASCII)
_GROUP = re.compile(
    r"\[(?:PG (?P<is_shared>ID \d+ PG GUID )?(?P<group>\w+) ?(?:\(\w*\))? )?Rank (?P<member>\d{1,7})\]",
    re.ASCII,
)
_AGENT = re.compile(r"[IWEF]\d{4} [\d:.]+ +(\d+) ", re.ASCII)
_SPAWNED = re.compile(r"-- Process (\d{1,4}) terminated with the following error", re.ASCII)
_SUMMARY_FIELD = re.compile(
    r"  (?:time +: (?P<time>\S+)|host +: (?P<host>\S+)"
    r"|rank +: (?P<rank>\d{1,7}) \(local_rank: (?P<local>\d{1,4})\)"
    r"|exitcode +: (?P<exit>-?\d{1,10}) \(pid: (?P<pid>\d{1,10})\))",
    re.ASCII,
)
_LISTED_EXIT = Meaning(Role.EXIT, "listed_exit", _SUMMARY_FIELD)


@dataclass(slots=True, eq=False)
class Line:
    """A line that matters. `time` and `rank` are filled in once all the job's files are read."""

    file: str
    number: int
    text: str
    origin: Origin
    role: Role
    code: str
    facts: dict[str, str]
    written: datetime | None
    is_fatal: bool
    is_outlived: bool = False
    """Work went on after this error, so it was probably caught."""

    time: int | None = None
    rank: int | None = None


@dataclass
class Output:
    """What one file of output says."""

    file: str
    origin: Origin
    attempt: int | None
    lines: list[Line] = field(default_factory=list)
    processes: set[Origin] = field(default_factory=set)
    """Those whose own output is in it."""

    summaries: int = 0
    """How many launchers gave up, and listed their failures."""

    first_written: datetime | None = None
    last_written: datetime | None = None


@dataclass(slots=True)
class _Traceback:
    """The traceback that a process is in the middle of."""

    written: datetime | None = None
    is_harmless: bool = False
    has_frames: bool = False
    call: str | None = None
    """The function of its innermost frame so far."""


class _Steps:
    """An even sample of the steps, with the first and the last."""

    def __init__(self, most: int) -> None:
        self._most, self._stride, self._count = most, 1, 0
        self._sample: list[Line] = []
        self.last: Line | None = None

    def add(self, line: Line) -> None:
        if self._count % self._stride == 0:
            self._sample.append(line)
            if len(self._sample) > self._most:
                self._sample, self._stride = self._sample[::2], self._stride * 2
        self._count, self.last = self._count + 1, line

    def take(self) -> list[Line]:
        """The sample so far. The next step begins a new one."""
        last = [self.last] if self._count and self.last else []
        taken = list(dict.fromkeys([*self._sample, *last]))
        self._sample, self._stride, self._count = [], 1, 0
        return taken


class OutputReader:
    """Takes a file's lines in order. Its memory grows with the ranks, and not with the lines."""

    def __init__(self, name: str) -> None:
        origin, attempt = of_path(name)
        self._output = Output(name, origin, attempt)
        self._steps = _Steps(_STEPS_KEPT_OF_A_RANK if origin.is_one_process else _STEPS_KEPT)
        self._recent: deque[Prefixed] = deque(maxlen=_LINES_TO_DATE_THE_END)
        self._kept: dict[tuple[Origin, str], dict[str, Line]] = {}
        self._tracebacks: dict[Origin, _Traceback] = {}
        self._last_errors: dict[Origin, Line] = {}
        self._chained: set[Origin] = set()
        self._doubtful: dict[Line, int] = {}
        self._summaries: dict[Origin, dict[str, str]] = {}
        self._speaks_for: dict[Origin, Origin] = {}
        self._last_written: datetime | None = None
        self._harmless: set[Origin] = set()
        self._members: set[str] = set()
        self._repeats_a_member = False

    def read(self, number: int, line: str, *, is_uncaught: bool = False) -> None:
        prefixed = split(line[:_READ_LENGTH].rstrip(), self._output.origin)
        origin, message, output = prefixed.origin, prefixed.message, self._output
        if not message:
            return
        if origin.is_one_process:
            output.processes.add(origin)
        if output.first_written is None:
            output.first_written = time_of(prefixed.dated)
        if is_uncaught:
            prefixed = prefixed._replace(is_uncaught=True)
        if origin in self._summaries:
            self._read_summary(number, prefixed)
        elif (traceback := self._tracebacks.get(origin)) and message.startswith("  "):
            traceback.has_frames = True
            if message.startswith('  File "'):
                traceback.call = message.rpartition(" in ")[2][:80]
                traceback.is_harmless |= traceback.call == "_run_finalizers"
        elif traceback or MAY_MATTER.search(message):
            self._read_message(number, prefixed)
        self._recent.append(prefixed)

    def finish(self) -> Output:
        self._close_stretch()
        output = self._output
        output.lines.sort(key=lambda line: line.number)
        if self._repeats_a_member:
            for line in (line for line in output.lines if "is_by_member" in line.facts):
                line.origin = line.origin._replace(rank=None)
        times = (time_of(prefixed.dated) for prefixed in reversed(self._recent))
        output.last_written = next(filter(None, times), self._last_written)
        return output

    def _read_message(self, number: int, prefixed: Prefixed) -> None:
        origin, message = prefixed.origin, prefixed.message
        if message.startswith("Traceback (most recent"):
            self._begin_traceback(origin)
        elif message.startswith(_CHAINED):
            self._chained.add(origin)
        elif spawned := _SPAWNED.match(message):
            self._speaks_for[origin] = origin._replace(local=int(spawned[1]))
        elif message.endswith(" FAILED") and self._recent and "====" in self._recent[-1].message:
            self._summaries[origin] = {}
            self._output.summaries += 1
        else:
            traceback = self._tracebacks.pop(origin, None)
            ends_one = traceback and traceback.has_frames and _ANY_EXCEPTION.match(message)
            is_exception = bool(ends_one or _EXCEPTION.match(message))
            if is_exception and traceback and traceback.is_harmless:
                self._harmless.add(origin)
            else:
                self._classify(
                    number, prefixed, (traceback or _Traceback()) if is_exception else None
                )

    def _begin_traceback(self, origin: Origin) -> None:
        before = self._recent[-1] if self._recent and self._recent[-1].origin == origin else None
        # A logger dates the line before its traceback.
        is_logged = before is not None and _LOGGED_ERROR.match(before.dated) is not None
        goes_on = origin in self._harmless and origin in self._chained
        if goes_on:
            self._chained.discard(origin)
        self._harmless.discard(origin)
        self._tracebacks[origin] = _Traceback(
            time_of(before.dated) if before and is_logged else None,
            goes_on or (before is not None and before.message.startswith(_HARMLESS_TRACEBACK)),
        )

    def _classify(self, number: int, prefixed: Prefixed, traceback: _Traceback | None) -> None:
        """Keep a line if it has a meaning. One that is an exception comes with a `traceback`."""
        is_exception = traceback is not None
        message, origin = prefixed.message, prefixed.origin
        is_dying = _DYING_WORDS.match(message) is not None
        found = meaning_in(message, STATEMENTS)
        if (is_exception or is_dying) and found and found[0].role not in _MAY_BE_RAISED:
            found = None
        if found is None and (is_exception or is_dying or _LOGGED_ERROR.match(prefixed.dated)):
            found = meaning_in(message, ERRORS)
            found = found or ((EXCEPTION, {}) if is_exception or is_dying else None)
        written = time_of(prefixed.dated) or (traceback.written if traceback else None)
        if found is not None:
            is_fatal = is_dying or (is_exception and prefixed.is_uncaught)
            if is_exception and (spawned := self._speaks_for.pop(origin, None)):
                origin, is_fatal = spawned, True
            line = self._line(number, message, origin, *found, written)
            line.is_fatal |= is_fatal
            line.facts |= {"call": traceback.call} if traceback and traceback.call else {}
            if not is_exception or not self._only_wraps(line):
                self._take(line)
        self._last_written = written or self._last_written

    def _line(
        self,
        number: int,
        message: str,
        origin: Origin,
        meaning: Meaning,
        facts: dict[str, str],
        written: datetime | None,
    ) -> Line:
        if "NCCL " in message and (nccl := _NCCL.search(message)):
            origin = origin._replace(host=nccl[1], pid=int(nccl[2]))
        if meaning.role in (*FAULTY_ROLES, Role.COUNTERS) and (tag := _GROUP.search(message)):
            # Without a GUID, each process numbers its groups for itself.
            facts |= {"group": tag["group"]} if tag["is_shared"] or tag["group"] == "0" else {}
            # That rank counts within its group. It is the last resort, until two processes claim it.
            is_unsigned = not origin.is_one_process and not self._output.processes
            if is_unsigned and meaning.role == Role.WAITED and tag["group"] in (None, "0"):
                origin = origin._replace(rank=int(tag["member"]))
                facts |= {"is_by_member": "true"}
                if not _DYING_WORDS.match(message) and not _EXCEPTION.match(message):
                    self._repeats_a_member |= tag["member"] in self._members
                    self._members.add(tag["member"])
        if meaning.role in ENDING_ROLES:
            about = {k: int(facts[k]) for k in ("rank", "local", "task", "pid") if k in facts}
            origin = Origin(origin.launcher, host=facts.get("host", origin.host), **about)  # type: ignore[arg-type]
            facts |= {"agent": agent[1]} if (agent := _AGENT.match(message)) else {}
        file, text = self._output.file, message.strip()[:_KEPT_LENGTH]
        role, code, _, is_fatal = meaning
        return Line(file, number, text, origin, role, code, facts, written, is_fatal)

    def _only_wraps(self, line: Line) -> bool:
        """Whether an exception was raised over an earlier one that says more."""
        earlier = self._last_errors.get(line.origin) if line.origin in self._chained else None
        self._chained.discard(line.origin)
        if earlier is None or earlier.code == "exception":
            self._last_errors[line.origin] = line
            if earlier and line.role == Role.OWN_FAULT:
                self._kept.get((earlier.origin, earlier.code), {}).pop(_variant(earlier), None)
            return False
        earlier.is_fatal |= line.is_fatal
        return True

    def _read_summary(self, number: int, prefixed: Prefixed) -> None:
        """A line of the list of failures that torchrun prints as it gives up."""
        origin, message = prefixed.origin, prefixed.message
        fields = self._summaries[origin]
        if message.startswith("===="):
            del self._summaries[origin]
        elif found := _SUMMARY_FIELD.match(message):
            fields |= {key: value for key, value in found.groupdict().items() if value}
            if found["exit"] and "rank" in fields:
                text = "rank {rank} (local_rank {local}): exitcode {exit} (pid {pid})"
                written = time_of(fields.get("time", ""))
                facts = dict(fields)
                self._take(
                    self._line(number, text.format(**facts), origin, _LISTED_EXIT, facts, written)
                )
        elif message.startswith("  ") and _EXCEPTION.match(message[2:]) and "rank" in fields:
            listed = Origin(origin.launcher, int(fields["rank"]), int(fields["local"]))
            exception = Prefixed(listed, message[2:], "", is_uncaught=True)
            self._classify(number, exception, _Traceback(time_of(fields.get("time", ""))))
        elif not message.startswith(" ") and MAY_MATTER.search(message):
            self._read_message(number, prefixed)

    def _take(self, line: Line) -> None:
        role = line.role
        if role in (Role.STEP, Role.AT_WORK):
            self._take_sign_of_life(line)
        elif role in ENDING_ROLES or line.code == "restart":
            # The next attempt may print the same errors again.
            self._close_stretch()
            self._output.lines.append(line)
        elif role == Role.SAVE:
            self._take_save(line)
        elif role != Role.TEARDOWN:
            self._keep_once(line)

    def _keep_once(self, line: Line) -> None:
        """Keep one line of a kind from each process, and a few from those that do not sign."""
        alike = self._kept.setdefault((line.origin, line.code), {})
        variant = _variant(line)
        if variant not in alike and len(alike) >= _UNSIGNED_KEPT:
            variant = next(
                (v for v, one in alike.items() if one.is_outlived), next(reversed(alike))
            )
        if (known := alike.get(variant)) is None or _says_more(line, known):
            alike[variant] = line
            if line.role in FAULTY_ROLES and not line.is_fatal:
                self._doubtful[line] = 0

    def _take_sign_of_life(self, line: Line) -> None:
        last = self._steps.last
        if line.role == Role.STEP:
            # Where every rank prints its steps, the first speaks for them all.
            if last and (last.origin != line.origin or last.facts["step"] == line.facts["step"]):
                return
            line.written = line.written or self._reckoned(line, last)
            self._last_written = line.written or self._last_written
            self._steps.add(line)
        # One more step may have been on its way when the error came.
        for error, signs in list(self._doubtful.items()):
            self._doubtful[error] += 1
            if signs or line.role == Role.AT_WORK:
                error.is_outlived = True
                del self._doubtful[error]

    def _reckoned(self, line: Line, last: Line | None) -> datetime | None:
        """The time of one of Megatron's undated steps, from how long it says that they took."""
        if "each" not in line.facts or self._last_written is None:
            return None
        steps = int(line.facts["step"]) - int(last.facts["step"]) if last else 1
        seconds = (
            max(steps, 1) * float(line.facts["each"]) / (1 + 999 * (line.facts["unit"] == "ms"))
        )
        return self._last_written + timedelta(seconds=seconds) if seconds < 86_400 else None

    def _take_save(self, line: Line) -> None:
        if "step" not in line.facts and self._steps.last:
            line.facts["step"] = self._steps.last.facts["step"]
        if "step" in line.facts:
            # Every rank may tell of the same save.
            alike = self._kept.setdefault((self._output.origin, line.code), {})
            alike.setdefault(line.facts["step"], line)

    def _close_stretch(self) -> None:
        lines = self._output.lines
        lines += (line for alike in self._kept.values() for line in alike.values())
        lines += self._steps.take()
        self._kept.clear()
        self._doubtful.clear()


_MAY_BE_RAISED = (*FAULTY_ROLES, Role.EXIT, Role.STOP)


def _variant(line: Line) -> str:
    is_unsigned = not line.origin.is_one_process and line.role in (*FAULTY_ROLES, Role.SIZE)
    return line.text if is_unsigned else line.facts.get("peer", "")


def _says_more(line: Line, known: Line) -> bool:
    if line.code == "communicator":
        return int(line.facts["size"]) > int(known.facts["size"])
    return not known.is_fatal and (line.is_fatal or known.is_outlived)
