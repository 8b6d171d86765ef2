"""Turns a diagnosis into the lines of an answer: causes, their symptoms, and what else was seen."""

from collections import defaultdict

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.phrases import duration
from fabriclog.replay.postmortem.answers import Cause
from fabriclog.replay.postmortem.causes.diagnosis import REPORTS, Diagnosis
from fabriclog.replay.postmortem.causes.suspects import Suspect, fold_alike, named, to_cause
from fabriclog.schemas.times import SECOND

_ALSO_SEEN_MAX = 20


def cause_lines(diagnosis: Diagnosis) -> tuple[Cause, ...]:
    """The roots and then their symptoms, with repeats folded."""
    repeats: dict[tuple[object, ...], list[Suspect]] = defaultdict(list)
    heads = {(root.resource, root.signature) for root in diagnosis.roots}
    others: list[Suspect] = []
    for suspect in diagnosis.symptoms:
        key = suspect.resource, suspect.signature
        (repeats[key] if key in heads else others).append(suspect)
    lines = [
        _line(diagnosis, [*alike, *repeats.pop((alike[0].resource, alike[0].signature), ())], None)
        for alike in _fold(diagnosis, diagnosis.roots)
    ]
    return (
        *lines,
        *(_line(diagnosis, each, diagnosis.symptoms[each[0]]) for each in _fold(diagnosis, others)),
    )


def also_seen_lines(diagnosis: Diagnosis) -> tuple[Cause, ...]:
    """What was wrong with things that the job depended on, and is no cause. The latest first."""
    told = {*diagnosis.roots, *diagnosis.symptoms}
    seen = [each for each in diagnosis.objections if each not in told and diagnosis.is_near(each)]
    # What earlier jobs left on its hosts is of no interest.
    seen = [s for s in seen if s.harm not in REPORTS or s.clock >= diagnosis.problem.low]
    # Of an unrelated incident, its first fault is enough.
    shown = set(seen)
    seen = [each for each in seen if each.follows not in shown]
    seen.sort(key=lambda each: (each.harm == Harm.NOTICE, -each.clock))
    return tuple(
        to_cause(diagnosis.cluster, alike, diagnosis.objections[alike[0]])
        for alike in fold_alike(seen)[:_ALSO_SEEN_MAX]
    )


def _fold(diagnosis: Diagnosis, suspects: list[Suspect]) -> list[list[Suspect]]:
    """Group repeats into lines, each led by what is cited."""
    return [sorted(g, key=lambda s: s not in diagnosis.cited) for g in fold_alike(suspects)]


def _line(diagnosis: Diagnosis, alike: list[Suspect], symptom_of: Suspect | None) -> Cause:
    first = alike[0]
    # That a job's own fault followed from another is never the job's own word.
    cited = None if first.account and symptom_of else diagnosis.cited.get(first)
    if first in diagnosis.account.shown and not symptom_of:
        reason = diagnosis.reasons[first]
    elif cited:
        is_direct = any(cause == cited for _, cause in diagnosis.problem.citations)
        reason = "it is cited as a cause" if is_direct else "a chain of causes leads to it"
    elif symptom_of:
        reason = f"it followed from {named(diagnosis.cluster, symptom_of)}"
    else:
        reason = diagnosis.reasons.get(first) or _reason_of_root(diagnosis, first)
        if first.finding and first.lasted and first.harm == Harm.BREAKS:
            reason += f", and it lasted {duration(first.lasted / SECOND)}"
    is_causal = cited is not None and cited in diagnosis.causal_past
    return to_cause(
        diagnosis.cluster, alike, reason, cited=cited if is_causal else None, symptom_of=symptom_of
    )


def _reason_of_root(diagnosis: Diagnosis, root: Suspect) -> str:
    effect = next(s for s in (*diagnosis.cited, *diagnosis.reasons) if s.root is root)
    return f"it led to {named(diagnosis.cluster, effect)}"
