"""What a detector is, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from fabriclog.projections.store.database import sql_file
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.causality import Evidence
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.plugins import load_plugins

COLUMNS = ("kind", "subject", "message", "evidence", "events", "clock")

Settings = Mapping[str, float]
"""The values of one detector's thresholds, by name."""


class Threshold(NamedTuple):
    """A number above 0 that a user can change with `--config`. An int stays a whole number."""

    default: float
    about: str


@dataclass(frozen=True)
class Finding:
    """One episode of something wrong."""

    kind: str
    subject: str
    message: str
    evidence: Evidence
    events: tuple[str, ...]
    clock: int
    """Where it began."""

    to_clock: int | None = None
    """Where it ended. None if it has not, or cannot."""

    resource: str | None = None
    """The resource or source to look at, where that is not the subject."""

    related: tuple[str, ...] = ()
    """Other names that it concerns, such as a domain's suspects."""

    faults: tuple[str, ...] = ()
    """The raises of all the faults that it is made of."""

    @property
    def ended(self) -> int:
        return CLOCK_LIMIT if self.to_clock is None else self.to_clock


def only_subject(finding: Finding) -> Iterable[str]:
    """For `Detector.touches`: a finding concerns the users of its subject."""
    return (finding.subject,)


def subject_and_related(finding: Finding) -> Iterable[str]:
    return finding.subject, *finding.related


def nothing(finding: Finding) -> Iterable[str]:
    return ()


@dataclass(frozen=True)
class Detector:
    """One kind of finding: how to find it, and what the post-mortems should make of it."""

    kind: str
    find: Callable[[Context, Settings], Iterable[Finding]]
    """Gives the findings of a cut. It is also passed the values of `thresholds`."""

    harm: Harm | None = None
    """What it can do to a job. With None, `why` and `incidents` never run it."""

    is_hardware: bool = False
    """Whether a job that it harms has the verdict hardware, and not software."""

    touches: Callable[[Finding], Iterable[str]] = only_subject
    """The resources whose users it concerns."""

    is_about_job: bool = False
    """Whether its subject is a job or an allocation, which it concerns wherever that runs."""

    strikes: Literal["while it lasts", "as it happens", "at a restart"] = "while it lasts"
    explains: tuple[str, ...] = ()
    """The kinds of finding, or `fault`, that follow from it at its resource and related names."""

    is_incident: bool = False
    """Whether it is an incident even if no job came to harm."""

    is_costly: bool = False
    """Whether it reads the KV stream or every event, so that a large log runs it only if asked."""

    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    read_ahead: Callable[[Context, Settings], None] | None = None
    """Begins the queries that `find` will ask first, so that they run beside other detectors."""


@cache
def installed_detectors() -> dict[str, Detector]:
    """The detectors of all installed packages, by kind."""
    return load_plugins("fabriclog.detectors", Detector, lambda detector: detector.kind)


def query_rows(
    context: Context, name: str, parameters: Mapping[str, Any] | None = None, **tables: pa.Table
) -> list[Any]:
    """The rows of a query in sql/, as dicts."""
    return context.query(sql_file(name, __package__), dict(parameters or {}), **tables)


def query_ahead(
    name: str, parameters: Callable[[Settings], Mapping[str, Any]] = lambda settings: {}
) -> Callable[[Context, Settings], None]:
    """For `Detector.read_ahead`: begins a query in sql/, whose rows `query_rows` then gives."""
    return lambda context, settings: context.snapshot.ask_ahead(
        sql_file(name, __package__), dict(parameters(settings)) or None
    )


def keep_rows(
    context: Context,
    name: str,
    parameters: Mapping[str, Any] | None = None,
    *,
    table: str | None = None,
    **tables: pa.Table,
) -> int:
    """Hold the rows of a query in sql/ as a table, by default of the same name, and count them."""
    query = sql_file(name, __package__)
    return context.snapshot.keep(table or name, query, dict(parameters or {}) or None, **tables)
