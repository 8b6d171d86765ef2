"""How much detail a page may have. One that comes out too large is made again with less."""

from typing import NamedTuple


class Budget(NamedTuple):
    """Limits on a page's lists. Wherever one bites, the page says so."""

    stops: int
    incidents: int
    lines: int
    """Of each list of an incident, and of each kind of finding."""

    keeps_brief_spans: bool
    """Whether histories have the grants and faults that came and went between two stops."""

    keeps_aliases: bool


BUDGETS = (
    Budget(12_000, 500, 2000, keeps_brief_spans=True, keeps_aliases=True),
    Budget(3000, 200, 500, keeps_brief_spans=False, keeps_aliases=True),
    Budget(600, 50, 100, keeps_brief_spans=False, keeps_aliases=False),
    Budget(100, 10, 30, keeps_brief_spans=False, keeps_aliases=False),
    Budget(10, 1, 5, keeps_brief_spans=False, keeps_aliases=False),
)
