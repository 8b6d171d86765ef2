"""`impact`, `why`, `history` and `incident`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fabriclog
from fabriclog.cli import answer_screens as screens
from fabriclog.cli.incident_screen import incident_sections
from fabriclog.cli.options import (
    At,
    Config,
    Format,
    Home,
    LogUrl,
    OutputFormat,
    open_state,
    report_caveats,
)
from fabriclog.cli.output import print_json, print_record, print_rows
from fabriclog.cli.sections import print_markdown, print_sections

if TYPE_CHECKING:
    from fabriclog import State

Limit = Annotated[int, typer.Option(min=0, help="The most that a table lists; 0 lists all.")]


class DocumentFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


def impact(
    name: Annotated[str, typer.Argument(help="A resource, an alias or a fault.")],
    limit: Limit = 8,
    at: At = "head",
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
    name: Annotated[str, typer.Argument(help="A job, an allocation, a fault or an event id.")],
    deep: Annotated[
        bool, typer.Option("--deep", help="Check KV reads even in a large log, which takes long.")
    ] = False,
    limit: Limit = 8,
    config: Config = None,
    at: At = "head",
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Rank the causes of a job's trouble, root first, and say how sure each is.

    Example: fabriclog why train-70b
    """
    with open_state(home, log, at) as state:
        answer = state.why(name, config=config, deep=deep)
        report_caveats(state)
        if form is Format.TABLE:
            print_sections(screens.why_sections(answer, _shortener(state), limit or sys.maxsize))
        else:
            _print_data(answer, fabriclog.Cause, answer.causes, form)


def history(
    name: Annotated[
        str, typer.Argument(help="A resource, an alias, a job, an allocation or a fault.")
    ],
    limit: Annotated[
        int | None, typer.Option(min=0, help="Only the latest lines; 0 is all. A table has 40.")
    ] = None,
    at: At = "head",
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
            _print_data(answer, fabriclog.Entry, answer.entries, form)


def incident(
    around: Annotated[
        str | None,
        typer.Option(
            metavar="POSITION", help="Take the incident nearest to this. Default: the latest."
        ),
    ] = None,
    config: Config = None,
    at: At = "head",
    form: Annotated[
        DocumentFormat,
        typer.Option("--format", case_sensitive=False, help="markdown is a post-mortem document."),
    ] = DocumentFormat.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Tell one outage on one screen: its first cause, timeline, blast radius and cost.

    Example: fabriclog incident --around time:2026-03-12T03:14Z --format markdown
    """
    with open_state(home, log, at) as state:
        answer = state.incident(around, config=config)
        if form is DocumentFormat.TABLE:
            print_sections(incident_sections(state, answer))
        elif form is DocumentFormat.MARKDOWN:
            place = answer.first_cause and answer.first_cause.resource
            title = f"Incident at {place}" if place else "Incident"
            print_markdown(title, incident_sections(state, answer, whole=True))
        else:
            report_caveats(state)
            _print_data(answer, fabriclog.Entry, answer.timeline, form)


def _print_data(answer: Any, row_type: Any, rows: Sequence[Any], form: str) -> None:
    if form == "json":
        print_json(asdict(answer))
    else:
        print_rows([field.name for field in fields(row_type)], map(asdict, rows), form)


def _shortener(state: "State") -> Callable[[str], str]:
    from fabriclog.replay.lookup import id_shortener

    return id_shortener(state.head)
