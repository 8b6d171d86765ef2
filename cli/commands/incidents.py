"""The commands `incidents`, `incident` and `hosts`: what went wrong, and what needs action."""

from dataclasses import asdict, replace
from enum import StrEnum
from typing import Annotated

import typer

import fabriclog
from fabriclog.cli.options import (
    At,
    Config,
    Format,
    From,
    Home,
    LogUrl,
    OutputFormat,
    Since,
    To,
    Zone,
    open_state,
    position_option,
    report_caveats,
    report_times,
    start_position,
)
from fabriclog.cli.output import print_answer, print_json, print_rows
from fabriclog.cli.screens.incident import incident_sections
from fabriclog.cli.screens.lists import INCIDENT_COLUMNS, incident_row, print_hosts, print_incidents
from fabriclog.cli.screens.sections import print_markdown, print_sections

_ROWS_ON_A_SCREEN = 20

Rows = Annotated[
    int | None,
    typer.Option(min=0, help=f"The most rows; 0 lists all. A table has {_ROWS_ON_A_SCREEN}."),
]


class DocumentFormat(StrEnum):
    """The values of `--format`, for an answer that can also be a document."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


class Scheduler(StrEnum):
    """The values of `--scheduler`."""

    SLURM = "slurm"
    KUBERNETES = "kubernetes"


def incidents(
    since: Since = None,
    start: From = None,
    end: To = "head",
    limit: Rows = None,
    config: Config = None,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """List the incidents, costliest first, each with its cause and the jobs that it hit.

    Example: fabriclog incidents --since 12h
    """
    start = start_position(start, since)
    with open_state(home, log, end) as state:
        report_times(state, start)
        answer = state.incidents(start, limit=_most_rows(limit, form), config=config)
        report_caveats(state)
    if form is Format.TABLE:
        print_incidents(answer)
    elif form is Format.JSON:
        print_json(asdict(answer))
    else:
        print_rows(INCIDENT_COLUMNS, map(incident_row, answer.incidents), form)


def incident(
    around: Annotated[
        str | None,
        position_option(
            "--around",
            help="Take the incident of this event, or the one nearest to this position. "
            "Default: the latest that cost something.",
        ),
    ] = None,
    config: Config = None,
    at: At = "head",
    tz: Zone = None,
    form: Annotated[
        DocumentFormat,
        typer.Option("--format", case_sensitive=False, help="markdown is a post-mortem document."),
    ] = DocumentFormat.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Tell one incident on one screen: its first cause, timeline, blast radius and cost.

    Example: fabriclog incident --around time:03:14 --format markdown
    """
    with open_state(home, log, at) as state:
        report_times(state, around)
        answer = state.incident(around, config=config)
        if form is DocumentFormat.TABLE:
            print_sections(incident_sections(state, answer))
        elif form is DocumentFormat.MARKDOWN:
            place = answer.first_cause and answer.first_cause.place
            title = f"Incident at {place}" if place else "Incident"
            print_markdown(title, incident_sections(state, answer, whole=True))
        else:
            report_caveats(state)
            print_answer(answer, fabriclog.Entry, answer.timeline, form)


def hosts(
    scheduler: Annotated[
        Scheduler | None,
        typer.Option(
            case_sensitive=False, help="Whose commands to print. Default: as the log suggests."
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if a host needs draining.")
    ] = False,
    limit: Rows = None,
    config: Config = None,
    at: At = "head",
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """List the hosts to drain, repair or watch. It prints commands, and never runs them.

    Example: fabriclog hosts
    """
    with open_state(home, log, at) as state:
        answer = state.hosts(scheduler=scheduler and scheduler.value, config=config)
        report_caveats(state)
    if form is Format.TABLE:
        print_hosts(answer, _most_rows(limit, form))
    else:
        shown = replace(answer, hosts=answer.hosts[: _most_rows(limit, form)])
        print_answer(shown, fabriclog.HostAction, shown.hosts, form)
    if check and any(host.action == "drain" for host in answer.hosts):
        raise typer.Exit(1)


def _most_rows(limit: int | None, form: Format) -> int | None:
    """A table fits a screen unless told otherwise, and data is whole."""
    return _ROWS_ON_A_SCREEN if limit is None and form is Format.TABLE else limit or None
