"""What to tell a job's owner, and which input would tell more."""

from collections.abc import Iterator

from fabriclog.replay.cluster.harm import STATES, Harm
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.postmortem.causes.suspects import named
from fabriclog.replay.postmortem.losses import Loss
from fabriclog.schemas.hostlists import hostlist

_RANGES_SHOWN = 4
_WITHOUT_A_CAUSE = {
    "hardware": "One of your job's hosts failed, which is no fault of your code: run it again.",
    "software": "Your job ran out of memory: ask for more, or use less.",
    "time_limit": "Your job reached its time limit: ask for more time, or save and resubmit.",
    "preempted": "Your job was preempted to make room for other work: nothing is wrong with it.",
    "cancelled": "Your job was cancelled: nothing on record says that it had failed.",
    "unknown": "No fault on record explains your job's end, so start with its own output.",
}


def advice(index: SuspectIndex, diagnosis: Diagnosis) -> str | None:
    """One sentence for the owner of a job that is not well."""
    verdict, cause, problem = diagnosis.verdict, diagnosis.culprit, diagnosis.problem
    ending = problem.ending
    if verdict is None:
        return None
    if cause is None and (dead := diagnosis.dead_part):
        what = named(index.cluster, dead)
        return f"Your job ended long after {what}: check whether it had hung since then."
    if verdict == "preempted" and ending and "evict" in (ending.reason or "").lower():
        return (
            "Your job was evicted, as when its node runs short of memory or disk: see its status."
        )
    if cause is None or verdict not in ("hardware", "software"):
        return _WITHOUT_A_CAUSE[verdict]
    what = named(index.cluster, cause)
    if cause.harm == Harm.SLOWS and not diagnosis.is_failure:
        return f"Your job runs slowly because of {what}, and not of your code."
    if not diagnosis.is_failure:
        hint = ": check that it still makes progress" if problem.outcome == "running" else ""
        return f"Your job was exposed to {what}{hint}."
    if verdict == "software":
        if cause.fault and cause.fault.kind == "oom":
            return f"Your job ran out of memory on {cause.host or cause.resource}: ask for more, or use less."
        return (
            f"Your job was ended by {what}, which is no hardware fault: it may well happen again."
        )
    if ending and ending.restart_job and ending.restart_clock is not None:
        again = "it was started again" + f" as {ending.restart_job}" * (
            ending.restart_job != ending.job
        )
    else:
        save = Loss(index, diagnosis, cause).safe_save
        again = "run it again" + (f" from {save.name}" if save else "")
    if (
        ending
        and (ending.time or 0) - (diagnosis.stopped_at or ending.time or 0) > index.windows.timeout
    ):
        return f"Your job seems to have hung since {what}, which is not your doing: {again}."
    return f"Your job was ended by {what}, and not by your code: {again}."


def missing_inputs(index: SuspectIndex, diagnosis: Diagnosis) -> Iterator[str]:
    """What to import or to read next, for a failure with no cause on record."""
    hosts, faults = diagnosis.dependencies.hosts, index.cluster.faults.all
    where = hostlist(hosts, _RANGES_SHOWN) or "its hosts"
    if not any(fault.host in hosts and fault.harm not in STATES for fault in faults):
        yield f"no kernel line of {where} is on record: import their journal or dmesg to rule out a fault"
    if not any(fault.harm in STATES for fault in faults):
        yield "no host's state is on record: import `sacctmgr show event`, or Kubernetes' nodes"
    yield "the job's own output would tell of an error in its code"
