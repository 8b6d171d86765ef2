"""The faults of a cut, with aliases resolved and repeats folded."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from fabriclog.projections.database import sql_file
from fabriclog.projections.snapshot import Snapshot
from fabriclog.replay.cluster.records import Records
from fabriclog.replay.lookup import Found
from fabriclog.schemas.ids import CLOCK_LIMIT

# One machine can log a million Xid lines, each a fault of its own. Those that are alike and never
# cleared are one fault here, but the first and the last few stay apart.
_FOLDED = """
WITH placed AS (
    SELECT
        *,
        CASE WHEN to_event IS NULL AND since IS NULL AND row_number() OVER alike > $apart
            AND row_number() OVER alike + $apart
                <= count(*) OVER (PARTITION BY resource, severity, label)
            THEN NULL ELSE event END AS own
    FROM ({episodes})
    WINDOW alike AS (PARTITION BY resource, severity, label ORDER BY clock, event)
),
folds AS (
    SELECT
        arg_min(event, clock) AS event, sum(repeats)::BIGINT AS repeats,
        arg_max(last_event, last_clock) AS last_event, max(last_clock) AS last_clock
    FROM placed GROUP BY resource, severity, label, own
)
SELECT DISTINCT ON (event)
    placed.* EXCLUDE (own)
    REPLACE (
        folds.repeats AS repeats, folds.last_event AS last_event, folds.last_clock AS last_clock
    )
FROM placed JOIN folds USING (event)
ORDER BY clock, event
"""
_KEPT_APART = 50
_WEIGHTS = {"fatal": 0, "degraded": 1, "app": 2, "info": 3}


@dataclass(eq=False, slots=True)
class Fault:
    """One episode, from a raise to its clear."""

    name: str
    resource: str
    written: str
    severity: str
    label: str
    message: str | None
    event: str
    clock: int
    time: datetime | None
    since: str | None
    causes: list[str]
    inferred: bool
    repeats: int
    last_event: str
    last_clock: int
    to_event: str | None
    to_clock: int | None
    to_time: datetime | None
    order_known: bool
    latest: int
    """The last clock at which it may have been raised."""

    ended: int
    """The last clock at which it may have been open."""

    began: int = 0
    """The clock of its `since`, else of its raise."""

    @property
    def weight(self) -> int:
        """Lower is worse."""
        return _WEIGHTS.get(self.severity, 1)

    @property
    def is_real(self) -> bool:
        """Severities info and app are no verdict on the hardware."""
        return self.weight <= 1

    @property
    def raise_event(self) -> Found:
        return Found.of(self.event, self.clock, self.inferred)

    @property
    def summary(self) -> str:
        return ": ".join(filter(None, (self.label, self.message))) or f"fault {self.name}"

    def overlaps(self, low: int, high: int) -> bool:
        return self.began <= high and self.ended > low


class Faults:
    def __init__(self, snapshot: Snapshot, records: Records) -> None:
        episodes = sql_file("episodes", "fabriclog.replay.cluster")
        self._snapshot, self._records, self._episodes = snapshot, records, episodes
        self.all = self._load(
            _FOLDED.replace("{episodes}", episodes), {"never": CLOCK_LIMIT, "apart": _KEPT_APART}
        )

    @cached_property
    def by_event(self) -> dict[str, Fault]:
        return {fault.event: fault for fault in self.all}

    @cached_property
    def _by_name(self) -> dict[str, list[Fault]]:
        named: dict[str, list[Fault]] = {}
        for fault in self.all:
            named.setdefault(fault.name, []).append(fault)
        return named

    def named(self, name: str) -> list[Fault]:
        """Its episodes in order, also where `all` has folded them into another."""
        if name not in self._by_name:
            query = f"FROM ({self._episodes}) WHERE fault = $name ORDER BY clock, event"
            self._by_name[name] = self._load(query, {"never": CLOCK_LIMIT, "name": name})
        return self._by_name[name]

    def raised_by(self, event: str) -> Fault | None:
        """The episode that this event began or repeated."""
        if event in self.by_event:
            return self.by_event[event]
        record = self._records.get(event)
        if record is None or record.type != "fault.raised" or record.voided:
            return None
        episodes = self.named(record.name or "")
        begun = [fault for fault in episodes if fault.clock <= record.clock]
        return (begun or episodes)[-1] if episodes else None

    def dead_at(self, clock: int) -> set[str]:
        """The resources with a fatal fault open."""
        return {
            fault.resource
            for fault in self.all
            if fault.severity == "fatal"
            and fault.clock <= clock
            and (fault.to_clock is None or fault.to_clock > clock)
        }

    def _load(self, query: str, parameters: dict[str, object]) -> list[Fault]:
        faults = [Fault(*row) for row in self._snapshot.rows(query, parameters)]
        earlier = self._records.fetch({fault.since for fault in faults if fault.since})
        for fault in faults:
            since = earlier.get(fault.since or "")
            fault.began = min(fault.clock, since.clock) if since else fault.clock
        return faults
