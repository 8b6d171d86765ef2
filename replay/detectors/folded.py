"""The findings that the folds keep, and that the `findings` view shows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import COLUMNS, Detector, Finding, Settings
from fabriclog.replay.stored_findings import OF_THE_RECORD, OVERCOMMITS, UNMATCHED, may_have_rows


def _read(part: str, kind: str, context: Context, settings: Settings) -> Iterator[Finding]:
    for row in context.once(part, partial(_rows, context, part)):
        if row["kind"] == kind:
            yield replace(Finding(**row), events=tuple(row["events"]))


def _rows(context: Context, part: str) -> list[dict[str, Any]]:
    if not may_have_rows(context.snapshot, part):
        return []
    return context.query(f"SELECT {', '.join(COLUMNS)} FROM {part}")


DETECTORS = (
    Detector(
        "overcommit",
        partial(_read, OVERCOMMITS, "overcommit"),
        Harm.SLOWS,
        strikes="as it happens",
        is_incident=True,
    ),
    *(
        Detector(kind, partial(_read, UNMATCHED, kind))
        for kind in ("unmatched_release", "unmatched_clear", "unmatched_evict")
    ),
    *(
        Detector(kind, partial(_read, OF_THE_RECORD, kind))
        for kind in ("conflicting_duplicate", "clock_violation")
    ),
)
KINDS = frozenset(detector.kind for detector in DETECTORS)
