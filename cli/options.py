"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fabriclog
from fabriclog.cli.output import warn
from fabriclog.cli.progress import progress_bar

if TYPE_CHECKING:
    from fabriclog import Recorder, State

_WHERE = "Where"


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


Home = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="FOLDER",
        help="The embedded log and the projections. Default: FABRICLOG_HOME, or ./.fabriclog.",
        rich_help_panel=_WHERE,
    ),
]
LogUrl = Annotated[
    str | None,
    typer.Option(
        "--log",
        metavar="URL",
        help="kafka://host:port/prefix, in place of the embedded log. Default: FABRICLOG_LOG.",
        rich_help_panel=_WHERE,
    ),
]
At = Annotated[
    str,
    typer.Option(
        "--at",
        metavar="POSITION",
        help="head, stable, clock:N, an event id, past:ID, time:T or checkpoint:NAME.",
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        envvar="FABRICLOG_THRESHOLDS",
        show_envvar=False,
        help="The detectors' thresholds, as TOML. Default: FABRICLOG_THRESHOLDS.",
    ),
]
OutputFormat = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the data.")
]


@contextmanager
def open_recorder(
    home: Path | None, log: str | None, *, create: bool = False
) -> Iterator["Recorder"]:
    with (
        progress_bar("Projecting") as progress,
        fabriclog.open(home, log, create=create, progress=progress) as recorder,
    ):
        yield recorder


@contextmanager
def open_state(home: Path | None, log: str | None, at: str) -> Iterator["State"]:
    with open_recorder(home, log) as recorder, recorder.at(at) as state:
        yield state


def report_caveats(state: "State", already: tuple[str, ...] = ()) -> None:
    """Say on standard error what an answer about this cut does not know."""
    if state.position.text.lower().startswith("time:"):
        warn(f"{state.position.text} is clock:{state.position.clock}", label="note")
    for note in state.coverage.notes:
        if note not in already:
            warn(note)
