"""What the questions about one cut share, each part read once and only when needed."""

import difflib
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from fabriclog.replay.cluster.fabric import Fabric
from fabriclog.replay.cluster.faults import Faults
from fabriclog.replay.cluster.records import Records
from fabriclog.replay.cluster.topology import Topology
from fabriclog.replay.identity import find_resource
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT

if TYPE_CHECKING:
    from fabriclog.replay.state import State

Kind = Literal["resource", "fault", "job", "allocation", "event"]

_NAMED = {
    "job": "SELECT job AS name FROM store.allocations_spans"
    " UNION ALL SELECT job FROM store.jobs_events",
    "allocation": "SELECT allocation AS name FROM store.allocations_events",
    "fault": "SELECT fault AS name FROM store.faults_spans",
    "resource": "SELECT resource AS name FROM store.topology_spans"
    " UNION ALL SELECT resource FROM store.faults_spans"
    " UNION ALL SELECT unnest(aliases) FROM store.topology_spans",
}
# In rising order of cost: a name that only KV events have is looked for last.
_MENTIONS = (
    "SELECT resource AS name FROM store.metrics_events"
    " UNION ALL SELECT resource FROM store.control_events",
    "SELECT holder AS name FROM store.kv_events UNION ALL SELECT reader FROM store.kv_events",
)
_CHANGES = """
SELECT to_clock FROM store.topology_spans
WINDOW turns AS (PARTITION BY resource ORDER BY from_clock, from_source, from_epoch, from_seq)
QUALIFY to_clock IS NOT NULL AND (
    lead(from_clock) OVER turns IS DISTINCT FROM to_clock
    OR lead(parent) OVER turns <> parent OR lead(domains) OVER turns <> domains
    OR lead(from_resource) OVER turns <> from_resource
    OR lead(to_resource) OVER turns <> to_resource
    OR coalesce(lead(one_way) OVER turns, false) <> coalesce(one_way, false)
)
UNION SELECT to_clock FROM aliases WHERE to_clock IS NOT NULL
ORDER BY 1
"""
_LAYOUTS_MAX = 64
_ADVICE = {"job": "why", "allocation": "why", "event": "why"}
_SUGGESTIONS, _CANDIDATES = 3, 200


class Subject(NamedTuple):
    kind: Kind
    name: str


class Layout(NamedTuple):
    topology: Topology
    fabric: Fabric


class Inquiry:
    def __init__(self, state: "State") -> None:
        self.state = state
        self.snapshot = state.snapshot
        self.records = Records(self.snapshot)
        self._layouts: dict[tuple[int, int, bool], Layout] = {}

    @cached_property
    def faults(self) -> Faults:
        return Faults(self.snapshot, self.records)

    def layout(
        self, low: int = CLOCK_LIMIT, high: int = CLOCK_LIMIT, *, hindsight: bool = False
    ) -> Layout:
        """All that was declared at some clock from `low` to `high`."""
        if low >= self._last_change:
            low, high, hindsight = CLOCK_LIMIT, CLOCK_LIMIT, False
        if (key := (low, high, hindsight)) not in self._layouts:
            topology = Topology(self.snapshot, low, high, hindsight=hindsight)
            self._layouts[key] = Layout(topology, Fabric(topology))
        return self._layouts[key]

    def layout_near(self, clock: int) -> Layout:
        """The cluster around a clock, with what was added until something was next changed."""
        index = bisect_right(self.changes, clock)
        last = self.changes[index] - 1 if index < len(self.changes) else CLOCK_LIMIT
        return self.layout(last, last)

    @cached_property
    def changes(self) -> list[int]:
        """The clocks at which a resource was moved, rewired or retired. Many are thinned out."""
        clocks = [clock for (clock,) in self.snapshot.rows(_CHANGES)]
        return clocks[:: len(clocks) // _LAYOUTS_MAX + 1]

    def identify(self, text: str, kinds: Sequence[Kind]) -> Subject:
        """The first of `kinds` of which the cut has one by this name."""
        for kind in kinds:
            if kind != "event" and self._has(_NAMED[kind], text):
                return Subject(kind, text)
        if "#" in text and "event" in kinds:
            return Subject("event", self.state.find(text.strip()).id)
        if resource := find_resource(self.snapshot, text):
            return Subject("resource", resource)
        for other, command in _ADVICE.items():
            if other in _NAMED and self._has(_NAMED[other], text):
                raise InvalidInput(f"{text!r} is a name of kind {other}: ask `{command}` about it")
        if any(self._has(query, text) for query in _MENTIONS):
            return Subject("resource", text)
        raise InvalidInput(self._unknown(text, kinds))

    def is_complete(self, *topics: str) -> bool:
        return all(self.state.coverage.topics[topic] for topic in topics)

    @cached_property
    def _last_change(self) -> int:
        return int(self.snapshot.value("SELECT coalesce(max(clock), 0) FROM store.topology_events"))

    def _has(self, names: str, text: str) -> bool:
        return bool(self.snapshot.rows(f"FROM ({names}) WHERE name = ? LIMIT 1", [text]))

    def _unknown(self, text: str, kinds: Sequence[Kind]) -> str:
        names = " UNION ALL ".join(f"FROM ({_NAMED[kind]})" for kind in kinds if kind in _NAMED)
        *others, last = kinds
        message = f"no {', '.join(others)} or {last} is named {text!r}"
        head = self.state.head
        if head is not self.snapshot and head.rows(
            f"FROM ({names}) WHERE name = ? LIMIT 1", [text]
        ):
            return f"{message} at {self.state.position}; the log has it later"
        rows = self.snapshot.rows(
            f"SELECT name FROM (SELECT DISTINCT name FROM ({names}) WHERE name IS NOT NULL)"
            " ORDER BY contains(lower(name), $text) DESC,"
            " jaro_winkler_similarity(lower(name), $text) DESC, name LIMIT $limit",
            {"text": text.lower()[:200], "limit": _CANDIDATES},
        )
        known = [name for (name,) in rows]
        close = [name for name in known if text and text.lower() in name.lower()]
        close += difflib.get_close_matches(text[:200], known, _SUGGESTIONS)
        suggestions = list(dict.fromkeys(close))[:_SUGGESTIONS]
        return f"{message}. Did you mean {', '.join(suggestions)}?" if suggestions else message
