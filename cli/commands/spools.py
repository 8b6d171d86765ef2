"""The command `spools`, which lists the events that wait on disk for a log, and sends them."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fabriclog
from fabriclog.cli.options import Format, Home, LogUrl, OutputFormat
from fabriclog.cli.output import Figure, print_rows, print_table, say, warn
from fabriclog.replay.phrases import count, size

if TYPE_CHECKING:
    from fabriclog import WaitingSpool

_SOME_ARE_LEFT = 1

StateDirs = Annotated[
    list[Path] | None,
    typer.Option(
        "--state-dir",
        metavar="FOLDER",
        help="Also look in a producer's or a collector's own state folder. It may be repeated.",
    ),
]

app = typer.Typer(
    help="List the events that wait on disk for a log, and send them. Alone, it means `spools list`."
    "\n\nExample: fabriclog spools",
)


@app.command("list")
def list_(
    state_dirs: StateDirs = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """List the spools of producers and collectors: what each holds, and which log it is for.

    Example: fabriclog spools list --state-dir /var/lib/sched
    """
    spools = fabriclog.list_spools(home, log, state_dirs=state_dirs or ())
    if form is not Format.TABLE:
        print_rows(_columns(), map(asdict, spools), form)
    elif not spools:
        say("No spool waits.")
    else:
        _show(spools)


@app.command("send")
def send(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="SPOOL...", help="A source, or SOURCE/EPOCH. Default: all."),
    ] = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Send the named spools even if they are for another log."),
    ] = False,
    state_dirs: StateDirs = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Send the spools that wait for this log, and close their epochs. Exits 1 if any is left.

    Example: fabriclog spools send node-3 --log kafka://broker:9092/prod
    """
    outcome = fabriclog.send_spools(
        home, log, names=names or (), state_dirs=state_dirs or (), force=force
    )
    if form is not Format.TABLE:
        rows = [
            {"sent": each in outcome.sent, **asdict(each)} for each in outcome.sent + outcome.left
        ]
        print_rows(["sent", *_columns()], rows, form)
    elif not outcome.sent and not outcome.left:
        say("No spool waits.")
    else:
        for spool in outcome.sent:
            say(f"Sent {spool.name}: {count(spool.events, 'event')}")
        for spool in outcome.left:
            say(
                f"Left {spool.name} ({count(spool.events, 'event')}, {_log_of(spool)}): {spool.advice}"
            )
    if any(spool.damaged_files for spool in outcome.sent):
        warn("the events of damaged files are lost: see `fabriclog gaps`")
    if outcome.left:
        raise typer.Exit(_SOME_ARE_LEFT)


def _columns() -> list[str]:
    return [field.name for field in fields(fabriclog.WaitingSpool)]


def _log_of(spool: "WaitingSpool") -> str:
    return {"this": "this log", "other": "another log", "unknown": "an unknown log"}[spool.for_log]


def _show(spools: Sequence["WaitingSpool"]) -> None:
    print_table(
        ("SPOOL", "EVENTS", "SIZE", "HELD", "FOR", "ADDRESS"),
        (
            [
                spool.name,
                spool.events,
                Figure(size(spool.bytes)),
                "yes" if spool.held else "no",
                _log_of(spool),
                spool.log,
            ]
            for spool in spools
        ),
    )
    say()
    ready = [spool for spool in spools if spool.for_log == "this" and not spool.held]
    for spool in spools:
        if spool.damaged_files:
            say(
                f"{spool.name}: the events of {count(spool.damaged_files, 'damaged file')} are lost"
            )
        if spool not in ready or len(ready) == 1:
            say(f"{spool.name}: {spool.advice}")
    if len(ready) > 1:
        say(
            f"With the same options, `fabriclog spools send` sends the {len(ready)} that are ready."
        )
