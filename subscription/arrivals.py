"""Events that were read and not yet delivered, with what ordering needs to know of each."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.protocol import Records
from fabriclog.projections.intake.intake import as_stored
from fabriclog.projections.store.tables import TABLES, events_table
from fabriclog.schemas.tables import epoch_names
from fabriclog.subscription.delivered import IdTracker
from fabriclog.subscription.ranges import Numbers, Ranges

_BYTES_PER_WEIGHT = 1024
_NUMBERS = ("epoch", "seq", "clock", "key", "after", "partition", "offset", "weight")
_STAMPS = pa.schema(
    dict.fromkeys(_NUMBERS, pa.int64())
    | {"linked": pa.bool_(), "read_at": pa.float64()}
    | dict.fromkeys(("cause_epochs", "cause_seqs"), pa.list_(pa.int64()))
)


@cache
def batch_schema(topics: tuple[str, ...]) -> pa.Schema:
    """One layout for all the topics, so that a batch can keep their events in order."""
    columns = {"id": pa.string(), "topic": pa.string()}
    for topic in topics:
        columns |= {each.name: each.type for each in TABLES[events_table(topic)].schema.remove(0)}
    return pa.schema(columns)


@dataclass(frozen=True)
class Arrivals:
    """A batch of undelivered events, as two tables with a row for each.

    In `stamps`, `epoch` is the tracker's number and `key` its lane. The event fills that lane from
    just past `after`, and `linked` says whether `after` is known to be the event before it there.
    """

    events: pa.Table
    stamps: pa.Table

    @classmethod
    def none(cls, topics: tuple[str, ...]) -> Self:
        return cls(batch_schema(topics).empty_table(), _STAMPS.empty_table())

    def __len__(self) -> int:
        return int(self.stamps.num_rows)

    def __getitem__(self, name: str) -> npt.NDArray[Any]:
        return np.asarray(self.stamps[name])

    @property
    def ranges(self) -> Ranges:
        return Ranges(self["key"], self["after"] + 1, self["seq"])

    def causes(self) -> tuple[Numbers, Numbers, Numbers]:
        """For each cause, the row that cites it, and its epoch and seq."""
        epochs, seqs = (
            self.stamps[name].combine_chunks() for name in ("cause_epochs", "cause_seqs")
        )
        rows = np.repeat(np.arange(len(self)), np.asarray(pc.list_value_length(epochs)))
        return rows, np.asarray(epochs.flatten()), np.asarray(seqs.flatten())

    def take(self, rows: Numbers) -> "Arrivals":
        return Arrivals(self.events.take(rows), self.stamps.take(rows))

    def join(self, other: "Arrivals", tracker: IdTracker) -> "Arrivals":
        """Both without repeats, in order of epoch and seq. Of two with one id, the first stays."""
        both = self.extend(other)
        epoch, seq = both["epoch"], both["seq"]
        order = np.lexsort((seq, epoch))
        is_new = ~tracker.delivered.has(both["key"], seq)[order]
        is_new[1:] &= (np.diff(epoch[order]) != 0) | (np.diff(seq[order]) != 0)
        return both.take(order[is_new])

    def extend(self, other: "Arrivals") -> "Arrivals":
        return Arrivals(
            pa.concat_tables([self.events, other.events], promote_options="default"),
            pa.concat_tables([self.stamps, other.stamps]),
        )


def to_arrivals(
    records: Records,
    table: pa.Table,
    valid: Numbers,
    tracker: IdTracker,
    partition: int,
    now: float,
) -> Arrivals:
    """Add what ordering needs to `table`, which was decoded from the records at `valid`."""
    rows, seq = table.num_rows, np.asarray(table["seq"])
    names = epoch_names(table)
    epoch = tracker.number(names)
    after, linked = seq - 1, np.ones(rows, bool)
    if tracker.filtered:
        after, linked = pc.coalesce(table["prev"], pa.array(after)), pc.is_valid(table["prev"])
    causes = table["causes"].combine_chunks()
    cited = pc.split_pattern(causes.flatten(), "#", max_splits=1, reverse=True)
    bounds = np.append(0, np.cumsum(pc.list_value_length(causes))).astype(np.int32)
    stamps = {
        "epoch": epoch,
        "seq": seq,
        "clock": table["clock"],
        "key": epoch * tracker.lanes + tracker.lane_of(records.topic),
        "after": after,
        "partition": np.full(rows, partition),
        "offset": records.offsets[valid],
        "weight": 1 + np.asarray(pc.binary_length(records.values))[valid] // _BYTES_PER_WEIGHT,
        "linked": linked,
        "read_at": np.full(rows, now),
        "cause_epochs": pa.ListArray.from_arrays(bounds, tracker.number(pc.list_element(cited, 0))),
        "cause_seqs": pa.ListArray.from_arrays(bounds, pc.list_element(cited, 1).cast(pa.int64())),
    }
    ids = pc.binary_join_element_wise(names, table["seq"].cast(pa.string()), "#")
    events = as_stored(records.topic, table).append_column("id", ids)
    events = events.append_column("topic", pa.repeat(records.topic, rows))
    return Arrivals(events, pa.table(stamps).cast(_STAMPS))
