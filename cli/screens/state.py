"""Lays out a state for a person."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fabriclog.cli.output import arrow_rows, print_table, say
from fabriclog.cli.screens import units
from fabriclog.cli.screens.event_lines import describe_fault
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog import State
    from fabriclog.replay.overview import Overview

Row = dict[str, Any]

_DETAIL_WIDTH = 48


def print_state(state: "State", overview: "Overview") -> None:
    from fabriclog.replay.cuts.lookup import id_shortener

    totals, sections = overview.totals, overview.sections
    _line("Position", f"{state.position}, {count(state.events, 'event')}")
    _line("Digest", state.digest)
    _coverage(state, totals)
    if "kinds" in sections:
        kinds = arrow_rows(sections["kinds"].rows)
        _line("Resources", units.parts({row["kind"]: row["count"] for row in kinds}) or "none")
    _line("GPUs", _gpus(totals))
    _line(
        "Held",
        f"{count(totals['allocations'] or 0, 'allocation')} ({totals['queued']:,} queued), "
        f"{count(totals['kv_blocks'] or 0, 'KV block')}",
    )
    _line("Faults", f"{totals['faults']:,} open")
    if "findings" in sections and (found := arrow_rows(sections["findings"].rows)):
        kinds_found = ", ".join(f"{row['count']:,} {row['kind']}" for row in found)
        _line("Findings", f"{kinds_found} (`fabriclog findings` looks further)")

    shorten = id_shortener(state.head)
    for name, layout in LAYOUTS.items():
        if name in sections and sections[name].total:
            rows = arrow_rows(sections[name].rows)
            cells = [
                layout(row | {"event": row.get("event") and shorten(row["event"])}) for row in rows
            ]
            columns = [key for key in cells[0] if any(row[key] not in (None, "") for row in cells)]
            say()
            print_table(columns, ([row[key] for key in columns] for row in cells))
            if more := sections[name].total - len(rows):
                say(f"... and {more:,} more (--limit 0 shows all)")


def _line(label: str, text: str) -> None:
    say(f"{label:<10} {text}")


def _coverage(state: "State", totals: dict[str, int | None]) -> None:
    verdict = "complete" if state.complete else "INCOMPLETE"
    if state.complete and (unclosed := totals["epochs_not_closed"]):
        verdict += (
            f" as far as can be told: {count(unclosed, 'writer')} did not sign off,"
            " and may have had more to say"
        )
    _line("Coverage", verdict)
    for note in state.coverage.notes:
        _line("", note.removeprefix("incomplete: "))


def _gpus(totals: dict[str, int | None]) -> str:
    capacity, held = totals["gpu_milli_capacity"], totals["gpu_milli_held"] or 0
    if capacity is None:
        return f"{units.gpus(held)} held; no capacity is declared"
    text = f"{units.gpus(capacity)} in all, {units.gpus(held)} held"
    text += f", {units.gpus(abs(capacity - held))} {'not held' if held <= capacity else 'too many'}"
    if faulted := totals["gpu_milli_faulted"]:
        text += f"; {units.gpus(faulted)} under a fatal fault"
    return text


def _fault(row: Row) -> Row:
    return {
        "OPEN FAULT ON": row["slot"] or row["resource"],
        "SEVERITY": row["severity"],
        "WHAT": units.clipped(describe_fault(row), _DETAIL_WIDTH),
        "RAISED": units.moment(row["raised"]),
        "EVENT": row["event"],
    }


LAYOUTS: dict[str, Callable[[Row], Row]] = {
    "faults": _fault,
    "resources": lambda row: {
        "RESOURCE": row["resource"],
        "KIND": row["kind"],
        "PARENT": row["parent"],
        "GPUS": units.gpus(row["gpu_milli"]),
        "MEMORY": units.size(row["bytes"]),
    },
    "pools": lambda row: {
        "POOL": row["pool"],
        "HELD": units.size(row["bytes_held"]),
        "OF": units.size(row["bytes"]),
        "FULL": units.share(row["bytes_held"], row["bytes"]),
        "ALLOCATIONS": units.whole(row["allocations"]),
    },
    "holders": lambda row: {
        "TOP HOLDER": row["job"],
        "TENANT": row["tenant"],
        "GPUS": units.gpus(row["gpu_milli"]),
        "MEMORY": units.size(row["bytes"] or None),
        "ALLOCATIONS": units.whole(row["allocations"]),
    },
    "allocations": lambda row: {
        "ALLOCATION": row["allocation"],
        "JOB": row["job"],
        "TENANT": row["tenant"],
        "ON": row["resource"],
        "GPUS": units.gpus(row["gpu_milli"] or None),
        "MEMORY": units.size(row["bytes"] or None),
        "EVENT": row["event"],
    },
    "kv_holders": lambda row: {
        "KV HOLDER": row["holder"],
        "TIER": row["tier"],
        "BLOCKS": units.whole(row["blocks"]),
        "SIZE": units.size(row["bytes"]),
    },
}
