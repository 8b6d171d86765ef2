"""`why`: the ranked causes of a job's, an allocation's or an event's problem."""

from collections.abc import Iterator

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.jobs import FAILURES, scheduler_id
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.blind_spots import blind_spot_notes
from fabriclog.replay.cuts.pruned import window_notes
from fabriclog.replay.detectors.samples import HEALTH_GAUGES
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.phrases import some
from fabriclog.replay.postmortem.advice import advice, missing_inputs
from fabriclog.replay.postmortem.answers import Cause, Why
from fabriclog.replay.postmortem.cache_drops import with_cache_drop
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis
from fabriclog.replay.postmortem.causes.lines import also_seen_lines, cause_lines
from fabriclog.replay.postmortem.causes.problem import Problem, find_problem, of_ending
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex, index_suspects
from fabriclog.replay.postmortem.causes.suspects import area_of
from fabriclog.replay.subjects import Subject, identify
from fabriclog.schemas.times import to_naive_utc

_AREAS = ("gpu", "fabric", "pool")
_SAMPLED = "SELECT DISTINCT resource FROM metric_events WHERE effective AND list_contains(?, name)"


def why(context: Context, name: str, config: Config = None, *, deep: bool = False) -> Why:
    """Explain a job, an allocation, a fault, an event or a resource. A job may go by its name."""
    subject = identify(
        context, name, ("job", "allocation", "fault", "event", "resource", "job name")
    )
    index = index_suspects(context, config, deep=deep)
    diagnosis = Diagnosis(index, problem := find_problem(index, subject))
    remarks = list(_namesakes(context, subject))
    is_well = problem.outcome == "succeeded" and diagnosis.first is None
    if is_well and subject.kind.startswith("job") and (earlier := _last_failure(index, problem)):
        # Nobody asks why a job succeeded.
        diagnosis, problem = earlier, earlier.problem
        remarks.append("this is its last failure: it was started again, and succeeded")
    causes = cause_lines(diagnosis)
    record = context.cluster.records.get(diagnosis.event) if diagnosis.event else None
    job = context.cluster.jobs.get(problem.job) if problem.job else None
    is_settled = diagnosis.first is not None and diagnosis.first.harm in (
        Harm.FATAL,
        Harm.HOST_DOWN,
    )
    answer = Why(
        subject=subject.name,
        kind="job" if subject.kind == "job name" else subject.kind,
        event=diagnosis.event,
        outcome=_outcome(context, diagnosis),
        time=to_naive_utc(record.time) if record and record.time is not None else None,
        causes=causes,
        areas={} if is_settled or not job else _areas(context, diagnosis, causes),
        complete=context.is_complete("topology", "allocations", "faults")
        and not diagnosis.chain.missing,
        notes=(*remarks, *_notes(index, diagnosis, causes)),
        verdict=diagnosis.verdict,
        advice=advice(index, diagnosis) if job else None,
        also_seen=also_seen_lines(diagnosis),
        job=problem.job,
        name=job.name if job else None,
        user=job.user if job else None,
        tenant=job.tenant if job else None,
        hosts=tuple(sorted(diagnosis.dependencies.hosts)),
    )
    return with_cache_drop(index, answer) if subject.kind == "resource" else answer


def _last_failure(index: SuspectIndex, problem: Problem) -> Diagnosis | None:
    """The latest failure of the job before this problem."""
    endings = reversed(index.cluster.jobs.endings(problem.job) if problem.job else [])
    before = (of_ending(index.cluster, each) for each in endings if each.to_clock < problem.high)
    diagnoses = (Diagnosis(index, each) for each in before)
    return next((each for each in diagnoses if each.is_failure), None)


def _namesakes(context: Context, subject: Subject) -> Iterator[str]:
    """A note on the other jobs that a scheduler gave this id or name."""
    if subject.kind == "job" and (others := context.cluster.jobs.namesakes(subject.name)):
        yield f"other jobs had this id too: ask `why` about {some(others)}"


def _outcome(context: Context, diagnosis: Diagnosis) -> str:
    problem = diagnosis.problem
    record = context.cluster.records.get(diagnosis.event) if diagnosis.event else None
    if record is None:
        if problem.job is None:
            is_well = diagnosis.first is None
            return f"{'no fault is' if is_well else 'these faults are'} open on it, or on what it needs"
        return "still running" if problem.claims else "never granted"
    if record.type == "allocation.released":
        # An allocation that Slurm's importer names after its job and a time is that job.
        is_the_job = problem.job and f"/{scheduler_id(problem.job)}@" in f"/{record.name}"
        what = f"{problem.job} ended" if is_the_job else f"{record.name} was released"
        return what + (f" ({record.text})" if record.text else "")
    place = f"on {record.resource}" if record.resource else None
    words = record.type, record.name, place, record.text and f"({record.text})"
    return " ".join(filter(None, words))


def _areas(context: Context, diagnosis: Diagnosis, causes: tuple[Cause, ...]) -> dict[str, str]:
    """Call each of gpu, fabric and pool suspect, normal or unknown.

    An area with no samples is unknown, never normal.
    """
    cluster, clock = context.cluster, diagnosis.problem.high
    gauges = [*HEALTH_GAUGES, "pause_frames", "used_bytes", "step_ms"]
    resolve = cluster.topology(clock).resolve
    sampled = (resolve(name) for (name,) in context.snapshot.rows(_SAMPLED, [gauges]))
    watched = {area_of(cluster, n, clock) for n in sampled if diagnosis.dependencies.on(n)}
    suspected = {
        "fabric" if cause.kind == "unreachable_peers" else cause.area
        for cause in causes
        if cause.symptom_of is None and cause.severity not in ("app", "info")
    }
    return {
        area: "suspect" if area in suspected else "normal" if area in watched else "unknown"
        for area in _AREAS
    }


def _notes(index: SuspectIndex, diagnosis: Diagnosis, causes: tuple[Cause, ...]) -> Iterator[str]:
    problem, chain = diagnosis.problem, diagnosis.chain
    is_unexplained = diagnosis.verdict == "unknown" or (
        problem.outcome == "node_failed" and not causes
    )
    if problem.job is None and diagnosis.event is None:
        yield "`fabriclog history` shows its earlier faults and findings"
    elif not causes and (is_unexplained or problem.job is None):
        yield "no evidence: no event names a cause, and nothing on record can explain it"
    if is_unexplained:
        yield from blind_spot_notes(index.context.head, problem.start, problem.time, ("faults",))
        yield from missing_inputs(index, diagnosis)
    if problem.outcome not in FAILURES and (earlier := _last_failure(index, problem)):
        yield f"it failed before: ask `why {earlier.event}` about the last time"
    if any(claim.resource is None for claim in problem.claims):
        yield "some of its claims name no resource, so faults there cannot be tied to it"
    if chain.missing:
        yield f"missing causes could say more: {some(sorted(chain.missing))}"
    if not index.reads_all and diagnosis.verdict in (None, "unknown"):
        yield "the log is large, so KV reads and silences were not checked: add --deep"
    if diagnosis.verdict in (None, "unknown"):
        yield from window_notes(index.context.head, problem.high)
    if chain.is_cut_short:
        yield "its chain of causes is very long, and was not followed to the end"
    timed = (problem.event, *(claim.from_event for claim in problem.claims))
    yield from index.cluster.wrong_times.notes((*timed, *(e for c in causes for e in c.events)))
    if unsure := sorted({c.resource for c in causes if not c.order_known and c.resource}):
        yield f"order unknown for {some(unsure)}: its producer could not reach the log at the time"
