"""The jobs that Slurm's controller has now, from `scontrol show job -d`.

It knows what accounting does not: the jobs that are held, and how GPUs are split over nodes.
"""

import re
from collections.abc import Iterator

from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.options import CLUSTER, TZ
from fabriclog.producers.importers.slurm import sacct_runs
from fabriclog.producers.importers.slurm.jobs import RUNS, WAITS, ArrayTasks, JobRun, hosts_of
from fabriclog.producers.importers.slurm.scontrol import Record, begins_with, read_records
from fabriclog.producers.importers.slurm.tres import Tres, read_gres, read_tres

_INDEXES = re.compile(r"gpu[^(,]*\(IDX:([0-9,-]+)\)")
_ATTR_LENGTH_MAX = 100_000


def recognises(head: list[str]) -> bool:
    return begins_with(head, "JobId", "JobState")


def parse(file: Input) -> Iterator[JobRun]:
    tasks = ArrayTasks(file)
    for record in read_records(file, "JobId", "NumNodes"):
        yield from tasks.each(_run(file, record), record.row.line)


def _run(file: Input, job: Record) -> JobRun:
    state = job.text("JobState").upper()
    nodes = job.row.read("NodeList", hosts_of, job.text("NodeList"))
    file.count_hosts(len(nodes))
    # A job that waits shows when it may start, and one that runs shows when it must end.
    has_started = state not in WAITS and bool(nodes)
    held, asked = (
        _tres(job, key if job.row.has_field(key) else "TRES") for key in ("AllocTRES", "ReqTRES")
    )
    gpus, indexes = _places(job)
    attrs = {"user": job.text("UserId").partition("(")[0], "name": job.text("JobName")}
    attrs |= {"partition": job.text("Partition"), "qos": job.text("QOS"), "gpus": indexes}
    # Accounting begins a new record when a job is resized, and dates it from then.
    resized = job.time("ResizeTime")
    return JobRun(
        where=job.row.where,
        cluster=(file.options.cluster or "").lower(),
        job=_job_id(job),
        tenant=job.text("Account") or attrs["user"] or None,
        submit=resized or job.time("SubmitTime"),
        start=resized or job.time("StartTime") if has_started else None,
        end=None if state in (*WAITS, *RUNS) else job.time("EndTime"),
        state=state,
        nodes=nodes,
        held=held.quantities | ({"gpu_milli": sum(gpus.values())} if gpus else {}),
        asked=asked.quantities,
        attrs={key: value[:_ATTR_LENGTH_MAX] for key, value in attrs.items() if value},
        ending={"exit_code": code} if (code := job.text("ExitCode")) else {},
        shards=held.shards,
        gpus_by_node=gpus or None,
    )


def _job_id(job: Record) -> str:
    """The id as sacct writes it."""
    if leader := job.text("HetJobId"):
        return f"{leader}+{job.text('HetJobOffset')}"
    if tasks := job.text("ArrayTaskId"):
        return f"{job.text('ArrayJobId')}_{tasks if tasks.isdecimal() else f'[{tasks}]'}"
    return job.row.text("JobId")


def _tres(job: Record, key: str) -> Tres:
    if (tres := read_tres(job.text(key))) is None:
        raise job.row.error(key, "is not a list such as cpu=8,gres/gpu=2,mem=64G")
    return tres


def _places(job: Record) -> tuple[dict[str, int], str]:
    """The GPUs on each node, and Slurm's indexes of them. An ended job no longer shows any."""
    gpus: dict[str, int] = {}
    indexes, nodes = [], ""
    for key, value in job.pairs:
        if key == "Nodes":
            nodes = value
        elif key == "GRES" and (milli := read_gres(value).quantities.get("gpu_milli")):
            gpus |= dict.fromkeys(job.row.read("Nodes", hosts_of, nodes), milli)
            indexes += [f"{nodes}:{found}" for found in _INDEXES.findall(value)]
    return gpus, " ".join(indexes)


FORMAT = Format(
    "scontrol-jobs",
    recognises,
    parse,
    sacct_runs.relate,
    options=(TZ, CLUSTER),
    has_stray_bytes=True,
    goes_with=sacct_runs.NAME,
)
