"""Answers in SQL what importers ask about the events that a log already has."""

from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from fabriclog.producers.clock.placement import Placement
from fabriclog.producers.importers.format import KvHorizon, LoggedFact, PastEvents
from fabriclog.projections.intake.pruned_ids import PrunedIds
from fabriclog.projections.query.views import EVENT_VIEWS
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.store import Store
from fabriclog.replay.cuts.pruned import horizons
from fabriclog.replay.cuts.read_time_map import read_time_map
from fabriclog.replay.state import State
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import CLOSING_TYPE_OF, EVENT_TYPES, FIRST_ROUND, STAMP_FIELDS, Event
from fabriclog.schemas.time_map import ROUND_CREDIBLE_MAX


class PastEventsInLog(PastEvents):
    """Answers importers' questions from one cut of the log."""

    def __init__(self, state: State) -> None:
        self._state = state

    def holders(self, facts: Collection[str]) -> dict[str, LoggedFact]:
        rows = self._rows(
            "SELECT fact, id, clock, epoch_us(time) AS time, inferred FROM events"
            " WHERE effective AND fact IN (SELECT fact FROM wanted)",
            wanted=pa.table({"fact": pa.array(list(facts), pa.string())}),
        )
        return {row.pop("fact"): LoggedFact(**row) for row in rows}

    def clocks(self, ids: Collection[str]) -> dict[str, int]:
        rows = self._rows(
            "SELECT id, clock FROM events WHERE id IN (SELECT id FROM wanted)",
            wanted=pa.table({"id": pa.array(list(ids), pa.string())}),
        )
        return {row["id"]: row["clock"] for row in rows}

    def events(self, type_name: str, fact_prefix: str, fields: Sequence[str]) -> list[Event]:
        return self._events(type_name, fact_prefix, fields, "true")

    def events_about(
        self, type_name: str, kind: str, subjects: Collection[str], fields: Sequence[str] = ()
    ) -> list[Event]:
        if not subjects:
            return []
        wanted = pa.table({"subject": pa.array(list(subjects), pa.string())})
        is_about = "split_part(fact, '/', 2) IN (FROM wanted)"
        return self._events(type_name, f"{kind}/", fields, is_about, wanted=wanted)

    def has(self, stamps: Sequence[Event]) -> list[bool]:
        if not stamps:
            return []
        rows = self._rows(
            f"SELECT {', '.join(STAMP_FIELDS)} FROM events"
            f" SEMI JOIN wanted USING ({', '.join(STAMP_FIELDS)})",
            wanted=_stamps_table(stamps),
        )
        known = {tuple(row.values()) for row in rows}
        return [tuple(map(each.get, STAMP_FIELDS)) in known for each in stamps]

    def epochs(self, sources: Collection[str]) -> dict[Epoch, bool]:
        rows = self._rows(
            "SELECT source, epoch, bool_or(voided) AS voided FROM events"
            " WHERE source IN (SELECT source FROM wanted) GROUP BY ALL",
            wanted=pa.table({"source": pa.array(list(sources), pa.string())}),
        )
        return {Epoch(row["source"], row["epoch"]): row["voided"] for row in rows}

    def notes(self, epochs: Collection[Epoch]) -> list[Event]:
        if not epochs:
            return []
        return self._rows(
            "SELECT source, epoch, seq, events.clock, events.attrs, notes.message"
            " FROM events SEMI JOIN wanted USING (source, epoch)"
            " LEFT JOIN control_events AS notes USING (source, epoch, seq)",
            wanted=pa.Table.from_pylist([epoch._asdict() for epoch in epochs]),
        )

    def placement(self) -> Placement:
        (highest,) = self._rows(
            'SELECT coalesce(max("round"), 0) AS top FROM control_events'
            f' WHERE "round" BETWEEN {FIRST_ROUND} AND {ROUND_CREDIBLE_MAX}'
        )
        return Placement(read_time_map(self._state.head), highest["top"])

    def was_pruned(self, stamps: Sequence[Event]) -> list[bool]:
        if not stamps or not horizons(self._state.head):
            return super().was_pruned(stamps)
        table = _stamps_table(stamps)
        topics = np.array([EVENT_TYPES[each["type"]].topic for each in stamps])
        generation, found = self._state.head.generation, np.zeros(len(stamps), bool)
        with (
            closing(Database()) as db,
            closing(Store(generation.folder, generation.manifest)) as store,
        ):
            pruned = PrunedIds(db, store)
            for topic in store.horizons:
                found[topics == topic] = pruned.has(topic, table.filter(topics == topic))
        return list(found.tolist())

    def kv_horizon(self) -> KvHorizon:
        if not (clock := horizons(self._state.head).get("kv")):
            return super().kv_horizon()
        times = self._state.head.rows(
            "SELECT source, epoch_us(max(last_time)) FROM store.pruned"
            " WHERE topic = 'kv' AND inferred AND last_time IS NOT NULL GROUP BY source"
        )
        return KvHorizon(clock, dict(times))

    def _events(
        self, type_name: str, prefix: str, fields: Sequence[str], condition: str, **tables: pa.Table
    ) -> list[Event]:
        columns = "".join(f', "{field}"' for field in fields)
        view = EVENT_VIEWS[EVENT_TYPES[type_name].topic]
        return self._rows(
            f"SELECT source, epoch, fact, epoch_us(time) AS time{columns}"
            f" FROM {'store.joined_allocation_events' if type_name in CLOSING_TYPE_OF else view}"
            f" WHERE effective AND type = ? AND starts_with(fact, ?) AND {condition}"
            " AND time IS NOT NULL ORDER BY clock, source, epoch, seq",
            [type_name, prefix],
            **tables,
        )

    def _rows(
        self, query: str, parameters: list[str] | None = None, **tables: pa.Table
    ) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self._state.sql(query, parameters, **tables).to_pylist()
        return rows


def _stamps_table(events: Sequence[Event]) -> pa.Table:
    return pa.table({name: [each[name] for each in events] for name in STAMP_FIELDS})
