"""The KV events of a holder, a request or a block, as lines of a timeline."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from fabriclog.projections.store.database import sql_file
from fabriclog.replay.context import Context
from fabriclog.replay.phrases import count, duration, size
from fabriclog.replay.postmortem.answers import Entry

_MISSES = """
SELECT id, reason, count(*) FROM store.kv_misses_of($holders, $low, $high)
WHERE request = $request GROUP BY ALL ORDER BY ALL
"""


def holder_entries(context: Context, names: Sequence[str]) -> list[Entry]:
    """Each clear of a holder, and between two clears one line for each sort of event."""
    rows = context.query(sql_file("kv_of_holder", __package__), {"names": list(names)})
    return [_entry(row, _totals(row, is_received=row["is_received"])) for row in rows]


def request_entries(context: Context, request: str) -> list[Entry]:
    """Each read, write and transfer of a request. A read says why it missed."""
    rows = context.query(sql_file("kv_of_request", __package__), {"request": request})
    misses: dict[str, Counter[str]] = defaultdict(Counter)
    if reads := [row for row in rows if row["type"] == "kv.read"]:
        bounds = {"low": reads[0]["clock"], "high": reads[-1]["clock"], "request": request}
        holders = {"holders": [row["holder"] for row in reads]}
        for read, reason, blocks in context.snapshot.rows(_MISSES, bounds | holders):
            misses[read][reason] = blocks
    entries = []
    for row in rows:
        missed = ", ".join(f"{blocks:,} {reason}" for reason, blocks in misses[row["id"]].items())
        entries.append(_entry(row, _totals(row) + f"; blocks missed: {missed}" * bool(missed)))
    return entries


def block_entries(context: Context, block: int) -> list[Entry]:
    """All that was done with a block, with like events in a row folded."""
    rows = context.query(sql_file("kv_of_block", __package__), {"block": block})
    return [_entry(row, row["summary"]) for row in rows]


def _entry(row: dict[str, Any], summary: str) -> Entry:
    what = row["type"], row["holder"], summary, row["events"]
    return Entry(row["id"], row["clock"], row["time"], *what, place=row["holder"])


def _totals(row: dict[str, Any], *, is_received: bool = False) -> str:
    in_all = " in all" * (row["events"] > 1)
    blocks = count(row["blocks"] or 0, "block")
    tier = f" ({row['tier']})" if row["tier"] else ""
    match row["type"]:
        case "kv.cleared":
            return f"is cleared{tier}"
        case "kv.read" if row["tokens"]:
            ratio = row["hit_tokens"] / row["tokens"]
            return f"finds {row['hit_tokens']:,} of {row['tokens']:,} tokens{in_all} ({ratio:.0%})"
        case "kv.transferred":
            moved = [blocks] * bool(row["blocks"]) + [size(row["bytes"] or 0)] * bool(row["bytes"])
            verb, side = ("receives", "from") if is_received else ("sends", "to")
            took = f" in {duration(row['duration_us'] / 1e6)}" if row["duration_us"] else ""
            return f"{verb} {', '.join(moved) or 'KV'}{in_all} {side} {row['peer']}{took}"
    verb = {"kv.written": "writes", "kv.evicted": "evicts"}.get(row["type"], "is asked for")
    return f"{verb} {blocks}{in_all}{tier}"
