"""Lays out the answer of `diagnose`."""

from typing import TYPE_CHECKING

from fabriclog.cli.screens import units
from fabriclog.cli.screens.sections import Section
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog import Cause, JobDiagnosis

_LINE_WIDTH = 200
_FATES = {
    "succeeded": "ended well",
    "out_of_memory": "ran out of memory",
    "node_failed": "lost a node",
    "time_limit": "reached its time limit",
    "ended": "does not say how it ended",
    "running": "is still running",
    **{outcome: f"was {outcome}" for outcome in ("preempted", "cancelled", "requeued")},
}


def diagnosis_sections(answer: "JobDiagnosis", shown: int | None) -> list[Section]:
    fate = _FATES.get(answer.outcome, answer.outcome)
    step = "" if answer.last_step is None else f", after step {answer.last_step:,}"
    causes = [cause for cause in answer.causes if cause.symptom_of is None]
    struck = [c for c in answer.causes if c.symptom_of and (c.resource or "").startswith("rank-")]
    more = len(causes[shown:]) if shown else 0
    verdict = f"{answer.verdict.replace('_', ' ')}. {answer.advice}" if answer.verdict else None
    lines = (
        f"{one.file}:{one.line}: {units.clipped(one.text, _LINE_WIDTH)}" for one in answer.lines
    )
    return [
        Section("Job", [f"{answer.job} {fate}{step}"]),
        *(Section(_label(cause), _cause_lines(cause)) for cause in causes[:shown]),
        Section("", [f"... and {more:,} more (--limit 0 shows all)"] if more else []),
        Section("It struck", [_cause_lines(cause)[0] for cause in struck[:shown]]),
        Section("Lines", list(lines)[:shown], is_code=True),
        Section("Victims", [answer.victims] if answer.victims else []),
        Section("Verdict", [verdict or "its files show nothing wrong"]),
        Section(
            "Resume from", [_resume_line(answer)] if answer.outcome != "succeeded" and step else []
        ),
        Section(
            "Also seen", [f"{_cause_lines(c)[0]}; {c.reason}" for c in answer.also_seen[:shown]]
        ),
        Section("Note", answer.notes),
    ]


def _label(cause: "Cause") -> str:
    return "Culprit" if (cause.resource or "").startswith("rank-") else "Cause"


def _cause_lines(cause: "Cause") -> list[str]:
    return [
        f"{cause.place or 'no resource'}: {units.clipped(cause.summary, 2 * _LINE_WIDTH)}",
        f"{cause.evidence}: {cause.reason}",
    ]


def _resume_line(answer: "JobDiagnosis") -> str:
    if answer.resume_step is None:
        return "its output tells of no save"
    path = f" ({answer.resume_path})" if answer.resume_path else ""
    redone = max((answer.last_step or 0) - answer.resume_step, 0)
    return f"step {answer.resume_step:,}{path}, which leaves {count(redone, 'step')} to redo"
