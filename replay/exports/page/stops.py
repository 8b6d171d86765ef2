"""Chooses the events that the page lists. Their clocks are the stops of its slider.

The state at a stop is always exact. A long log only has fewer stops than events.
"""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import rows_table
from fabriclog.projections.store.database import sql_file
from fabriclog.replay.window import Window
from fabriclog.schemas.ids import split_id

_WEIGHTS = {"faults": 8, "allocations": 8, "topology": 2, "other": 1, "kv": 1, "inventory": 1}
_ROUTINE_STRANDS, _ROUTINE_SHARE = ("kv", "other"), 10
_NEAR_SHARE = 100
# The first listing of a large cluster would fill the slider before anything has happened.
_INVENTORY_WHOLE, _INVENTORY_SAMPLE = 300, 30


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
) -> int:
    """Keep the tables `page_chosen` and `page_stops`, and count the window's events."""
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
    return sum(totals.values())
