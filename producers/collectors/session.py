"""One run of a collector: its way to the log, when it ends, and what it has counted."""

import io
import logging
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from fabriclog.log.protocol import Log
from fabriclog.producers.collectors.ledger import Ledger, Position, Unsent
from fabriclog.producers.importers.format import Draft, Input
from fabriclog.producers.live.outbox import Parcel
from fabriclog.producers.live.producer import Producer
from fabriclog.producers.table_files import join_tables, read_tables, write_tables
from fabriclog.schemas.errors import InvalidInput, LogUnavailable, StoreError
from fabriclog.schemas.model import EVENT_TYPES, Event

logger = logging.getLogger("fabriclog.collector")

TICK_SECONDS = 0.05
_WARNING_SECONDS = 600
_WARNINGS_MAX = 1000
_IDS_KEPT = 100_000


class Unreachable(InvalidInput):
    """A source does not answer, or its program failed. It may do better later."""


@dataclass
class Counts:
    """`read`, `already_had`, `not_understood` and `missed` count the source's own records."""

    read: int = 0
    added: int = 0
    already_had: int = 0
    not_understood: int = 0
    missed: int = 0


class Collector(Protocol):
    kind: str

    @property
    def source(self) -> str: ...

    def follow(self, recording: "Recording") -> None:
        """Record until `recording.is_over()`, or with `recording.once` what is there now."""


class Recording:
    """Events wait here until `commit`, which makes them and the positions durable together."""

    def __init__(
        self,
        log: Callable[[], Log],
        source: str,
        folder: Path,
        *,
        once: bool,
        duration: float | None,
        should_stop: Callable[[], bool],
    ) -> None:
        self.once = once
        self.counts = Counts()
        self.is_interrupted = should_stop
        self._ledger = Ledger(folder)
        self._steps: list[Callable[[], object]] = []
        self._unsent: list[Unsent] = []
        self._committed_seqs = deque([0, 0], maxlen=2)
        self._ids: OrderedDict[str, str] = OrderedDict()
        self._warned: dict[str, float] = {}
        try:
            # `commit` bounds the buffer, as a call that waited for room there would never end.
            self._producer = Producer(log, source, state_dir=folder, buffer_events=sys.maxsize)
        except BaseException:
            self._ledger.close()
            raise
        self._delivery = self._producer._running()
        self._ends = time.monotonic() + (float("inf") if duration is None else duration)

    def resume(self) -> None:
        unsent = self._ledger.unsent()
        try:
            for epoch, first_clock, tables in unsent:
                self._delivery.resend(list(read_tables(io.BytesIO(tables))), epoch, first_clock)
        except OSError as error:
            raise StoreError(f"cannot spool the events of an earlier run: {error}") from error
        self._ledger.forget(unsent)

    def position(self, stream: str) -> Position:
        return self._ledger.claim(stream)

    def is_over(self) -> bool:
        return self.is_interrupted() or time.monotonic() >= self._ends

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.is_over() and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, TICK_SECONDS))

    def warn(self, message: str) -> None:
        """The same trouble is told again only now and then."""
        now = time.monotonic()
        if now - self._warned.get(message, -_WARNING_SECONDS) >= _WARNING_SECONDS:
            if len(self._warned) >= _WARNINGS_MAX:
                self._warned.clear()
            self._warned[message] = now
            logger.warning("%s", message)

    def add(self, event: Event) -> None:
        """A checked event, as importers draft them."""
        topic = EVENT_TYPES[event["type"]].topic
        self._steps.append(partial(self._delivery.outbox.put, dict(event), topic, None))
        self.counts.added += 1

    def add_draft(self, draft: Draft) -> None:
        """Its causes are named if this run has recorded them lately."""

        def put() -> None:
            causes = [self._ids[fact] for fact in draft.follows if fact in self._ids]
            event = draft.event | {"causes": sorted(causes)}
            topic = EVENT_TYPES[draft.event["type"]].topic
            self._ids[draft.fact] = self._delivery.outbox.put(event, topic, None)
            if len(self._ids) > _IDS_KEPT:
                self._ids.popitem(last=False)

        self._steps.append(put)
        self.counts.added += 1

    def take_in(self, file: Input) -> None:
        """Move a parser's counts and warnings here."""
        self.counts.read += file.read
        self.counts.not_understood += file.not_understood
        for message in file.warnings:
            self.warn(f"{file.name}: {message}")
        file.read, file.not_understood, file.warnings = 0, 0, {}

    def add_table(self, table: pa.Table) -> None:
        self._steps.append(partial(self._producer.emit_batch, table))
        self.counts.added += table.num_rows

    def add_gap(self, topic: str, count: int) -> None:
        """Records of the source that are lost for good."""
        self._steps.append(partial(self._delivery.outbox.skip, topic, count))
        self.counts.missed += count

    def commit(self) -> None:
        if self._steps:
            self._wait_for_room()
            self._delivery.write_ahead(self._stamp, self._keep)
            self._committed_seqs.append(self._delivery.outbox.stamper.seq)
        elif self._ledger.has_moved():
            self._ledger.commit(None)

    def close(self) -> bool:
        """Whether all that was committed is in the log. If not, the next run sends it."""
        try:
            is_whole = not self._delivery.outbox.closed
            is_delivered = self._producer.close()
            if is_whole:
                self._ledger.forget(self._unsent)
            return is_delivered
        finally:
            self._ledger.close()

    def _wait_for_room(self) -> None:
        outbox = self._delivery.outbox
        if outbox.holds(self._committed_seqs[0]):
            self._producer.flush()
        while refusal := outbox.refusal:
            if self.is_over():
                raise LogUnavailable(refusal)
            self.warn(f"not reading until there is room: {refusal}")
            self.pause(1)

    def _stamp(self) -> None:
        steps, self._steps = self._steps, []
        for step in steps:
            step()

    def _keep(self, parcels: list[Parcel]) -> None:
        body = io.BytesIO()
        write_tables(body, join_tables(table for parcel in parcels for table in parcel.tables()))
        self._unsent = [Unsent(self._producer.epoch, parcels[0].first_clock, body.getvalue())]
        self._ledger.commit(self._unsent[0])


def now_micros() -> int:
    return time.time_ns() // 1000
