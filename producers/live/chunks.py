"""The units in which a producer holds events, and how they become records."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, groupby

import pyarrow as pa

from fabriclog.log.protocol import Batch, rows_to_batches, to_batches
from fabriclog.producers.clock.stamped_rows import StampedRows, stamped_tables
from fabriclog.producers.table_files import TopicTable
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.event_rows import EventRow, rows_to_table
from fabriclog.schemas.ids import EventId

TopicPart = tuple[str, pa.Table | list[EventRow]]
"""Stamped events of one topic."""


@dataclass(slots=True)
class Chunk:
    """Consecutive events of the epoch, as single rows or as a batch. They leave memory together."""

    first_seq: int
    first_clock: int
    last: EventId
    weight: int
    rows: list[EventRow] = field(default_factory=list)
    batch: StampedRows | None = None
    made_tables: list[TopicTable] | None = None

    def tables(self) -> list[TopicTable]:
        if self.made_tables is None:
            if self.batch is None:
                tables = {topic: rows_to_table(topic, rows) for topic, rows in _by_topic(self.rows)}
            else:
                tables = stamped_tables([self.batch])
            self.made_tables = list(tables.items())
        return self.made_tables


def parts_of(chunks: Iterable[Chunk]) -> list[TopicPart]:
    """The chunks' events in order. Batches in a row are joined, so a backlog goes out cheaply."""
    parts: list[TopicPart] = []
    for is_batch, run in groupby(chunks, lambda chunk: bool(chunk.batch and not chunk.made_tables)):
        if is_batch:
            parts += stamped_tables([chunk.batch for chunk in run if chunk.batch]).items()
        else:
            for chunk in run:
                parts += chunk.made_tables or _by_topic(chunk.rows)
    return parts


def encode(codec: Codec, parts: Iterable[TopicPart]) -> list[Batch]:
    """The records of each topic, in the order of the parts."""
    of_topic: dict[str, list[pa.Table | list[EventRow]]] = {}
    for topic, part in parts:
        of_topic.setdefault(topic, []).append(part)
    batches: list[Batch] = []
    for topic, own in of_topic.items():
        if all(isinstance(part, list) for part in own):
            batches += rows_to_batches(codec, topic, list(chain.from_iterable(own)))
        else:
            tables = [
                rows_to_table(topic, part) if isinstance(part, list) else part for part in own
            ]
            batches += to_batches(codec, topic, pa.concat_tables(tables))
    return batches


def _by_topic(rows: list[EventRow]) -> Iterable[tuple[str, list[EventRow]]]:
    found = defaultdict(list)
    for row in rows:
        found[row.topic].append(row)
    return found.items()
