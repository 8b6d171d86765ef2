"""Gives a log back the events that it has lost and a home's store still has."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.protocol import Log, to_batches, topic_of
from fabriclog.projections.intake.runs import ENVELOPE, extend_runs
from fabriclog.projections.pipeline.base import write_base
from fabriclog.projections.pipeline.projector import amending, project
from fabriclog.projections.pipeline.run import rewritten_partitions
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TABLES, events_table
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import TOPICS
from fabriclog.schemas.tables import arrow_schema, to_tables

MARKER_SOURCE = "salvage"

_ENVELOPES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Refilled:
    """How many events the log was given back."""

    events: int
    marker: str | None
    """The epoch whose gap stands for what the store never read. Voiding it accepts that loss."""


class KnownIds:
    """The ids that a log has, so that only others are appended to it."""

    def __init__(self) -> None:
        self._runs = TABLES["runs"].schema.empty_table()
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0

    def add(self, events: pa.Table) -> None:
        """Note events. Seqs run across topics, so they are joined into runs many at a time."""
        self._waiting.append(events.select(ENVELOPE))
        self._waiting_rows += events.num_rows
        if self._waiting_rows >= _ENVELOPES_AT_ONCE:
            self._join()

    def append_others(self, log: Log, stored: Iterable[tuple[str, pa.Table]]) -> int:
        """Append those of a store's events that are not known, and count them."""
        appended = 0
        for topic, events in stored:
            self._join()
            if events.num_rows:
                events = events.filter(~extend_runs(self._runs, events.select(ENVELOPE)).repeats)
                _append(log, topic, events)
                self.add(events)
                appended += events.num_rows
        return appended

    def _join(self) -> None:
        if self._waiting_rows:
            self._runs = extend_runs(self._runs, pa.concat_tables(self._waiting)).runs
        self._waiting, self._waiting_rows = [], 0


def refill(home: Home, log: Log, *, skip_lost: bool = False) -> Refilled:
    """Append to the log what only the store has, also if it is not the log that the store read.

    A topic that has only lost records to retention is left as it is. It is safe to repeat.
    """
    project(home, log, skip_lost=skip_lost, adopt_log=True)
    with amending(home) as store:
        start, truncated = log.start(), store.manifest.truncated
        expired = {topic_of(name) for name, first in start.items() if first} - set(truncated)
        known = KnownIds()
        for records in log.read(start, log.end()):
            known.add(log.codec.decode(records.topic, records.values).table)
        appended = known.append_others(log, _stored(store, set(TOPICS) - expired))
        marker = None
        if appended or truncated:
            _announce_last_round(store, log)
            loss = "a restored or truncated log lost whatever had not been read of it"
            marker = mark_unknown_loss(log, loss, store.next_row)
        store.manifest.truncated = []
        if store.horizons:
            # The base too must now name this log.
            with closing(Database()) as db:
                write_base(db, store, home)
    project(home, log)
    return Refilled(appended, marker)


def store_has_more(home: Home, log: Log) -> bool:
    """Whether the log is known to have lost records that the home's store has read."""
    manifest = home.last_intact()
    return bool(
        manifest.truncated or rewritten_partitions(manifest, log, log.end(), adopt_log=True)
    )


def mark_unknown_loss(log: Log, message: str, occasion: int) -> str:
    """Append a note with a gap before it, as a source's lost tail leaves no gap of its own.

    It has the lowest clock, as nobody knows where the lost events lay. The same message and
    `occasion` give the same id, so a repeated repair adds nothing.
    """
    epoch = 2 + int(hashlib.sha256(f"{occasion} {message}".encode()).hexdigest()[:12], 16)
    stamp = {"source": MARKER_SOURCE, "epoch": epoch, "seq": 2, "clock": 1}
    table = to_tables([{**stamp, "type": "note", "message": message}])["control"]
    log.append(to_batches(log.codec, "control", table))
    return str(Epoch(MARKER_SOURCE, epoch))


def _stored(store: Store, topics: set[str]) -> Iterator[tuple[str, pa.Table]]:
    for topic in sorted(topics):
        for events in store.read_parts(events_table(topic)):
            yield topic, events.drop_columns("row_id")


def _announce_last_round(store: Store, log: Log) -> None:
    """Repeat the highest announcement, as a new producer hears only those that came last."""
    announcements = [
        events.filter(pc.equal(events["type"], "round.announced")).sort_by("round")[-1:]
        for _, events in _stored(store, {"control"})
    ]
    if announcements:
        _append(log, "control", pa.concat_tables(announcements).sort_by("round")[-1:])


def _append(log: Log, topic: str, stored: pa.Table) -> None:
    log.append(to_batches(log.codec, topic, stored.cast(arrow_schema(topic), safe=False)))
