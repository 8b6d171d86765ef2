"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, timezone
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fabriclog
from fabriclog.cli.output import shown_zone, warn
from fabriclog.cli.progress import progress_bar
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import in_zone, read_zone
from fabriclog.schemas.typed_times import position_since, time_of_position, with_zone, zone_of

if TYPE_CHECKING:
    from fabriclog import Recorder, State
    from fabriclog.replay.cuts.positions import Position

_WHERE = "Where"


class Format(StrEnum):
    """The values of `--format`."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def _choose_zone(context: typer.Context, name: str | None) -> str | None:
    """Show times in this zone until the command ends."""
    shown_zone.set(read_zone(name) if name else UTC)
    context.call_on_close(lambda: shown_zone.set(UTC))
    return name


def zoned(position: str | None) -> str | None:
    """Write the zone of `--tz` into a `time:` position that names none."""
    return position and with_zone(position, shown_zone.get())


def position_option(*flags: str, help: str) -> Any:
    """Declare an option that takes a position, whose time is read in the zone of `--tz`."""
    return typer.Option(*flags, metavar="POSITION", help=help, callback=zoned)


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
Zone = Annotated[
    str | None,
    typer.Option(
        "--tz",
        metavar="ZONE",
        envvar="FABRICLOG_TZ",
        show_envvar=False,
        help="The zone of typed times and of tables, such as Europe/Berlin. "
        "Default: FABRICLOG_TZ, or UTC.",
        callback=_choose_zone,
        # Positions need the zone, wherever they stand on the command line.
        is_eager=True,
    ),
]
At = Annotated[
    str,
    position_option(
        "--at",
        help="head, stable, clock:N, an event id, past:ID, checkpoint:NAME, or a time: "
        "time:2026-03-12T03:14Z, time:03:14 or time:-12h.",
    ),
]
From = Annotated[
    str | None, position_option("--from", help="Begin just after this cut. Default: start.")
]
To = Annotated[str, position_option("--to", "--at", help="End with this cut.")]
Since = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="DURATION",
        help="Begin this long before the log's last recorded time, as in 7d or 1h30m.",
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
Limit = Annotated[int, typer.Option(min=0, help="The most that a table lists; 0 lists all.")]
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
    """Open the state at a position, and say what that resolved to if it is a time."""
    with open_recorder(home, log) as recorder, recorder.at(at) as state:
        report_time(state.position)
        yield state


def start_position(start: str | None, since: str | None) -> str:
    """Turn `--from` and `--since` into the position at which a window begins."""
    if since is None:
        return "start" if start is None else start
    if start is not None:
        raise InvalidInput("--from and --since both say where to begin: give one of them")
    return with_zone(position_since(since), shown_zone.get())


def report_times(source: "State | Recorder", *positions: str | None) -> None:
    """Say on standard error what each of these positions resolves to, if it is a time."""
    for position in positions:
        if position is not None and time_of_position(position) is not None:
            with source.at(position) as state:
                report_time(state.position)


def report_time(position: "Position") -> None:
    """Say on standard error what a position resolved to, if it is a time."""
    if position.time is None:
        return
    local = in_zone(position.time, zone_of(position.text) or shown_zone.get())
    if isinstance(local.tzinfo, timezone):
        when = f"{local.replace(tzinfo=None)} {local.tzinfo}"
    else:
        # The name alone leaves open which of two repeated hours is meant.
        when = f"{local} {local.tzinfo}"
    warn(f"{position.text} is clock:{position.clock}, at {when}", label="note")


def report_pruned(state: "State", start: str = "start") -> None:
    """Say on standard error what was pruned of the window that an answer looks at."""
    for note in state.pruned_since(start):
        warn(note, label="note")


def note_stale_catalog(added: int, form: Format) -> None:
    """Tell a person that other DuckDB clients do not see new events yet."""
    if added and form is Format.TABLE:
        warn("state.duckdb lacks these events until `fabriclog project` refreshes it", label="note")


def report_caveats(state: "State", already: tuple[str, ...] = ()) -> None:
    """Say on standard error what an answer about this cut does not know."""
    for note in state.coverage.notes:
        if note not in already:
            warn(note)
