"""Runs the detectors, and checks what they find."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from itertools import pairwise

import pyarrow as pa

from fabriclog.projections.store.tables import TABLES
from fabriclog.replay.context import Context
from fabriclog.replay.detectors import builtin, folded
from fabriclog.replay.detectors.detector import Finding, installed_detectors
from fabriclog.replay.detectors.thresholds import Config, Thresholds, read_thresholds
from fabriclog.schemas.errors import FabriclogError, InvalidInput
from fabriclog.schemas.ids import split_id
from fabriclog.schemas.plugins import describe_bug


def find(
    context: Context,
    kinds: Iterable[str] | None = None,
    subjects: Iterable[str] | None = None,
    config: Config = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Finding]:
    """The findings, oldest first. A subject also matches its aliases and a finding's `resource`."""
    thresholds, detectors = read_thresholds(config), installed_detectors()
    chosen = tuple(detectors) if kinds is None else tuple(dict.fromkeys(_listed(kinds)))
    if unknown := [kind for kind in chosen if kind not in detectors]:
        raise InvalidInput(f"{unknown[0]!r} is not a kind of finding: {', '.join(detectors)}")
    read_ahead(context, thresholds, chosen)
    found: list[Finding] = []
    for done, kind in enumerate(chosen, 1):
        found += detect(context, thresholds, kind)
        if progress:
            progress(done, len(chosen))
    if subjects is not None:
        topology = context.cluster.topology()
        names = set(topology.spellings(map(topology.resolve, _listed(subjects))))
        found = [each for each in found if names & {each.subject, each.resource}]
    return sorted(found, key=lambda each: (each.clock, each.kind, each.subject, each.events))


def findings_table(findings: Iterable[Finding], position: str) -> pa.Table:
    """Findings as rows of the view `saved_findings`."""
    rows = [asdict(finding) | {"position": position} for finding in findings]
    return pa.Table.from_pylist(rows, TABLES["saved_findings"].schema)


def read_ahead(context: Context, thresholds: Thresholds, kinds: Iterable[str]) -> None:
    """Begin the first queries of the detectors that are about to run."""
    for kind in kinds:
        if begin := installed_detectors()[kind].read_ahead:
            begin(context, thresholds.get(kind, {}))


def detect(context: Context, thresholds: Thresholds, kind: str) -> list[Finding]:
    """The findings of one kind. Each cut runs a detector once for each set of its thresholds."""
    settings = thresholds.get(kind, {})

    def run() -> list[Finding]:
        detector = installed_detectors()[kind]
        try:
            findings = list(detector.find(context, settings))
        except Exception as error:
            if detector in builtin.DETECTORS:
                raise
            cause = str(error) if isinstance(error, FabriclogError) else describe_bug(error)
            raise InvalidInput(f"the detector {kind} failed: {cause}") from error
        for finding in findings:
            _check(kind, finding)
        # Those of the `findings` view have their evidence from it, and must agree with it.
        return findings if kind in folded.KINDS else list(_with_checked_evidence(context, findings))

    return context.once(("findings", kind, *sorted(settings.items())), run)


def _check(kind: str, finding: Finding) -> None:
    """Refuse what the post-mortems could not use, and name the detector that gave it."""
    if not isinstance(finding, Finding) or finding.kind != kind:
        raise InvalidInput(f"the detector {kind} must yield Findings of that kind, not {finding!r}")
    try:
        is_proved = not isinstance(finding.events, str) and bool([*map(split_id, finding.events)])
    except (TypeError, InvalidInput):
        is_proved = False
    if not is_proved:
        raise InvalidInput(
            f"the detector {kind} must give a tuple of event ids as `events`, not {finding.events!r}"
        )


def _with_checked_evidence(context: Context, findings: list[Finding]) -> Iterator[Finding]:
    """Lower the evidence of findings to what their events bear out.

    Whatever its detector says, a finding is causal only if `order` orders all its events.
    """
    claimed = (event for each in findings if each.evidence == "causal" for event in each.events)
    records = context.cluster.records.fetch(claimed)
    for finding in findings:
        if finding.evidence == "causal":
            events = [records[event].found for event in finding.events if event in records]
            events.sort(key=lambda event: event.clock)
            if not all(
                "causal" in (context.causality.link(a, b), context.causality.link(b, a))
                for a, b in pairwise(events)
            ):
                finding = replace(finding, evidence="inferred")
        yield finding


def _listed(names: Iterable[str]) -> Iterable[str]:
    """Several names, also where one was given by itself."""
    return [names] if isinstance(names, str) else names
