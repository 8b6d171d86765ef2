"""Turns Slurm's records of jobs into allocations, so that any dumps in any order count each run once.

A job that is requeued has several runs, and each is one allocation. Dumps differ in their columns,
so no one key names a run in all of them. A row is matched to a known run of its job by its submit
time, or by its start time where one side has no submit time. A missing cluster matches any.

1. The rows with the most columns go first. The known runs begin as those that the log has.
2. A row that matches none makes a new run. That fixes the run's name and facts for good:
   `sacct/JOB/CLUSTER/BEGAN/STEP`, where the step is requested, granted or released.
3. A row with only an end time ends the latest run that began before it, or else becomes a note.
4. The runs of one id are sorted into jobs, by `job_names.py`.
5. A run that is still open when a later run of its job begins was requeued, and ends then.

Each step of a run has one fact whichever dump tells of it, so it is added once. A request that is
learnt after its run's grant is dropped, as it would open the allocation again.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from fabriclog.producers.importers.allocations import (
    AllocationStep,
    life_of,
    short_names,
    spread,
)
from fabriclog.producers.importers.format import (
    Draft,
    ImportContext,
    ParsedFile,
    draft,
    natural_key,
)
from fabriclog.producers.importers.scratch import in_groups
from fabriclog.producers.importers.slurm.job_names import KnownRun, name_jobs
from fabriclog.producers.importers.slurm.jobs import JobRun
from fabriclog.producers.importers.slurm.scontrol_nodes import shard_sizes
from fabriclog.schemas.times import MINUTE

NAME = "sacct"
_OWNER = ("job", "tenant", "attrs")
_FIELDS = {"requested": _OWNER, "granted": _OWNER, "released": ("reason",)}


def relate(files: list[ParsedFile[JobRun]], context: ImportContext) -> Iterator[Draft]:
    dotted: dict[str, int] = {}
    shards = _Shards(context)
    for runs in in_groups((run for file in files for run in file.records), lambda run: run.job):
        yield from _relate_jobs([shards.counted(run) for run in runs], dotted, context)
    yield from short_names(dotted)


class _Shards:
    """Counts a job's shards as shares of a GPU, by how many its node has."""

    def __init__(self, context: ImportContext) -> None:
        self._context = context

    def counted(self, run: JobRun) -> JobRun:
        if not run.shards or "gpu_milli" in run.held:
            return run
        run = run._replace(attrs=run.attrs | {"shards": str(run.shards)})
        if not (size := next(filter(None, map(self._sizes.get, run.nodes)), None)):
            self._context.warn(
                "some jobs hold gres/shard, and count as holding no GPU, as a shard's size is not "
                "on record: import `scontrol show node` along with them"
            )
            return run
        return run._replace(held=run.held | {"gpu_milli": int(run.shards * size)})

    @cached_property
    def _sizes(self) -> dict[str, float]:
        return shard_sizes(self._context)


def _relate_jobs(
    runs: list[JobRun], dotted: dict[str, int], context: ImportContext
) -> Iterator[Draft]:
    """The events of some jobs, from all their rows. `dotted` learns when each full name was first used."""
    # The rows that say most go first, and so name the allocation.
    runs.sort(
        key=lambda run: (
            *(run.began is None, run.submit is None, not run.cluster, run.start is None),
            *(run.end is None, (run.start or 0) // MINUTE, not (run.start or 0) % MINUTE),
        )
    )
    attempts = _in_the_log(runs, context)
    matched = [(run, *_match(run, attempts[run.job])) for run in runs if run.began is not None]
    jobs = [job for same_id in attempts.values() for job in name_jobs(same_id)]
    splits = {attempt.key: run for run, attempt, _ in matched if run.gpus_by_node}
    for run, attempt, steps in matched:
        for step, _, fields in steps:
            if step != "released":
                fields["job"] = attempt.name
            if step == "granted" and (exact := splits.get(attempt.key)):
                fields |= _truly_split(fields, exact)
        yield from life_of(run.where, attempt.key, attempt.allocation, steps)
        for node in run.nodes:
            if "." in node:
                dotted[node] = min(attempt.began, dotted.get(node, attempt.began))
    for run in runs[len(matched) :]:
        yield from _end_alone(run, attempts[run.job], context)
    for job in jobs:
        if len(job) > 1:
            yield from _superseded(job)


def _match(run: JobRun, attempts: list[KnownRun]) -> tuple[KnownRun, list[AllocationStep]]:
    """The known run that a row tells of, or a new one, and the row's steps."""
    attempt = next((one for one in attempts if one.is_of(run)), None)
    if attempt is None:
        # Slurm submits a requeued job anew, but a table that was edited may not show that.
        if any(one.began == run.began and one.is_apart_from(run) for one in attempts):
            run = run._replace(submit=None)
        attempts.append(attempt := KnownRun(run.job, run.cluster, run.began or 0))
    # A request that is learnt after its grant would reopen the allocation in a live log.
    is_late = bool(attempt.times) and "requested" not in attempt.times
    steps = [step for step in _steps(run) if step[0] != "requested" or not is_late]
    attempt.times |= {step: time for step, time, _ in steps}
    attempt.learn(run.tenant, run.attrs)
    attempt.state = attempt.state if run.end is None else run.state
    return attempt, steps


def _steps(run: JobRun) -> Iterator[AllocationStep]:
    owner = {"tenant": run.tenant, "attrs": run.attrs}
    if run.submit is not None:
        first = min(time for time in (run.submit, run.start, run.end) if time is not None)
        yield "requested", first, owner | {"claims": [run.asked] if run.asked else None}
    if run.start is not None:
        yield "granted", run.start, owner | {"claims": spread(run.held, run.nodes)}
    if run.end is not None:
        yield "released", run.end, {"reason": run.state, "attrs": run.ending}


def _truly_split(grant: dict[str, Any], exact: JobRun) -> dict[str, Any]:
    """A grant's claims and attrs, with the GPUs where `scontrol show job -d` saw them."""
    gpus = exact.gpus_by_node or {}
    claims = [one | {"gpu_milli": gpus.get(one.get("resource"), 0)} for one in grant["claims"]]
    return {"claims": claims, "attrs": exact.attrs | grant["attrs"]}


def _in_the_log(runs: list[JobRun], context: ImportContext) -> defaultdict[str, list[KnownRun]]:
    """The earlier attempts of those jobs of which a run, or its start, is new."""
    facts = [
        f"{natural_key(NAME, run.job, run.cluster, run.began)}/"
        + ("requested" if run.start is None else "granted")
        for run in runs
    ]
    held = context.history.holders(facts)
    jobs = {
        run.job
        for run, fact in zip(runs, facts, strict=True)
        if fact not in held or run.start not in (None, held[fact].time)
    }
    found: dict[tuple[str, str, str], KnownRun] = {}
    for step, fields in _FIELDS.items():
        for event in context.history.events_about(f"allocation.{step}", NAME, jobs, fields):
            parts = event["fact"].split("/")
            if len(parts) == 5 and parts[3].isdigit():
                _, job, cluster, began, _ = parts
                new = KnownRun(job, unquote(cluster), int(began))
                known = found.setdefault((job, cluster, began), new)
                known.times[step], known.state = event["time"], event.get("reason")
                known.name = known.name or event.get("job")
                known.learn(event.get("tenant"), dict(event.get("attrs") or ()))
    attempts: defaultdict[str, list[KnownRun]] = defaultdict(list)
    for attempt in found.values():
        attempts[attempt.job].append(attempt)
    return attempts


def _end_alone(run: JobRun, attempts: list[KnownRun], context: ImportContext) -> Iterator[Draft]:
    """The event for a row that has only an end.

    A row with neither Submit nor Start can only end a run that another dump began.
    """
    if run.end is None:
        return
    earlier = [
        one
        for one in attempts
        if max(time for step, time in one.times.items() if step != "released") <= run.end
        and (one.cluster == run.cluster or not one.cluster or not run.cluster)
    ]
    if earlier:
        yield _release(max(earlier, key=lambda one: one.began), run.end, run.state, run.ending)
        return
    context.warn("some jobs have no Submit or Start in any dump, so only a note records their end")
    fact = natural_key("sacct-note", run.job, run.cluster, run.end)
    message = f"job {run.job} ended" + (f" {run.state}" if run.state else "")
    yield draft(run.where, "note", run.end, fact, message=message, attrs={"job": run.job})


def _superseded(attempts: list[KnownRun]) -> Iterator[Draft]:
    """Releases the open runs of a job that a later run has followed.

    Without --duplicates a dump hides the end of a requeued run. The next run shows it.
    """
    following: dict[str, KnownRun] = {}
    for attempt in sorted(attempts, key=lambda one: one.began, reverse=True):
        later = following.get(attempt.cluster)
        if later and "released" not in attempt.times:
            time = max(later.began, *attempt.times.values())
            yield _release(attempt, time, "REQUEUED", {"estimated": "time"})
        following[attempt.cluster] = attempt


def _release(attempt: KnownRun, time: int, reason: str | None, attrs: dict[str, str]) -> Draft:
    last = "granted" if "granted" in attempt.times else "requested"
    attempt.times["released"] = time
    return draft(
        attempt.allocation,
        "allocation.released",
        time,
        f"{attempt.key}/released",
        [f"{attempt.key}/{last}"],
        allocation=attempt.allocation,
        reason=reason,
        attrs=attrs,
    )
