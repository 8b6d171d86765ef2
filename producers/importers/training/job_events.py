"""Turns a job's output and dumps into events: its ranks, steps and saves, and its diagnosis."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fabriclog.producers.importers.allocations import utc_text
from fabriclog.producers.importers.declarations import declare_host
from fabriclog.producers.importers.format import (
    Draft,
    ImportContext,
    ImportOption,
    ParsedFile,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.training.attempts import Attempt, find_attempts
from fabriclog.producers.importers.training.blame import Blame
from fabriclog.producers.importers.training.collectives import CollectiveCall, RankDump
from fabriclog.producers.importers.training.culprits import Culprits
from fabriclog.producers.importers.training.meanings import Role
from fabriclog.producers.importers.training.output_reader import (
    Line,
    Output,
)
from fabriclog.schemas.job_accounts import FAULT_KINDS, HARDWARE_KINDS, OUTPUT_FORMAT
from fabriclog.schemas.validation import check_field

DUMP_FORMAT = "flight-recorder"
JOB = ImportOption(
    "job",
    "The job that output and flight-recorder dumps are of. Default: the Slurm job that they name.",
    read=lambda job: check_field("job", job),
)

_CALLS_KEPT, _CALLS_KEPT_IN_ALL = 100, 100_000
_CAUSES_MAX = 4096


def relate(files: list[ParsedFile[Any]], context: ImportContext) -> Iterator[Draft]:
    """The events of output and dumps together, as each completes what the other says."""
    records = [record for file in files for record in file.records]
    outputs = [one for one in records if isinstance(one, Output)]
    attempts = find_attempts(
        outputs, [one for one in records if isinstance(one, RankDump)], context
    )
    given, slurm_jobs = (
        context.options.job,
        sorted({one.slurm_job or "" for one in attempts} - {""}),
    )
    default = next(iter(slurm_jobs), OUTPUT_FORMAT if outputs else DUMP_FORMAT)
    if len(slurm_jobs) > 1:
        context.warnings.append(
            f"the files are of {len(slurm_jobs):,} Slurm jobs, so each goes by its own id"
            + (f", and {given!r} is their name" if given and given not in slurm_jobs else "")
        )
    elif given is None and not slurm_jobs:
        what = "the files" if outputs else "dumps"
        context.warnings.append(
            f"{what} do not name their job, so it is {default!r}; --job names it"
        )
    for attempt in attempts:
        job = attempt.slurm_job if len(slurm_jobs) > 1 else None
        name = given if job and given not in slurm_jobs else None
        yield from _AttemptEvents(
            attempt, job or given or default, name, files[0].name, context
        ).all()


class _AttemptEvents:
    """An attempt is one allocation of its ranks. It holds no GPUs, as the scheduler's row does that."""

    def __init__(
        self, attempt: Attempt, job: str, name: str | None, where: str, context: ImportContext
    ) -> None:
        self._attempt, self._job, self._name, self._where = attempt, job, name, where
        self._ranks, self._culprits = attempt.ranks, Culprits(attempt)
        times = [call.time for _, calls in self._kept_calls() for call in _first_and_last(calls)]
        times += attempt.times
        self._is_dated = bool(times) or context.options.observed_at is not None
        if not self._is_dated:
            context.warnings.append(
                "no line has a time, so the job is at time 0; see --observed-at"
            )
        times = times or [context.options.observed_at or 0]
        self._start, self._end = min(times), max(times)
        blamed = {blame.rank for blame in self._culprits.blames if blame.rank is not None}
        self._known = sorted(self._ranks.seen | blamed)
        self._resource = natural_key(f"job-{job}")
        identity = [self._known, self._start, self._end]
        if attempt.outputs:
            mark = fingerprint(*identity, len(attempt.lines), sorted(attempt.dumps))
            self._key = natural_key(OUTPUT_FORMAT, job, mark)
            self._allocation = (
                f"{natural_key(OUTPUT_FORMAT, job)}@{utc_text(self._start)}~{mark[:6]}"
            )
        else:
            self._key = self._allocation = natural_key(DUMP_FORMAT, job, fingerprint(*identity))

    def all(self) -> Iterator[Draft]:
        key, end = self._key, self._end
        yield from self._grant()
        yield from self._places()
        yield from self._calls()
        yield from self._lines()
        faults = [self._fault(place, blame) for place, blame in enumerate(self._culprits.blames)]
        yield from faults
        # Only what the program states is cited, and so reads as causal.
        stated = [one.fact for one in faults if one.event["attrs"]["basis"] == "stated"]
        release = {"allocation": self._allocation, "reason": self._culprits.reason}
        cited = [f"{key}/granted", *stated[:_CAUSES_MAX]]
        yield self._draft("allocation.released", end, f"{key}/released", cited, **release)
        # The next job has ranks of the same names.
        for one in faults:
            follows = [one.fact, f"{key}/released"]
            fact = f"{one.fact}/cleared"
            yield self._draft("fault.cleared", end, fact, follows, fault=one.event["fault"])

    def _draft(self, type: str, time: int, fact: str, follows: Any = (), /, **fields: Any) -> Draft:
        return draft(self._where, type, time, fact, follows, **fields)

    def _grant(self) -> Iterator[Draft]:
        held = {f"rank-{rank}": "rank" for rank in self._known}
        if not held or any(blame.rank is None for blame in self._culprits.blames):
            held[self._resource] = "job"
        for name, kind in held.items():
            fact = f"{DUMP_FORMAT}/{name}"
            declared = self._draft("resource.declared", self._start, fact, resource=name, kind=kind)
            yield declared._replace(may_move_earlier=True)
        yield self._draft(
            "allocation.granted",
            self._start,
            f"{self._key}/granted",
            allocation=self._allocation,
            job=self._job,
            claims=[{"resource": name} for name in held],
            attrs=_present(name=self._name),
        )

    def _places(self) -> Iterator[Draft]:
        for host in sorted(set(self._ranks.hosts.values())):
            yield declare_host(self._where, host, self._start)
        for rank in sorted(self._ranks.hosts):
            attrs = self._place_of(rank) | {"allocation": self._allocation}
            fact = f"{self._key}/place/{rank}"
            yield self._draft(
                "job.progressed", self._start, fact, job=self._job, rank=rank, attrs=attrs
            )

    def _place_of(self, rank: int) -> dict[str, str]:
        ranks = self._ranks
        return _present(
            host=ranks.hosts.get(rank), gpu=ranks.gpus.get(rank), local_rank=ranks.local.get(rank)
        )

    def _lines(self) -> Iterator[Draft]:
        """Steps, saves, and a note for each line that tells of the end."""
        evidence = self._culprits.evidence
        last_step = max((int(x.facts["step"]) for x in self._attempt.having(Role.STEP)), default=0)
        told: set[tuple[object, ...]] = set()
        for line, time in self._dated_lines():
            if line.role == Role.STEP:
                one = "step", line.facts["step"]
            elif line.role == Role.SAVE:
                # A save whose end is not printed is over once the training goes on.
                if line.code == "begun" and last_step <= int(line.facts["step"]):
                    continue
                one = "save", line.facts["step"]
            elif line in evidence:
                one = "line", fingerprint(line.rank, line.text)
            else:
                continue
            if one not in told:
                told.add(one)
                yield self._event_of(
                    line, time, natural_key(OUTPUT_FORMAT, self._job, self._start, *one)
                )

    def _dated_lines(self) -> Iterator[tuple[Line, int]]:
        """An undated step or save takes the time before it in its file, and an error the time after."""
        by_file: dict[str, list[Line]] = defaultdict(list)
        for line in self._attempt.lines:
            by_file[line.file].append(line)
        for lines in by_file.values():
            before, waiting = self._start, list[Line]()
            for line in lines:
                if line.time is not None:
                    yield from ((error, max(line.time, before)) for error in waiting)
                    before, waiting = line.time, []
                if line.time is None and line.role not in (Role.STEP, Role.SAVE):
                    waiting.append(line)
                else:
                    yield line, before
            yield from ((error, self._end) for error in waiting)

    def _event_of(self, line: Line, time: int, fact: str) -> Draft:
        where = _present(file=line.file, line=line.number)
        job = self._job
        if line.role == Role.STEP:
            step = int(line.facts["step"])
            return self._draft("job.progressed", time, fact, job=job, step=step, attrs=where)
        if line.role == Role.SAVE:
            step, attrs = int(line.facts["step"]), where | _present(path=line.facts.get("path"))
            save = {"save": f"step-{step}", "rank": 0, "ranks": 1, "step": step}
            return self._draft("job.saved", time, fact, job=job, attrs=attrs, **save)
        attrs = where | _present(job=job, allocation=self._allocation, rank=line.rank)
        attrs |= _present(host=self._ranks.host_of(line), role=line.role.name.lower())
        return self._draft("note", time, fact, message=line.text, attrs=attrs)

    def _kept_calls(self) -> Iterator[tuple[RankDump, list[CollectiveCall]]]:
        dumps = self._attempt.dumps
        most = min(max(_CALLS_KEPT_IN_ALL // max(len(dumps), 1), 1), _CALLS_KEPT)
        for _, dump in sorted(dumps.items()):
            finished = [call for call in dump.calls() if call.is_finished][-most:]
            yield dump, sorted([*finished, *dump.unfinished])

    def _calls(self) -> Iterator[Draft]:
        """A rank's calls follow each other, and a barrier's end follows every member's call."""
        job = self._job
        issued: dict[tuple[str, int], list[tuple[str, CollectiveCall]]] = defaultdict(list)
        for dump, calls in self._kept_calls():
            follows: list[str] = []
            for call in calls:
                fact = natural_key(DUMP_FORMAT, job, dump.rank, call.record, call.time)
                attrs = _present(group=call.group, collective=call.number, issued=call.operation)
                fields = {"job": job, "rank": dump.rank, "attrs": attrs}
                yield draft(dump.where, "job.progressed", call.time, fact, follows, **fields)
                follows = [fact]
                if call.is_barrier:
                    issued[call.group, call.number].append((fact, call))
        for (group, number), its in issued.items():
            if any(call.is_finished for _, call in its):
                time, facts = max(call.time for _, call in its), [f for f, _ in its[:_CAUSES_MAX]]
                attrs = _present(group=group, collective=number, completed=its[0][1].operation)
                fact = natural_key(DUMP_FORMAT, job, group, number, fingerprint(facts))
                yield self._draft("job.progressed", time, fact, facts, job=job, attrs=attrs)

    def _fault(self, place: int, blame: Blame) -> Draft:
        rank, line, kind = blame.rank, blame.line, FAULT_KINDS[blame.code]
        resource = self._resource if rank is None else f"rank-{rank}"
        if blame.code == "node_failure" and blame.host:
            resource = blame.host
        attrs = _present(job=self._job, allocation=self._allocation, basis=blame.basis, place=place)
        attrs |= _present(host=blame.host, file=line and line.file, line=line and line.number)
        attrs |= ({} if rank is None else self._place_of(rank)) | (
            {} if self._is_dated else {"undated": "true"}
        )
        is_harmless = blame.basis == "possible" or kind == "scheduler"
        # A rank that holds up a collective has stopped its whole job, whatever stopped the rank.
        stops_all = kind == "collective" and rank is not None and not is_harmless
        is_fatal = kind in HARDWARE_KINDS or stops_all
        # Dumps and output may be imported one after the other, and each then has its say.
        is_plain = rank is not None and not self._attempt.outputs
        return self._draft(
            "fault.raised",
            min(max(blame.time or self._end, self._start), self._end),
            f"{self._key}/{rank if is_plain else f'fault/{place}'}",
            [f"{self._key}/granted"],
            fault=f"{self._job}/{resource}" + ("" if is_plain else f"/{blame.code}"),
            resource=resource,
            kind=kind,
            code=blame.code,
            severity="fatal" if is_fatal else "info" if is_harmless else "app",
            message=blame.message,
            attrs=attrs,
        )


def _first_and_last(calls: list[CollectiveCall]) -> list[CollectiveCall]:
    in_order = sorted(calls, key=lambda call: call.time)
    return [*in_order[:1], *in_order[-1:]]


def _present(**values: object) -> dict[str, str]:
    """Attrs, less those that are unknown."""
    return {key: str(value) for key, value in values.items() if value is not None}
