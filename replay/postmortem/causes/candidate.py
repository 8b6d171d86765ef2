"""A suspect beside the problem that it may explain: the facts that the rules go by."""

import re
from dataclasses import dataclass
from functools import cached_property

from fabriclog.replay.cluster.harm import STATES, Harm
from fabriclog.replay.cluster.jobs import Progress, scheduler_id
from fabriclog.replay.postmortem.causes.dependencies import Dependencies, Dependency, Reliance
from fabriclog.replay.postmortem.causes.problem import Problem, of_attempt
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.schemas.times import MINUTE, SECOND

STOPS_A_HOST = (Harm.FATAL, Harm.HOST_DOWN)
TEARDOWN = 2 * MINUTE
"""How long a job may take to end, once it has crashed or timed out."""

USUAL_SKEW = 10 * SECOND
"""By how much two sound clocks, and the writing of their logs, may differ."""

# PyTorch gives up on a collective after 10 minutes with NCCL, and after 30 otherwise.
_USUAL_TIMEOUTS = (10 * MINUTE, 30 * MINUTE)
_ARRAY_TASK = re.compile(r"([0-9]{1,18})[_+][0-9]+")


@dataclass
class Candidate:
    """A suspect that touched something that the job depended on. Times are microseconds."""

    index: SuspectIndex
    problem: Problem
    dependencies: Dependencies
    suspect: Suspect
    dependency: Dependency
    progress: list[Progress]
    """The steps and saves of the attempt."""

    @cached_property
    def time(self) -> int | None:
        """When it struck. Of a program's errors in a row, that is the last before the end."""
        fault, end = self.suspect.fault, self.problem.time
        if fault and fault.harm == Harm.JOB_ERROR and fault.time and fault.last_time and end:
            is_theirs = self.dependency.reliance == Reliance.HELD and fault.time < (
                self.problem.start or 0
            )
            return min(fault.last_time, end) if is_theirs else fault.time
        return self.suspect.time

    @cached_property
    def gap(self) -> int | None:
        """How long before the problem it began. None where times are missing or must be wrong."""
        suspect, problem, skew = self.suspect, self.problem, self.index.windows.skew
        if suspect.time is None or self.time is None or problem.time is None:
            return None
        is_live = (
            suspect.fault is not None and not suspect.fault.inferred and not problem.is_imported
        )
        if is_live and problem.low < suspect.clock < problem.high and suspect.order_known:
            started = suspect.time if problem.start is None else problem.start
            if not started - skew <= suspect.time <= problem.time + skew:
                return None
        return problem.time - self.time

    @property
    def is_late(self) -> bool:
        """Whether its host dated it after the job's end."""
        is_after = self.gap is not None and self.gap < -USUAL_SKEW
        return is_after and self.suspect.harm not in STATES

    @property
    def is_named(self) -> bool:
        """Whether the fault itself says that it is about this job."""
        named = self.suspect.fault.job if self.suspect.fault else None
        if named is None or named in self.problem.names:
            return named is not None
        # A kernel knows only the id, which the job may share with one of another time.
        return (
            self.problem.job is not None
            and named.isdecimal()
            and named == scheduler_id(self.problem.job)
        )

    @property
    def is_another_jobs(self) -> bool:
        """Whether the fault names a job that cannot be this one."""
        other, job = self.suspect.fault and self.suspect.fault.job, self.problem.job
        if not other or not job or self.is_named:
            return False
        # A kernel knows the task of an array by an id of its own, from the array's id upwards.
        task = _ARRAY_TASK.fullmatch(scheduler_id(job))
        is_raw_id = bool(task and other.isdecimal() and int(other) >= int(task[1]))
        return not is_raw_id or bool(self.index.cluster.jobs.holdings(other))

    @property
    def is_sure(self) -> bool:
        """Whether the job cannot have gone on working after it."""
        reliance = self.dependency.reliance
        is_needed = reliance == Reliance.HELD or (
            reliance == Reliance.ONLY_PATH and self.dependencies.is_distributed
        )
        is_back = self.suspect.is_link_loss and self.suspect.lasted is not None
        return self.is_named or (is_needed and self.suspect.harm in STOPS_A_HOST and not is_back)

    @property
    def is_slight(self) -> bool:
        """Whether most jobs outlive its like."""
        suspect = self.suspect
        is_brief = suspect.is_link_loss and (suspect.lasted or MINUTE) < MINUTE
        return (
            is_brief
            or suspect.harm == Harm.GLITCH
            or self.dependency.reliance in (Reliance.SPARE, Reliance.PEER)
        )

    @property
    def is_condition(self) -> bool:
        """Whether it does harm for as long as it lasts, and not by how it began."""
        return self.suspect.harm in (Harm.BREAKS, Harm.SLOWS)

    @property
    def is_silent(self) -> bool:
        """Whether it was found late, and its `since` says that it was at work during the job."""
        suspect = self.suspect
        return suspect.began < suspect.clock and suspect.began <= self.problem.high

    @property
    def predates(self) -> bool:
        """Whether it began before the job did."""
        start, time = self.problem.start, self.time
        if self.gap is None or start is None or time is None:
            return self.suspect.clock < self.problem.low and self.suspect.order_known
        # A clock that is behind can put a fault before the start of the job that it hit.
        is_state = self.suspect.harm in STATES
        return time < start - (0 if is_state or not self.is_named else self.index.windows.skew)

    @property
    def fits_closely(self) -> bool:
        """Whether the job ended at once, or just when a collective would time out."""
        if (gap := self.gap) is None:
            return self.suspect.ended >= self.problem.high
        timeouts = _USUAL_TIMEOUTS if self.can_hang else ()
        return gap <= self.index.windows.crash or any(
            timeout - MINUTE <= gap <= timeout + TEARDOWN for timeout in timeouts
        )

    @property
    def can_hang(self) -> bool:
        """Whether the job has workers that would wait for one that was hit."""
        if self.dependency.reliance == Reliance.PEER:
            return True
        if self.suspect.fault and self.suspect.fault.kind == "segfault":
            # Its launcher sees the process die, and ends the others.
            return False
        if self.suspect.harm in (Harm.LINK_DOWN, Harm.FILESYSTEM):
            return self.dependencies.is_distributed
        ending = self.problem.ending
        return self.dependencies.is_distributed or ending is None or ending.gpu_milli > 1000


def find_candidates(
    index: SuspectIndex, problem: Problem, dependencies: Dependencies
) -> list[Candidate]:
    """The suspects that touched what a job depended on, during its run or soon after."""
    found = dict.fromkeys(
        index.about(problem.names), Dependency(Reliance.HELD, "it is about this job")
    )
    for name, suspect in index.near(sorted(dependencies.places)):
        is_new = suspect not in found and _may_matter(index, problem, suspect)
        if is_new and (dependency := dependencies.on(name, suspect)):
            found[suspect] = dependency
    found = _dependencies_of_peers(index, problem) | found
    progress = _progress(index, problem) if found else []
    return [
        Candidate(index, problem, dependencies, suspect, dependency, progress)
        for suspect, dependency in found.items()
        if _may_matter(index, problem, suspect)
    ]


def _dependencies_of_peers(index: SuspectIndex, problem: Problem) -> dict[Suspect, Dependency]:
    """What stopped the job's other pods, where only some of them failed. The rest may hang."""
    ending = problem.ending
    if ending is None or ending.is_whole or ending.outcome != "failed":
        return {}

    def find() -> dict[Suspect, Dependency]:
        whole = Dependencies(index.cluster, of_attempt(index, ending.job, ending.attempt))
        return {
            suspect: Dependency(Reliance.PEER, "it hit another worker of the job")
            for name, suspect in index.near(sorted(whole.places))
            if suspect.harm in (*STOPS_A_HOST, Harm.LINK_DOWN) and whole.on(name, suspect)
        }

    return index.context.once((index, "peers", ending.job, ending.attempt), find)


def _progress(index: SuspectIndex, problem: Problem) -> list[Progress]:
    """The steps and saves of this attempt. One replica's problem stops none of them."""
    if problem.job is None or (problem.ending and not problem.ending.is_whole):
        return []
    marks = index.cluster.jobs.progress(problem.job)
    return [mark for mark in marks if problem.low <= mark.clock <= problem.high]


def _may_matter(index: SuspectIndex, problem: Problem, suspect: Suspect) -> bool:
    """Whether it had not passed before the job began, and did not come long after it ended."""
    if suspect.fault and suspect.fault is problem.fault:
        return False
    if suspect.ended <= problem.low:
        # A clock that is behind can put a fault before the start of the job that it names.
        is_named = suspect.fault is not None and suspect.fault.job == problem.job is not None
        early = (problem.start or 0) - (suspect.time or 0)
        return is_named and 0 < early <= index.windows.skew
    if suspect.began <= problem.high or suspect.time is None or problem.time is None:
        return True
    return suspect.time - problem.time <= index.windows.hang
