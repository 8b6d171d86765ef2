"""The commands `impact`, `why` and `history`, which explain one resource or job."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import fabriclog
from fabriclog.cli.options import (
    At,
    Config,
    Format,
    Home,
    Limit,
    LogUrl,
    OutputFormat,
    Zone,
    open_state,
    report_caveats,
)
from fabriclog.cli.output import print_answer, print_record
from fabriclog.cli.screens import answers as screens
from fabriclog.cli.screens.sections import print_sections

if TYPE_CHECKING:
    from fabriclog import State


def impact(
    name: Annotated[str, typer.Argument(help="A resource, an alias or a fault.")],
    limit: Limit = 8,
    at: At = "head",
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """List all that depends on a resource, or depended on a fault when it was raised.

    Example: fabriclog impact pdu-3
    """
    with open_state(home, log, at) as state:
        answer = state.impact(name)
        report_caveats(state)
        if form is Format.TABLE:
            print_sections(screens.impact_sections(answer, _shortener(state), limit or sys.maxsize))
        else:
            print_record(asdict(answer), form)


def why(
    name: Annotated[
        str, typer.Argument(help="A job or its name, an allocation, a fault or an event id.")
    ],
    deep: Annotated[
        bool, typer.Option("--deep", help="Check KV reads even in a large log, which takes long.")
    ] = False,
    limit: Limit = 8,
    config: Config = None,
    at: At = "head",
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Say what ended or slowed a job, whose fault it was, and how sure that is.

    Example: fabriclog why train-70b
    """
    with open_state(home, log, at) as state:
        answer = state.why(name, config=config, deep=deep)
        report_caveats(state)
        if form is Format.TABLE:
            print_sections(screens.why_sections(answer, _shortener(state), limit or sys.maxsize))
        else:
            print_answer(answer, fabriclog.Cause, answer.causes, form)


def history(
    name: Annotated[
        str, typer.Argument(help="A resource, an alias, a job, an allocation or a fault.")
    ],
    limit: Annotated[
        int | None, typer.Option(min=0, help="Only the latest lines; 0 is all. A table has 40.")
    ] = None,
    at: At = "head",
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Show all that happened to one thing and its parts, with repeats folded.

    Example: fabriclog history node-3
    """
    if limit is None and form is Format.TABLE:
        limit = 40
    with open_state(home, log, at) as state:
        answer = state.history(name, limit=limit or None)
        report_caveats(state)
        if form is Format.TABLE:
            print_sections(screens.history_sections(answer, _shortener(state)))
        else:
            print_answer(answer, fabriclog.Entry, answer.entries, form)


def _shortener(state: "State") -> Callable[[str], str]:
    from fabriclog.replay.cuts.lookup import id_shortener

    return id_shortener(state.head)
