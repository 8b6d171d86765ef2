"""Events by id, in one shape for all topics."""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cluster.rows import names_table, tuples
from fabriclog.replay.cuts.lookup import Found
from fabriclog.schemas.ids import split_id

_ENVELOPE = "id, clock, time, type, causes, voided, inferred, seq"
_NOT_KV = f"""(
    SELECT {_ENVELOPE}, resource, NULL::VARCHAR AS name, NULL::VARCHAR AS job,
        NULL::VARCHAR AS severity, [kind] AS words FROM topology_events
    UNION ALL SELECT {_ENVELOPE}, NULL, allocation, job, NULL, [reason]
        FROM (SELECT * REPLACE (store.joined_type(type) AS type) FROM allocation_events)
    UNION ALL SELECT {_ENVELOPE}, resource, fault, NULL, coalesce(severity, 'fatal'),
        [kind, code, message] FROM fault_events
    UNION ALL SELECT {_ENVELOPE}, NULL, save, job, NULL, ['step ' || step] FROM job_events
    UNION ALL SELECT {_ENVELOPE}, resource, NULL, NULL, NULL, [name, value::VARCHAR]
        FROM metric_events
    UNION ALL SELECT {_ENVELOPE}, resource, NULL, NULL, NULL,
        CASE WHEN action = 'preempt' AND attrs['by'] IS NOT NULL THEN [message]
            ELSE [action, 'by ' || actor, message] END
        FROM control_events
)"""
_KV = f"""(
    SELECT {_ENVELOPE}, holder AS resource, reader AS name, NULL::VARCHAR AS job,
        NULL::VARCHAR AS severity, ['request ' || request] AS words FROM kv_events
)"""
_SCANS_BEFORE_A_COPY = 6


class EventRow(NamedTuple):
    """An event of any topic. Its time is in microseconds, and None if it is not believed."""

    id: str
    clock: int
    time: int | None
    type: str
    causes: list[str]
    voided: bool
    inferred: bool
    resource: str | None
    name: str | None
    """Its allocation, fault, save or reader."""

    job: str | None
    severity: str | None
    text: str

    @property
    def found(self) -> Found:
        return Found.of(self.id, self.clock, self.inferred)


class EventRows:
    """Fetches events by id, and remembers them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._known: dict[str, EventRow | None] = {}
        self._scans = 0

    def fetch(self, ids: Iterable[str]) -> dict[str, EventRow]:
        """The events with these ids.

        Those that the cut has. KV events are read only for ids that no other topic has.
        """
        ids = list(ids)
        for source in (self._other_topics, lambda: _KV):
            if wanted := [each for each in ids if each not in self._known]:
                self._read(source(), wanted)
        return {each: found for each in ids if (found := self._known.setdefault(each, None))}

    def get(self, event: str) -> EventRow | None:
        return self.fetch([event]).get(event)

    def times_at(self, clocks: Iterable[int]) -> dict[int, int]:
        """The recorded time of an event at each of these clocks, where one outside KV has one."""
        if not (wanted := sorted(set(clocks))):
            return {}
        table = self._snapshot.arrow(
            f"SELECT clock, epoch_us(min(time)) FROM {self._other_topics()}"
            " WHERE clock IN (FROM wanted) AND time IS NOT NULL AND NOT voided GROUP BY clock",
            wanted=pa.table({"clock": wanted}),
        )
        return dict(tuples(table))

    def _other_topics(self) -> str:
        """A long chain of causes takes a query a step, so those run on a copy in memory."""
        self._scans += 1
        if self._scans <= _SCANS_BEFORE_A_COPY:
            return _NOT_KV
        if self._scans == _SCANS_BEFORE_A_COPY + 1:
            self._snapshot.keep("postmortem_records", f"FROM {_NOT_KV}")
        return "postmortem_records"

    def _read(self, source: str, ids: list[str]) -> None:
        seqs = sorted({split_id(each)[2] for each in ids})
        table = self._snapshot.arrow(
            f"""
            SELECT
                id, clock, epoch_us(store.believed(clock, time)), type, coalesce(causes, []),
                voided, inferred, resource, name, job, severity,
                coalesce(array_to_string(words, ' '), '')
            FROM {source}
            WHERE seq BETWEEN {seqs[0]} AND {seqs[-1]} AND id IN (FROM wanted)
            """,
            wanted=names_table(ids),
        )
        self._known |= {row[0]: EventRow(*row) for row in tuples(table)}
