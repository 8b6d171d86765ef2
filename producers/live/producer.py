"""The producer: records one source's events without making its host wait for the log."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pyarrow as pa

from fabriclog.log.protocol import Log
from fabriclog.producers.clock.stamper import (
    OWN_FIELDS,
    OWN_TYPES,
    Stamper,
    own_field_error,
    own_type_error,
)
from fabriclog.producers.clock.tokens import (
    Causes,
    ClockOf,
    ParsedCauses,
    clock_token,
    read_causes,
    to_token,
)
from fabriclog.producers.live import arrow_batches as batching
from fabriclog.producers.live.delivery import Delivery
from fabriclog.producers.live.event_methods import Envelope, EventMethods
from fabriclog.producers.live.log_link import LogLink
from fabriclog.producers.live.outbox import Outbox
from fabriclog.producers.live.state_folder import open_state_folder
from fabriclog.schemas.batches import CheckedRows
from fabriclog.schemas.errors import FabriclogError, InvalidEvent, InvalidInput, LogUnavailable
from fabriclog.schemas.event_rows import check_row
from fabriclog.schemas.ids import EventId, split_id
from fabriclog.schemas.model import EVENT_TYPES, Event
from fabriclog.schemas.validation import check_event, check_field, unknown_field

logger = logging.getLogger("fabriclog.producer")

_ENVELOPE_NAMES = Envelope.__optional_keys__


class Producer(EventMethods):
    """Stamps events at once, and sends them in the background. Any thread may call it.

    `log` is a log, or a function that opens one. The function is called again while it raises
    `LogUnavailable`, and in a forked child; the producer closes the log that it returns.
    With `state_dir`, events are spooled there while the log is down, and a restart follows on
    from the last event. `when_full` says what a call does once there is no room left.
    """

    def __init__(
        self,
        log: Log | Callable[[], Log],
        source: str,
        *,
        clock_of: ClockOf | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        when_full: Literal["raise", "drop"] = "raise",
        buffer_events: int = 65_536,
        spool_bytes_max: int = 1 << 30,
        heartbeat_seconds: float = 30.0,
        stall_seconds: float = 5.0,
        wall_clock: Callable[[], float] = time.time,
        close_log: bool = False,
    ) -> None:
        self.source: str = check_field("source", source)
        if when_full not in ("raise", "drop"):
            raise InvalidInput(f"when_full must be 'raise' or 'drop', not {when_full!r}")
        _require_positive(
            buffer_events=buffer_events,
            spool_bytes_max=spool_bytes_max,
            heartbeat_seconds=heartbeat_seconds,
            stall_seconds=stall_seconds,
        )

        def start_epoch() -> Delivery:
            stamper, link, folder = Stamper(source), LogLink(log, close_log=close_log), None
            if state_dir is not None:
                folder = open_state_folder(Path(state_dir), stamper, link.destination())
            outbox = Outbox(
                stamper,
                [] if folder is None else folder.follows,
                buffer_events=buffer_events,
                drops=when_full == "drop",
                heartbeat_seconds=heartbeat_seconds,
                stall_seconds=stall_seconds,
                wall_clock=wall_clock,
            )
            delivery = Delivery(outbox, link, folder, spool_bytes_max)
            delivery.start()
            return delivery

        self._clock_of = clock_of
        self._start_epoch = start_epoch
        self._can_reopen = callable(log)
        self._lifecycle = threading.RLock()
        self._closed_as: bool | None = None
        self._delivery: Delivery | None = start_epoch()
        _open_producers.add(self)

    @property
    def epoch(self) -> int:
        return self._running().outbox.stamper.epoch

    def emit(self, event: Mapping[str, Any]) -> EventId:
        """Record an event given in the JSON form, without its stamp."""
        row = check_row(event) if type(event) is dict and "causes" not in event else None
        if row is None or row.type in OWN_TYPES:
            return self._record(self._without_stamp(event), {})
        return (self._delivery or self._running()).outbox.put_row(row, None)

    def emit_batch(self, table: pa.Table, *, causes: Causes = None) -> EventId | None:
        """Record a table's rows in order, all or none. Returns the last id, or None for no rows.

        Columns are named as in the JSON form. `causes` are causes of the whole batch.
        """
        outbox = self._running().outbox
        pieces, clocks = self._check_batch(table, causes)
        return outbox.put_batch(pieces, clocks) if pieces else None

    def token(self, event: EventId | None = None) -> str:
        """A header-safe string that another process can pass as a cause.

        It stands for `event`, or else for all that this producer has recorded so far.
        """
        outbox = self._running().outbox
        if event is None:
            last = outbox.last_written
            return clock_token(outbox.stamper.clock) if last is None else to_token(last)
        if not isinstance(event, EventId):
            raise InvalidInput(f"a token needs the id that a producer returned, not {event!r}")
        return to_token(event)

    def flush(self, *, wait_seconds: float = 0.0) -> bool:
        """Return once all events so far are durable: True in the log, False in the spool.

        It is also False while a spool that an earlier epoch left for this log waits.
        If they can be put in neither, they stay in memory to be sent later, and this raises
        `LogUnavailable`, or with `when_full="drop"` returns False.
        `wait_seconds` is how long to keep trying a log that is down.
        """
        if self._closed_as is not None:
            return self._closed_as
        return self._delivery is None or self._delivery.flush(wait_seconds)

    async def aflush(self, *, wait_seconds: float = 0.0) -> bool:
        """`flush` for asyncio: other tasks run meanwhile."""
        import asyncio

        return await asyncio.to_thread(self.flush, wait_seconds=wait_seconds)

    def close(self, *, wait_seconds: float = 0.0) -> bool:
        """Flush, and end the epoch. It returns and raises as `flush` does."""
        with self._lifecycle:
            if self._closed_as is None:
                self._closed_as = False
                _open_producers.discard(self)
                self._closed_as = self._delivery is None or self._delivery.close(wait_seconds)
            return self._closed_as

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._close_quietly()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, kind)

    def _record(self, fields: dict[str, Any], envelope: Mapping[str, Any]) -> EventId:
        if envelope:
            for name in envelope.keys() - _ENVELOPE_NAMES:
                known = [*(each for each in fields if each != "type"), *sorted(_ENVELOPE_NAMES)]
                raise unknown_field(name, fields["type"], known)
            fields.update(envelope)
        causes = self._read_causes(fields)
        event = check_row(fields) or check_event(fields)
        clocks = causes and self._clocks_of(causes)
        outbox = (self._delivery or self._running()).outbox
        if isinstance(event, dict):
            return outbox.put(event, EVENT_TYPES[event["type"]].topic, clocks)
        return outbox.put_row(event, clocks)

    def _without_stamp(self, event: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of a caller's event. The fields and types that are the producer's are refused."""
        if type(event) is not dict and not isinstance(event, Mapping):
            raise InvalidEvent(None, f"an event must be a mapping, not {type(event).__name__}")
        fields = dict(event)
        if not OWN_FIELDS.isdisjoint(fields):
            for name in sorted(OWN_FIELDS & fields.keys()):
                value = fields.pop(name)
                if value is not None and (name, value) != ("source", self.source):
                    raise own_field_error(name)
        if isinstance(type_name := fields.get("type"), str) and type_name in OWN_TYPES:
            raise own_type_error(type_name)
        return fields

    def _check(self, fields: dict[str, Any]) -> tuple[Event, list[int] | None]:
        """The checked event, and the clocks of its causes."""
        causes = self._read_causes(fields)
        return check_event(fields), causes and self._clocks_of(causes)

    def _read_causes(self, fields: dict[str, Any]) -> ParsedCauses | None:
        """Turn an event's causes into ids, in place."""
        if fields.get("causes") is None:
            return None
        causes = read_causes(fields["causes"])
        fields["causes"] = causes.ids
        return causes

    def _clocks_of(self, causes: ParsedCauses) -> list[int]:
        return causes.clocks + self._look_up(causes.without_clock)

    def _check_batch(self, table: pa.Table, causes: Causes) -> tuple[list[CheckedRows], list[int]]:
        """The checked rows in pieces of one append each, and the clocks of their causes."""
        if (rows := batching.check_unstamped(table)) is None:
            return [], []
        shared = read_causes(() if causes is None else causes)
        shared_ids = check_field("causes", shared.ids)
        clocks = shared.clocks + self._look_up(shared.without_clock + batching.cited_ids(rows))
        if shared_ids:
            rows = batching.with_first_causes(rows, shared_ids)
        return batching.split(batching.within_size_limit(rows, self.source)), clocks

    def _look_up(self, ids: list[str]) -> list[int]:
        """The clocks of plain ids. One that is found nowhere stays a cause, and shows as a gap."""
        if not ids:
            return []
        stamper = self._running().outbox.stamper
        foreign = []
        for cause in ids:
            source, epoch, seq = split_id(cause)
            if (source, epoch) != (stamper.source, stamper.epoch):
                foreign.append(cause)
            elif seq > stamper.seq:
                raise InvalidEvent("causes", f"{cause!r} has not happened yet")
        if not foreign:
            return []
        if self._clock_of is None:
            raise InvalidEvent(
                "causes",
                f"{foreign[0]!r} is a plain id, and its clock is unknown here: pass the id that "
                "the producer's method returned, or a token from producer.token()",
            )
        try:
            return list(self._clock_of(foreign).values())
        except LogUnavailable:
            return []

    def _running(self) -> Delivery:
        if (delivery := self._delivery) is not None:
            return delivery
        with self._lifecycle:
            if self._closed_as is not None:
                raise InvalidInput(f"the producer of {self.source!r} is closed")
            if not self._can_reopen:
                raise InvalidInput(
                    f"the producer of {self.source!r} was made before a fork, and its log does "
                    "not work in the child: make a new one there"
                )
            self._delivery = self._delivery or self._start_epoch()
            return self._delivery

    def _close_quietly(self) -> None:
        try:
            self.close()
        except FabriclogError as error:
            logger.error("%s closed, and lost events: %s", self.source, error)


def _require_positive(**options: float) -> None:
    for name, value in options.items():
        if not isinstance(value, int | float) or not value > 0:
            raise InvalidInput(f"{name} must be a number above 0, not {value!r}")


_open_producers: set[Producer] = set()
_forking = threading.Lock()
_paused: list[Delivery] = []
# Kept from the garbage collector, which would close the parent's connections and locks.
_inherited: list[Delivery | None] = []


@atexit.register
def _close_all() -> None:
    for producer in list(_open_producers):
        producer._close_quietly()


def _before_fork() -> None:
    _forking.acquire()
    _paused[:] = filter(None, [producer._delivery for producer in list(_open_producers)])
    for delivery in _paused:
        delivery.link.pause_for_fork(delivery.call_timeout_seconds())


def _after_fork_in_parent() -> None:
    while _paused:
        (delivery := _paused.pop()).link.resume_after_fork()
        # One that dozes connects again now, so that its next call need not wait for that.
        delivery.outbox.poll_now.set()
    _forking.release()


def _after_fork_in_child() -> None:
    """The epoch and its buffer stay the parent's. The child's first call starts another."""
    for producer in _open_producers:
        _inherited.append(producer._delivery)
        producer._delivery, producer._lifecycle = None, threading.RLock()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
