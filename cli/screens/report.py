"""A report as people read it."""

from decimal import Decimal
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from fabriclog.cli.output import Figure, arrow_rows, cell_text, heading, print_table, say
from fabriclog.cli.screens import units
from fabriclog.cli.screens.sections import Section, print_sections

if TYPE_CHECKING:
    from fabriclog import Report
    from fabriclog.replay.reports.report import Figures

_SHARES = ("share", "ratio", "_fill", "peak_used", "utilisation", "fragmentation", "variation")
_PAIRS_ACROSS, _BAR_WIDTH = 3, 16


def print_report(made: "Report", limit: int) -> None:
    times = f" ({units.moment(made.from_time)} to {units.moment(made.to_time)})"
    verdict = "" if made.complete else ". INCOMPLETE"
    say(f"From {made.start} to {made.end}{times if made.from_time else ''}{verdict}")
    for topic, parts in made.topics.items():
        say()
        heading(topic.upper())
        _print_prose(made.notes[topic])
        empty = []
        for each in parts.values():
            rows = [row for row in arrow_rows(each.rows) if any(row.values())]
            if rows or (each.notes and not each.rows.num_columns):
                _print_figures(each, rows, limit)
            else:
                empty.append(each.title)
        closing = [made.pooling] if topic == "capacity" and made.pooling else []
        closing += [f"Nothing to show for: {'; '.join(empty)}."] if empty else []
        if closing:
            say()
            _print_prose(closing)


def _print_figures(figures: "Figures", rows: list[dict[str, Any]], limit: int) -> None:
    say()
    heading(figures.title)
    names = figures.rows.column_names
    columns = [name for name in names if any(row[name] is not None for row in rows)]
    if figures.is_one_row:
        _print_pairs({name: cell_text(_shown(name, rows[0][name])) for name in columns})
    elif rows and figures.chart and "job" not in columns:
        _print_series(figures.chart, columns, rows)
    elif rows:
        shown = rows[: limit or None]
        cells = ([_shown(name, row[name]) for name in columns] for row in shown)
        print_table(columns, cells, indent="  ")
        if more := len(rows) - len(shown):
            say(f"  ... and {more:,} more (--limit 0 shows all)")
    _print_prose([f"({note})" for note in figures.notes])


def _print_series(chart: tuple[str, ...], columns: list[str], rows: list[dict[str, Any]]) -> None:
    """Print every bucket, with a bar for one of its figures. A share's bar is full at 100%."""
    drawn = next((name for name in chart if name in columns), chart[0])
    values = [row[drawn] or 0 for row in rows]
    full = 1 if drawn.endswith(_SHARES) else max(values) or 1
    cells = (
        [*(_shown(name, row[name]) for name in columns), "#" * round(_BAR_WIDTH * value / full)]
        for row, value in zip(rows, values, strict=True)
    )
    print_table([*columns, f"({drawn})"], cells, indent="  ")


def _print_pairs(values: dict[str, str]) -> None:
    """Print labelled figures in columns, to be read downwards."""
    pairs, height = list(values.items()), -(-len(values) // _PAIRS_ACROSS)
    columns = []
    for first in range(0, len(pairs), height):
        column = pairs[first : first + height]
        width = max(len(name) + len(value) for name, value in column) + 2
        columns.append([name + value.rjust(width - len(name)) for name, value in column])
    for line in zip_longest(*columns, fillvalue=""):
        say(f"  {'     '.join(line)}".rstrip())


def _print_prose(lines: list[str] | tuple[str, ...]) -> None:
    print_sections([Section("", lines)], indent=2)


def _shown(name: str, value: Any) -> Any:
    if name == "cache_blocks" and value is None:
        return Figure("no limit")
    if name == "bucket" and value is None:
        return "no time"
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return value
    if name.endswith(_SHARES):
        return Figure(f"{value:.1%}")
    if name.endswith("bytes") and "without" not in name:
        return units.size(int(value))
    if abs(float(value)) >= 1000 or value == int(value):
        return Figure(f"{value:,.0f}")
    return Figure(f"{value:.4g}")
