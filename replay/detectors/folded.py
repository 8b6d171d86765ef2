"""The findings that the folds keep, and that the `findings` view shows."""

from collections.abc import Iterator
from functools import partial

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.detector import COLUMNS, Detector, Finding, Settings


def _read(view: str, kind: str, context: Context, settings: Settings) -> Iterator[Finding]:
    query = f"SELECT {', '.join(COLUMNS)} FROM store.{view} WHERE kind = ?"
    for row in context.snapshot.arrow(query, [kind]).to_pylist():
        yield Finding(**row | {"events": tuple(row["events"])})


DETECTORS = (
    Detector(
        "overcommit",
        partial(_read, "overcommit_findings", "overcommit"),
        Harm.SLOWS,
        strikes="as it happens",
        is_incident=True,
    ),
    *(
        Detector(kind, partial(_read, "unmatched_findings", kind))
        for kind in ("unmatched_release", "unmatched_clear", "unmatched_evict")
    ),
    *(
        Detector(kind, partial(_read, "record_findings", kind))
        for kind in ("conflicting_duplicate", "clock_violation")
    ),
)
KINDS = frozenset(detector.kind for detector in DETECTORS)
