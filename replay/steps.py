"""Replay: the events between two cuts in order, each with what it changed."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.folds import large_grants
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.query.views import EVENT_VIEWS
from fabriclog.projections.store.canonical import STATE_COLUMNS
from fabriclog.replay.cluster.rows import names_table
from fabriclog.replay.cluster.topology import TopologyHistory
from fabriclog.replay.subjects import block_named
from fabriclog.schemas.ids import CLOCK_LIMIT, split_id
from fabriclog.schemas.model import (
    BOOKKEEPING_TYPES,
    CLOSING_TYPE_OF,
    CLOSING_TYPES,
    EVENT_TYPES,
    PART_TYPE,
    TOPICS,
    topic_fields,
    types_meant,
)
from fabriclog.schemas.tables import epoch_names, to_json_events

_PAGE_EVENTS = 20_000
_NAMING_FIELDS = (
    *("resource", "parent", "from", "to", "allocation", "job", "tenant", "fault"),
    *("holder", "to_holder", "reader", "request"),
)
_SIDES: dict[Literal["added", "removed"], str] = {"removed": "to", "added": "from"}
_HISTORIES = {
    "topology": {"resources": "resource_history", "links": "link_history"},
    "allocations": {"queue": "queue_history", "allocations": "allocation_history"},
    "faults": {"faults": "fault_history"},
    "kv": {"kv_blocks": "kv_history"},
}
_COLUMNS = STATE_COLUMNS | {"queue": ("allocation", "job", "tenant")}


class Place(NamedTuple):
    """Where an event stands in replay order."""

    clock: int
    source: str
    epoch: int
    seq: int


BEFORE_ALL, AFTER_ALL = Place(0, "", 0, 0), Place(CLOCK_LIMIT + 1, "", 0, 0)


@dataclass(frozen=True)
class Change:
    """A row that a view gained or lost."""

    view: str
    change: Literal["added", "removed"]
    row: dict[str, Any]


@dataclass(frozen=True)
class Step:
    """One event of a replay, with what it changed."""

    id: str
    event: dict[str, Any]
    """In the JSON form. A large grant or request is one event with all its claims."""

    effective: bool
    """False if its epoch is void, an earlier event had its fact, or it lacks a part."""

    changes: list[Change] = field(default_factory=list)
    findings: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class EventFilter:
    """Which events a replay shows."""

    types: Sequence[str] = ()
    """Types, or their first word, such as `fault`. With none, all but the bookkeeping."""

    sources: Sequence[str] = ()
    about: str | None = None
    """A resource with its parts, or an allocation, job, tenant, fault, holder, request or block."""

    bookkeeping: bool = False
    """Whether to show rounds, heartbeats, closes and the parts of large grants."""

    def chosen_types(self) -> list[str]:
        named = {*self.types, *(CLOSING_TYPE_OF.get(word) for word in self.types)}
        meant = [name for word in self.types for name in types_meant(word)]
        named.update(name for name in meant if self.bookkeeping or name != PART_TYPE)
        return [name for name in EVENT_TYPES if name in named]


def replay_steps(
    start: Snapshot, end: Snapshot, only: EventFilter, limit: int | None = None
) -> Iterator[Step]:
    """The events that are in `end` and not in `start`."""
    pages, after = Pages(start, end, only), BEFORE_ALL
    while limit is None or limit > 0:
        size = min(_PAGE_EVENTS, limit or _PAGE_EVENTS)
        steps = read_steps(end, pages.after(after, size))
        yield from steps
        if len(steps) < size:
            return
        after = place_of(steps[-1])
        limit = limit and limit - size


class Pages:
    """The stamps of a replay's events, a page at a time from any place, in either direction.

    `related` has the ids of fault events that count as being about the filter's name too.
    """

    def __init__(
        self, start: Snapshot, end: Snapshot, only: EventFilter, related: Collection[str] = ()
    ) -> None:
        self._end = end
        self._query, self._parameters, self._tables = _selection(start, end, only, related)

    def after(self, place: Place, size: int) -> pa.Table:
        return self._page(place, size, ">", "ASC")

    def before(self, place: Place, size: int) -> pa.Table:
        return self._page(place, size, "<", "DESC")[::-1]

    def _page(self, place: Place, size: int, side: str, order: str) -> pa.Table:
        return self._end.arrow(
            f"SELECT clock, source, epoch, seq, topic FROM ({self._query}) WHERE clock {side}= $clock"
            f" AND (clock, source, epoch, seq) {side} ($clock, $source, $epoch, $seq)"
            f" ORDER BY ALL {order} LIMIT {size}",
            self._parameters | place._asdict(),
            **self._tables,
        )


def place_of(step: Step) -> Place:
    return Place(step.event["clock"], *split_id(step.id))


def read_steps(end: Snapshot, *pages: pa.Table) -> list[Step]:
    """The steps of some events, given their clock, source, epoch, seq and topic in replay order."""
    stamps = pa.concat_tables(pages)
    if stamps.num_rows == 0:
        return []
    ids = pc.binary_join_element_wise(epoch_names(stamps), stamps["seq"].cast(pa.string()), "#")
    clocks = [stamps["clock"][0].as_py(), stamps["clock"][-1].as_py()]
    steps = _page_steps(end, stamps.append_column("id", ids), clocks)
    findings = end.arrow("FROM findings WHERE clock BETWEEN ? AND ? ORDER BY ALL", clocks)
    for row in findings.to_pylist():
        if step := steps.get(row["events"][-1]):
            step.findings.append(row)
    return [steps[event_id] for event_id in ids.to_pylist()]


def _selection(
    start: Snapshot, end: Snapshot, only: EventFilter, related: Collection[str]
) -> tuple[str, dict[str, Any], dict[str, pa.Table]]:
    conditions, parameters, tables = ["true"], {}, {}
    if only.types:
        conditions.append("list_contains($types, type)")
        parameters["types"] = only.chosen_types()
    elif not only.bookkeeping:
        conditions.append(f"type NOT IN {(*BOOKKEEPING_TYPES, PART_TYPE)}")
    if only.sources:
        conditions.append("list_contains($sources, source)")
        parameters["sources"] = list(only.sources)
    selects = []
    for topic in TOPICS:
        mentions = "true" if only.about is None else _mentions(topic, only.about)
        selects.append(
            f"SELECT id, source, epoch, seq, clock, topic FROM {EVENT_VIEWS[topic]}"
            f" WHERE {' AND '.join(conditions)} AND ({mentions})"
        )
    query = " UNION ALL ".join(selects)
    if start.cut.vector is None:
        passed = CLOCK_LIMIT if start.cut.clock is None else start.cut.clock
        query = f"FROM ({query}) WHERE clock > {passed}"
    else:
        tables["passed"] = start.arrow("SELECT source, epoch, last_seq FROM store.frontier")
        tables["skipped"] = start.arrow("FROM store.left_out")
        same = "p.source = e.source AND p.epoch = e.epoch"
        query = (
            f"FROM ({query}) AS e ANTI JOIN passed AS p ON {same} AND e.seq <= p.last_seq UNION"
            f" FROM ({query}) AS e SEMI JOIN skipped AS p"
            f" ON {same} AND e.seq BETWEEN p.from_seq AND p.to_seq"
        )
    if only.about is not None:
        tables["about"] = names_table(_names_within(end, only.about))
        tables["related"] = names_table(related)
    return query, parameters, tables


def _names_within(snapshot: Snapshot, name: str) -> set[str]:
    """A name and, if it is a resource, all that it ever contained, with their links and aliases."""
    history = TopologyHistory(snapshot)
    meant = {name, *(resource for resource, _, _ in history.aliases.get(name, ()))}
    parts = {part for each in meant for part in history.parts_ever(each)}
    return parts | {alias for part in parts for alias, _, _ in history.other_names.get(part, ())}


def _mentions(topic: str, name: str) -> str:
    """The SQL condition under which an event of a topic is about the chosen names.

    An ending names only what it ends, so it is found through the span that it closed.
    """
    fields = [f'"{name}" IN (FROM about)' for name in _NAMING_FIELDS if name in topic_fields(topic)]
    if topic == "allocations":
        fields.append(
            "allocation IN (SELECT allocation FROM allocation_events"
            " WHERE job IN (FROM about) OR tenant IN (FROM about)"
            " UNION SELECT allocation FROM (SELECT allocation, unnest(claims) AS claim"
            " FROM allocation_events) WHERE claim.resource IN (FROM about))"
        )
    elif topic == "faults":
        fields.append("id IN (SELECT to_event FROM fault_history WHERE resource IN (FROM about))")
        fields.append("id IN (FROM related)")
    elif topic == "kv" and (block := block_named(name)) is not None:
        fields.append(f"list_contains(blocks, {block}::UBIGINT)")
        ends = f"SELECT to_event FROM kv_history WHERE block = {block}::UBIGINT"
        fields.append(f"(type = 'kv.cleared' AND id IN ({ends}))")
    return " OR ".join(fields)


def _page_steps(end: Snapshot, page: pa.Table, clocks: list[int]) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    for topic in page["topic"].unique().to_pylist():
        view = EVENT_VIEWS[topic]
        on_page = (
            f"(FROM {view} SEMI JOIN page USING (source, epoch, seq)"
            f" WHERE clock BETWEEN {clocks[0]} AND {clocks[1]})"
        )
        events = end.arrow(f"FROM {on_page}", page=page)
        steps |= _steps_of(events, topic)
        if any(name in CLOSING_TYPES for name in events["type"].unique().to_pylist()):
            closings = f"(FROM {on_page} WHERE {large_grants.IS_CLOSING})"
            whole = end.arrow(f"FROM {large_grants.joined(closings, view)}", page=page)
            steps |= _steps_of(whole, topic)
        for view, history in _HISTORIES.get(topic, {}).items():
            for change, side in _SIDES.items():
                rows = end.arrow(
                    f"SELECT {side}_event AS event, {', '.join(_COLUMNS[view])} FROM {history}"
                    f" WHERE {side}_clock BETWEEN ? AND ? AND {side}_event IN (SELECT id FROM page)"
                    " ORDER BY ALL",
                    clocks,
                    page=page,
                )
                for row in rows.to_pylist():
                    steps[row.pop("event")].changes.append(Change(view, change, row))
    return steps


def _steps_of(events: pa.Table, topic: str) -> dict[str, Step]:
    ids, effects = (events[name].to_pylist() for name in ("id", "effective"))
    forms = to_json_events(events.select(topic_fields(topic)))
    return {
        event_id: Step(event_id, event, effective)
        for event_id, event, effective in zip(ids, forms, effects, strict=True)
    }
