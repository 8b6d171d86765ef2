"""One run of a collector: how its events reach the log, when it ends, and what it has counted."""

import copy
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from fabriclog.log.protocol import Log
from fabriclog.producers.collectors.history import (
    LATE_MICROS,
    Backlog,
    PlacedHistory,
    ReadPast,
    event_draft,
    in_observed_order,
    late_stretch,
    place,
    topic_of,
)
from fabriclog.producers.collectors.positions import PositionStore, StreamPosition, StreamStates
from fabriclog.producers.collectors.streams import RECOVERED, Stream
from fabriclog.producers.collectors.wall_clock import now_micros
from fabriclog.producers.importers.format import Draft, Input
from fabriclog.producers.live.write_ahead import (
    LostEvents,
    NewEvent,
    StampedBatch,
    Write,
    WriteAheadProducer,
    stamped_batches,
)
from fabriclog.schemas.errors import (
    FabriclogError,
    InvalidInput,
    LogError,
    LogUnavailable,
    StoreError,
)
from fabriclog.schemas.times import to_datetime

logger = logging.getLogger("fabriclog.collector")

TICK_SECONDS = 0.05
IDLE_TICK_SECONDS = 1.0
"""The longest wait of a collector that runs on every host, and has had nothing to read."""
_WARNING_SECONDS = 600
_WARNINGS_MAX = 1000
_WATCH_SECONDS = 1.0


class Unreachable(InvalidInput):
    """A source does not answer, or its program failed. A collector that polls tries again."""

    # What the log is told in place of the message, where that quotes a program's own words.
    for_the_log: str | None = None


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

    Events wait here until `commit`, which makes them and the positions durable together. A thread
    of its own records when a stream's read is overdue, as the collector's may hang.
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
        read_past: ReadPast | None = None,
    ) -> None:
        self.once = once
        self.counts = Counts()
        self.is_interrupted = should_stop
        self._positions = PositionStore(folder, source)
        self._read_past = read_past
        self._streams: dict[str, Stream] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._history_seen: Counter[str] = Counter()
        # The streams that the next commit has live events of.
        self._written: set[Stream] = set()
        # Held to change a stream, and to use the producer or the store.
        self._lock = threading.RLock()
        self._is_closing = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="fabriclog_watch", daemon=True)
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
        self._watchdog.start()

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
        with self._lock:
            return self._positions.claim(stream)

    def stream(
        self, name: str, topics: Iterable[str] | None = None, *, interval: float = 0
    ) -> Stream:
        """Declare something that is read every `interval` seconds, to say when it cannot be seen.

        `topics` are those that it feeds, by default all. The name is recorded, so leave secrets out.
        """
        with self._lock:
            if name in self._streams:
                raise InvalidInput(f"{name} is named twice")
            saved = self._positions.stream_state(name)
            stream = Stream(name, topics, interval, saved, self._lock, is_followed=not self.once)
            self._streams[name] = stream
            return stream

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
        self._writes += map(_as_live, drafts)
        self.counts.added += len(drafts)

    def add_history(self, event: Mapping[str, Any]) -> None:
        """Record an event of the past at its `time`, as `import` would. It is checked at once."""
        source = self._producer.source
        backlog = self._backlogs.setdefault("", Backlog(source, keeps_order=True))
        backlog.drafts.append(event_draft(event, self._history_seen))
        self.counts.added += 1

    def add_read(
        self,
        stream: Stream,
        drafts: Sequence[Draft],
        *,
        is_ordered: bool = True,
        keeps_order: bool = False,
    ) -> None:
        """Record what a read gave: as history while the stream is behind, and else as of now.

        An ordered stream's history stays above its earlier events. `keeps_order` is as in `Format`.
        """
        # History goes ahead of a commit's live events, so it may not follow them in one stream.
        if drafts and stream.is_behind and stream not in self._written:
            new = Backlog(stream.name, stream.floor if is_ordered else 0, keeps_order)
            self._backlogs.setdefault(stream.name, new).drafts += drafts
            self.counts.added += len(drafts)
        elif drafts:
            self.add_draft(*drafts)
            self._written.add(stream)

    def take_in(self, file: Input) -> None:
        """Move a parser's counts and warnings here."""
        self.counts.read += file.read
        self.counts.not_understood += file.not_understood
        for message in file.warnings:
            self.warn(f"{file.name}: {message}")
        file.read, file.not_understood, file.warnings = 0, 0, {}

    def add_table(self, table: pa.Table, streams: Iterable[Stream] = ()) -> None:
        """Record a table's rows, as `Producer.emit_batch` takes them. `streams` gave them."""
        if table.num_rows:
            self._written.update(streams)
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
        with self._lock:
            if self._failure is not None:
                raise self._failure
            try:
                self._commit()
            except BaseException as error:
                self._failure = error
                raise

    def close(self) -> bool:
        """End the run. False means that committed events are left for the next run to send."""
        self._is_closing.set()
        self._watchdog.join()
        try:
            self._record_blindness(is_last=True)
            was_abandoned = self._producer.is_abandoned
            is_delivered = self._producer.close()
            if not was_abandoned:
                self._positions.forget(self._stored)
            return is_delivered
        finally:
            self._positions.close()

    def _commit(self) -> None:
        placed = self._place_history()
        history = [one for stamped, _ in placed.epochs for one in stamped_batches(stamped.events)]
        # A recovery cites the history that it vouches for, so that its absence shows as a gap.
        facts = ([one["fact"] for one in s.events if "fact" in one] for s, _ in placed.epochs)
        vouched = tuple(each[-1] for each in facts if each)
        streams = self._streams_to_record()
        notices = [notice for stream in streams for notice in stream.take_notices()]
        # With no stretch to end, a backfill leaves just what an import does, and no live round.
        if self.once and placed.is_first and all(one["type"] == RECOVERED for one in notices):
            notices = []
        self._writes += (
            NewEvent(one, vouched if one["type"] == RECOVERED else ()) for one in notices
        )

        def store(batch: StampedBatch | None) -> None:
            for stream in self._written:
                stream.floor = self._producer.clock
            states = _states_of(streams, exact=False)
            if batch or history or states or self._positions.has_moved():
                self._positions.commit(batch, states, history, with_positions=True)
            self._stored = [batch] if batch else self._stored

        if self._writes:
            self._wait_for_room()
            self._producer.write_ahead(self._writes, store)
        else:
            store(None)
        self._writes, self._written = [], set()
        if history:
            for batch in history:
                self._producer.resend(batch)
            self._positions.forget(history)

    def _place_history(self) -> PlacedHistory:
        """Stamp the backlogs. What cannot be placed goes ahead of the live events."""
        backlogs, self._backlogs, now = list(self._backlogs.values()), {}, now_micros()
        self._history_seen.clear()
        stretches = []
        # A time in the future is no history, and would take the log's end along with it.
        ahead = [one for backlog in backlogs for one in backlog.take_after(now + LATE_MICROS)]
        past = [backlog for backlog in backlogs if backlog.drafts]
        try:
            placed = self._placed(past) if past else PlacedHistory()
        except (LogError, StoreError) as error:
            self.warn(f"history is recorded as of now, and not at its own time: {error}")
            placed = PlacedHistory()
            stretches = list(filter(None, (late_stretch(backlog, now) for backlog in past)))
            unplaced = past
        else:
            unplaced = placed.mistimed
            for backlog in unplaced:
                self.warn(f"{backlog.stream} has gone back in time, so it is recorded as of now")
        self._writes = [
            *(NewEvent(start) for start, _ in stretches),
            *map(_as_live, [*in_observed_order(unplaced), *ahead]),
            *(NewEvent(end) for _, end in stretches),
            *self._writes,
        ]
        self._written.update(self._streams_of(backlogs if ahead else unplaced))
        for stamped, its_backlogs in placed.epochs:
            self._producer.follow_on_from(stamped.events)
            clocks = {event["fact"]: event["clock"] for event in stamped.events if "fact" in event}
            drafts = [one for backlog in its_backlogs for one in backlog.drafts]
            self.counts.added -= len(drafts) - stamped.added
            # Each run tells of the host and its boot again, which are no records of their own.
            self.counts.already_had += sum(
                one.fact not in clocks and topic_of(one) not in ("topology", "control")
                for one in drafts
            )
            for stream in self._streams_of(its_backlogs):
                stream.floor = max([stream.floor, *clocks.values()])
            if stamped.before_horizon:
                self.warn(
                    f"{stamped.before_horizon:,} KV events of history are left out, as they belong "
                    "to a stretch that was pruned"
                )
            if stamped.too_late:
                self.warn(
                    f"{stamped.too_late:,} events of history sort after live ones that happened "
                    "later: the log has too few free clock values at their time"
                )
        return placed

    def _placed(self, backlogs: list[Backlog]) -> PlacedHistory:
        if self._read_past is None:
            raise LogUnavailable("this recording cannot read its log")
        # History cites what was recorded before it, as far as the log has that.
        self._producer.flush()
        with self._read_past({topic for one in backlogs for topic in one.topics}) as past:
            return place(self._producer.source, backlogs, past)

    def _streams_of(self, backlogs: list[Backlog]) -> list[Stream]:
        return [self._streams[one.stream] for one in backlogs if one.stream in self._streams]

    def _streams_to_record(self) -> list[Stream]:
        streams = list(self._streams.values())
        # A single try at what never answered is an error on the screen, and most often a typo.
        is_typo = self.once and all(one.last_seen is None and not one.floor for one in streams)
        return [] if is_typo else streams

    def _watch(self) -> None:
        while not self._is_closing.wait(_WATCH_SECONDS):
            self._record_blindness(is_last=False)

    def _record_blindness(self, *, is_last: bool) -> None:
        """Commit the streams that have gone blind, without the read that may be half done."""
        with self._lock:
            if self._failure is not None:
                return
            streams = self._streams_to_record()
            blind = [stream for stream in streams if stream.is_newly_blind()]

            def store(batch: StampedBatch) -> None:
                self._positions.commit(batch, _states_of(blind, exact=True), with_positions=False)
                self._stored = [batch]

            try:
                if blind and not self._producer.make_room():
                    notices = [NewEvent(one) for stream in blind for one in stream.take_notices()]
                    self._producer.write_ahead(notices, store)
                if is_last and (
                    states := _states_of(filter(Stream.is_settled, streams), exact=True)
                ):
                    self._positions.commit(None, states, with_positions=False)
            except FabriclogError as error:
                self.warn(f"cannot record that a stream is not seen: {error}")
                self._failure = error

    def _wait_for_room(self) -> None:
        while refusal := self._producer.make_room():
            if self.is_over():
                raise LogUnavailable(refusal)
            self.warn(f"not reading until there is room: {refusal}")
            self.pause(1)


def _as_live(draft: Draft) -> NewEvent:
    return NewEvent(draft.event | {"time": to_datetime(draft.time)}, draft.follows)


def _states_of(streams: Iterable[Stream], *, exact: bool) -> StreamStates:
    return {one.name: state for one in streams if (state := one.take_state(exact=exact))}
