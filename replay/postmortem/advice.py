"""What to tell a job's owner, and which input would tell more."""

from collections.abc import Iterator

from fabriclog.replay.cluster.harm import STATES, Harm
from fabriclog.replay.phrases import some
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis, verdict_of
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.postmortem.causes.suspects import Suspect, named
from fabriclog.replay.postmortem.losses import Loss
from fabriclog.schemas.hostlists import hostlist

UNCONNECTED = "no host is known to depend on"
"""How the note on a place with no declared users begins."""

_RANGES_SHOWN = 4
_PLACES_SHOWN = 3
_WITHOUT_A_CAUSE = {
    "hardware": "One of your job's hosts failed, which is no fault of your code: run it again.",
    "software": "Your job ran out of memory: ask for more, or use less.",
    "time_limit": "Your job reached its time limit: ask for more time, or save and resubmit.",
    "preempted": "Your job was preempted to make room for other work: nothing is wrong with it.",
    "cancelled": "Your job was cancelled: nothing on record says that it had failed.",
    "unknown": "No fault on record explains your job's end, so start with its own output.",
}
# What to do about a fault that a job's own output tells of. {} is the rank, or the job.
_ABOUT_A_RANK = {
    code: words
    for codes, words in {
        (
            "exception",
        ): "Your job raised an exception in {}: mend that, as it may well happen again.",
        ("out_of_memory",): ("Your job ran out of host memory in {}: ask for more, or use less."),
        (
            "cuda_out_of_memory",
        ): "Your job ran out of GPU memory in {}: use less, as with a smaller batch.",
        (
            "killed",
        ): "Something outside your job killed {}: its host's kernel log would show an OOM kill.",
        ("crashed",): (
            "Native code crashed in {}: a core dump or PYTHONFAULTHANDLER=1 shows where."
        ),
        (
            "exited",
            "left_early",
        ): "The others still needed {} when it left: check that all ranks make as many steps.",
        (
            "cuda_error",
        ): "A CUDA error struck {}: an Xid in its host's kernel log tells a bad GPU from a bug.",
        (
            "ecc",
            "nvlink",
            "gpu_lost",
            "adapter_error",
        ): "Hardware failed under {}, and not your code: keep that host out, and run it again.",
        (
            "never_issued",
            "never_finished",
            "silent",
            "no_dump",
        ): "The others waited for {}: find out what it was doing, and check its host's kernel log.",
        (
            "mismatch",
            "deadlock",
        ): "The ranks' collectives differ, in {}: look for a branch or a size that depends on the rank.",
        (
            "unreachable",
        ): "One host stopped answering over InfiniBand: its process, adapter or link went first.",
        (
            "straggler",
        ): "Your job runs at the pace of {}: look at its data, its CPU and its GPU's clocks.",
        (
            "waited",
            "lost_peer",
            "failed",
        ): "The output shows no rank at fault: every rank's log and the flight recorder's dumps may.",
    }.items()
    for code in codes
}


def advice(index: SuspectIndex, diagnosis: Diagnosis) -> str | None:
    """One sentence for the owner of a job that is not well."""
    verdict, cause, problem = diagnosis.verdict, diagnosis.culprit, diagnosis.problem
    ending = problem.ending
    if verdict is None:
        return None
    if cause and cause.account and cause.code in _ABOUT_A_RANK and verdict == verdict_of(cause):
        ranks = [each.resource or "" for each in diagnosis.roots if each.account]
        ranks = [name for name in ranks if name.startswith("rank-")]
        return _ABOUT_A_RANK[cause.code].format(some(ranks) or "one of its processes")
    if cause and cause.account and verdict in ("hardware", "software"):
        return _WITHOUT_A_CAUSE[verdict]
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
    if (
        problem.outcome == "running"
        and cause.fault
        and cause.fault.job == problem.job
        and cause.harm == Harm.JOB_ERROR
    ):
        lack = ", out of memory" if cause.fault.kind == "oom" else ""
        return f"A container of your job keeps dying{lack}, and is started again: see its last log."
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
    hosts = diagnosis.dependencies.hosts
    faults = [fault for fault in index.cluster.faults.all if not fault.account]
    where = hostlist(hosts, _RANGES_SHOWN) or "its hosts"
    if not any(fault.host in hosts and fault.harm not in STATES for fault in faults):
        yield f"no kernel line of {where} is on record: import their journal or dmesg to rule out a fault"
    if diagnosis.account.culprits or diagnosis.account.harmless:
        return
    if not any(fault.harm in STATES for fault in faults):
        yield "no host's state is on record: import `sacctmgr show event`, or Kubernetes' nodes"
    places = sorted(_unconnected_near_the_end(index, diagnosis))
    yield from map(unconnected_note, places[:_PLACES_SHOWN])
    if not diagnosis.account.shown:
        yield "the job's own output would tell of an error in its code"


def is_unconnected(index: SuspectIndex, suspect: Suspect) -> bool:
    """Whether it is a finding at a place that is part of nothing and has no parts."""
    name, detector = suspect.resource, suspect.detector
    if name is None or detector is None or detector.is_about_job or suspect.host:
        return False
    topology = index.cluster.topology(suspect.clock)
    return topology.kind(name) is None and topology.below([name]) == {name}


def unconnected_note(place: str) -> str:
    """Why no job was tied to a place, and what to declare."""
    return (
        f"{UNCONNECTED} {place}, so no job was tied to its trouble: declare "
        "it as their `parent`, or among their `domains`"
    )


def _unconnected_near_the_end(index: SuspectIndex, diagnosis: Diagnosis) -> set[str]:
    """The places whose findings might explain a failure, if anything tied them to its hosts."""
    end, windows = diagnosis.problem.time, index.windows
    return {
        each.resource
        for each in index.findings
        if each.resource
        and each.harm in (Harm.FATAL, Harm.BREAKS)
        and end is not None
        and each.time is not None
        and -windows.skew <= end - each.time <= windows.timeout
        and is_unconnected(index, each)
        and not diagnosis.dependencies.on(each.resource, each)
    }
