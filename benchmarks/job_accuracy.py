"""Scores the diagnosis of training jobs with known causes. docs/training-jobs.md explains the scoring."""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from job_recorder import KINDS, find_torchrun, record

import fabriclog

TARGET_SHARE = 0.85
RIGHT, UNKNOWN, WRONG = "right", "unknown", "wrong"
INCIDENTS = Path(__file__).resolve().parents[2] / "shared" / "incidents"

_TORCHRUNS_PICK = re.compile(r"Root Cause \(first observed.*?rank +: (\d+) \(local", re.DOTALL)


class Mark(NamedTuple):
    """How one job was answered."""

    job: str
    truth: dict[str, Any]
    outcome: str
    answer: str
    is_wrongly_causal: bool
    is_agreed: bool
    """Whether `why` and `incident` give the same first cause."""

    torchrun: str | None
    """The outcome of torchrun's first "Root Cause". None where no rank is at fault, or it did not run."""


def mark(folder: Path, truth: dict[str, Any]) -> Mark:
    """Import a job's folder, whose truth.json is in no format and so is skipped, and ask why."""
    with (
        tempfile.TemporaryDirectory(prefix="fabriclog-accuracy-") as scratch,
        fabriclog.open(Path(scratch, "home"), create=True) as recorder,
    ):
        fabriclog.import_files(recorder, folder, job="1")
        with recorder.at() as state:
            causes = [cause for cause in state.why("1").causes if not cause.symptom_of]
            first = state.incident().first_cause
    outcome = _outcome(causes, truth)
    is_agreed = (first and (first.resource, first.summary)) == next(
        ((cause.resource, cause.summary) for cause in causes), None
    )
    if "failed_before" in truth:
        # `why` explains the last attempt, which ended well, and the incident is the one before it.
        is_agreed = first is not None and first.resource == f"rank-{truth['failed_before']}"
    answer = "; ".join(
        f"{c.resource} ({c.evidence}, {c.summary.partition(':')[0]})" for c in causes
    )
    is_wrongly_causal = outcome == WRONG and any(cause.evidence == "causal" for cause in causes)
    torchrun = _torchruns_outcome(folder, truth["culprit_ranks"])
    return Mark(
        folder.name, truth, outcome, answer or "no cause", is_wrongly_causal, is_agreed, torchrun
    )


def _outcome(causes: list[Any], truth: dict[str, Any]) -> str:
    """Right takes every culprit and no other rank."""
    named = sorted(
        int(c.resource[5:]) for c in causes if re.fullmatch(r"rank-\d+", c.resource or "")
    )
    if truth["culprit_ranks"] is None:
        is_told = bool(causes) and truth["expect"] in causes[0].summary
        return WRONG if named else RIGHT if is_told else UNKNOWN
    if not truth["culprit_ranks"]:
        return WRONG if causes else RIGHT
    return RIGHT if named == truth["culprit_ranks"] else WRONG if named else UNKNOWN


def _torchruns_outcome(folder: Path, culprits: list[int] | None) -> str | None:
    """Its pick counts as right if it is any of the culprits."""
    consoles = [*sorted(folder.glob("*.out")), *folder.glob("console.log")]
    if not (culprits and consoles):
        return None
    pick = _TORCHRUNS_PICK.search("".join(path.read_text() for path in consoles))
    return UNKNOWN if pick is None else RIGHT if int(pick[1]) in culprits else WRONG


def is_met(marks: list[Mark]) -> bool:
    outcomes = Counter(each.outcome for each in marks)
    is_enough = bool(marks) and outcomes[RIGHT] >= TARGET_SHARE * len(marks)
    return is_enough and not outcomes[WRONG] and all(each.is_agreed for each in marks)


def shared_marks() -> list[Mark]:
    truths = sorted(INCIDENTS.glob("*/truth.json"))
    return [mark(path.parent, json.loads(path.read_text())) for path in truths]


def recorded_marks(torchrun: str, folder: Path, seeds: range) -> Iterator[Mark]:
    """A job that is already in the folder is not run again."""
    for seed in seeds:
        for kind in KINDS:
            job = folder / f"{kind}-{seed}"
            if not (known := job / "truth.json").exists():
                known.write_text(json.dumps(record(torchrun, job, kind, seed)))
            yield mark(job, json.loads(known.read_text()))


def report(groups: dict[str, list[Mark]]) -> Iterator[str]:
    yield (
        "| Jobs | Right | Unknown | Wrong | Wrong and `causal` | `why` and `incident` agree "
        "| Jobs with a rank at fault: ours right | torchrun's pick right |"
    )
    yield "|---|---|---|---|---|---|---|---|"
    for label, marks in groups.items():
        ours, both = Counter(m.outcome for m in marks), [m for m in marks if m.torchrun]
        cells = (
            *(ours[RIGHT], ours[UNKNOWN], ours[WRONG], sum(m.is_wrongly_causal for m in marks)),
            f"{sum(m.is_agreed for m in marks)} of {len(marks)}",
            f"{sum(m.outcome == RIGHT for m in both)} of {len(both)}",
            f"{sum(m.torchrun == RIGHT for m in both)} of {len(both)}",
        )
        yield f"| {label} | {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="of the first round of recordings (%(default)s)")
    add("--rounds", type=int, default=1, help=f"of {len(KINDS)} jobs each (%(default)s)")
    add("--keep", type=Path, metavar="FOLDER", help="record there, and reuse what it has")
    add("-v", "--verbose", action="store_true", help="list every job, and not only the misses")
    options = parser.parse_args()
    groups = {}
    if INCIDENTS.is_dir():
        groups["With known causes, from `../shared/incidents`"] = shared_marks()
    if torchrun := find_torchrun():
        with tempfile.TemporaryDirectory(prefix="fabriclog-jobs-") as scratch:
            seeds = range(options.seed, options.seed + options.rounds)
            marks = recorded_marks(torchrun, (options.keep or Path(scratch)).resolve(), seeds)
            groups["Recorded now, on gloo"] = list(marks)
    else:
        print(
            "No jobs are recorded: that needs torchrun on the PATH or in TORCHRUN, unshare and ip.\n"
        )
    for each in (each for marks in groups.values() for each in marks):
        if options.verbose or each.outcome != RIGHT or not each.is_agreed:
            truth = f"{each.truth['culprit_ranks']}, {each.truth.get('layout', each.truth['kind'])}"
            print(f"{each.outcome}: {each.job} ({truth}): {each.answer}")
    if groups:
        print("", *report(groups), sep="\n")
    sys.exit(0 if all(map(is_met, groups.values())) else 1)


if __name__ == "__main__":
    main()
