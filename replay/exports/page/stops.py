"""Chooses the events that the page lists. Their clocks are the stops of its slider.

The state at a stop is always exact. A long log only has fewer stops than events.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import rows_table
from fabriclog.projections.store.database import sql_file
from fabriclog.replay.exports.lines import keep_lines
from fabriclog.replay.window import Window
from fabriclog.schemas.ids import CLOCK_LIMIT, split_id

_WEIGHTS = {"faults": 8, "allocations": 8, "topology": 2, "other": 1, "kv": 1, "inventory": 1}
_ROUTINE_STRANDS, _ROUTINE_SHARE = ("kv", "other"), 10
_NEAR_SHARE = 100
# The first listing of a large cluster would fill the slider before anything has happened.
_INVENTORY_WHOLE, _INVENTORY_SAMPLE = 300, 30


@dataclass(frozen=True)
class Stops:
    """The slider's stops, and the events at them."""

    clocks: list[int]
    events: pa.Array
    """The ids of the listed events, in replay order."""

    events_total: int
    """How many the window has."""

    @cached_property
    def rows(self) -> dict[str, int]:
        """The place of each listed event, by its id."""
        return {event: row for row, event in enumerate(self.events.to_pylist())}

    def first_from(self, clocks: pa.ChunkedArray) -> pa.Array:
        """For each clock, the first stop that has it behind it. A null lies past the last."""
        values = np.asarray(pc.fill_null(clocks, CLOCK_LIMIT))
        stops = np.searchsorted(self.clocks, values)
        return pa.array(np.where(values < CLOCK_LIMIT, stops, len(self.clocks)), pa.int32())

    def spans(self, history: pa.Table, *, keep_brief: bool = False) -> pa.Table:
        """A history with stops for clocks: a row holds from `from` up to, but not at, `to`.

        What ended before the window is dropped. So is what no stop sees, unless `keep_brief`.
        """
        opening, closing = (self.first_from(history[f"{side}_clock"]) for side in ("from", "to"))
        table = history.drop_columns(["from_clock", "to_clock"])
        table = table.append_column("from", opening).append_column("to", closing)
        return table.filter(pc.greater(closing, 0 if keep_brief else opening))


def _query(name: str) -> str:
    return sql_file(name, __package__)


def share_out(totals: Mapping[str, int], budget: int) -> dict[str, int]:
    """How many events of each strand to list. What a small strand leaves goes to the others."""
    wishes = dict(totals)
    if wishes.get("inventory", 0) > _INVENTORY_WHOLE:
        wishes["inventory"] = _INVENTORY_SAMPLE
    quotas: dict[str, int] = {}
    for strand in sorted(wishes, key=lambda strand: wishes[strand] / _WEIGHTS[strand]):
        weights_left = sum(_WEIGHTS[other] for other in wishes if other not in quotas)
        fair = (budget - sum(quotas.values())) * _WEIGHTS[strand] // weights_left
        if wishes[strand] > fair and strand in _ROUTINE_STRANDS:
            fair = min(fair, budget // _ROUTINE_SHARE)
        quotas[strand] = min(wishes[strand], fair)
    return quotas


def choose_stops(
    snapshot: Snapshot, window: Window, focus: int, budget: int, evidence: Iterable[str]
) -> Stops:
    """Choose about `budget` events, and keep the tables `page_stops` and `lines` for them."""
    counting = f"SELECT strand, count(*) FROM ({_query('candidates')}) GROUP BY ALL ORDER BY ALL"
    totals: dict[str, int] = dict(snapshot.rows(counting, {"start": window.start}))
    quotas = share_out(totals, budget)
    snapshot.keep(
        "page_chosen",
        _query("chosen").replace("{candidates}", _query("candidates")),
        {"start": window.start, "focus": focus, "near": budget // _NEAR_SHARE},
        quotas=pa.table(
            [list(totals), list(totals.values()), [quotas[strand] for strand in totals]],
            schema=pa.schema({"strand": pa.string(), "total": pa.uint64(), "quota": pa.uint64()}),
        ),
        evidence=rows_table([split_id(each) for each in evidence], ("source", "epoch", "seq")),
    )
    snapshot.keep(
        "page_stops",
        "SELECT row_number() OVER (ORDER BY clock) - 1 AS stop, clock"
        " FROM (SELECT clock FROM page_chosen UNION SELECT unnest(?::BIGINT[]))",
        [[window.start, focus, window.end]],
    )
    keep_lines(snapshot, "page_chosen")
    return Stops(
        snapshot.arrow("SELECT clock FROM page_stops ORDER BY stop")["clock"].to_pylist(),
        snapshot.arrow("SELECT id FROM lines ORDER BY row")["id"].combine_chunks(),
        sum(totals.values()),
    )
