"""What the rest of fabriclog needs from a log."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.codec import Codec
from fabriclog.schemas.errors import LogDamaged
from fabriclog.schemas.event_rows import EventRow
from fabriclog.schemas.model import KEY_FIELDS

FORMAT_VERSION = 1

Offsets = dict[str, int]
"""The next offset of each partition, by `topic/partition`. A partition left out is at 0."""


def topic_of(partition: str) -> str:
    """The topic of a partition, whose name is `topic/number`."""
    return partition.partition("/")[0]


class Mark(NamedTuple):
    """What tells a record from any that may later be written at the same offset."""

    offset: int
    lineage: int
    """Changes with the history before the record: Kafka's leader epoch, or the SQLite row's id."""

    checksum: int


@dataclass(frozen=True)
class Batch:
    """Encoded events of one topic, as `Log.append` takes them."""

    topic: str
    values: pa.Array
    keys: pa.Array
    # Round announcements travel apart, so that a producer can hear them and nothing else.
    announces: bool = False


@dataclass(frozen=True)
class Records:
    """Consecutive records of one partition, as `Log.read` gives them. There may be none."""

    topic: str
    partition: str
    values: pa.Array
    offsets: npt.NDArray[np.int64]
    next_offset: int
    mark: Mark | None = None
    """That of the last record, if there is one."""


class NewerLog(LogDamaged):
    """A later release has changed the log's format. This one must neither read nor write it."""

    def __init__(self, location: str, version: int, known: int = FORMAT_VERSION) -> None:
        super().__init__(location, version, known)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has format {self.args[1]}, and this release reads up to "
            f"{self.args[2]}: upgrade fabriclog"
        )


class RoundFeed(Protocol):
    """Follows round announcements. For use by one thread at a time."""

    def poll(self) -> pa.Array:
        """The announcements since the last call; the first call gives the latest few.

        Raises `LogUnavailable` while new ones cannot be heard.
        """

    def close(self) -> None: ...


@runtime_checkable
class RestingFeed(Protocol):
    """A `RoundFeed` that costs its log something for as long as it follows."""

    def rest(self) -> None:
        """Stop following. The next poll catches up, as the first one does."""


class Log(Protocol):
    """An append-only log of Avro records. Several threads may use one instance."""

    codec: Codec
    location: str
    """Where it is, for messages. Free of secrets."""

    def identity(self) -> dict[str, str]:
        """For each topic, a value that changes if it is deleted and made again."""

    def append(self, batches: Iterable[Batch]) -> None:
        """Return once all the records are durable, else raise `LogUnavailable`.

        The embedded log writes all or none. On Kafka a failed call may have written some, and
        repeating it is safe, as an id counts once.
        """

    def start(self) -> Offsets:
        """The first offsets that the log still has."""

    def end(self) -> Offsets:
        """The offsets after the last readable records."""

    def withheld(self) -> dict[str, int]:
        """How many offsets of each partition lie past `end`, behind an open transaction."""

    def read(
        self, start: Offsets, end: Offsets, topics: Collection[str] | None = None
    ) -> Iterator[Records]:
        """The records from `start` up to `end`, or `LogDamaged` if some are gone or changed."""

    def marks(self, offsets: Mapping[str, int]) -> dict[str, Mark | None]:
        """The mark of the record at one offset of each partition, or None if there is no record.

        A partition whose retention has removed that offset is left out.
        """

    def rounds(self) -> RoundFeed: ...

    def check(self) -> list[str]:
        """What is wrong with the log itself, beyond what reading it would show."""

    def close(self) -> None: ...


def to_batches(codec: Codec, topic: str, table: pa.Table) -> Iterator[Batch]:
    """Encode checked, stamped events of one topic for `Log.append`."""
    parts = [(table, False)]
    if topic == "control":
        announces = pc.equal(table["type"], "round.announced")
        parts = [(table.filter(pc.invert(announces)), False), (table.filter(announces), True)]
    for part, is_announcement in parts:
        if part.num_rows:
            keys = part[KEY_FIELDS[topic]].combine_chunks()
            yield Batch(topic, codec.encode(topic, part), keys, is_announcement)


def rows_to_batches(codec: Codec, topic: str, rows: list[EventRow]) -> Iterator[Batch]:
    """As `to_batches`, for events that are not in a table."""
    parts = [(rows, False)]
    if topic == "control":
        parts = [
            ([row for row in rows if (row.type == "round.announced") is announces], announces)
            for announces in (False, True)
        ]
    for part, is_announcement in parts:
        if part:
            keys = pa.array(list(map(attrgetter(KEY_FIELDS[topic]), part)), pa.string())
            yield Batch(topic, codec.encode_rows(topic, part), keys, is_announcement)
