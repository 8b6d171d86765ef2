"""The events that concern some resources, jobs or faults, as lines with repeats folded."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fabriclog.projections.database import sql_file
from fabriclog.replay.cluster.claims import names_table
from fabriclog.replay.cluster.inquiry import Inquiry
from fabriclog.replay.postmortem.answers import Entry
from fabriclog.replay.wording import size, some
from fabriclog.schemas.ids import CLOCK_LIMIT


def timeline(
    inquiry: Inquiry,
    *,
    resources: Iterable[str] = (),
    holders: Iterable[str] = (),
    events: Iterable[str] = (),
    faults: Iterable[str] = (),
    low: int = 0,
    high: int = CLOCK_LIMIT,
) -> list[Entry]:
    """`holders` are jobs and allocations. Resources are taken as they are, without their parts."""
    table = inquiry.snapshot.arrow(
        sql_file("timeline", "fabriclog.replay.postmortem"),
        {"low": low, "high": high},
        places=names_table(resources),
        holders=names_table(holders),
        chosen=names_table(events),
        named_faults=names_table(faults),
    )
    entries: list[Entry] = []
    last_likeness = None
    for row in table.to_pylist():
        likeness = row["type"], row["likeness"]
        if likeness == last_likeness and row["likeness"] is not None:
            entries[-1] = replace(entries[-1], repeats=entries[-1].repeats + 1)
        else:
            stamp = row["id"], row["clock"], row["time"]
            what = row["type"], row["resource"], _summary(row)
            entries.append(Entry(*stamp, *what, order_known=row["order_known"]))
        last_likeness = likeness
    return entries


def _summary(row: dict[str, Any]) -> str:
    if row["claims"] is None:
        return str(row["text"])
    gpu_milli, bytes_ = (
        sum(c[name] or 0 for c in row["claims"]) for name in ("gpu_milli", "bytes")
    )
    amounts = [f"{gpu_milli / 1000:,.10g} GPU"] * bool(gpu_milli) + [size(bytes_)] * bool(bytes_)
    places = some(dict.fromkeys(c["resource"] for c in row["claims"] if c["resource"]), 2)
    return " ".join(filter(None, (row["text"], " and ".join(amounts), places and f"on {places}")))
