"""A producer whose caller stores the stamped events before any of them is sent.

A collector stores them in one transaction with its position in the source. After a crash it hands
them to `resend`. They have the same ids as before, so those that had arrived count once. History,
which was stamped as an import is, takes the same way.
"""

import io
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.protocol import Log
from fabriclog.producers.live.outbox import CHUNK_EVENTS_MAX
from fabriclog.producers.live.producer import Producer
from fabriclog.producers.table_files import TopicTable, join_tables, read_tables, write_tables
from fabriclog.schemas.errors import InvalidEvent, StoreError
from fabriclog.schemas.model import EVENT_TYPES, ROUND_BITS, TOPICS, Event
from fabriclog.schemas.tables import to_tables

_FACTS_REMEMBERED = 100_000


class NewEvent(NamedTuple):
    """An event in the JSON form. `follows` has the facts of recent events that caused it."""

    fields: Mapping[str, Any]
    follows: tuple[str, ...] = ()


class LostEvents(NamedTuple):
    """Events of a topic that were lost before they reached the producer. They show as a gap."""

    topic: str
    number: int


class StampedBatch(NamedTuple):
    """Stamped events that may be in neither the log nor the spool, as `write_tables` packs them."""

    epoch: int
    first_clock: int
    tables: bytes


Write: TypeAlias = NewEvent | LostEvents | pa.Table


def stamped_batches(events: Sequence[Event]) -> Iterator[StampedBatch]:
    """Pack the stamped events of one epoch, in pieces of the size of an append."""
    for start in range(0, len(events), CHUNK_EVENTS_MAX):
        piece, body = events[start : start + CHUNK_EVENTS_MAX], io.BytesIO()
        write_tables(body, to_tables(piece).items())
        yield StampedBatch(piece[0]["epoch"], piece[0]["clock"], body.getvalue())


class WriteAheadProducer(Producer):
    """Records events through `write_ahead`, which only one thread may call."""

    def __init__(self, log: Callable[[], Log], source: str, state_dir: Path) -> None:
        # Nothing is sent during `write_ahead`, so a wait for room in there would never end.
        # `make_room` bounds the buffer instead.
        super().__init__(log, source, state_dir=state_dir, buffer_events=sys.maxsize)
        self._outbox = self._running().outbox
        self._last_two_seqs = deque([0, 0], maxlen=2)
        self._id_of_fact: OrderedDict[str, str] = OrderedDict()

    @property
    def is_abandoned(self) -> bool:
        """Before `close`: whether a failed write has dropped what was in memory."""
        return self._outbox.closed

    @property
    def clock(self) -> int:
        """No event of this epoch has a higher clock."""
        return self._outbox.stamper.clock

    def write_ahead(self, writes: Iterable[Write], store: Callable[[StampedBatch], None]) -> None:
        """Check and stamp some writes, and send them only once `store` has returned.

        A malformed one raises `InvalidEvent` before any is stamped. `store` gets all events that
        are in memory only, so each batch replaces the last. If it fails, none of them is ever sent,
        and the producer is closed.
        """
        steps = [self._check_write(write) for write in writes]
        with self._running().holding_back() as unsent:
            for step in steps:
                step()
            chunks, body = unsent(), io.BytesIO()
            write_tables(body, join_tables(table for chunk in chunks for table in chunk.tables()))
            store(StampedBatch(self.epoch, chunks[0].first_clock, body.getvalue()))
        self._last_two_seqs.append(self._outbox.stamper.seq)

    def resend(self, batch: StampedBatch) -> None:
        """Spool a batch of another epoch, whether or not it arrived. Later events sort after it."""
        try:
            tables = list(read_tables(io.BytesIO(batch.tables)))
            self._lift_above(tables)
            self._running().resend(tables, batch.epoch, batch.first_clock)
        except OSError as error:
            raise StoreError(f"cannot spool events that were written ahead: {error}") from error

    def follow_on_from(self, events: Iterable[Event]) -> None:
        """Sort later events after these of another epoch, and let them cite their facts."""
        highest = 0
        for event in events:
            highest = max(highest, event["clock"], event.get("round", 0) << ROUND_BITS)
            if "fact" in event:
                self._remember(event["fact"], "{source}/{epoch}#{seq}".format_map(event))
        self._lift(highest)

    def make_room(self) -> str | None:
        """Flush if two batches are in memory. Returns why no more fit, if the spool is full."""
        if self._outbox.holds(self._last_two_seqs[0]):
            self.flush()
        return self._outbox.refusal

    def _lift_above(self, tables: list[TopicTable]) -> None:
        for topic, table in tables:
            reserved = pc.max(table["round"]).as_py() if topic == "control" else None
            self._lift(max(pc.max(table["clock"]).as_py(), (reserved or 0) << ROUND_BITS))

    def _lift(self, clock: int) -> None:
        # Waiting to hear the round that history reserves would let an event slip in below it.
        with self._outbox.lock:
            self._outbox.stamper.lift(clock)

    def _check_write(self, write: Write) -> Callable[[], object]:
        """Check a write, and return the call that stamps it."""
        if isinstance(write, NewEvent):
            event, clocks = self._check(self._without_stamp(write.fields))
            return partial(self._put, event, clocks, write.follows)
        if not isinstance(write, LostEvents):
            return partial(self._outbox.put_batch, *self._check_batch(write, None))
        if write.topic not in TOPICS:
            raise InvalidEvent("topic", f"must be one of {', '.join(TOPICS)}, not {write.topic!r}")
        if type(write.number) is not int or not 0 < write.number < 2**32:
            raise InvalidEvent("count", f"must be from 1 to 2^32 - 1, not {write.number!r}")
        return partial(self._outbox.skip, *write)

    def _put(self, event: Event, clocks: list[int] | None, follows: tuple[str, ...]) -> None:
        if causes := {self._id_of_fact[fact] for fact in follows if fact in self._id_of_fact}:
            event["causes"] = sorted(causes.union(event.get("causes", ())))
        event_id = self._outbox.put(event, EVENT_TYPES[event["type"]].topic, clocks)
        if "fact" in event:
            self._remember(event["fact"], event_id)

    def _remember(self, fact: str, event_id: str) -> None:
        self._id_of_fact[fact] = event_id
        if len(self._id_of_fact) > _FACTS_REMEMBERED:
            self._id_of_fact.popitem(last=False)
