"""`project`."""

import signal
import threading
from dataclasses import asdict
from typing import Annotated

import typer

from fabriclog.cli.options import Format, Home, LogUrl, OutputFormat, open_recorder
from fabriclog.cli.output import print_record, say, warn
from fabriclog.cli.units import count


def project(
    follow: Annotated[bool, typer.Option("--follow", help="Keep going as events arrive.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Start again from the log.")] = False,
    skip_lost: Annotated[
        bool,
        typer.Option(
            "--skip-lost", help="Go on past records that the log dropped before they were read."
        ),
    ] = False,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Bring the projections and state.duckdb up to date. Other commands do so by themselves.

    Example: fabriclog project --follow
    """
    with open_recorder(home, log) as recorder:
        projected = recorder.project(rebuild=rebuild, skip_lost=skip_lost)
        catalog = recorder.home / "state.duckdb"
        if projected.rejects:
            warn(f"{count(projected.rejects, 'record')} could not be read: see the `rejects` view")
        if form is Format.TABLE:
            read, events = count(projected.read, "record"), count(projected.events, "event")
            say(f"Read {read}. {catalog} has {events}.")
        else:
            print_record({**asdict(projected), "catalog": str(catalog)}, form)
        if follow:
            stop = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
            while not stop.wait(0.2):
                recorder.project(skip_lost=skip_lost)
