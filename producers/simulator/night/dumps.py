"""Writes what the site's tools would print in the morning."""

import json
from collections.abc import Iterator
from itertools import groupby

from fabriclog.producers.simulator.night.agenda import moment, slurm_time
from fabriclog.producers.simulator.night.cluster import SPINE, Cluster
from fabriclog.producers.simulator.night.records import CLUSTER, Attempt, Job, NodeEvent
from fabriclog.schemas.hostlists import hostlist

_SACCT_HEADER = (
    "Cluster|JobID|JobIDRaw|User|Account|Partition|State|ExitCode|Submit|Start|End|NodeList|"
    "AllocTRES|ReqTRES|JobName"
)
_ACCOUNTS = ("bio", "research", "speech", "vision", "robotics", "nlp")
_CPUS_PER_GPU, _GIGABYTES_PER_GPU = 12, 200
# Slurm kills the batch script of such a job, and so records that step as cancelled.
_KILLED = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "CANCELLED", "REQUEUED")


def sacct(attempts: list[Attempt]) -> Iterator[str]:
    """Gives `sacct --duplicates --parsable2`, with each job's batch step."""
    yield _SACCT_HEADER
    for array, group in groupby(attempts, _waiting_array):
        together = list(group)
        if array and len(together) > 1:
            first, last = (each.job.id.partition("_")[2] for each in (together[0], together[-1]))
            yield _job_row(together[0], f"{array}_[{first}-{last}]")
            continue
        for attempt in together:
            yield _job_row(attempt, attempt.job.id)
            if attempt.start is not None:
                yield _batch_row(attempt, attempt.start)


def shares_a_row(attempts: list[Attempt]) -> set[Attempt]:
    """Finds the tasks that never started, which sacct folds into one row of their array."""
    groups = [list(group) for array, group in groupby(attempts, _waiting_array) if array]
    return {attempt for group in groups if len(group) > 1 for attempt in group}


def node_events(events: list[NodeEvent]) -> Iterator[str]:
    """Gives `sacctmgr -P show event`."""
    yield "Cluster|NodeName|TimeStart|TimeEnd|State|User|Reason"
    for event in sorted(events, key=lambda event: event.start):
        times = slurm_time(event.start), _end_time(event.end)
        yield "|".join((CLUSTER, event.host, *times, event.state, event.user, event.reason))


def topology(cluster: Cluster) -> Iterator[str]:
    for leaf, hosts in cluster.leaves.items():
        yield f"SwitchName={leaf} Nodes={hostlist(host.name for host in hosts)}"
    yield f"SwitchName={SPINE} Switches={hostlist(cluster.leaves)}"


def saves(attempts: list[Attempt]) -> Iterator[str]:
    """Gives a line for each finished save, as a hook in the training script would write it."""
    made = [(time, step, each.job.id) for each in attempts for time, step in each.saves]
    for time, step, job in sorted(made):
        save = {"job": job, "save": f"step-{step}", "rank": 0, "ranks": 1, "step": step}
        yield json.dumps(
            {"type": "job.saved", "time": f"{moment(time):%Y-%m-%dT%H:%M:%SZ}", **save}
        )


def _waiting_array(attempt: Attempt) -> str | None:
    array, is_task, _ = attempt.job.id.partition("_")
    return array if is_task and attempt.start is None and not attempt.is_requeue else None


def _job_row(attempt: Attempt, job_id: str) -> str:
    job = attempt.job
    if attempt.start is None:
        start, nodes, held = "Unknown" if attempt.end is None else "None", "None assigned", ""
    else:
        start, nodes = slurm_time(attempt.start), hostlist(host.name for host in attempt.gpus)
        held = _billed(job, with_type=True)
    owner = f"u{job.user:02}", _account(job), job.queue.name
    times = slurm_time(attempt.submit), start, _end_time(attempt.end)
    ids, ending = (CLUSTER, job_id, str(job.number)), (attempt.state, attempt.exit_code)
    asked = _billed(job, with_type=False)
    return "|".join((*ids, *owner, *ending, *times, nodes, held, asked, job.name))


def _batch_row(attempt: Attempt, start: float) -> str:
    job = attempt.job
    host, gpus = next(iter(attempt.gpus.items()))
    is_killed = attempt.state.startswith(_KILLED)
    ending = ("CANCELLED", "0:15") if is_killed else (attempt.state, attempt.exit_code)
    end = None if attempt.end is None else attempt.end + is_killed
    ids = CLUSTER, f"{job.id}.batch", f"{job.number}.batch"
    times = slurm_time(start), slurm_time(start), _end_time(end)
    held = _resources(len(gpus), 1, with_type=True)
    return "|".join((*ids, "", _account(job), "", *ending, *times, host.name, held, "", "batch"))


def _account(job: Job) -> str:
    return _ACCOUNTS[job.user % len(_ACCOUNTS)]


def _end_time(end: float | None) -> str:
    return "Unknown" if end is None else slurm_time(end)


def _billed(job: Job, *, with_type: bool) -> str:
    resources = _resources(job.gpus, job.host_count, with_type=with_type)
    return f"billing={job.gpus * _CPUS_PER_GPU},{resources}"


def _resources(gpus: int, hosts: int, *, with_type: bool) -> str:
    typed = f"gres/gpu:h100={gpus}," if with_type else ""
    memory = f"mem={gpus * _GIGABYTES_PER_GPU}G"
    return f"cpu={gpus * _CPUS_PER_GPU},{typed}gres/gpu={gpus},{memory},node={hosts}"
