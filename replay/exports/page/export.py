"""Gathers all that the page shows, in as much detail as fits."""

from pathlib import Path

from fabriclog.replay.context import Context
from fabriclog.replay.exports.page.budgets import BUDGETS
from fabriclog.replay.exports.page.document import render
from fabriclog.replay.exports.page.inventory import Inventory
from fabriclog.replay.exports.page.stops import choose_stops
from fabriclog.replay.exports.page.story import Story
from fabriclog.replay.exports.page.tables import Tables
from fabriclog.replay.window import Window
from fabriclog.schemas.errors import InvalidInput

BYTES_MAX = 9_500_000


def write_page(
    context: Context, window: Window, path: Path, *, start: str, around: str | None
) -> int:
    """Write the page of a window, and count the events that it lists.

    `start` is the position at which the window begins, as it was typed.
    """
    story = Story(context, window, start, around)
    tables = Tables(context, window, Inventory(context, window))
    for budget in BUDGETS:
        stops = choose_stops(
            context.snapshot, window, story.focus, budget.stops, story.evidence(budget)
        )
        data = story.told(stops, budget) | tables.packed(stops, budget)
        if page := render(data, BYTES_MAX):
            path.write_bytes(page)
            return len(stops.events)
    raise InvalidInput(f"the cluster is too large for a page of {BYTES_MAX:,} bytes")
