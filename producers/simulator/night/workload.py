"""The jobs that users submit: a few large runs, many of some hosts, and a crowd of small ones."""

import math
from dataclasses import replace
from typing import NamedTuple

from fabriclog.producers.simulator.night.agenda import DAY, HOUR, MINUTE, MORNING, WARM_UP
from fabriclog.producers.simulator.night.lives import draw_fate
from fabriclog.producers.simulator.night.records import GPUS_PER_HOST, Job, Queue
from fabriclog.producers.simulator.night.site import Site

_USERS = 40
_TOPICS = ("sft", "dpo", "eval", "vit", "asr", "tts", "fold", "ppo", "embed", "distill", "ablate")
# What a job is called whose owner gave it no name. Unrelated jobs share these.
_DEFAULT_NAMES = ("train.sh", "wrap", "run.sbatch")
_LIMITS = (30 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY)
_ARRAY_TASKS = (4, 6, 8, 12, 16, 24)
_WORK_SIGMA = 0.8


class _Stream(NamedTuple):
    """Jobs of one partition that arrive at random. Shares are of the cluster's GPUs."""

    partition: str
    priority: int
    share_asked: float
    share_max: float
    sizes: tuple[int, ...]
    median_seconds: float
    array_share: float = 0


_STREAMS = (
    _Stream("multi", 3, 0.34, 0.33, (16, 16, 16, 32, 32, 32, 64, 64, 128), 2 * HOUR),
    _Stream("small", 2, 0.15, 0.16, (1, 1, 1, 2, 2, 4, 4, 8), 1.1 * HOUR, 0.06),
    _Stream("scavenge", 1, 0.11, 0.13, (2, 4, 8, 8, 8, 16), 2 * HOUR),
)


def plan_workload(site: Site) -> None:
    _submit_large_runs(site)
    gpus = len(site.cluster.hosts) * GPUS_PER_HOST
    for stream in _STREAMS:
        is_preemptible = stream.partition == "scavenge"
        queue = Queue(
            stream.partition, stream.priority, int(gpus * stream.share_max), is_preemptible
        )
        tasks = 1 + stream.array_share * (sum(_ARRAY_TASKS) / len(_ARRAY_TASKS) - 1)
        mean_seconds = stream.median_seconds * math.exp(_WORK_SIGMA**2 / 2)
        mean_gpus = tasks * sum(stream.sizes) / len(stream.sizes)
        per_second = gpus * stream.share_asked / (mean_gpus * mean_seconds)
        # A backlog, so that the cluster is busy from the start.
        for _ in range(round(per_second * mean_seconds / 2)):
            site.agenda.after(site.rng.uniform(MINUTE, HOUR), _submit, site, stream, queue)
        time: float = MINUTE - WARM_UP
        while (time := time + site.rng.expovariate(per_second)) < MORNING:
            site.agenda.at(time, _submit, site, stream, queue)


def _submit_large_runs(site: Site) -> None:
    """Submits two runs that outlast the night. The smaller goes on as a chain of short jobs."""
    rng, hosts = site.rng, len(site.cluster.hosts)
    queue = Queue("large", 4, hosts * GPUS_PER_HOST)
    for user, name, share, limit in (
        (1, "llm-70b", 0.25, 7 * DAY),
        (3, "vlm-12b", 0.125, 6 * HOUR),
    ):
        gpus = int(hosts * share) * GPUS_PER_HOST
        save_seconds = rng.choice((30, 45, 60)) * MINUTE
        job = Job(name, user, queue, gpus, 30 * DAY, limit, save_seconds=save_seconds)
        job.may_requeue = rng.random() < 0.5
        site.agenda.after(rng.uniform(0, 30), site.scheduler.submit, job)


def _submit(site: Site, stream: _Stream, queue: Queue) -> None:
    rng = site.rng
    work = min(stream.median_seconds * rng.lognormvariate(0, _WORK_SIGMA), DAY)
    # Users guess how long a job takes, and some guess too low.
    guess = work * (rng.uniform(0.4, 0.9) if rng.random() < 0.1 else rng.uniform(1.3, 2))
    name = f"{rng.choice(_TOPICS)}-{rng.randrange(1000):03}"
    job = Job(
        name=rng.choice(_DEFAULT_NAMES) if rng.random() < 0.1 else name,
        user=rng.randint(4, _USERS),
        queue=queue,
        gpus=rng.choice([size for size in stream.sizes if size <= queue.gpus_max // 2]),
        work_seconds=work,
        limit_seconds=next(limit for limit in _LIMITS if limit >= guess),
        fate=draw_fate(rng, work),
        may_requeue=queue.is_preemptible or rng.random() < 0.5,
    )
    if job.gpus >= 64 and rng.random() < 0.5:
        job.save_seconds = 30 * MINUTE
    tasks = [job]
    if rng.random() < stream.array_share:
        # The tasks run one program, so they share its bug.
        job.gpus = min(job.gpus, 2)
        lengths = [work * rng.uniform(0.8, 1.2) for _ in range(rng.choice(_ARRAY_TASKS))]
        tasks = [replace(job, work_seconds=length) for length in lengths]
    attempts = site.scheduler.submit(*tasks)
    if rng.random() < 0.04:
        seconds = rng.uniform(5, 10 * MINUTE)
        for attempt in attempts:
            site.agenda.after(seconds, site.scheduler.end, attempt, f"CANCELLED by {job.uid}")
