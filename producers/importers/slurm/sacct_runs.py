"""Turns sacct's rows into allocations, so that any dumps in any order count each run once.

A job that is requeued has several runs, and each is one allocation. Dumps differ in their columns,
so no one key names a run in all of them. A row is matched to a known run of its job by its submit
time, or by its start time where one side has no submit time. A missing cluster matches any.

1. The rows with the most columns go first. The known runs begin as those that the log has.
2. A row that matches none makes a new run. That fixes the run's name and facts for good:
   `sacct/JOB/CLUSTER/BEGAN/STEP`, where the step is requested, granted or released.
3. A row with only an end time ends the latest run that began before it, or else becomes a note.
4. A run that is still open when a later run of its job begins was requeued, and ends then.

Each step of a run has one fact whichever dump tells of it, so it is added once. A request that is
learnt after its run's grant is dropped, as it would open the allocation again.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from fabriclog.producers.importers.allocations import (
    AllocationStep,
    life_of,
    short_names,
    spread,
    utc_text,
)
from fabriclog.producers.importers.format import (
    Draft,
    ImportContext,
    ParsedFile,
    draft,
    natural_key,
)
from fabriclog.producers.importers.scratch import in_groups

_STEPS = ("requested", "granted", "released")


class JobRun(NamedTuple):
    """One attempt at a job. `held` and `asked` are totals over its nodes."""

    where: str
    cluster: str
    job: str
    tenant: str | None
    submit: int | None
    start: int | None
    end: int | None
    state: str | None
    nodes: tuple[str, ...]
    held: dict[str, int]
    asked: dict[str, int]
    attrs: dict[str, str]
    ending: dict[str, str]

    @property
    def began(self) -> int | None:
        return self.start if self.submit is None else self.submit


@dataclass
class _KnownRun:
    """What the log and this import know of a run. `times` has the steps that happened."""

    job: str
    cluster: str
    began: int
    times: dict[str, int] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return natural_key("sacct", self.job, self.cluster, self.began)

    @property
    def allocation(self) -> str:
        return f"{self.cluster}{'/' if self.cluster else ''}{self.job}@{utc_text(self.began)}"

    def is_of(self, run: JobRun) -> bool:
        """Whether a row tells of this run.

        A dump may lack the Cluster or the Submit column that another had.
        """
        if self.cluster and run.cluster and self.cluster != run.cluster:
            return False
        if run.submit is not None and "requested" in self.times:
            return self.began == run.submit
        if run.start is not None:
            return self.times.get("granted") == run.start
        return False


def relate(files: list[ParsedFile[JobRun]], context: ImportContext) -> Iterator[Draft]:
    dotted: dict[str, int] = {}
    for runs in in_groups((run for file in files for run in file.records), lambda run: run.job):
        yield from _relate_jobs(runs, dotted, context)
    yield from short_names(dotted)


def _relate_jobs(
    runs: list[JobRun], dotted: dict[str, int], context: ImportContext
) -> Iterator[Draft]:
    """The events of some jobs, from all their rows. `dotted` learns when each full name was first used."""
    # The rows that say most go first, and so name the allocation.
    runs.sort(
        key=lambda run: (run.began is None, run.submit is None, not run.cluster, run.start is None)
    )
    attempts = _in_the_log(runs, context)
    for run in runs:
        if (began := run.began) is None:
            yield from _end_alone(run, attempts[run.job], context)
            continue
        attempt = next((one for one in attempts[run.job] if one.is_of(run)), None)
        if attempt is None:
            attempts[run.job].append(attempt := _KnownRun(run.job, run.cluster, began))
        # A request that is learnt after its grant would reopen the allocation in a live log.
        is_late = bool(attempt.times) and "requested" not in attempt.times
        steps = [step for step in _steps(run) if step[0] != "requested" or not is_late]
        attempt.times |= {step: time for step, time, _ in steps}
        yield from life_of(run.where, attempt.key, attempt.allocation, steps)
        for node in run.nodes:
            if "." in node:
                dotted[node] = min(began, dotted.get(node, began))
    for same_job in attempts.values():
        if len(same_job) > 1:
            yield from _superseded(same_job)


def _steps(run: JobRun) -> Iterator[AllocationStep]:
    owner = {"job": run.job, "tenant": run.tenant, "attrs": run.attrs}
    if run.submit is not None:
        first = min(time for time in (run.submit, run.start, run.end) if time is not None)
        yield "requested", first, owner | {"claims": [run.asked] if run.asked else None}
    if run.start is not None:
        yield "granted", run.start, owner | {"claims": spread(run.held, run.nodes)}
    if run.end is not None:
        yield "released", run.end, {"reason": run.state, "attrs": run.ending}


def _in_the_log(runs: list[JobRun], context: ImportContext) -> defaultdict[str, list[_KnownRun]]:
    """The earlier attempts of those jobs of which a run is new."""
    facts = [
        f"{natural_key('sacct', run.job, run.cluster, run.began)}/"
        + ("granted" if run.submit is None else "requested")
        for run in runs
    ]
    held = context.history.holders(facts)
    jobs = {run.job for run, fact in zip(runs, facts, strict=True) if fact not in held}
    found: dict[tuple[str, str, str], _KnownRun] = {}
    for step in _STEPS:
        for event in context.history.events_about(f"allocation.{step}", "sacct", jobs):
            parts = event["fact"].split("/")
            if len(parts) == 5 and parts[3].isdigit():
                _, job, cluster, began, _ = parts
                new = _KnownRun(job, unquote(cluster), int(began))
                found.setdefault((job, cluster, began), new).times[step] = event["time"]
    attempts: defaultdict[str, list[_KnownRun]] = defaultdict(list)
    for attempt in found.values():
        attempts[attempt.job].append(attempt)
    return attempts


def _end_alone(run: JobRun, attempts: list[_KnownRun], context: ImportContext) -> Iterator[Draft]:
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
    warning = "some jobs have no Submit or Start in any dump, so only a note records their end"
    if warning not in context.warnings:
        context.warnings.append(warning)
    fact = natural_key("sacct-note", run.job, run.cluster, run.end)
    message = f"job {run.job} ended" + (f" {run.state}" if run.state else "")
    yield draft(run.where, "note", run.end, fact, message=message, attrs={"job": run.job})


def _superseded(attempts: list[_KnownRun]) -> Iterator[Draft]:
    """Releases the open runs of a job that a later run has followed.

    Without --duplicates a dump hides the end of a requeued run. The next run shows it.
    """
    following: dict[str, _KnownRun] = {}
    for attempt in sorted(attempts, key=lambda one: one.began, reverse=True):
        later = following.get(attempt.cluster)
        if later and "released" not in attempt.times:
            time = max(later.began, *attempt.times.values())
            yield _release(attempt, time, "REQUEUED", {"estimated": "time"})
        following[attempt.cluster] = attempt


def _release(attempt: _KnownRun, time: int, reason: str | None, attrs: dict[str, str]) -> Draft:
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
