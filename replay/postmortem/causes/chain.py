"""Follows explicit causes backwards."""

from collections.abc import Callable, Iterable, Iterator

from fabriclog.replay.cluster.records import EventRow, EventRows
from fabriclog.replay.cluster.topology import closure

_STEPS_MAX = 200
_EVENTS_MAX = 20_000


class Chain:
    """The events that some cite, directly or in turn. It goes no further where `stops_at` says so."""

    def __init__(
        self,
        records: EventRows,
        causes: Iterable[str],
        stops_at: Callable[[EventRow], bool] = lambda record: False,
    ) -> None:
        self._stops_at = stops_at
        self.events: dict[str, EventRow] = {}
        self.missing: set[str] = set()
        wanted = set(causes)
        limit = len(wanted) + _EVENTS_MAX
        for _ in range(_STEPS_MAX):
            if not wanted or len(self.events) > limit:
                break
            found = records.fetch(sorted(wanted))
            self.missing |= wanted - found.keys()
            self.events |= {name: record for name, record in found.items() if not record.voided}
            onward = (cause for record in found.values() for cause in self._onward(record))
            wanted = set(onward) - self.events.keys() - self.missing
        self.is_cut_short = bool(wanted)

    def reach(self, causes: Iterable[str]) -> set[str]:
        """These events, and all that they lead to."""
        known = self.events
        return closure(
            known.keys() & set(causes), lambda e: known.keys() & set(self._onward(known[e]))
        )

    def nearest_faults(self, causes: Iterable[str]) -> Iterator[str]:
        """The raises that these events are, or lead to without passing another or a job's life."""
        seen: set[str] = set()
        pending = list(causes)
        while pending:
            if (record := self.events.get(pending.pop())) and record.id not in seen:
                seen.add(record.id)
                if record.type == "fault.raised":
                    yield record.id
                elif not record.type.startswith("allocation."):
                    pending += self._onward(record)

    def _onward(self, record: EventRow) -> list[str]:
        is_end = record.voided or record.type == "fault.cleared" or self._stops_at(record)
        return [] if is_end else record.causes
