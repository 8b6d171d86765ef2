"""Gives events their stamp: source, epoch, seq, clock and prev. No locks, no timers, no I/O."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from fabriclog.producers.clock.rounds import last_clock
from fabriclog.producers.clock.stamped_rows import StampedRows
from fabriclog.schemas.batches import CheckedRows
from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.event_rows import EventRow
from fabriclog.schemas.ids import EventId
from fabriclog.schemas.model import (
    BOOKKEEPING_TYPES,
    FIRST_LIVE_CLOCK,
    ROUND_BITS,
    SPLIT_TYPES,
    Event,
)

OWN_FIELDS = frozenset(("source", "epoch", "seq", "clock", "prev"))
# Parts must have consecutive seqs, which only whoever stamps them can promise.
OWN_TYPES = (*BOOKKEEPING_TYPES, *SPLIT_TYPES)

# Each range is reported as soon as it ends, so forgetting old ones loses nothing.
_RANGES_MAX = 1000


def draw_epoch() -> int:
    """A random epoch: below 2^53, so that it survives JSON, and never 1, the default of lines."""
    return 2 + secrets.randbelow(2**53 - 2)


def own_type_error(type_name: str) -> InvalidEvent:
    advice = ": give all the claims in one event" if type_name in SPLIT_TYPES else ""
    return InvalidEvent("type", f"{type_name} is written by the producer itself{advice}")


def own_field_error(name: str) -> InvalidEvent:
    return InvalidEvent(name, "is set by the producer: leave it out")


@dataclass(slots=True)
class Stamper:
    """The counters of one epoch, and the ranges of its events that were dropped or cut off.

    Each event takes the next `seq` and a higher `clock`. State folders store these fields by name.
    """

    source: str
    epoch: int = field(default_factory=draw_epoch)
    seq: int = 0
    clock: int = FIRST_LIVE_CLOCK - 1
    last_on_topic: dict[str, int] = field(default_factory=dict)
    dropped: list[dict[str, int]] = field(default_factory=list)
    cut_off: list[dict[str, int]] = field(default_factory=list)
    # The first seq and the lowest clock of a cut-off that has not ended yet.
    cut_off_from: tuple[int, int] | None = None

    def last_id(self) -> EventId:
        return EventId(self.source, self.epoch, self.seq, self.clock)

    def lift(self, clock: int) -> None:
        """Raise the clock to at least this value."""
        self.clock = max(self.clock, clock)

    def stamp(self, event: Event, topic: str) -> Event:
        """Write the next stamp into an event."""
        event["prev"] = self.last_on_topic.get(topic, 0)
        # No call from here on: a signal is handled at one, and would leave a seq with no event.
        event["source"] = self.source
        event["epoch"] = self.epoch
        event["seq"] = self.seq = seq = self.seq + 1
        event["clock"] = self.clock = self.clock + 1
        self.last_on_topic[topic] = seq
        return event

    def stamp_row(self, row: EventRow) -> None:
        """As `stamp`, and as safe from signals."""
        topic = row.topic
        row.prev = self.last_on_topic.get(topic, 0)
        row.source, row.epoch = self.source, self.epoch
        row.seq = self.last_on_topic[topic] = self.seq = self.seq + 1
        row.clock = self.clock = self.clock + 1

    def stamp_batch(self, checked: CheckedRows, now_micros: int) -> StampedRows:
        """Stamp rows 0 to n - 1 of a batch in that order, whichever topics they belong to."""
        count, seq, before = len(checked.table), self.seq + 1, dict(self.last_on_topic)
        stamped = StampedRows(
            checked, self.source, self.epoch, seq, self.clock + 1, before, now_micros
        )
        last_on_topic = {topic: seq + int(rows[-1]) for topic, rows in checked.rows.items()}
        self.seq += count
        self.clock += count
        self.last_on_topic.update(last_on_topic)
        return stamped

    def announce(self, heard_round: int) -> Event:
        """The announcement of the next round, which has that round's first clock."""
        self.lift(last_clock(max(heard_round, self.clock >> ROUND_BITS)))
        event = {"type": "round.announced", "round": (self.clock + 1) >> ROUND_BITS}
        return self.stamp(event, "control")

    def report(self, *, closing: bool) -> Event:
        """Stamp a heartbeat or a close, which lists the dropped and cut-off ranges."""
        event = {
            "type": "source.closed" if closing else "source.heartbeat",
            "last_on_topic": dict(self.last_on_topic),
            "dropped": list(self.dropped),
            "cut_off": list(self.cut_off),
        }
        return self.stamp(event, "control")

    def drop_from(self, from_seq: int) -> None:
        """List that event, and all stamped since, as dropped."""
        while self.dropped and self.dropped[-1]["to_seq"] >= from_seq - 1:
            from_seq = min(from_seq, self.dropped.pop()["from_seq"])
        self.dropped.append({"from_seq": from_seq, "to_seq": self.seq})
        del self.dropped[:-_RANGES_MAX]

    def has_cut_off_events(self) -> bool:
        """Whether events were stamped during a cut-off that still lasts."""
        return self.cut_off_from is not None and self.cut_off_from[0] <= self.seq

    def end_cut_off(self, heard_round: int) -> None:
        """Record the cut-off's range. Its events may belong anywhere up to this round's end."""
        if self.cut_off_from is not None and self.has_cut_off_events():
            from_seq, from_clock = self.cut_off_from
            to_clock = last_clock(max(heard_round, self.clock >> ROUND_BITS))
            seqs = {"from_seq": from_seq, "to_seq": self.seq}
            self.cut_off.append({**seqs, "from_clock": from_clock, "to_clock": to_clock})
            del self.cut_off[:-_RANGES_MAX]
        self.cut_off_from = None


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """Replace columns, keeping their places and types."""
    schema, arrays = table.schema, table.columns
    for name, values in columns.items():
        index = schema.get_field_index(name)
        is_numpy = isinstance(values, np.ndarray)
        arrays[index] = pa.array(values, arrays[index].type) if is_numpy else values
    return pa.Table.from_arrays(arrays, schema=schema)
