"""The same cluster state, kept with the `eventsourcing` package on SQLite.

It gets its events in replay order, and its own creation events count towards its rate. It rebuilds
only the current state, in memory, with no history, findings or files. It is run as it comes, on
whole events. To bound what it can do it is also run tuned: the events lose their envelopes, a
compiled library decodes the JSON, as in its manual's examples, and the garbage collector is off.
"""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import pydantic_core
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from eventsourcing.persistence import Transcoder
from workload import VIEW_COLUMNS

Row = tuple[Any, ...]

_PAGE_EVENTS = 250
_ENVELOPE = ("source", "epoch", "seq", "clock", "prev", "causes", "time")


class Recorded(Aggregate.Event):
    envelope: dict[str, Any] | None


class Resource(Aggregate):
    def __init__(self, name: str) -> None:
        self.name = name
        self.gauges: dict[str, float] = {}

    class Declared(Recorded):
        kind: str
        parent: str | None
        gpu_milli: int | None

        def apply(self, resource: Any) -> None:
            resource.row, resource.link = (self.kind, self.parent, self.gpu_milli), None

    class Linked(Recorded):
        ends: list[str]
        medium: str

        def apply(self, resource: Any) -> None:
            resource.row, resource.link = ("link", None, None), (*self.ends, self.medium)

    class Sampled(Recorded):
        name: str
        value: float

        def apply(self, resource: Any) -> None:
            resource.gauges[self.name] = self.value


class Allocation(Aggregate):
    def __init__(self, name: str) -> None:
        self.name = name
        self.claims: list[dict[str, Any]] = []

    class Requested(Recorded):
        job: str
        tenant: str

        def apply(self, allocation: Any) -> None:
            allocation.owner = (self.job, self.tenant)

    class Granted(Recorded):
        claims: list[dict[str, Any]]

        def apply(self, allocation: Any) -> None:
            allocation.claims = self.claims

    class Released(Recorded):
        def apply(self, allocation: Any) -> None:
            allocation.claims = []


class Fault(Aggregate):
    def __init__(self, name: str) -> None:
        self.name = name

    class Raised(Recorded):
        resource: str
        code: str

        def apply(self, fault: Any) -> None:
            fault.row = (self.resource, self.code)

    class Cleared(Recorded):
        def apply(self, fault: Any) -> None:
            fault.row = None


class Job(Aggregate):
    def __init__(self, name: str) -> None:
        self.name = name
        self.steps: dict[int, int] = {}

    class Progressed(Recorded):
        rank: int
        step: int

        def apply(self, job: Any) -> None:
            job.steps[self.rank] = self.step


class Holder(Aggregate):
    def __init__(self, name: str) -> None:
        self.name = name
        self.blocks: dict[tuple[str, int], Row] = {}
        self.tokens = self.hit_tokens = 0

    class Written(Recorded):
        tier: str
        blocks: list[int]
        version: int | None
        bytes: int

        def apply(self, holder: Any) -> None:
            for block in self.blocks:
                if self.version is None:
                    copies, version, _ = holder.blocks.get((self.tier, block), (0, None, None))
                    holder.blocks[self.tier, block] = (copies + 1, version, self.bytes)
                else:
                    holder.blocks[self.tier, block] = (1, self.version, self.bytes)

    class Evicted(Recorded):
        tier: str
        blocks: list[int]

        def apply(self, holder: Any) -> None:
            for block in self.blocks:
                held = holder.blocks.pop((self.tier, block), None)
                if held and held[0] > 1:
                    holder.blocks[self.tier, block] = (held[0] - 1, *held[1:])

    class Cleared(Recorded):
        def apply(self, holder: Any) -> None:
            holder.blocks.clear()

    class Read(Recorded):
        tier: str
        blocks: list[int]
        request: str
        tokens: int
        hit_tokens: int

        def apply(self, holder: Any) -> None:
            holder.tokens += self.tokens
            holder.hit_tokens += self.hit_tokens


# For each event type: its aggregate, the field that names it, and its event class.
_CLASSES: dict[str, tuple[Any, str, Any]] = {
    "resource.declared": (Resource, "resource", Resource.Declared),
    "link.declared": (Resource, "resource", Resource.Linked),
    "metric.sampled": (Resource, "resource", Resource.Sampled),
    "allocation.requested": (Allocation, "allocation", Allocation.Requested),
    "allocation.granted": (Allocation, "allocation", Allocation.Granted),
    "allocation.released": (Allocation, "allocation", Allocation.Released),
    "fault.raised": (Fault, "fault", Fault.Raised),
    "fault.cleared": (Fault, "fault", Fault.Cleared),
    "job.progressed": (Job, "job", Job.Progressed),
    "kv.written": (Holder, "holder", Holder.Written),
    "kv.evicted": (Holder, "holder", Holder.Evicted),
    "kv.cleared": (Holder, "holder", Holder.Cleared),
    "kv.read": (Holder, "holder", Holder.Read),
}


class CompiledTranscoder(Transcoder):
    def encode(self, obj: Any) -> bytes:
        return pydantic_core.to_json(obj)

    def decode(self, data: bytes) -> Any:
        state = pydantic_core.from_json(data)
        state["timestamp"] = datetime.fromisoformat(state["timestamp"])
        return state


class Cluster(Application[UUID]):
    log_section_size = _PAGE_EVENTS

    def __init__(self, folder: Path, *, tuned: bool) -> None:
        self._tuned = tuned
        database = folder / ("tuned.sqlite" if tuned else "stock.sqlite")
        super().__init__(
            {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(database)}
        )

    def construct_transcoder(self) -> Transcoder:
        return CompiledTranscoder() if self._tuned else super().construct_transcoder()


def load(folder: Path, rounds: Iterable[list[dict[str, Any]]], *, tuned: bool) -> list[UUID]:
    """Store events that come in replay order, a list in each commit. Returns the aggregates' ids."""
    aggregates: dict[tuple[type, str], Aggregate] = {}
    with Cluster(folder, tuned=tuned) as application:
        for events in rounds:
            changed = {}
            for event in events:
                aggregate_class, name_field, event_class = _CLASSES[event["type"]]
                key = (aggregate_class, event[name_field])
                if key not in aggregates:
                    aggregates[key] = aggregate_class(event[name_field])
                changed[key] = aggregates[key]
                envelope = None if tuned else {name: event[name] for name in _ENVELOPE}
                arguments = _arguments(event_class, event)
                changed[key].trigger_event(event_class, envelope=envelope, **arguments)
            application.save(*changed.values())
    return [aggregate.id for aggregate in aggregates.values()]


def _arguments(event_class: type, event: dict[str, Any]) -> dict[str, Any]:
    if event_class is Resource.Linked:
        return {"ends": [event["from"], event["to"]], "medium": event["medium"]}
    arguments = {
        field.name: event[field.name] for field in fields(event_class) if field.name in event
    }
    if "claims" in arguments:
        arguments["claims"] = [
            {"resource": claim["resource"], "gpu_milli": claim["gpu_milli"]}
            for claim in event["claims"]
        ]
    return arguments


def _from_repository(application: Cluster, ids: list[UUID]) -> list[Any]:
    return [application.repository.get(aggregate_id) for aggregate_id in ids]


def _from_notification_log(application: Cluster, ids: list[UUID]) -> list[Any]:
    aggregates: dict[UUID, Any] = {}
    to_domain_event: Callable[[Any], Any] = application.mapper.to_domain_event
    start = 1
    while page := application.notification_log.select(start, _PAGE_EVENTS):
        for notification in page:
            event = to_domain_event(notification)
            aggregates[event.originator_id] = event.mutate(aggregates.get(event.originator_id))
        start = page[-1].id + 1
    return list(aggregates.values())


class Way(NamedTuple):
    rebuild: Callable[[Cluster, list[UUID]], list[Any]]
    tuned: bool


AS_IT_COMES = "as it comes, from its repository"
WAYS = {
    AS_IT_COMES: Way(_from_repository, tuned=False),
    "tuned, from its repository": Way(_from_repository, tuned=True),
    "tuned, from its notification log": Way(_from_notification_log, tuned=True),
}


class Rebuilt(NamedTuple):
    seconds: float
    stored_events: int
    views: dict[str, list[Row]]


def rebuild(folder: Path, ids: list[UUID], way: str) -> Rebuilt:
    """For a process of its own."""
    with Cluster(folder, tuned=WAYS[way].tuned) as application:
        if WAYS[way].tuned:
            gc.disable()
        started = time.perf_counter()
        aggregates = WAYS[way].rebuild(application, ids)
        seconds = time.perf_counter() - started
        stored_events = application.recorder.max_notification_id() or 0
    views: dict[str, list[Row]] = {view: [] for view in VIEW_COLUMNS}
    for aggregate in aggregates:
        for view, row in _rows(aggregate):
            views[view].append((aggregate.name, *row))
    return Rebuilt(seconds, stored_events, views)


def _rows(aggregate: Any) -> Iterator[tuple[str, Row]]:
    match aggregate:
        case Resource():
            yield "resources", aggregate.row
            if aggregate.link:
                yield "links", aggregate.link
        case Allocation():
            for claim in aggregate.claims:
                yield "allocations", (*aggregate.owner, claim["resource"], claim["gpu_milli"])
        case Fault() if aggregate.row:
            yield "faults", aggregate.row
        case Holder():
            for (tier, block), held in aggregate.blocks.items():
                yield "kv_blocks", (tier, block % 2**64, *held)
