"""What a detector is given, and what it gives back."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fabriclog.projections.database import sql_file
from fabriclog.replay.causality import Evidence
from fabriclog.replay.cluster.claims import names_table
from fabriclog.replay.cluster.inquiry import Inquiry
from fabriclog.replay.detectors.thresholds import Thresholds
from fabriclog.schemas.ids import CLOCK_LIMIT

COLUMNS = ("kind", "subject", "message", "evidence", "events", "clock")

# A read may list all the blocks that a request wanted. Only its hits were read, and those lead.
_HIT_BLOCKS = """CASE WHEN hit_tokens < tokens
    THEN blocks[:(len(blocks)::HUGEINT * hit_tokens // tokens)::BIGINT] ELSE blocks END"""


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

    @property
    def ended(self) -> int:
        return CLOCK_LIMIT if self.to_clock is None else self.to_clock


@dataclass(frozen=True)
class Case:
    inquiry: Inquiry
    thresholds: Thresholds
    focus: Set[str] | None = None
    """If given, detectors that read samples or KV events may leave out all other resources."""

    def rows(self, name: str, parameters: dict[str, Any], **tables: pa.Table) -> list[Any]:
        """The rows of a query in sql/, which may use `in_focus(name)` and `HIT_BLOCKS`."""
        snapshot = self.inquiry.snapshot
        query = sql_file(name, "fabriclog.replay.detectors").replace("HIT_BLOCKS", _HIT_BLOCKS)
        if self.focus is None:
            query = query.replace("in_focus(", "(NULL IS DISTINCT FROM ")
        else:
            query = query.replace("in_focus(", "EXISTS (FROM focus WHERE focus.name = ")
            tables["focus"] = names_table(self.inquiry.layout().topology.spellings(self.focus))
        return list(snapshot.arrow(query, parameters or None, **tables).to_pylist())

    def resolve(self, name: str, clock: int) -> str:
        return self.inquiry.layout_near(clock).topology.resolve(name)


def causal_if(condition: bool) -> Evidence:
    return "causal" if condition else "inferred"


def distinct(events: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(event for event in events if event))
