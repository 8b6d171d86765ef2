"""Sorts the files of an import into jobs and their attempts, and dates their lines.

A Slurm job that is requeued, and a torchrun that restarts its workers, write on in the same file.
An earlier attempt's errors say nothing of why the last one ended.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import PurePath

from fabriclog.producers.importers.format import ImportContext
from fabriclog.producers.importers.parsers.row_times import read_time
from fabriclog.producers.importers.training.collectives import RankDump
from fabriclog.producers.importers.training.meanings import Role
from fabriclog.producers.importers.training.output_reader import ENDING_ROLES, Line, Output
from fabriclog.producers.importers.training.prefixes import NO_YEAR, Origin
from fabriclog.producers.importers.training.ranks import Ranks
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import DAY, MINUTE, SECOND, to_datetime

SLURM_FILE = re.compile(r"slurm-(\d+(?:_\d+)?)\.(?:out|err)", re.ASCII)

_FINAL = ("time_limit", "preempted", "requeued", "node_failure")
_TEARDOWN_MAX, _TIMEOUT_MAX = 5 * MINUTE, 45 * MINUTE
_ZONES_APART = 25 * MINUTE
_HALF_A_YEAR = 183 * DAY


@dataclass(eq=False)
class Attempt:
    """One start of a job's processes. Times are microseconds."""

    slurm_job: str | None = None
    outputs: list[Output] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    dumps: dict[int, RankDump] = field(default_factory=dict)
    times: list[int] = field(default_factory=list)

    def having(self, *roles: Role) -> list[Line]:
        return [line for line in self.lines if line.role in roles]

    @cached_property
    def ranks(self) -> Ranks:
        """Its ranks. Asking for them also gives each line its rank."""
        own: set[Origin] = {one.origin for one in self.outputs if one.origin.is_one_process}
        processes = own.union(*(one.processes for one in self.outputs))
        folders = {one.origin.launcher for one in self.outputs if one.attempt is not None}
        listed = {id(ranks): ranks for d in self.dumps.values() for ranks in d.members.values()}
        ranks = Ranks(self.lines, processes, folders, self.dumps)
        ranks.world = max([ranks.world, *(max(each) + 1 for each in listed.values() if each)])
        for line in self.lines:
            line.rank = ranks.of(line.origin)
        return ranks

    def distance_to(self, moment: int) -> int:
        return max(min(self.times) - moment, moment - max(self.times), 0) if self.times else DAY


def find_attempts(
    outputs: list[Output], dumps: list[RankDump], context: ImportContext
) -> list[Attempt]:
    """The attempts in the order in which they ran."""
    calendar = _Calendar(outputs, dumps, context)
    attempts: dict[tuple[str | None, int], Attempt] = defaultdict(Attempt)
    for job, output in _with_slurm_jobs(outputs, calendar):
        for line in output.lines:
            line.time = calendar.read(line.written)
        stretches = (
            [output.lines] if output.attempt is not None else list(_between_restarts(output))
        )
        for number, lines in enumerate(stretches, output.attempt or 0):
            attempt = attempts[job, number]
            attempt.slurm_job = job
            attempt.outputs.append(output)
            attempt.lines += lines
            edges = [output.first_written] * (lines is stretches[0])
            edges += [output.last_written] * (lines is stretches[-1])
            times = (*map(calendar.read, edges), *(line.time for line in lines))
            attempt.times += (each for each in times if each is not None)
    found = sorted(attempts.values(), key=lambda one: max(one.times, default=0)) or [Attempt()]
    for attempt in found:
        attempt.times = [min(attempt.times), max(attempt.times)] if attempt.times else []
    _add_dumps(found, dumps, context)
    return found


def _add_dumps(attempts: list[Attempt], dumps: list[RankDump], context: ImportContext) -> None:
    for dump in dumps:
        moment = dump.last.time if dump.last else None
        nearest = min(reversed(attempts), key=lambda one: one.distance_to(moment) if moment else 0)
        if (other := nearest.dumps.setdefault(dump.rank, dump)) is not dump and (
            other.calls() != dump.calls()
        ):
            raise InvalidInput(
                f"{other.where} and {dump.where} are both of rank {dump.rank}: "
                "import each job's dumps by themselves, with its --job"
            )
    for attempt in attempts:
        moments = [dump.last.time for dump in attempt.dumps.values() if dump.last]
        if moments and attempt.times and attempt.distance_to(max(moments)) > _ZONES_APART:
            context.warnings.append(
                f"the dumps are dated {attempt.distance_to(max(moments)) // MINUTE:,} minutes away "
                "from the output: if they are of the same run, --tz gives the output's zone"
            )


def _with_slurm_jobs(
    outputs: list[Output], calendar: "_Calendar"
) -> Iterator[tuple[str | None, Output]]:
    """Each file with its Slurm job. One that names none goes with the job that is nearest in time."""
    by_stem: dict[PurePath, str] = {}
    for output in outputs:
        named = SLURM_FILE.fullmatch(PurePath(output.file).name)
        told = next((line.facts["job"] for line in output.lines if "job" in line.facts), None)
        if job := named[1] if named else told:
            by_stem[_stem(output)] = job
    starts = {
        by_stem[_stem(one)]: calendar.read(one.first_written) or 0
        for one in outputs
        if _stem(one) in by_stem
    }
    for output in outputs:
        if (job := by_stem.get(_stem(output))) is None and starts:
            moment = calendar.read(output.first_written) or max(starts.values())
            begun = [name for name, start in starts.items() if start <= moment + MINUTE]
            job = (
                max(begun, key=starts.__getitem__) if begun else min(starts, key=starts.__getitem__)
            )
        yield job, output


def _stem(output: Output) -> PurePath:
    return PurePath(output.file).parent / PurePath(output.file).stem


def _between_restarts(output: Output) -> Iterator[list[Line]]:
    """A file's lines, cut where its job began again.

    Buffered steps are printed after the launcher's last words, so only a later time shows a restart.
    """
    lines, begin = output.lines, 0
    picks = sum(line.code == "first_exit" for line in lines)
    ended: Line | None = None
    started: set[Origin] = set()
    failures: dict[tuple[str, str | None], int] = {}
    for place, line in enumerate(lines):
        cut = None
        if line.code == "first_exit" and picks > output.summaries:
            agent = line.origin.launcher, line.facts.get("agent")
            if failures.get(agent, -1) >= begin and agent[1]:
                cut = failures[agent] + 1
            failures[agent] = place
        elif ended and line.role in (Role.START, Role.STEP):
            is_later = line.time and ended.time and line.time > ended.time + SECOND
            is_again = line.role == Role.START and line.origin in started
            cut = place if is_later or is_again or line.code == "restart" else None
        elif ended and line.code == "communicator" and ended.role == Role.STOP:
            cut = place
        if (
            ended
            and ended.time
            and line.time
            and line.role != Role.STOP
            and line.code != "listed_exit"
        ):
            # Other hosts may wait for their timeout, but nothing outlives Slurm's stop.
            longest = _TEARDOWN_MAX if ended.code in _FINAL else _TIMEOUT_MAX
            cut = (
                lines.index(ended, begin) + 1
                if cut is None and line.time > ended.time + longest
                else cut
            )
        if cut is not None:
            yield lines[begin:cut]
            begin, ended = cut, None
        if line.role == Role.START:
            started.add(line.origin)
        # An OOM kill may take only a helper, and leave the job to work on.
        if line.role in ENDING_ROLES and line.code != "out_of_memory":
            ended = line if line.time or not ended else ended
    yield lines[begin:]


class _Calendar:
    """Gives a line's time its zone, and a year if it has none."""

    def __init__(
        self, outputs: list[Output], dumps: list[RankDump], context: ImportContext
    ) -> None:
        self._outputs, self._dumps, self._context = outputs, dumps, context
        self._zone = context.options.tz or UTC

    def read(self, written: datetime | None) -> int | None:
        if written is None:
            return None
        if written.year != NO_YEAR:
            return read_time(written, self._zone)
        year = to_datetime(self._latest).year
        choices = (_in_year(written, each) for each in range(year, max(year - 8, 1970), -1))
        times = (read_time(choice, self._zone) for choice in choices if choice)
        return next((each for each in times if each <= self._latest), None)

    @cached_property
    def _latest(self) -> int:
        """No line without a year is later than this."""
        for output in self._outputs:
            times = (output.last_written, *(line.written for line in reversed(output.lines)))
            if dated := next((each for each in times if each and each.year != NO_YEAR), None):
                return read_time(dated, self._zone) + _HALF_A_YEAR
        if call := next((dump.last for dump in self._dumps if dump.last), None):
            return call.time + _HALF_A_YEAR
        if self._context.options.observed_at is not None:
            return int(self._context.options.observed_at + DAY)
        self._context.warnings.append(
            "dates with no year are read as of the past year; --observed-at says when the job ran"
        )
        return time.time_ns() // 1000 + DAY


def _in_year(written: datetime, year: int) -> datetime | None:
    try:
        return written.replace(year=year)
    except ValueError:
        return None
