"""The commands `sql` and `order`, which ask in SQL, or about the order of two events."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from fabriclog.cli.options import (
    At,
    Format,
    Home,
    LogUrl,
    OutputFormat,
    Zone,
    open_state,
    report_caveats,
)
from fabriclog.cli.output import print_arrow, print_record, say

_RELATIONS = {
    "before": "{a} happened before {b}",
    "after": "{a} happened after {b}",
    "same": "{a} is the same as {b}",
    "concurrent": "{a} and {b} are concurrent",
    "unknown": "The order of {a} and {b} is unknown",
}


def sql(
    query: Annotated[str, typer.Argument(help="A DuckDB query, or - for standard input.")],
    at: At = "head",
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Query the views at a position. SHOW TABLES lists them.

    Example: fabriclog sql "SELECT tenant, sum(gpu_milli) FROM allocations GROUP BY 1" --at stable
    """
    text = sys.stdin.read().removeprefix("\ufeff") if query == "-" else query
    with open_state(home, log, at) as state:
        report_caveats(state)
        print_arrow(state.sql_batches(text), form)


def order(
    a: Annotated[str, typer.Argument(help="An event id.")],
    b: Annotated[str, typer.Argument(help="Another.")],
    at: At = "head",
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Say whether one event happened before another, whatever their clocks and times say.

    Example: fabriclog order 'node-3/1#12' 'sched/1#7'
    """
    with open_state(home, log, at) as state:
        verdict = state.order(a, b)
        report_caveats(state)
    if form is Format.TABLE:
        say(_RELATIONS[verdict.relation].format(a=verdict.a, b=verdict.b))
        say(f"Evidence is {verdict.evidence}: {verdict.reason}.")
    else:
        print_record(asdict(verdict), form)
