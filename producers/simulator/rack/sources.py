"""Stamps simulated events as live producers would, and delivers them late, doubled and shuffled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.batches import check_batch
from fabriclog.schemas.ids import EventId
from fabriclog.schemas.model import EVENT_TYPES, FIRST_ROUND, ROUND_BITS, TOPICS, Event
from fabriclog.schemas.tables import to_tables
from fabriclog.schemas.times import to_micros
from fabriclog.schemas.validation import check_event

Ints = npt.NDArray[np.int64]

_START = to_micros("2026-03-12T03:00:00Z")
_ROUND_MICROS = 100_000
_SKEW_MICROS = 200_000
_LATE_SHARE, _DOUBLED_SHARE = 0.03, 0.01


class Stamps(NamedTuple):
    """Of many events. Sources are given by their numbers."""

    sources: Ints
    seqs: Ints
    clocks: Ints

    def take(self, rows: Any) -> "Stamps":
        return Stamps(*(column[rows] for column in self))


class Recording:
    """The events of all simulated sources, stamped as live producers would stamp them."""

    def __init__(self, sources: Sequence[str], epoch: int, rng: np.random.Generator) -> None:
        self.numbers = {name: number for number, name in enumerate(sources)}
        self.skews = rng.integers(-_SKEW_MICROS, _SKEW_MICROS, len(sources))
        self.count = self.undelivered = 0
        self._names, self._epoch, self._rng = pa.array(sources), epoch, rng
        self._now = 0
        self._seqs, self._clocks = np.zeros((2, len(sources)), np.int64)
        self._last_on_topic = {topic: np.zeros(len(sources), np.int64) for topic in TOPICS}
        self._singles: list[Event] = []
        self._batches: list[pa.Table] = []
        self._late: dict[str, pa.Table] = {}

    @property
    def round(self) -> int:
        return FIRST_ROUND + self._now // _ROUND_MICROS

    def wait(self, seconds: float) -> None:
        self._now += round(seconds * 1e6)

    def wait_until(self, seconds: float) -> None:
        self._now = max(self._now, round(seconds * 1e6))

    def emit(self, source: str, type_name: str, *causes: EventId, **fields: Any) -> EventId:
        number, last = self.numbers[source], self._last_on_topic[EVENT_TYPES[type_name].topic]
        floors = (int(self._clocks[number]), self.round << ROUND_BITS, *(c.clock for c in causes))
        seq, clock = int(self._seqs[number]) + 1, max(floors) + 1
        stamp = {"source": source, "epoch": self._epoch, "seq": seq, "clock": clock}
        event = check_event({**stamp, "causes": list(causes), "type": type_name, **fields})
        time = _START + self._now + int(self.skews[number])
        self._singles.append(event | {"prev": int(last[number]), "time": time})
        self._seqs[number], self._clocks[number], last[number] = seq, clock, seq
        self._counted(1)
        return EventId(source, self._epoch, seq, clock)

    def emit_many(
        self, sources: Ints, type_name: str, causes: Stamps | EventId | None = None, **columns: Any
    ) -> Stamps:
        """A column is an array with a value for each event, or one value for all."""
        size, last = len(sources), self._last_on_topic[EVENT_TYPES[type_name].topic]
        if isinstance(causes, EventId):
            one = self.numbers[causes.source], causes.seq, causes.clock
            causes = Stamps(*(np.full(size, number) for number in one))
        np.maximum.at(self._clocks, sources, self.round << ROUND_BITS)
        if causes is not None:
            np.maximum.at(self._clocks, sources, causes.clocks)
            parts = self._names.take(causes.sources), pa.array(causes.seqs).cast(pa.string())
            ids = pc.binary_join_element_wise(*parts, f"/{self._epoch}#")
            columns["causes"] = pa.ListArray.from_arrays(np.arange(size + 1, dtype=np.int32), ids)
        turns = _turns(sources)
        stamps = Stamps(sources, self._seqs[sources] + turns, self._clocks[sources] + turns)
        columns |= {
            "source": self._names.take(sources),
            "epoch": self._epoch,
            "seq": stamps.seqs,
            "clock": stamps.clocks,
            "prev": np.where(turns == 1, last[sources], stamps.seqs - 1),
            "time": pa.array(_START + self._now + self.skews[sources], pa.timestamp("us")),
            "type": type_name,
        }
        for counters, values in (
            (self._seqs, stamps.seqs),
            (last, stamps.seqs),
            (self._clocks, stamps.clocks),
        ):
            np.maximum.at(counters, sources, values)
        if size:
            self._batches.append(pa.table({name: _column(v, size) for name, v in columns.items()}))
        self._counted(size)
        return stamps

    def deliver(self, *, is_last: bool) -> dict[str, pa.Table]:
        """What has been emitted, by topic. A few events are held back until next time."""
        arrivals = [self._late, to_tables(self._singles)]
        if self._batches:
            batch = pa.concat_tables(self._batches, promote_options="permissive")
            arrivals.append({topic: part.table for topic, part in check_batch(batch).items()})
        self._singles, self._batches, self._late, self.undelivered = [], [], {}, 0
        delivered = {}
        for topic in TOPICS:
            if tables := [tables[topic] for tables in arrivals if topic in tables]:
                table = pa.concat_tables(tables)
                order = self._rng.permutation(table.num_rows)
                late = 0 if is_last else int(_LATE_SHARE * len(order))
                doubled = order[late : late + int(_DOUBLED_SHARE * len(order))]
                self._late[topic] = table.take(order[:late])
                delivered[topic] = table.take(np.concatenate([order[late:], doubled]))
        return delivered

    def _counted(self, events: int) -> None:
        self.count += events
        self.undelivered += events


def _column(value: Any, size: int) -> pa.Array:
    return (
        pa.array(value)
        if isinstance(value, np.ndarray | list | pa.Array)
        else pa.repeat(value, size)
    )


def _turns(sources: Ints) -> Ints:
    """For each event, how many its source has had so far, itself included."""
    order = np.argsort(sources, kind="stable")
    turns = np.empty(len(sources), np.int64)
    turns[order] = np.arange(len(sources)) - np.searchsorted(sources[order], sources[order]) + 1
    return turns
