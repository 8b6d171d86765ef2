"""One run of a collector: how its events reach the log, when it ends, and what it has counted."""

import copy
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from fabriclog.log.protocol import Log
from fabriclog.producers.collectors.positions import PositionStore, StreamPosition
from fabriclog.producers.importers.format import Draft, Input
from fabriclog.producers.live.write_ahead import (
    LostEvents,
    NewEvent,
    StampedBatch,
    Write,
    WriteAheadProducer,
)
from fabriclog.schemas.errors import InvalidInput, LogUnavailable
from fabriclog.schemas.times import to_datetime

logger = logging.getLogger("fabriclog.collector")

TICK_SECONDS = 0.05
_WARNING_SECONDS = 600
_WARNINGS_MAX = 1000


class Unreachable(InvalidInput):
    """A source does not answer, or its program failed. A collector that polls tries again."""


@dataclass
class Counts:
    """What a run has done. `added` counts events, and the others the source's own records."""

    read: int = 0
    added: int = 0
    already_had: int = 0
    not_understood: int = 0
    missed: int = 0


class Collector(Protocol):
    """Follows a live source into the log. Any object with these three members is one.

    `kind` names the folder of its positions, and `source` is the default source of its events.
    """

    kind: str

    @property
    def source(self) -> str: ...

    def follow(self, recording: "Recording") -> None:
        """Record until `recording.is_over()`, or with `recording.once` what is there now."""


class Recording:
    """What a collector records through: it takes events, keeps positions and says when to stop.

    Events wait here until `commit`, which makes them and the positions durable together.
    """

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
        self._positions = PositionStore(folder)
        self._writes: list[Write] = []
        self._stored: list[StampedBatch] = []
        self._failure: BaseException | None = None
        self._warned: dict[str, float] = {}
        try:
            self._producer = WriteAheadProducer(log, source, folder)
        except BaseException:
            self._positions.close()
            raise
        self._ends = time.monotonic() + (float("inf") if duration is None else duration)

    def resume(self) -> None:
        """Send again what earlier runs committed and may not have delivered."""
        batches = self._positions.unsent()
        for batch in batches:
            self._producer.resend(batch)
        self._positions.forget(batches)

    def position(self, stream: str) -> StreamPosition:
        """Where this collector is in a stream: JSON values by key, which `commit` saves.

        Ask once for each stream. A second process that asks for the same one is refused.
        """
        return self._positions.claim(stream)

    def is_over(self) -> bool:
        """Whether the run was told to stop, or its duration has passed."""
        return self.is_interrupted() or time.monotonic() >= self._ends

    def pause(self, seconds: float) -> None:
        """Sleep, but wake when the run is over."""
        until = time.monotonic() + seconds
        while not self.is_over() and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, TICK_SECONDS))

    def warn(self, message: str) -> None:
        """Log a warning. The same one is repeated every ten minutes at most."""
        now = time.monotonic()
        if now - self._warned.get(message, -_WARNING_SECONDS) >= _WARNING_SECONDS:
            if len(self._warned) >= _WARNINGS_MAX:
                self._warned.clear()
            self._warned[message] = now
            logger.warning("%s", message)

    def add(self, event: Mapping[str, Any]) -> None:
        """Record an event in the JSON form, as `Producer.emit` takes it. `commit` checks it."""
        self._writes.append(NewEvent(copy.deepcopy(event)))
        self.counts.added += 1

    def add_draft(self, *drafts: Draft) -> None:
        """Record an importer's drafts. Each cites the causes that this run has recorded."""
        for draft in drafts:
            fields = draft.event | {"time": to_datetime(draft.time)}
            self._writes.append(NewEvent(fields, draft.follows))
        self.counts.added += len(drafts)

    def take_in(self, file: Input) -> None:
        """Move a parser's counts and warnings here."""
        self.counts.read += file.read
        self.counts.not_understood += file.not_understood
        for message in file.warnings:
            self.warn(f"{file.name}: {message}")
        file.read, file.not_understood, file.warnings = 0, 0, {}

    def add_table(self, table: pa.Table) -> None:
        """Record a table's rows, as `Producer.emit_batch` takes them."""
        if table.num_rows:
            self._writes.append(table)
            self.counts.added += table.num_rows

    def add_gap(self, topic: str, count: int) -> None:
        """Record that this many of the source's records are lost for good."""
        self._writes.append(LostEvents(topic, count))
        self.counts.missed += count

    def commit(self) -> None:
        """Make the events added so far durable, in one transaction with the positions.

        A malformed event raises `InvalidEvent`. After any failure, every later commit raises it
        too, so that no position is saved without the events that led to it.
        """
        if self._failure is not None:
            raise self._failure
        try:
            if self._writes:
                self._wait_for_room()
                self._producer.write_ahead(self._writes, self._store)
                self._writes = []
            elif self._positions.has_moved():
                self._positions.commit(None)
        except BaseException as error:
            self._failure = error
            raise

    def close(self) -> bool:
        """End the run. False means that committed events are left for the next run to send."""
        try:
            was_abandoned = self._producer.is_abandoned
            is_delivered = self._producer.close()
            if not was_abandoned:
                self._positions.forget(self._stored)
            return is_delivered
        finally:
            self._positions.close()

    def _wait_for_room(self) -> None:
        while refusal := self._producer.make_room():
            if self.is_over():
                raise LogUnavailable(refusal)
            self.warn(f"not reading until there is room: {refusal}")
            self.pause(1)

    def _store(self, batch: StampedBatch) -> None:
        self._positions.commit(batch)
        self._stored = [batch]


def now_micros() -> int:
    return time.time_ns() // 1000
