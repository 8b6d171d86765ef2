"""The rules that a cause must pass, unless events cite it. docs/postmortem.md lists them too.

A candidate is a suspect that touched something that the job depended on. Each rule gives the reason
why the candidate is not the cause, or None if it has no objection. The first objection is shown
under `also_seen`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.jobs import FAILURES, Progress
from fabriclog.replay.postmortem.aftermath import STATES
from fabriclog.replay.postmortem.dependencies import Bond, Dependencies, Tie
from fabriclog.replay.postmortem.lineup import Lineup
from fabriclog.replay.postmortem.suspects import Suspect, named
from fabriclog.replay.postmortem.trouble import Trouble
from fabriclog.replay.wording import duration
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import MINUTE, SECOND

_STOPS_A_HOST = (Harm.FATAL, Harm.HOST_DOWN)
_CAN_FAIL_A_HOST = (*_STOPS_A_HOST, Harm.LINK_DOWN, Harm.GLITCH, Harm.HEALTH_CHECK)
_CAN_FAIL_A_JOB = (*_CAN_FAIL_A_HOST, Harm.FILESYSTEM, Harm.JOB_ERROR, Harm.BREAKS)
# PyTorch gives up on a collective after 10 minutes with NCCL, and after 30 otherwise.
_USUAL_TIMEOUTS = (10 * MINUTE, 30 * MINUTE)
_ARRAY_TASK = re.compile(r"([0-9]{1,18})[_+][0-9]+")
_TEARDOWN = 2 * MINUTE
_BRIEF = MINUTE
_USUAL_SKEW = 10 * SECOND


@dataclass
class Candidate:
    """A suspect beside the trouble that it may explain."""

    lineup: Lineup
    trouble: Trouble
    dependencies: Dependencies
    suspect: Suspect
    tie: Tie

    @cached_property
    def gap(self) -> int | None:
        """How long before the trouble it began. None where times are missing or must be wrong."""
        suspect, trouble, skew = self.suspect, self.trouble, self.lineup.windows.skew
        if suspect.time is None or trouble.time is None:
            return None
        is_live = (
            suspect.fault is not None and not suspect.fault.inferred and not trouble.is_imported
        )
        if is_live and trouble.low < suspect.clock < trouble.high and suspect.order_known:
            started = suspect.time if trouble.start is None else trouble.start
            if not started - skew <= suspect.time <= trouble.time + skew:
                return None
        return trouble.time - suspect.time

    @property
    def is_named(self) -> bool:
        """Whether the fault itself says that it is about this job."""
        return self.suspect.fault is not None and self.suspect.fault.job in self.trouble.names

    @property
    def is_another_jobs(self) -> bool:
        """Whether the fault names a job that cannot be this one."""
        other, job = self.suspect.fault and self.suspect.fault.job, self.trouble.job
        if not other or not job or self.is_named:
            return False
        # A kernel knows the task of an array by an id of its own, from the array's id upwards.
        task = _ARRAY_TASK.fullmatch(job)
        is_raw_id = bool(task and other.isdecimal() and int(other) >= int(task[1]))
        return not is_raw_id or bool(self.lineup.cluster.jobs.holdings(other))

    @property
    def is_sure(self) -> bool:
        """Whether the job cannot have gone on working after it."""
        bond = self.tie.bond
        is_needed = bond == Bond.HELD or (
            bond == Bond.ONLY_PATH and self.dependencies.is_distributed
        )
        return self.is_named or (is_needed and self.suspect.harm in _STOPS_A_HOST)

    @property
    def is_slight(self) -> bool:
        """Whether most jobs outlive its like."""
        suspect = self.suspect
        is_brief = suspect.harm == Harm.LINK_DOWN and (suspect.lasted or _BRIEF) < _BRIEF
        return is_brief or suspect.harm == Harm.GLITCH or self.tie.bond == Bond.SPARE

    @property
    def is_condition(self) -> bool:
        """Whether it does harm for as long as it lasts, and not by how it began."""
        return self.suspect.harm in (Harm.BREAKS, Harm.SLOWS)

    @property
    def is_silent(self) -> bool:
        """Whether it was found late, and its `since` says that it was at work during the job."""
        suspect = self.suspect
        return suspect.began < suspect.clock and suspect.began <= self.trouble.high

    @property
    def predates(self) -> bool:
        """Whether it began before the job did."""
        start, time = self.trouble.start, self.suspect.time
        if self.gap is None or start is None or time is None:
            return self.suspect.clock < self.trouble.low and self.suspect.order_known
        # A clock that is behind can put a fault before the start of the job that it hit.
        is_state = self.suspect.harm in STATES
        return time < start - (0 if is_state or not self.is_named else self.lineup.windows.skew)

    @property
    def fits_closely(self) -> bool:
        """Whether the job ended at once, or just when a collective would time out."""
        if (gap := self.gap) is None:
            return self.suspect.ended >= self.trouble.high
        timeouts = _USUAL_TIMEOUTS if self.can_hang else ()
        return gap <= self.lineup.windows.crash or any(
            timeout - MINUTE <= gap <= timeout + _TEARDOWN for timeout in timeouts
        )

    @property
    def can_hang(self) -> bool:
        """Whether the job has workers that would wait for one that was hit."""
        if self.suspect.harm in (Harm.LINK_DOWN, Harm.FILESYSTEM):
            return self.dependencies.is_distributed
        ending = self.trouble.ending
        return self.dependencies.is_distributed or ending is None or ending.gpu_milli > 1000

    @cached_property
    def progress(self) -> list[Progress]:
        """The steps and saves of this attempt. One replica's trouble stops none of them."""
        trouble = self.trouble
        if trouble.job is None or (trouble.ending and not trouble.ending.is_whole):
            return []
        marks = self.lineup.cluster.jobs.progress(trouble.job)
        return [mark for mark in marks if trouble.low <= mark.clock <= trouble.high]


def can_do_this_harm(candidate: Candidate) -> str | None:
    """It must be of a kind that can bring about what happened to the job."""
    suspect, outcome = candidate.suspect, candidate.trouble.outcome
    harm = suspect.harm
    is_measured = suspect.finding is not None and harm == Harm.SLOWS
    if candidate.is_silent and suspect.is_hardware:
        return None
    if outcome == "failed" and harm in _CAN_FAIL_A_JOB:
        return None
    if harm == Harm.DRAIN:
        return "a drain ends no job, and its reason names no hardware"
    if harm in (Harm.NOTICE, Harm.WEAR):
        return "it cannot end or slow a job"
    if harm == Harm.TIMEOUT:
        return "it tells of waiting, and not for what"
    match outcome:
        case "failed":
            return "it can slow a job, but not end one"
        case "node_failed":
            return None if harm in _CAN_FAIL_A_HOST else "it cannot make a node fail"
        case "out_of_memory":
            is_memory = "oom" in suspect.label.lower() or "memory" in suspect.summary.lower()
            can = not suspect.is_hardware and (is_memory or suspect.finding is not None)
            return None if can else "it cannot make a job run out of memory"
        case "succeeded":
            can = is_measured or (harm == Harm.BREAKS and suspect.finding is not None)
            return None if can else "the job succeeded"
        case "running":
            is_open = suspect.ended > candidate.trouble.high or suspect.ended == CLOCK_LIMIT
            lasts = is_open and (harm in (Harm.SLOWS, Harm.LINK_DOWN) or not candidate.trouble.job)
            can = (
                lasts
                or suspect.finding is not None
                or (candidate.is_sure and not candidate.is_named)
            )
            return None if can else "the job is still running"
    # Someone ended it. That hides a failure only if the job cannot have been working.
    if candidate.is_sure or (is_measured and suspect.is_hardware):
        return None
    return "the job was ended on purpose, and may well have outlived it"


def was_in_use(candidate: Candidate) -> str | None:
    """It must be about this job, and about something that such a job uses."""
    suspect, trouble, bond = candidate.suspect, candidate.trouble, candidate.tie.bond
    fault, ending = suspect.fault, trouble.ending
    if fault and candidate.is_another_jobs:
        return f"it is about the job {fault.job}"
    cluster = candidate.lineup.cluster
    failed = ending.failed_node if ending and trouble.outcome == "node_failed" else None
    if failed and suspect.host not in (None, cluster.topology(trouble.high).resolve(failed)):
        return f"the scheduler says that it was {failed} that failed"
    if trouble.job is None or trouble.outcome == "node_failed":
        return None
    if fault and suspect.harm == Harm.LINK_DOWN and cluster.faults.is_off_the_fabric(fault):
        return "it is an Ethernet port, and jobs here talk over InfiniBand"
    is_network = bond in (Bond.NETWORK, Bond.SPARE) or suspect.harm == Harm.LINK_DOWN
    if is_network and not candidate.dependencies.is_distributed and not candidate.is_condition:
        return "a job on one host does not need it"
    return None


def lasted_long_enough(candidate: Candidate) -> str | None:
    """A link or a file server must have been away for longer than its clients retry."""
    suspect = candidate.suspect
    if suspect.is_ridden_out:
        return f"it was back after {_spoken(suspect.lasted or 0)}, which retries cover"
    if suspect.is_wait and not candidate.can_hang:
        return "a client waits for its server without failing"
    return None


def came_before_the_end(candidate: Candidate) -> str | None:
    """It must have begun before the job ended, but for wrong clocks and late reports."""
    suspect, trouble, gap = candidate.suspect, candidate.trouble, candidate.gap
    if candidate.is_silent:
        return None
    if gap is None or candidate.is_condition:
        is_its_report = suspect.harm == Harm.HOST_DOWN and trouble.outcome == "node_failed"
        ending = trouble.ending
        is_prompt = ending is not None and suspect.clock < (ending.restart_clock or CLOCK_LIMIT)
        is_before = suspect.began <= trouble.high or (is_its_report and is_prompt)
        return None if is_before else "it came after the end"
    return None if -gap <= lateness_allowed(candidate) else f"it came {_spoken(-gap)} after the end"


def lateness_allowed(candidate: Candidate) -> int:
    """How long after a job's end its cause may be dated."""
    trouble, skew = candidate.trouble, candidate.lineup.windows.skew
    if trouble.outcome in ("time_limit", "preempted", "running", "succeeded"):
        return 0
    ending = trouble.ending
    teardown = (ending.to_time or 0) - (ending.time or 0) if ending else 0
    if candidate.suspect.harm not in STATES:
        return skew if trouble.outcome in FAILURES else min(skew, MINUTE)
    # A scheduler learns of a dead host minutes after the job's other hosts do.
    is_slow_news = candidate.dependencies.is_distributed or candidate.suspect.harm != Harm.HOST_DOWN
    if trouble.outcome in FAILURES and (is_slow_news or trouble.outcome == "node_failed"):
        return 2 * skew + max(teardown, 0)
    return MINUTE


def was_still_broken(candidate: Candidate) -> str | None:
    """What began before the job must have been handed to it broken, and have stopped it at once."""
    suspect, trouble, fault = candidate.suspect, candidate.trouble, candidate.suspect.fault
    if suspect.detector and suspect.detector.strikes == "at a restart":
        if trouble.outcome in FAILURES and not candidate.predates:
            return "it does harm only to an attempt that starts from it"
        return None
    if not candidate.predates or candidate.is_condition or trouble.job is None:
        return None
    if fault and not candidate.lineup.cluster.repairs.is_open(fault, trouble.low):
        return "it had been mended when the job began"
    can_last = suspect.harm in (*_STOPS_A_HOST, Harm.LINK_DOWN)
    if candidate.gap is None:
        return (
            None if can_last and suspect.ended >= trouble.high else "it came before the job began"
        )
    if not can_last or (suspect.harm in STATES and trouble.outcome != "node_failed"):
        return "it came before the job began"
    ran = (trouble.time or 0) - (trouble.start or 0)
    windows = candidate.lineup.windows
    if candidate.is_sure or suspect.harm == Harm.LINK_DOWN:
        return None if ran <= windows.timeout else f"the job ran for {_spoken(ran)} in spite of it"
    return None if ran <= _TEARDOWN else "it came before the job, which may not have had it"


def came_shortly_before(candidate: Candidate) -> str | None:
    """The job must have ended at once, or hung for no longer than such a job does."""
    gap, windows, suspect = candidate.gap, candidate.lineup.windows, candidate.suspect
    if candidate.is_condition:
        is_over = suspect.ended < candidate.trouble.high and candidate.trouble.outcome in FAILURES
        is_lasting = suspect.detector is None or suspect.detector.strikes == "while it lasts"
        if is_over and is_lasting and gap is not None and gap > windows.hang:
            return "it was over long before the end"
        return None
    if gap is None or candidate.predates or candidate.is_silent or _stalled_then(candidate):
        return None
    if candidate.trouble.job is None and candidate.trouble.outcome == "running":
        return None
    if candidate.is_sure:
        fits = gap <= windows.hang
    elif candidate.is_slight and candidate.tie.bond == Bond.SHARED and suspect.fault:
        # It may not have had the part, and may have outlived it if so. Only a prompt end tells.
        fits = abs(gap) <= _BRIEF
    elif candidate.is_slight:
        fits = candidate.fits_closely
    else:
        fits = gap <= (windows.timeout if candidate.can_hang else windows.crash)
    if fits:
        return None
    return f"the job outlived it by {_spoken(gap)}" if gap > 0 else "it came after the end"


def stopped_the_work(candidate: Candidate) -> str | None:
    """The job must have recorded no steps or saves well after it."""
    suspect = candidate.suspect
    if candidate.is_condition or candidate.is_silent or suspect.harm in STATES:
        return None
    began = max(suspect.time or 0, candidate.trouble.start or 0)
    if candidate.gap is None:
        # Other ranks may finish the step that they were in.
        later = sum(mark.clock > suspect.clock and not mark.is_save for mark in candidate.progress)
        has_worked = later > 1 and suspect.order_known
    else:
        last = max((mark.time or 0 for mark in candidate.progress), default=0)
        has_worked = last > began + candidate.lineup.windows.skew
    return "the job went on making progress" if has_worked else None


def fits_no_other_job_better(candidate: Candidate) -> str | None:
    """On a shared host, a fault of one GPU or one process is of the job whose end fits it best.

    Nor is a host's clock taken to be wrong, if another job ended just after the fault.
    """
    suspect, gap = candidate.suspect, candidate.gap
    if gap is None or candidate.is_named or candidate.predates or not candidate.trouble.job:
        return None
    if candidate.trouble.outcome == "out_of_memory":
        return None
    is_shared = candidate.tie.bond == Bond.SHARED
    kind = candidate.lineup.cluster.topology(suspect.clock).kind(suspect.resource or "")
    is_one_jobs = (is_shared and kind == "gpu") or suspect.harm in (Harm.JOB_ERROR, Harm.HEALTH_CHECK)
    needs_wrong_clock = gap < -_USUAL_SKEW and suspect.harm not in STATES
    if not is_one_jobs and not (is_shared and needs_wrong_clock):
        return None
    for job, other_gap in _neighbours_that_failed(candidate):
        is_prompt = 0 <= other_gap <= _TEARDOWN
        if (needs_wrong_clock and is_prompt) or (is_one_jobs and abs(other_gap) + MINUTE < abs(gap)):
            return f"{job} shared the host, and its end fits better"
    return None


def is_no_echo(candidate: Candidate) -> str | None:
    """A health check's drain only repeats the fault that it followed, and stands or falls with it."""
    suspect = candidate.suspect
    if suspect.harm in STATES and suspect.root.harm not in STATES and not _is_death(suspect):
        return f"it followed from {named(candidate.lineup.cluster, suspect.root)}"
    return None


RULES: tuple[Callable[[Candidate], str | None], ...] = (
    can_do_this_harm,
    was_in_use,
    lasted_long_enough,
    came_before_the_end,
    was_still_broken,
    came_shortly_before,
    stopped_the_work,
    fits_no_other_job_better,
    is_no_echo,
)


def objection(candidate: Candidate) -> str | None:
    """Why a candidate is not the cause, by the first rule that it fails. None if it may be."""
    return next(filter(None, (rule(candidate) for rule in RULES)), None)


def _is_death(suspect: Suspect) -> bool:
    return suspect.harm == Harm.HOST_DOWN


def _stalled_then(candidate: Candidate) -> bool:
    """Whether a job that reports its steps made its last one as the suspect began."""
    steps = [mark.time for mark in candidate.progress if not mark.is_save and mark.time]
    onset = candidate.suspect.time
    return bool(steps and onset) and abs(max(steps) - (onset or 0)) <= candidate.lineup.windows.skew


def _neighbours_that_failed(candidate: Candidate) -> Iterator[tuple[str, int]]:
    """The jobs that ran beside this one on the suspect's host and failed, each with its own gap."""
    lineup, trouble, suspect = candidate.lineup, candidate.trouble, candidate.suspect
    # A broken part fails the next job too, so that job's end says nothing of the first victim.
    is_momentary = suspect.harm == Harm.JOB_ERROR
    until = suspect.clock if is_momentary else min(suspect.clock, trouble.high)
    cluster = lineup.cluster
    claims = cluster.claims.on(suspect.host or "", trouble.low, until)
    is_memory = suspect.fault is not None and suspect.fault.kind == "oom"
    outcomes = ("failed", "out_of_memory") if is_memory else ("failed",)
    for claim in (c for c in claims if c.owner != trouble.job and (c.gpu_milli or is_memory)):
        for ending in cluster.jobs.endings(claim.owner):
            is_its_end = ending.from_clock <= claim.from_clock < ending.clock
            if is_its_end and ending.outcome in outcomes and ending.time and suspect.time:
                gap = ending.time - suspect.time
                yield from [(ending.job, gap)] if gap >= -lineup.windows.skew else []


def _spoken(micros: int) -> str:
    return duration(micros / SECOND)
