"""The events that concern some resources, jobs or faults, as lines with repeats folded."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fabriclog.projections.store.database import sql_file
from fabriclog.replay.cluster.rows import names_table
from fabriclog.replay.context import Context
from fabriclog.replay.phrases import size
from fabriclog.replay.postmortem.answers import Entry
from fabriclog.schemas.hostlists import hostlist
from fabriclog.schemas.ids import CLOCK_LIMIT

_RANGES_SHOWN = 2


class Selection(NamedTuple):
    """What one timeline is about, between two clocks."""

    resources: Sequence[str] = ()
    """They are taken as they are, without their parts."""

    holders: Sequence[str] = ()
    """Jobs and allocations."""

    events: Sequence[str] = ()
    low: int = 0
    high: int = CLOCK_LIMIT


def timeline(
    context: Context,
    selection: Selection,
    *,
    faults: Iterable[str] = (),
    claimed: Iterable[str] = (),
) -> list[Entry]:
    """One timeline. It also has the faults of these names, and all grants of `claimed`."""
    rows = _rows(context, [selection], faults, claimed)
    return _folded((row, _entry(context, row)) for row in rows)


def timelines(context: Context, selections: Sequence[Selection]) -> list[list[Entry]]:
    """A timeline for each selection, from one query."""
    rows = _rows(context, selections, (), ()) if selections else []
    # An importer declares a part when it first hears of it, which is no news.
    rows = [row for row in rows if row["type"] != "resource.declared"]
    entries = [_entry(context, row) for row in rows]
    clocks = [row["clock"] for row in rows]
    about: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        names = {
            "resources": ["resource"],
            "holders": ["job", "allocation"],
            "events": ["id", "clears"],
        }
        for what, columns in names.items():
            for name in {row[column] for column in columns} - {None}:
                about[what, name].append(number)

    def chosen(selection: Selection) -> list[int]:
        first, stop = bisect_left(clocks, selection.low), bisect_right(clocks, selection.high)
        numbers = {n for event in selection.events for n in about.get(("events", event), ())}
        for what, names in (("resources", selection.resources), ("holders", selection.holders)):
            for found in (about.get((what, name), []) for name in names):
                numbers.update(found[bisect_left(found, first) : bisect_left(found, stop)])
        return sorted(numbers)

    return [_folded((rows[n], entries[n]) for n in chosen(each)) for each in selections]


def _rows(
    context: Context, selections: Sequence[Selection], faults: Iterable[str], claimed: Iterable[str]
) -> list[dict[str, Any]]:
    table = context.snapshot.arrow(
        sql_file("timeline", __package__),
        places=names_table({name for each in selections for name in each.resources}),
        holders=names_table({name for each in selections for name in each.holders}),
        chosen=names_table({name for each in selections for name in each.events}),
        named_faults=names_table(faults),
        claimed=names_table(claimed),
    )
    return list(table.to_pylist())


def _folded(lines: Iterable[tuple[dict[str, Any], Entry]]) -> list[Entry]:
    entries: list[Entry] = []
    last_signature = None
    for row, entry in lines:
        signature = row["type"], row["likeness"], row["is_time_wrong"]
        if signature == last_signature and row["likeness"] is not None:
            entries[-1] = replace(entries[-1], repeats=entries[-1].repeats + 1)
        else:
            entries.append(entry)
        last_signature = signature
    return entries


def _entry(context: Context, row: dict[str, Any]) -> Entry:
    stamp = row["id"], row["clock"], row["time"]
    summary = _summary(row) + " (time not believed)" * row["is_time_wrong"]
    what = row["type"], row["resource"], summary
    place = row["resource"] and context.cluster.topology(row["clock"]).label(row["resource"])
    return Entry(*stamp, *what, order_known=row["order_known"], place=place)


def _summary(row: dict[str, Any]) -> str:
    if row["claims"] is None:
        return str(row["text"])
    gpu_milli, bytes_ = (
        sum(c[name] or 0 for c in row["claims"]) for name in ("gpu_milli", "bytes")
    )
    amounts = [f"{gpu_milli / 1000:,.10g} GPU"] * bool(gpu_milli) + [size(bytes_)] * bool(bytes_)
    places = hostlist((c["resource"] for c in row["claims"] if c["resource"]), _RANGES_SHOWN, ", ")
    return " ".join(filter(None, (row["text"], " and ".join(amounts), places and f"on {places}")))
