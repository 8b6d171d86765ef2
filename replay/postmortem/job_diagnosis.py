"""The answer of `diagnose`: `why` of a job, with the lines that show it and where to resume."""

from dataclasses import dataclass

from fabriclog.replay.context import Context
from fabriclog.replay.postmortem.answers import Cause, Names, Verdict
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis
from fabriclog.replay.postmortem.causes.problem import find_problem
from fabriclog.replay.postmortem.causes.suspect_index import index_suspects
from fabriclog.replay.postmortem.losses import Loss
from fabriclog.replay.postmortem.why import why
from fabriclog.replay.subjects import Subject

_LINES_MAX = 12
_LINES = """
SELECT DISTINCT
    attrs['file'], try_cast(attrs['line'] AS BIGINT), try_cast(attrs['rank'] AS BIGINT), message
FROM control_events
WHERE effective AND type = 'note' AND list_contains($allocations, attrs['allocation']) AND (
    list_contains($ranks, 'rank-' || attrs['rank'])
    OR list_contains($places, attrs['file'] || ':' || attrs['line'])
)
ORDER BY 3 NULLS LAST, 1, 2 LIMIT $most
"""
_SAVED_AT = "SELECT attrs['path'] FROM job_events WHERE id = ?"


@dataclass(frozen=True)
class OutputLine:
    """A line of a job's output. `rank` printed it, or is what it is about."""

    file: str
    line: int
    rank: int | None
    text: str


@dataclass(frozen=True)
class JobDiagnosis:
    """What ended a job, from its own files."""

    job: str
    outcome: str
    verdict: Verdict | None
    """None for a job that shows no sign of trouble."""

    advice: str | None
    causes: tuple[Cause, ...]
    """As those of `why`: every culprit, and then what followed."""

    culprit_ranks: tuple[int, ...]
    lines: tuple[OutputLine, ...]
    """The few that show the first causes."""

    victims: str | None
    last_step: int | None
    resume_step: int | None
    """The step of the last save that is known to be whole."""

    resume_path: str | None
    also_seen: tuple[Cause, ...]
    notes: Names


def diagnose_job(context: Context, job: str) -> JobDiagnosis:
    """Explain the last attempt of a job whose output or dumps are in the log."""
    index, answer = index_suspects(context), why(context, job)
    diagnosis = Diagnosis(index, problem := find_problem(index, Subject("job", job)))
    account = diagnosis.account
    leads = account.culprits or account.harmless or account.echoes
    ranks = [name for each in leads if (name := each.resource or "").startswith("rank-")]
    # A rank that printed nothing is shown by what the others printed.
    is_unheard = not any("file" in each.account for each in leads)
    shown = [*leads[:_LINES_MAX], *(account.echoes if is_unheard else ())]
    given = {
        "allocations": sorted({each.account["allocation"] for each in leads}),
        "ranks": ranks[:_LINES_MAX],
        "places": [f"{s.account.get('file')}:{s.account.get('line')}" for s in shown],
        "most": _LINES_MAX,
    }
    save = Loss(index, diagnosis, diagnosis.culprit).safe_save
    marks = context.cluster.jobs.progress(job)
    steps = (m.step for m in marks if m.step is not None and problem.low <= m.clock <= problem.high)
    echoes = (
        each.fault.message or "" for each in account.echoes if each.fault and each.code != "failed"
    )
    return JobDiagnosis(
        job=job,
        outcome=problem.outcome,
        verdict=answer.verdict,
        advice=answer.advice,
        causes=answer.causes,
        culprit_ranks=tuple(int(name.removeprefix("rank-")) for name in ranks),
        lines=tuple(OutputLine(*row) for row in context.snapshot.rows(_LINES, given))
        if leads
        else (),
        victims="; ".join(message.partition(": ")[0] for message in echoes) or None,
        last_step=max(steps, default=None),
        resume_step=save.step if save else None,
        resume_path=context.snapshot.value(_SAVED_AT, [save.last.event.id]) if save else None,
        also_seen=answer.also_seen,
        notes=answer.notes,
    )
