"""Follows explicit causes backwards from some trouble."""

from collections.abc import Iterable

from fabriclog.replay.cluster.records import Record, Records
from fabriclog.replay.postmortem.trouble import Trouble

_STEPS_MAX = 200
_EVENTS_MAX = 20_000
_STARTS = ("allocation.granted", "allocation.requested")


class Chain:
    def __init__(self, records: Records, trouble: Trouble) -> None:
        self._records, self._trouble = records, trouble
        self.events: dict[str, Record] = {}
        self.missing: set[str] = set()
        self.is_cut_short = False

    def follow(self, causes: Iterable[str]) -> None:
        wanted = set(causes) - self.events.keys()
        for _ in range(_STEPS_MAX):
            if not wanted or len(self.events) > _EVENTS_MAX:
                break
            found = self._records.fetch(sorted(wanted))
            self.missing |= wanted - found.keys()
            self.events |= {name: record for name, record in found.items() if not record.voided}
            onward = (record for record in found.values() if not self._ends_at(record))
            wanted = {cause for record in onward for cause in record.causes} - self.events.keys()
        self.is_cut_short |= bool(wanted)

    def ancestry(self, causes: Iterable[str]) -> set[str]:
        """All that these lead to, of what has been followed."""
        found: set[str] = set()
        pending = list(causes)
        while pending:
            if (event := pending.pop()) in self.events and event not in found:
                found.add(event)
                pending += () if self._ends_at(self.events[event]) else self.events[event].causes
        return found

    def is_own(self, record: Record) -> bool:
        names = self._trouble.names
        is_allocation = record.type.startswith("allocation.")
        return record.job in names or (is_allocation and record.name in names)

    def _ends_at(self, record: Record) -> bool:
        """Why it was started, as after an earlier failure, is not why it ended."""
        trouble = self._trouble
        is_own_past = record.inferred and record.type == "job.progressed"
        is_start = self.is_own(record) and (record.type in _STARTS or is_own_past)
        is_history = record.clock < trouble.low < trouble.high and record.type != "fault.raised"
        return record.voided or is_start or is_history or record.type == "fault.cleared"
