"""The commands `append` and `void`, which add events, or take an epoch back."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fabriclog.cli.options import (
    Format,
    Home,
    LogUrl,
    OutputFormat,
    note_stale_catalog,
    open_recorder,
)
from fabriclog.cli.output import print_record, say, warn
from fabriclog.cli.progress import progress_bar
from fabriclog.replay.phrases import count


def append(
    file: Annotated[str, typer.Argument(help="JSON lines, or - for standard input.")] = "-",
    source: Annotated[str, typer.Option(help="The source of lines that name none.")] = "cli",
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Append events, one JSON object a line. If any line is bad, nothing is appended.

    A line with source, seq and clock keeps them. Any other line is stamped now.

    Example: echo '{"type":"note","message":"rack 7 powered off"}' | fabriclog append
    """
    if file == "-" and sys.stdin.isatty():
        warn("reading events from the terminal; end with Ctrl-D", label="note")
    size = Path(file).stat().st_size if file != "-" and Path(file).is_file() else None
    with open_recorder(home, log, create=True) as recorder, progress_bar("Appending") as progress:
        appended = recorder.append(file, source=source, on_bytes=lambda done: progress(done, size))
    total = appended.kept + appended.stamped
    if form is not Format.TABLE:
        print_record({"appended": total, **asdict(appended)}, form)
    elif appended.stamped:
        ids = appended.first if appended.stamped == 1 else f"{appended.first} to {appended.last}"
        say(f"Appended {count(total, 'event')} as {ids}")
    else:
        say(f"Appended {count(total, 'event')}")
    note_stale_catalog(total, form)


def void(
    epoch: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE/EPOCH",
            help="The epoch may be shortened, or left out if the source has only one.",
        ),
    ],
    message: Annotated[str | None, typer.Option(help="Why, for the record.")] = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Take back a whole epoch, such as a wrong import. Its events stay, with no effect.

    Example: fabriclog void alibaba/4471 --message "wrong cluster"
    """
    with open_recorder(home, log) as recorder:
        voided = recorder.void(epoch, message=message)
    if form is not Format.TABLE:
        print_record(asdict(voided), form)
    elif voided.by is None:
        say(f"{voided.epoch} was void already")
    else:
        say(f"Voided {voided.epoch} ({count(voided.events, 'event')})")
        say(f"To undo: fabriclog void {voided.by}")
