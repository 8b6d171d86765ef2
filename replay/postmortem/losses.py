"""What an incident cost a job: the work since its last safe save, and the time until it ran."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from fabriclog.replay.cluster.claims import Span, spans_of
from fabriclog.replay.detectors.case import Case
from fabriclog.replay.detectors.saves import Save, training_saves
from fabriclog.replay.postmortem.answers import Cause, JobLoss
from fabriclog.replay.postmortem.trouble import ended_badly, ended_well
from fabriclog.schemas.ids import CLOCK_LIMIT

_ASSUMED_REDO_HOURS = 0.5
_RECORDED_TIMES = "durations are between recorded times, and include the skew of their sources"
_ASSUMED = "a failed job that recorded no saves is assumed to redo up to 30 minutes"
_UNTIMED = "some events have no time, and what they would add is left out"
_NOT_BACK = "a job that has not started again is counted up to its release"

_LAST_STEP = """
SELECT max(step) FROM job_events WHERE effective AND job = ? AND clock BETWEEN ? AND ?
"""


def job_losses(
    case: Case, jobs: Iterable[str], cause: Cause, began: int
) -> tuple[list[JobLoss], list[str]]:
    """The jobs that were running at the cause, the largest first, and the basis of the figures."""
    names = list(jobs)
    spans, saves = defaultdict(list), defaultdict(list)
    for span in spans_of(case.inquiry.snapshot, "job", names):
        spans[span.job].append(span)
    for span in spans_of(case.inquiry.snapshot, "allocation", set(names) - spans.keys()):
        spans[span.allocation].append(span)
    for save in training_saves(case, names):
        saves[save.job].append(save)
    basis = {_RECORDED_TIMES: None}
    losses = [_loss(case, job, spans[job], saves[job], cause, began, basis) for job in names]
    found = sorted(filter(None, losses), key=lambda loss: (-loss.gpu_milli, loss.job))
    return found, list(basis) if found else []


def _loss(
    case: Case,
    job: str,
    spans: list[Span],
    saves: list[Save],
    cause: Cause,
    began: int,
    basis: dict[str, None],
) -> JobLoss | None:
    reach = max(began, cause.clock)
    running = [span for span in spans if span.from_clock <= reach and span.to_clock >= began]
    ends = [s for s in spans if s.is_released and s.to_clock >= began]
    if not running and not saves:
        return None
    is_grave = cause.kind not in ("degraded", "straggler") and cause.severity in (None, "fatal")
    if not is_grave and not any(ended_badly(span.reason) for span in ends):
        return None
    end = min(ends, key=lambda span: span.to_clock, default=None)
    until = end.to_clock if end else CLOCK_LIMIT
    gpu_milli = sum({span.allocation: span.gpu_milli for span in running}.values())
    # What was saved after silent corruption began may hold it.
    trusted_until = began if began < cause.clock else until
    written = [save for save in saves if save.first.event.clock < until]
    sound = [save for save in written if save.is_whole and save.last.event.clock <= trusted_until]
    safe = sound[-1] if sound else None
    unsafe = written[written.index(safe) + 1 :] if safe else written
    since = safe.first.event.clock if safe else 0
    step = case.inquiry.snapshot.value(_LAST_STEP, [job, since, until]) if saves else None

    def gpu_hours(start: datetime | None, stop: datetime | None) -> float | None:
        if start is None or stop is None:
            basis[_UNTIMED] = None
            return None
        return gpu_milli / 1000 * max((stop - start).total_seconds(), 0) / 3600

    redone = undetected = restart = None
    if end and (ended_badly(end.reason) or (is_grave and not ended_well(end.reason))):
        started = next((s.from_time for s in spans if s.allocation == end.allocation), None)
        stopped = min(filter(None, (cause.time, end.to_time)), default=None)
        redone = gpu_hours(
            max(filter(None, (started, safe.last.time if safe else None)), default=None), stopped
        )
        if redone is not None and not saves:
            redone = min(redone, gpu_milli / 1000 * _ASSUMED_REDO_HOURS)
            basis[_ASSUMED] = None
        undetected = gpu_hours(cause.time, end.to_time)
        if again := next((span for span in spans if span.from_clock > until), None):
            restart = gpu_hours(end.to_time, again.from_time)
        else:
            basis[_NOT_BACK] = None
    return JobLoss(
        job=job,
        gpu_milli=gpu_milli,
        last_safe_save=safe.name if safe else None,
        last_safe_step=safe.step if safe else None,
        steps_since=step - safe.step if safe and step is not None else None,
        unsafe_saves=tuple(dict.fromkeys(save.name for save in unsafe)),
        redone_gpu_hours=redone,
        undetected_gpu_hours=undetected,
        restart_gpu_hours=restart,
    )
