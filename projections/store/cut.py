"""A cut: which of the stored events a question is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa

from fabriclog.projections.store.database import Database
from fabriclog.schemas.ids import Epoch, split_id


class SeqRange(NamedTuple):
    """Consecutive events of one epoch, from `from_seq` to `to_seq` inclusive."""

    source: str
    epoch: int
    from_seq: int
    to_seq: int

    def __str__(self) -> str:
        return f"{self.source}/{self.epoch}#{self.from_seq}-{self.to_seq}"

    @classmethod
    def parse(cls, text: str) -> Self:
        first, _, to_seq = text.rpartition("-")
        return cls(*split_id(first), int(to_seq))


@dataclass(frozen=True)
class Cut:
    """A choice of events, by clock or by the last seq of each epoch. By default, all."""

    clock: int | None = None
    """The highest clock in it."""

    vector: Mapping[Epoch, int] | None = None
    """The last seq of each epoch in it."""

    left_out: tuple[SeqRange, ...] = ()
    """Ranges under the vector that are not in it, even if the log has them by now."""

    voided: frozenset[Epoch] | None = None
    """The void epochs, where they are not those of the head."""

    names_events: bool = False
    """True if it is a set of events. A moment, in contrast, may lack the event after its last."""

    def holds(self, epoch: Epoch, seq: int, clock: int) -> bool:
        return (
            (self.clock is None or clock <= self.clock)
            and (self.vector is None or seq <= self.vector.get(epoch, 0))
            and not any(r[:2] == epoch and r.from_seq <= seq <= r.to_seq for r in self.left_out)
        )

    def register(self, db: Database) -> None:
        """Give a database the tables that `inside` and `outside` refer to."""
        if self.vector is not None:
            last = [(*epoch, seq) for epoch, seq in self.vector.items()]
            db.register("cut_vector", rows_table(last, ("source", "epoch", "seq")))
        if self.left_out:
            db.register("cut_left_out", rows_table(self.left_out, SeqRange._fields))

    def inside(self, rows: str) -> str:
        """Those rows of a subquery whose source, epoch, seq and clock are in the cut."""
        if self.vector is not None:
            rows = f"(SELECT * FROM {rows} AS e SEMI JOIN {_UNDER_VECTOR})"
        if self.left_out:
            rows = f"(SELECT * FROM {rows} AS e ANTI JOIN {_LEFT_OUT})"
        return self.up_to_clock(rows)

    def outside(self, rows: str) -> str:
        """The rows that the clock admits, and the vector does not."""
        rows = self.up_to_clock(rows)
        query = f"SELECT * FROM {rows} AS e ANTI JOIN {_UNDER_VECTOR}"
        if self.left_out:
            query += f" UNION ALL SELECT * FROM {rows} AS e SEMI JOIN {_LEFT_OUT}"
        return f"({query})"

    def up_to_clock(self, rows: str, column: str = "clock") -> str:
        return rows if self.clock is None else f"(FROM {rows} WHERE {column} <= {self.clock})"


_SAME_EPOCH = "c.source = e.source AND c.epoch = e.epoch"
_UNDER_VECTOR = f"cut_vector AS c ON {_SAME_EPOCH} AND e.seq <= c.seq"
_LEFT_OUT = f"cut_left_out AS c ON {_SAME_EPOCH} AND e.seq BETWEEN c.from_seq AND c.to_seq"


def rows_table(rows: Sequence[tuple[str | int, ...]], names: tuple[str, ...]) -> pa.Table:
    """An Arrow table of tuples that have a source and then some numbers."""
    schema = pa.schema({name: pa.int64() for name in names} | {"source": pa.string()})
    return pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows], schema)
