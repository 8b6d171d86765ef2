"""Holds an import's encoded events on disk until all are known to be sound, and then appends them."""

import sqlite3
from itertools import chain

from fabriclog.log.embedded import EmbeddedLog
from fabriclog.log.protocol import Batch, Log, to_batches
from fabriclog.producers.importers.scratch import Spilled
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import Event
from fabriclog.schemas.tables import to_tables


class StagedEvents:
    """Placed events on their way into a log."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self.count = 0
        self.epochs: set[Epoch] = set()
        self.with_domains: list[Event] = []
        self._codec = Codec()
        self._control, self._others = Spilled[Batch](scratch), Spilled[Batch](scratch)

    def add(self, events: list[Event]) -> None:
        self.count += len(events)
        self.epochs.update(Epoch(event["source"], event["epoch"]) for event in events)
        self.with_domains += (event for event in events if event.get("domains"))
        for topic, table in to_tables(events).items():
            staged = self._control if topic == "control" else self._others
            staged.extend(to_batches(self._codec, topic, table))

    def append_to(self, log: Log) -> None:
        # Where a log cannot write all or none, a void or a close must not come before the rest.
        batches = chain(self._others, self._control)
        if isinstance(log, EmbeddedLog):
            log.append(batches)
        else:
            for batch in batches:
                log.append([batch])
