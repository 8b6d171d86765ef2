"""Records error counters as they are read, and their increases."""

from collections.abc import Iterator

from fabriclog.producers.importers.format import Draft, PastEvents, draft, natural_key
from fabriclog.producers.importers.prometheus.series import ErrorCounter
from fabriclog.producers.importers.state_changes import KnownState
from fabriclog.schemas.model import Event


class Samples:
    """Gives a sample for each value that differs from the last. It remembers those as `value:`."""

    def __init__(self, known: KnownState) -> None:
        self._known, self._memory = known, known.memory

    def recall(self, history: PastEvents, before: int) -> list[Event]:
        """Take in the log's samples up to a time, and give them."""
        found = history.events(
            "metric.sampled", f"{self._known.prefix}/", ("resource", "name", "value")
        )
        self._known.latest_held = max([self._known.latest_held, *(one["time"] for one in found)])
        earlier = [event for event in found if event["time"] < before]
        self._memory.update((f"value:{e['resource']} {e['name']}", e["value"]) for e in earlier)
        return earlier

    def last(self, resource: str, name: str) -> float | None:
        return self._memory.get(f"value:{resource} {name}")

    def gauge(
        self, where: str, time: int, resource: str, name: str, value: float
    ) -> Iterator[Draft]:
        if self.last(resource, name) != value:
            self._memory[f"value:{resource} {name}"] = value
            yield self._sampled(where, time, resource, name, value)

    def counter(
        self,
        where: str,
        time: int,
        resource: str,
        counter: ErrorCounter,
        value: float,
        *,
        was_zero: bool = False,
    ) -> tuple[list[Draft], float]:
        """The events of one reading, and by how much the counter has risen.

        `was_zero` says that it was at zero when last seen, if it has no earlier reading.
        """
        name, before = counter.name, self.last(resource, f"{counter.name}_total")
        drafts = [
            *self._known.set_fault(
                where,
                time,
                resource,
                f"{name}-saturated",
                value == 2**counter.bits - 1,
                kind="counter_saturated",
                severity="info",
                message=f"{name} is at its highest value, so further errors go uncounted",
            ),
            *self.gauge(where, time, resource, f"{name}_total", value),
        ]
        if rise := 0 if before is None and not was_zero else increase(before or 0, value):
            drafts.append(self._sampled(where, time, resource, name, rise))
        return drafts, rise

    def _sampled(self, where: str, time: int, resource: str, name: str, value: float) -> Draft:
        fact = natural_key(self._known.prefix, resource, name, time)
        return draft(where, "metric.sampled", time, fact, resource=resource, name=name, value=value)


def increase(before: float, now: float) -> float:
    """How much a counter has risen. One that fell was zeroed, and all of it has come since."""
    return now - before if now >= before else now
