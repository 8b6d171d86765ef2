"""Lays out what differs between two states."""

from typing import TYPE_CHECKING

from fabriclog.cli.output import arrow_rows, heading, say
from fabriclog.cli.screens.event_lines import describe_row

if TYPE_CHECKING:
    import pyarrow as pa

    from fabriclog import State


def print_differences(
    before: "State", after: "State", tables: dict[str, "pa.Table"], limit: int | None
) -> None:
    """Print the tables of `State.diff`, with up to `limit` rows of each."""
    if not any(table.num_rows for table in tables.values()):
        say(f"The state is the same at {before.position} and at {after.position}.")
        return
    say(f"From {before.position} to {after.position}")
    for view, table in tables.items():
        if table.num_rows:
            _print_view(view, table, limit)


def _print_view(view: str, table: "pa.Table", limit: int | None) -> None:
    counts = {row["values"]: row["counts"] for row in table["change"].value_counts().to_pylist()}
    shown = arrow_rows(table.slice(0, limit or None))
    say()
    heading(f"{view}: {counts.get('added', 0):,} added, {counts.get('removed', 0):,} removed")
    for row in shown:
        say(f"  {'+' if row['change'] == 'added' else '-'} {describe_row(view, row)}")
    if more := table.num_rows - len(shown):
        say(f"  ... and {more:,} more (--limit 0 shows all)")
