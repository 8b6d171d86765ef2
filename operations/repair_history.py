"""Puts history that a collector recorded as of its reading at its own time.

Each such event is stamped again, as an import would stamp it. Of the events that share a fact only
the first has effect, so the copy takes the original's place, and nothing is voided or read again.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fabriclog.operations.import_history import PastEventsInLog
from fabriclog.operations.recorder import OWN_SOURCE, Recorder
from fabriclog.operations.staged_events import StagedEvents
from fabriclog.producers.clock.stamper import OWN_FIELDS
from fabriclog.producers.collectors.history import LATE_MARK, LATE_MICROS, format_of
from fabriclog.producers.importers.format import Draft, LoggedFact
from fabriclog.producers.importers.scratch import scratch_database
from fabriclog.producers.importers.stamps import stamp
from fabriclog.projections.folds.large_grants import joined
from fabriclog.projections.query.views import EVENT_VIEWS
from fabriclog.replay.state import State
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import BOOKKEEPING_TYPES, topic_fields
from fabriclog.schemas.tables import to_json_events
from fabriclog.schemas.validation import check_event

# How the facts that collectors give begin. A program's own events stay where it wrote them.
_COLLECTED = "(sacct|sacct-note|sacctmgr|kernel|kubernetes|hardware|host|events)/.*"
# An event is late by its own epoch's clock, so a machine whose time is wrong has none.
_LATE = f"""
SELECT e.id, e.topic, e.clock, e.causes, e.fact, epoch_us(e.time) AS time
FROM (FROM events WHERE effective AND NOT inferred AND topic <> 'kv' AND fact SIMILAR TO $facts) AS e
ASOF JOIN (
    FROM control_events
    WHERE type IN {(*BOOKKEEPING_TYPES, "source.blinded")} AND time IS NOT NULL
) AS written ON written.source = e.source AND written.epoch = e.epoch AND written.seq < e.seq
WHERE epoch_us(written.time) - epoch_us(e.time) > $late
ORDER BY e.clock, e.source, e.epoch, e.seq
"""
_CAUSES = """
SELECT id, fact FROM events
WHERE id IN (SELECT unnest(causes) FROM late) AND fact IS NOT NULL
"""
_STRETCHES = """
SELECT b.from_event, b.stream FROM blind_spots AS b JOIN control_events AS e ON e.id = b.from_event
WHERE NOT b.caught_up AND len(map_extract(e.attrs, ?)) > 0
"""


@dataclass(frozen=True)
class RepairReport:
    """How many events were put at their own time, and the epochs that a void would take back."""

    moved: int
    epochs: list[str]
    too_late: int
    """How many of them found no free clock at their time, and sort somewhat later."""

    dry_run: bool


def repair_history(recorder: Recorder, *, dry_run: bool = False) -> RepairReport:
    """Move the events that collectors recorded long after their time to that time."""
    recorder.project()
    with recorder.at() as state:
        late = _late_events(state)
        by_source: dict[str, list[Draft]] = defaultdict(list)
        for source, draft in late:
            by_source[source].append(draft)
        formats = [(format_of(name, keeps_order=False), its) for name, its in by_source.items()]
        stamped = stamp(formats, _Without(state, {draft.fact for _, draft in late}))
        stretches = state.head.rows(_STRETCHES, [LATE_MARK])
    if dry_run:
        return RepairReport(stamped.added, [], stamped.too_late, dry_run)
    with scratch_database() as scratch:
        (staged := StagedEvents(scratch)).add(stamped.events)
        staged.append_to(recorder.log)
    epochs = staged.epochs
    if stretches:
        with recorder.producer(OWN_SOURCE) as producer:
            for event, stream in stretches:
                producer.source_recovered(stream, caught_up=True, causes=[event])
            epochs.add(Epoch(OWN_SOURCE, producer.epoch))
    return RepairReport(stamped.added, sorted(map(str, epochs)), stamped.too_late, dry_run)


def _late_events(state: State) -> list[tuple[str, Draft]]:
    """The source and the draft of each late event that can be moved to its time."""
    table = state.head.arrow(_LATE, {"facts": _COLLECTED, "late": LATE_MICROS})
    if not table.num_rows:
        return []
    past = PastEventsInLog(state)
    placement = past.placement()
    fact_of = {row["id"]: row["fact"] for row in state.sql(_CAUSES, late=table).to_pylist()}
    holders = past.holders(set(fact_of.values()))
    contents = _contents(state, table)
    moved: dict[str, tuple[str, Draft]] = {}
    for row in table.to_pylist():
        follows = tuple(fact_of[cause] for cause in row["causes"] if cause in fact_of)
        staying = [holders[fact] for fact in follows if fact in holders and fact not in moved]
        clock = placement.clock_at(row["time"])
        # A live cause that stays would hold it back, as the raise does a momentary fault's clear.
        is_free = all(one.inferred or one.clock < clock for one in staying)
        if is_free and clock < row["clock"] and row["id"] in contents:
            source, fields = contents[row["id"]]
            others = [cause for cause in row["causes"] if cause not in fact_of]
            moved[row["fact"]] = source, Draft(check_event(fields | {"causes": others}), follows)
    return list(moved.values())


def _contents(state: State, late: pa.Table) -> dict[str, tuple[str, dict[str, Any]]]:
    """The source of each event by id, and its fields without the stamp."""
    contents = {}
    for topic in set(late["topic"].to_pylist()):
        columns = ", ".join(f'"{field}"' for field in topic_fields(topic))
        chosen = f"(FROM {EVENT_VIEWS[topic]} SEMI JOIN late USING (id))"
        whole = joined(chosen, EVENT_VIEWS[topic]) if topic == "allocations" else chosen
        rows = state.sql(f"SELECT id, {columns} FROM {whole}", late=late)
        for id, event in zip(rows["id"].to_pylist(), to_json_events(rows), strict=True):
            fields = {name: value for name, value in event.items() if name not in OWN_FIELDS}
            contents[id] = event["source"], fields
    return contents


class _Without(PastEventsInLog):
    """A log's past events, as if it lacked some facts."""

    def __init__(self, state: State, facts: set[str]) -> None:
        super().__init__(state)
        self._lacking = facts

    def holders(self, facts: Collection[str]) -> dict[str, LoggedFact]:
        return super().holders(set(facts) - self._lacking)
