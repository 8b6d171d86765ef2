"""For sources that show how things stand, and not what happened: turns a change into an event."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from fabriclog.producers.importers.format import (
    Draft,
    ImportContext,
    PastEvents,
    draft,
    fingerprint,
    natural_key,
)

Memory = MutableMapping[str, Any]
"""JSON values. A collector keeps it on disk, and an import works it out from the log."""

UNLIKE_AT_ONE_TIME = (
    "two dumps of one time differ, and cannot be put in order: import each with its own "
    "--observed-at"
)

_SPANS = {"fault": ("raised", "cleared"), "allocation": ("granted", "released")}


class KnownState:
    """Which faults and allocations are open, and how each resource was last declared."""

    def __init__(self, prefix: str, memory: Memory) -> None:
        self.prefix, self.memory = prefix, memory
        self.unchanged = 0
        self.latest_held = 0
        """The time of the latest event that the log was seen to have."""
        self._held: set[str] = set()

    def recall(self, history: PastEvents, before: int) -> None:
        """Take in what the log's events of this prefix had left open or declared by a time."""

        def events(type_name: str, *fields: str) -> list[dict[str, Any]]:
            found = history.events(type_name, f"{self.prefix}/", fields)
            self.latest_held = max([self.latest_held, *(event["time"] for event in found)])
            if type_name in ("fault.raised", "allocation.granted"):
                self._held.update(event["fact"].rpartition("/")[0] for event in found)
            return [event for event in found if event["time"] < before]

        for noun, (start, end) in _SPANS.items():
            ended = {event["fact"].rpartition("/")[0] for event in events(f"{noun}.{end}")}
            for event in events(f"{noun}.{start}", noun):
                if (key := event["fact"].rpartition("/")[0]) not in ended:
                    self.memory[f"{noun}:{event[noun]}"] = [key, event["time"]]
        for event in events("resource.declared", "resource"):
            self.memory[f"declared:{event['resource']}"] = event["fact"].rpartition("/")[2]

    def check_order(self, time: int, context: ImportContext) -> None:
        """Warn if a dump of `time` leaves open what the log's later dumps may have ended."""
        is_new = (
            self.memory[f"{noun}:{name}"][0] not in self._held
            for noun in _SPANS
            for name in self.names(noun)
        )
        if self.latest_held > time and any(is_new):
            context.warn(
                "the log has later dumps, which do not end the faults and allocations that this "
                "one begins: import those again"
            )

    def declare(
        self, where: str, since: int, now: int, resource: str, **fields: Any
    ) -> Iterator[Draft]:
        """Declare a resource, unless it was last declared just so.

        What is new is declared as of `since`, and what has changed as of `now`.
        """
        mark, before = fingerprint(*fields.values()), self.memory.get(f"declared:{resource}")
        self.unchanged += mark == before
        if mark != before:
            self.memory[f"declared:{resource}"] = mark
            time = since if before is None else max(since, now)
            fact = f"{self.prefix}/{natural_key(resource, time)}/{mark}"
            yield draft(where, "resource.declared", time, fact, resource=resource, **fields)

    def retire(self, where: str, time: int, resource: str) -> Iterator[Draft]:
        if self.memory.pop(f"declared:{resource}", None):
            fact = f"{self.prefix}/{natural_key(resource, time)}/retired"
            yield draft(where, "resource.retired", time, fact, resource=resource)

    def begin(
        self,
        where: str,
        time: int,
        noun: str,
        name: str,
        follows: tuple[str, ...] = (),
        /,
        **fields: Any,
    ) -> Iterator[Draft]:
        """Raise a fault or grant an allocation, unless it is open."""
        if f"{noun}:{name}" in self.memory:
            self.unchanged += 1
        else:
            key, verb = f"{self.prefix}/{natural_key(name, time)}", _SPANS[noun][0]
            self.memory[f"{noun}:{name}"] = [key, time]
            yield draft(
                where, f"{noun}.{verb}", time, f"{key}/{verb}", follows, **{noun: name}, **fields
            )

    def end(self, where: str, time: int, noun: str, name: str, **fields: Any) -> Iterator[Draft]:
        """Clear a fault or release an allocation, if it is open."""
        if opened := self.memory.pop(f"{noun}:{name}", None):
            (key, began), (start, end) = opened, _SPANS[noun]
            time, follows = max(time, began), [f"{key}/{start}"]
            yield draft(
                where, f"{noun}.{end}", time, f"{key}/{end}", follows, **{noun: name}, **fields
            )

    def set_fault(
        self, where: str, time: int, resource: str, label: str, is_open: bool, **fields: Any
    ) -> Iterator[Draft]:
        """Raise or clear the fault `RESOURCE/LABEL`, unless it already is as `is_open` says."""
        fault = f"{resource}/{label}"
        if is_open:
            return self.begin(where, time, "fault", fault, resource=resource, **fields)
        return self.end(where, time, "fault", fault)

    def began(self, noun: str, name: str) -> int:
        """When an open fault was raised, or an open allocation granted."""
        return int(self.memory[f"{noun}:{name}"][1])

    def names(self, noun: str, prefix: str = "") -> list[str]:
        """Those that are open, or for the noun `declared` those that exist."""
        return [key.partition(":")[2] for key in self.memory if key.startswith(f"{noun}:{prefix}")]
