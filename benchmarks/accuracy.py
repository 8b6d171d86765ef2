"""Scores the post-mortems on simulated nights. docs/simulator.md explains the scoring."""

import argparse
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import fabriclog
from fabriclog.operations.simulate import write_night
from fabriclog.producers.simulator.night.truth import Ending, PlantedTrouble, Truth
from fabriclog.schemas.times import in_zone

TARGET_SHARE = 0.95

RIGHT, WRONG, UNANSWERED = "right", "wrong", "unanswered"
HARDWARE, SOFTWARE, NO_TRACE = "hardware on record", "software on record", "nothing on record"
VERDICTS, INCIDENTS, SURVIVORS = "verdicts", "one incident a trouble", "survivors left alone"
CAUSES = (HARDWARE, SOFTWARE, NO_TRACE)

# How a cause may speak of each trouble, so that another fault of the right host does not pass.
_SIGNS = {
    "xid_48": r"\bxid\W*48\b|double.bit",
    "xid_74": r"\bxid\W*74\b",
    "xid_79": r"\bxid\W*79\b|off the bus",
    "xid_95": r"\bxid\W*95\b|uncontained",
    "xid_119": r"\bxid\W*119\b|\bgsp\b",
    "app_xid": r"\bxid\W*(13|31|43)\b",
    "oom_kill": r"\boom|out.of.memory",
    "panic": r"panic|machine.check|\bmce\b|oops|null pointer",
    "lock_up": r"lock.?up",
    "ib_link": r"link",
}
_FILE_SYSTEMS = ("lustre", "nfs")
_CLOCK_ERROR_MAX = timedelta(minutes=4)
_AFTERMATH = timedelta(minutes=35)


class Mark(NamedTuple):
    """The outcome of one question."""

    group: str
    kind: str
    outcome: str
    subject: str
    truth: str
    answer: str


class Blame(NamedTuple):
    """A healthy part that a command blamed."""

    command: str
    subject: str
    answer: str


@dataclass
class Score:
    """How the answers on one or more nights compare with the truth."""

    marks: list[Mark] = field(default_factory=list)
    blames: list[Blame] = field(default_factory=list)

    def outcomes(self, *groups: str) -> Counter[str]:
        return Counter(mark.outcome for mark in self.marks if mark.group in groups)

    def share_right(self, *groups: str) -> float:
        """The share of right answers. It is 0 if nothing was asked, which proves nothing."""
        outcomes = self.outcomes(*groups)
        return outcomes[RIGHT] / outcomes.total() if outcomes else 0

    @property
    def is_met(self) -> bool:
        # A small night may have no survivors.
        asked = [groups for groups in _TARGETS.values() if self.outcomes(*groups)]
        worst = min((self.share_right(*groups) for groups in asked), default=0)
        return worst >= TARGET_SHARE and not self.blames


_TARGETS = {
    "Causes, of all jobs": CAUSES,
    "Causes that are on record": (HARDWARE, SOFTWARE),
    "Verdicts": (VERDICTS,),
    "Troubles that are exactly one incident": (INCIDENTS,),
    "Survivors with no verdict": (SURVIVORS,),
}


def score_nights(seeds: Iterable[int], nodes: int | None = None) -> Score:
    """Simulates, imports and scores the night of each seed."""
    total = Score()
    for seed in seeds:
        with (
            tempfile.TemporaryDirectory(prefix="fabriclog-accuracy-") as scratch,
            fabriclog.open(Path(scratch, "home"), create=True) as recorder,
        ):
            night = write_night(Path(scratch, "files"), seed=seed, nodes=nodes)
            fabriclog.import_files(recorder, night.logs, tz="UTC")
            with recorder.at() as state:
                one = score(state, night.truth)
        total.marks += one.marks
        total.blames += one.blames
    return total


def score(state: Any, truth: Truth) -> Score:
    """Holds what a state answers against the truth of its night."""
    result = Score()
    for ending in truth.endings:
        why = state.why(ending.asked_as)
        result.marks += _mark_ending(why, ending, truth)
        result.blames += _blames_of_why(why, ending, truth)
    for job in truth.survivors:
        why = state.why(job)
        outcome = RIGHT if why.verdict is None and not why.causes else WRONG
        subject = f"seed {truth.seed}, job {job}"
        result.marks.append(Mark(SURVIVORS, "", outcome, subject, "it completed", _answer(why)))
    incidents = [each for each in state.incidents().incidents if each.first_cause]
    result.marks += _mark_incidents(incidents, truth)
    result.blames += _blames_of_incidents(incidents, truth)
    result.blames += [
        Blame("hosts", f"seed {truth.seed}, {each.host}", f"drain: {each.reason}")
        for each in state.hosts().hosts
        if each.action == "drain" and each.host not in truth.broken_hosts
    ]
    return result


def _mark_ending(why: Any, ending: Ending, truth: Truth) -> list[Mark]:
    """Marks the cause and the verdict. A true cause is right even where the files hardly show it."""
    troubles = [trouble for trouble in truth.troubles if trouble.name in ending.troubles]
    named = [trouble for trouble in troubles if why.causes and _names(why.causes[0], trouble)]
    if named:
        outcome = RIGHT
    elif why.causes:
        outcome = WRONG
    else:
        outcome = UNANSWERED if ending.is_on_record else RIGHT
    if why.verdict in (ending.verdict, *(trouble.verdict for trouble in named)):
        verdict_outcome = RIGHT
    else:
        verdict_outcome = UNANSWERED if why.verdict in (None, "unknown") else WRONG

    group = f"{ending.verdict} on record" if ending.is_on_record else NO_TRACE
    subject = f"seed {truth.seed}, job {ending.asked_as}, {ending.state} at {ending.end[11:19]}"
    fact = f"{ending.verdict}: {'; '.join(map(_told, troubles)) or ending.kind}"
    return [
        Mark(group, ending.kind, outcome, subject, fact, _answer(why)),
        Mark(VERDICTS, "", verdict_outcome, subject, fact, _answer(why)),
    ]


def _mark_incidents(incidents: Sequence[Any], truth: Truth) -> Iterator[Mark]:
    """Marks each trouble that the files tie to a job: it must be one incident, and its own."""
    found: dict[str, list[int]] = {}
    for trouble in truth.troubles:
        alone = [trouble.name]
        if victims := {e.job for e in truth.endings if e.is_on_record and e.troubles == alone}:
            found[trouble.name] = [
                number for number, each in enumerate(incidents) if _is_of(each, trouble, victims)
            ]
    # The tasks of an array share one bug, so software troubles may share an incident.
    hardware = [each.name for each in truth.troubles if each.verdict == "hardware"]
    claims = Counter(number for name in hardware for number in found.get(name, ()))
    for trouble in (each for each in truth.troubles if each.name in found):
        numbers = found[trouble.name]
        is_merged = trouble.name in hardware and any(claims[number] > 1 for number in numbers)
        outcome = UNANSWERED if not numbers else WRONG if is_merged or numbers[1:] else RIGHT
        answer = "; ".join(_said(incidents[number].first_cause) for number in numbers)
        answer = (answer or "no incident") + ", shared with another trouble" * is_merged
        yield Mark(INCIDENTS, "", outcome, f"seed {truth.seed}", _told(trouble), answer)


def _is_of(incident: Any, trouble: PlantedTrouble, victims: set[str]) -> bool:
    """Says whether an incident is a trouble's, or a piece of it such as its drain."""
    cause = incident.first_cause
    if not _is_at(cause, trouble):
        return False
    if trouble.verdict == "software":
        return any(loss.job in victims for loss in incident.losses)
    # One job can meet the same part's trouble twice, so the time must fit as well.
    began, seen = datetime.fromisoformat(trouble.time), in_zone(cause.time, UTC)
    is_near = began - _CLOCK_ERROR_MAX <= seen <= began + _AFTERMATH
    jobs = {loss.job for loss in incident.losses}
    if jobs & victims:
        return is_near or (seen > began and not _names(cause, trouble))
    return is_near and not jobs and incident.verdict != "software"


def _blames_of_why(why: Any, ending: Ending, truth: Truth) -> list[Blame]:
    by_then = [trouble for trouble in truth.troubles if trouble.time <= ending.end]
    return [
        Blame("why", f"seed {truth.seed}, job {ending.asked_as}", _said(cause))
        for cause in why.causes
        if not cause.symptom_of and _blames_healthy(cause, why.verdict, by_then)
    ]


def _blames_of_incidents(incidents: Sequence[Any], truth: Truth) -> list[Blame]:
    """An incident that cost nothing only repeats what a host said, unless it names a switch."""
    return [
        Blame("incidents", f"seed {truth.seed}", _said(each.first_cause))
        for each in incidents
        if each.losses or _is_switch(each.first_cause)
        if _blames_healthy(each.first_cause, each.verdict, truth.troubles)
    ]


def _blames_healthy(cause: Any, verdict: str | None, troubles: list[PlantedTrouble]) -> bool:
    if verdict == "software" and not _is_switch(cause):
        return False
    return not any(_is_at(cause, each) for each in troubles if each.verdict == "hardware")


def _is_switch(cause: Any) -> bool:
    return re.fullmatch(r"leaf\d+|spine", cause.resource or "") is not None


def _is_at(cause: Any, trouble: PlantedTrouble) -> bool:
    """Says whether a cause points at a trouble's part. A file system's clients speak for it."""
    if trouble.kind in _FILE_SYSTEMS:
        text = _text(cause)
        is_client = cause.host in trouble.hosts and trouble.kind in text
        return is_client or trouble.culprit.lower() in text
    return trouble.culprit in (cause.host, cause.resource)


def _names(cause: Any, trouble: PlantedTrouble) -> bool:
    sign = _SIGNS.get(trouble.kind, "") if trouble.is_in_kernel_log else ""
    return _is_at(cause, trouble) and re.search(sign, _text(cause)) is not None


def _text(cause: Any) -> str:
    return f"{cause.resource} {cause.kind} {cause.summary}".lower()


def _told(trouble: PlantedTrouble) -> str:
    unlogged = "" if trouble.is_in_kernel_log else ", with no kernel line"
    return f"{trouble.kind} of {trouble.culprit} at {trouble.time[11:19]}{unlogged}"


def _said(cause: Any) -> str:
    return f"{cause.host or cause.resource} ({cause.kind}: {cause.summary})"


def _answer(why: Any) -> str:
    return f"{why.verdict}: {_said(why.causes[0]) if why.causes else 'no cause'}"


def report(result: Score) -> Iterator[str]:
    """Gives the lines of the tables that `make accuracy` prints."""
    yield "| Cause | Right | Wrong | Unanswered | Share right |\n|---|---|---|---|---|"
    for group in CAUSES:
        yield _row(f"**{group.capitalize()}**", result.outcomes(group))
        marks = [mark for mark in result.marks if mark.group == group]
        for kind in sorted({mark.kind for mark in marks}):
            yield _row(kind, Counter(mark.outcome for mark in marks if mark.kind == kind))

    yield f"\n| Target: {TARGET_SHARE:.0%} | Right | Wrong | Unanswered | Share right |"
    yield "|---|---|---|---|---|"
    for label, groups in _TARGETS.items():
        yield _row(label, result.outcomes(*groups))

    blames = Counter(blame.command for blame in result.blames)
    counts = ", ".join(f"{blames[each]} by `{each}`" for each in ("why", "incidents", "hosts"))
    yield f"\nHealthy parts blamed: {counts}."
    yield "The targets are met." if result.is_met else "The targets are **missed**."


def misses(result: Score) -> Iterator[str]:
    """Tells each answer that was not right, beside its truth."""
    for mark in result.marks:
        if mark.outcome != RIGHT:
            yield f"{mark.outcome} ({mark.group}): {mark.subject}"
            yield f"  truth:  {mark.truth}\n  answer: {mark.answer}"
    for blame in result.blames:
        yield f"healthy part blamed by {blame.command}: {blame.subject}\n  answer: {blame.answer}"


def _row(label: str, outcomes: Counter[str]) -> str:
    counts = " | ".join(f"{outcomes[outcome]:,}" for outcome in (RIGHT, WRONG, UNANSWERED))
    share = f"{outcomes[RIGHT] / outcomes.total():.1%}" if outcomes else "-"
    return f"| {label} | {counts} | {share} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seeds", type=_seeds, default="1-10", help="such as 3, or 1-10,25 (%(default)s)")
    add("--nodes", type=int, default=256, help="of 8 GPUs each (%(default)s)")
    add("-v", "--verbose", action="store_true", help="list each miss, with its truth and answer")
    options = parser.parse_args()
    try:
        result = score_nights(options.seeds, options.nodes)
    except fabriclog.InvalidInput as error:
        parser.error(str(error))
    if options.verbose:
        print(*misses(result), "", sep="\n")
    print(f"Model-written nights: {len(options.seeds)}, of {options.nodes:,} hosts each.\n")
    print(*report(result), sep="\n")
    sys.exit(0 if result.is_met else 1)


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for piece in text.split(","):
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", piece)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise argparse.ArgumentTypeError(f"{piece!r} is no seed or rising range such as 1-10")
        seeds += range(int(span[1]), int(span[2] or span[1]) + 1)
    return seeds


if __name__ == "__main__":
    main()
