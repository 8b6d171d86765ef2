"""Keeps track of which seqs of each epoch are present, to tell a new event from a repeat.

A *run* is a longest range of consecutive seqs of one epoch, with the clocks at its two ends. An
epoch without gaps is one run, so the table stays small however many events there are.

`extend_runs` takes each arriving event as a run of one, and sorts it among the stored runs by epoch
and first seq. An event that lies in the stored run before it, or has its neighbour's seq, is a
repeat. The rest are joined wherever one ends just before the next begins. Each pair of consecutive
seqs is joined exactly once, so that is where their clocks are checked to rise.

Invariants: the runs of an epoch neither overlap nor touch. The sort is stable and stored runs go in
first, so of several copies of an id the earliest counts as new.
"""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.store.tables import TABLES

ENVELOPE = ["source", "epoch", "seq", "clock", "inferred"]
Indices = npt.NDArray[np.int64]

_RUN_SCHEMA = TABLES["runs"].schema.remove(0)


class Extended(NamedTuple):
    """The runs after some events were added, and what was found on the way."""

    runs: pa.Table
    violations: pa.Table
    repeats: npt.NDArray[np.bool_]
    """For each event given, whether its id had come before."""


def extend_runs(runs: pa.Table, events: pa.Table) -> Extended:
    """Add events, each taken as a run of one, and join the runs that meet."""
    seq, clock = events["seq"], events["clock"]
    singles = [events["source"], events["epoch"], events["inferred"], seq, seq, clock, clock]
    tables = (runs.select(_RUN_SCHEMA.names), pa.table(singles, _RUN_SCHEMA.names))
    pieces = pa.concat_tables(
        table.set_column(0, "source", table["source"].dictionary_encode()) for table in tables
    ).combine_chunks()
    epoch, first, last = _epoch_codes(pieces), *_numbers(pieces, "from_seq", "to_seq")

    order = _order_by(epoch, first)
    epoch, first, last = epoch[order], first[order], last[order]
    repeated = _is_covered(epoch, first, last, is_run=order < runs.num_rows)
    repeats = np.zeros(events.num_rows, dtype=bool)
    if repeated.any():
        repeats[order[repeated] - runs.num_rows] = True
        order, epoch, first, last = (array[~repeated] for array in (order, epoch, first, last))

    meets = (epoch[1:] == epoch[:-1]) & (first[1:] == last[:-1] + 1)
    first_clock, last_clock = _numbers(pieces, "from_clock", "to_clock")
    backwards = np.flatnonzero(meets & (first_clock[order[1:]] <= last_clock[order[:-1]]))
    starts = np.flatnonzero(np.concatenate([[True], ~meets]))
    heads, tails = (
        pieces.take(order[starts]),
        pieces.take(order[np.append(starts[1:], len(order)) - 1]),
    )
    inferred = np.logical_or.reduceat(np.asarray(pieces["inferred"])[order], starts)
    joined = {
        name: (tails if name.startswith("to_") else heads)[name] for name in heads.schema.names
    }
    return Extended(
        pa.table(joined | {"inferred": inferred}).cast(_RUN_SCHEMA),
        _violations(pieces.take(order[backwards]), pieces.take(order[backwards + 1])),
        repeats,
    )


def _numbers(table: pa.Table, *columns: str) -> list[Indices]:
    return [np.asarray(table[column]) for column in columns]


def _codes(values: pa.Array) -> Indices:
    return np.asarray(pc.dictionary_encode(values).indices, dtype=np.int64)


def _epoch_codes(pieces: pa.Table) -> Indices:
    sources = np.asarray(pieces["source"].chunk(0).indices, dtype=np.int64)
    epochs, an_epoch = np.asarray(pieces["epoch"]), np.empty(sources.max() + 1, np.int64)
    an_epoch[sources] = epochs
    # Most sources have one epoch, so only the others' rows need hashing.
    if len(others := np.flatnonzero(an_epoch[sources] != epochs)):
        pairs = sources[others] << 32 | _codes(pa.array(epochs[others]))
        sources[others] = len(an_epoch) + _codes(pa.array(pairs))
    return sources


def _order_by(epoch: Indices, seq: Indices) -> Indices:
    """A stable sort. Where all three parts fit in one integer, sorting that is much faster."""
    index_bits, seq_bits = len(seq).bit_length(), int(seq.max()).bit_length()
    if int(epoch.max()).bit_length() + seq_bits + index_bits > 63:
        return np.lexsort((seq, epoch))
    keys = (epoch << seq_bits | seq) << index_bits | np.arange(len(seq))
    keys.sort()
    return keys & ((1 << index_bits) - 1)


def _is_covered(
    epoch: Indices, first: Indices, last: Indices, is_run: npt.NDArray[np.bool_]
) -> npt.NDArray[np.bool_]:
    """Whether each sorted piece lies in the last stored run before it, or repeats a neighbour."""
    is_alike = epoch[1:] == epoch[:-1]
    if not (is_alike & (first[1:] <= last[:-1])).any():
        return np.zeros(len(epoch), bool)
    run = np.maximum.accumulate(np.where(is_run, np.arange(len(epoch)), -1))
    covered: npt.NDArray[np.bool_] = (run >= 0) & (epoch[run] == epoch) & (first <= last[run])
    covered[1:] |= is_alike & (first[1:] == first[:-1])
    return covered & ~is_run


def _violations(earlier: pa.Table, later: pa.Table) -> pa.Table:
    return pa.table(
        {
            "source": later["source"],
            "epoch": later["epoch"],
            "seq": later["from_seq"],
            "clock": later["from_clock"],
            "earlier_source": earlier["source"],
            "earlier_epoch": earlier["epoch"],
            "earlier_seq": earlier["to_seq"],
            "earlier_clock": earlier["to_clock"],
        }
    )
