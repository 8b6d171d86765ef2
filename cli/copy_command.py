"""`copy`."""

from dataclasses import asdict
from typing import Annotated

import typer

from fabriclog.cli.options import Format, OutputFormat
from fabriclog.cli.output import print_record, say
from fabriclog.cli.progress import progress_bar
from fabriclog.replay.wording import count


def copy_command(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A home or a kafka:// URL.")],
    target: Annotated[
        str, typer.Argument(metavar="TO", help="The same. It is created if need be.")
    ],
    skip_lost: Annotated[
        bool,
        typer.Option("--skip-lost", help="Copy what is left of a log that has dropped records."),
    ] = False,
    form: OutputFormat = Format.TABLE,
) -> None:
    """Append one log's events to another, ids intact. An event that is there twice counts once.

    Example: fabriclog copy .fabriclog kafka://127.0.0.1:9092/prod
    """
    from fabriclog.copying import copy_log

    with progress_bar("Copying") as progress:
        copied = copy_log(source, target, skip_lost=skip_lost, progress=progress)
    if form is Format.TABLE:
        say(f"Copied {count(copied.events, 'event')}.")
    else:
        print_record(asdict(copied), form)
