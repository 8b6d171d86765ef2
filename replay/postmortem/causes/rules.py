"""The rules that a cause must pass, unless events cite it. docs/postmortem.md lists them too.

A candidate is a suspect that touched something that the job depended on. Each rule gives the reason
why the candidate is not the cause, or None if it has no objection. The first objection is shown
under `also_seen`.
"""

from collections.abc import Callable, Iterator

from fabriclog.replay.cluster.harm import STATES, Harm, is_of_the_network
from fabriclog.replay.cluster.jobs import FAILURES, Holding
from fabriclog.replay.phrases import duration
from fabriclog.replay.postmortem.causes.candidate import (
    STOPS_A_HOST,
    TEARDOWN,
    USUAL_SKEW,
    Candidate,
)
from fabriclog.replay.postmortem.causes.dependencies import Reliance
from fabriclog.replay.postmortem.causes.suspects import named
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import MINUTE, SECOND

_CAN_FAIL_A_HOST = (*STOPS_A_HOST, Harm.LINK_DOWN, Harm.GLITCH, Harm.HEALTH_CHECK)
_CAN_FAIL_A_JOB = (*_CAN_FAIL_A_HOST, Harm.FILESYSTEM, Harm.JOB_ERROR, Harm.BREAKS)


def can_do_this_harm(candidate: Candidate) -> str | None:
    """It must be of a kind that can bring about what happened to the job."""
    suspect, outcome = candidate.suspect, candidate.problem.outcome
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
            # A torn save or a stale read spoils the results of a job that succeeds.
            spoils = harm == Harm.BREAKS and suspect.finding and not suspect.is_hardware
            can = is_measured or bool(spoils)
            return None if can else "the job succeeded"
        case "running":
            is_open = suspect.ended > candidate.problem.high or suspect.ended == CLOCK_LIMIT
            lasts = is_open and (harm in (Harm.SLOWS, Harm.LINK_DOWN) or not candidate.problem.job)
            # Kubernetes starts a container again inside its pod, which so never ends.
            is_restarted = candidate.is_named and is_open and harm == Harm.JOB_ERROR
            can = (
                lasts
                or is_restarted
                or suspect.finding is not None
                or (
                    candidate.is_sure and not candidate.is_named and (is_open or harm == Harm.FATAL)
                )
            )
            return None if can else "the job is still running"
    # Someone ended it. That hides a failure only if the job cannot have been working.
    if candidate.is_sure or (is_measured and suspect.is_hardware):
        return None
    return "the job was ended on purpose, and may well have outlived it"


def was_in_use(candidate: Candidate) -> str | None:
    """It must be about this job, and about something that such a job uses."""
    suspect, problem, reliance = candidate.suspect, candidate.problem, candidate.dependency.reliance
    fault, ending = suspect.fault, problem.ending
    if fault and candidate.is_another_jobs:
        return f"it is about {fault.job}"
    if suspect.finding and suspect.finding.faults and suspect.harm == Harm.FATAL:
        return "only the members that failed were hit"
    cluster = candidate.index.cluster
    failed = ending.failed_node if ending and problem.outcome == "node_failed" else None
    if failed and suspect.host not in (None, cluster.topology(problem.high).resolve(failed)):
        return f"the scheduler says that it was {failed} that failed"
    if problem.job is None or problem.outcome == "node_failed":
        return None
    if fault and suspect.harm == Harm.LINK_DOWN and cluster.faults.is_off_the_fabric(fault):
        return "it is an Ethernet port, and jobs here talk over InfiniBand"
    is_network = reliance in (Reliance.NETWORK, Reliance.SPARE) or suspect.harm == Harm.LINK_DOWN
    if fault and suspect.harm == Harm.HEALTH_CHECK:
        is_network |= is_of_the_network(fault.message)
    if (
        is_network
        and reliance != Reliance.PEER
        and not candidate.dependencies.is_distributed
        and not candidate.is_condition
    ):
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
    suspect, problem, gap = candidate.suspect, candidate.problem, candidate.gap
    if candidate.is_silent:
        return None
    if gap is None or candidate.is_condition:
        is_its_report = suspect.harm == Harm.HOST_DOWN and problem.outcome == "node_failed"
        ending = problem.ending
        is_prompt = ending is not None and suspect.clock < (ending.restart_clock or CLOCK_LIMIT)
        is_before = suspect.began <= problem.high or (is_its_report and is_prompt)
        return None if is_before else "it came after the end"
    return None if -gap <= lateness_allowed(candidate) else f"it came {_spoken(-gap)} after the end"


def lateness_allowed(candidate: Candidate) -> int:
    """How long after a job's end its cause may be dated."""
    problem, skew = candidate.problem, candidate.index.windows.skew
    if problem.outcome in ("time_limit", "preempted", "running", "succeeded"):
        return 0
    ending = problem.ending
    teardown = (ending.to_time or 0) - (ending.time or 0) if ending else 0
    if candidate.suspect.harm not in STATES:
        return skew if problem.outcome in FAILURES else min(skew, MINUTE)
    # A scheduler learns of a dead host minutes after the job's other hosts do.
    is_slow_news = candidate.dependencies.is_distributed or candidate.suspect.harm != Harm.HOST_DOWN
    if problem.outcome in FAILURES and (is_slow_news or problem.outcome == "node_failed"):
        return 2 * skew + max(teardown, 0)
    # Someone who empties a host and then sets it down did not end the job by that.
    is_chosen = (fault := candidate.suspect.fault) is not None and not fault.is_silence
    return MINUTE if problem.outcome in (*FAILURES, "requeued") or not is_chosen else USUAL_SKEW


def needs_no_wrong_clock(candidate: Candidate) -> str | None:
    """What is dated after the end needs its host's clock to be ahead. Nothing may speak against that."""
    suspect, problem = candidate.suspect, candidate.problem
    if not candidate.is_late or suspect.host is None:
        return None
    if candidate.is_named or candidate.is_silent or candidate.is_condition:
        return None
    for _, other in candidate.index.near([suspect.host]):
        is_a_crash = other.harm in (Harm.JOB_ERROR, Harm.FATAL) or other.label == "xid 45"
        is_at_the_end = -USUAL_SKEW <= (problem.time or 0) - (other.time or 0) <= MINUTE
        if is_a_crash and is_at_the_end and other.root is not suspect.root:
            return "it came after the end, by the same clock that dated the job's last lines"
    for holding in _others_on_the_host(candidate):
        if _is_its_victim(candidate, holding):
            return f"it came after the end, and {holding.job} had the host by then"
    return None


def was_still_broken(candidate: Candidate) -> str | None:
    """What began before the job must have been handed to it broken, and have stopped it at once."""
    suspect, problem, fault = candidate.suspect, candidate.problem, candidate.suspect.fault
    if suspect.detector and suspect.detector.strikes == "at a restart":
        if problem.outcome in FAILURES and not candidate.predates:
            return "it does harm only to an attempt that starts from it"
        return None
    if not candidate.predates or candidate.is_condition or problem.job is None:
        return None
    if fault and not candidate.index.context.repairs.is_open(fault, problem.low):
        return "it had been mended when the job began"
    can_last = suspect.harm in (*STOPS_A_HOST, Harm.LINK_DOWN)
    if candidate.gap is None:
        return (
            None if can_last and suspect.ended >= problem.high else "it came before the job began"
        )
    if not can_last or (suspect.harm in STATES and problem.outcome != "node_failed"):
        return "it came before the job began"
    ran = (problem.time or 0) - (problem.start or 0)
    windows = candidate.index.windows
    if candidate.is_sure or suspect.harm == Harm.LINK_DOWN:
        return None if ran <= windows.timeout else f"the job ran for {_spoken(ran)} in spite of it"
    return None if ran <= TEARDOWN else "it came before the job, which may not have had it"


def came_shortly_before(candidate: Candidate) -> str | None:
    """The job must have ended at once, or hung for no longer than such a job does."""
    gap, windows, suspect = candidate.gap, candidate.index.windows, candidate.suspect
    if candidate.is_condition:
        is_over = suspect.ended < candidate.problem.high and candidate.problem.outcome in FAILURES
        is_lasting = suspect.detector is None or suspect.detector.strikes == "while it lasts"
        if not (is_over and is_lasting) or gap is None:
            return None
        if suspect.lasted is None:
            return "it was over long before the end" if gap > windows.hang else None
        outlived = gap - suspect.lasted
        fits = outlived <= (windows.timeout if candidate.can_hang else windows.crash)
        return None if fits else f"it was over {_spoken(outlived)} before the end"
    if gap is None or candidate.predates or candidate.is_silent or _stalled_then(candidate):
        return None
    if candidate.problem.job is None and candidate.problem.outcome == "running":
        return None
    if candidate.is_sure:
        # A job may well outlive the kill of one of its processes.
        is_doubtful = candidate.is_named and candidate.problem.outcome != "out_of_memory"
        fits = gap <= (windows.timeout if is_doubtful else windows.hang)
    elif candidate.is_slight and candidate.dependency.reliance == Reliance.SHARED and suspect.fault:
        # It may not have had the part, and may have outlived it if so. Only a prompt end tells.
        fits = abs(gap) <= MINUTE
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
    began = max(suspect.time or 0, candidate.problem.start or 0)
    if candidate.gap is None:
        # Other ranks may finish the step that they were in.
        later = sum(mark.clock > suspect.clock and not mark.is_save for mark in candidate.progress)
        has_worked = later > 1 and suspect.order_known
    else:
        last = max((mark.time or 0 for mark in candidate.progress), default=0)
        has_worked = last > began + candidate.index.windows.skew
    return "the job went on making progress" if has_worked else None


def fits_no_other_job_better(candidate: Candidate) -> str | None:
    """On a shared host, a fault of one GPU or one process is of the job whose end fits it best."""
    suspect, problem, gap = candidate.suspect, candidate.problem, candidate.gap
    if gap is None or candidate.is_named or candidate.predates or not problem.job:
        return None
    kind = candidate.index.cluster.topology(suspect.clock).kind(suspect.resource or "")
    is_one_gpu = candidate.dependency.reliance == Reliance.SHARED and kind == "gpu"
    is_one_jobs = is_one_gpu or suspect.harm in (Harm.JOB_ERROR, Harm.HEALTH_CHECK)
    if not is_one_jobs or problem.outcome == "out_of_memory":
        return None
    outcomes = ("failed", "out_of_memory") if suspect.label.startswith("oom") else ("failed",)
    for other in _others_on_the_host(candidate):
        # A broken part fails the next job too, so that one's end says nothing of the first victim.
        is_beside = other.from_clock <= problem.high and other.outcome in outcomes
        if is_beside and other.to_time is not None:
            other_gap = other.to_time - (candidate.time or 0)
            if other_gap >= -candidate.index.windows.skew and abs(other_gap) + MINUTE < abs(gap):
                return f"{other.job} shared the host, and its end fits better"
    return None


def is_no_echo(candidate: Candidate) -> str | None:
    """A health check's drain only repeats the fault that it followed, and stands or falls with it."""
    suspect = candidate.suspect
    if (
        suspect.harm in STATES
        and suspect.root.harm not in STATES
        and suspect.harm != Harm.HOST_DOWN
    ):
        return f"it followed from {named(candidate.index.cluster, suspect.root)}"
    return None


RULES: tuple[Callable[[Candidate], str | None], ...] = (
    can_do_this_harm,
    was_in_use,
    lasted_long_enough,
    came_before_the_end,
    needs_no_wrong_clock,
    was_still_broken,
    came_shortly_before,
    stopped_the_work,
    fits_no_other_job_better,
    is_no_echo,
)


def objection(candidate: Candidate) -> str | None:
    """Why a candidate is not the cause, by the first rule that it fails. None if it may be."""
    return next(filter(None, (rule(candidate) for rule in RULES)), None)


def _stalled_then(candidate: Candidate) -> bool:
    """Whether a job that reports its steps made its last one as the suspect began."""
    steps = [mark.time for mark in candidate.progress if not mark.is_save and mark.time]
    onset = candidate.suspect.time
    return bool(steps and onset) and abs(max(steps) - (onset or 0)) <= candidate.index.windows.skew


def _others_on_the_host(candidate: Candidate) -> Iterator[Holding]:
    """What other jobs held on the suspect's host, from this job's start to the suspect's."""
    cluster, problem, suspect = candidate.index.cluster, candidate.problem, candidate.suspect
    for name in {suspect.host or "", suspect.resource or ""}:
        for claim in cluster.claims.on(name, min(problem.low, suspect.clock), suspect.clock):
            for holding in cluster.jobs.holdings_of_allocation(claim.allocation):
                is_its_own = holding.from_clock <= claim.from_clock < holding.to_clock
                if is_its_own and holding.to_event not in problem.releases:
                    yield holding


def _is_its_victim(candidate: Candidate, holding: Holding) -> bool:
    """Whether another job's fate shows that a fault came when its host's clock says it did."""
    time, windows = candidate.time or 0, candidate.index.windows
    if holding.from_time is None or holding.from_time > time:
        return False
    gap = None if holding.to_time is None else holding.to_time - time
    if gap is not None and holding.outcome in FAILURES and 0 <= gap <= MINUTE:
        return True
    if holding.from_clock <= candidate.problem.high or (gap is not None and gap < 0):
        return False
    # Had the part been dead already, the job that got it next would have failed as it started.
    has_started = gap is None or time + gap - holding.from_time > TEARDOWN + MINUTE
    has_hung = gap is not None and holding.outcome in FAILURES and gap <= windows.timeout
    return has_started and (has_hung or (candidate.is_sure and time - holding.from_time > MINUTE))


def _spoken(micros: int) -> str:
    return duration(micros / SECOND)
