"""The command `copy`, which copies or salvages a log."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import fabriclog
from fabriclog.cli.options import Format, OutputFormat
from fabriclog.cli.output import print_record, say, warn
from fabriclog.cli.progress import progress_bar
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog.operations.copy import Copied


def copy_command(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A home or a kafka:// URL.")],
    target: Annotated[
        str, typer.Argument(metavar="TO", help="The same. It is created if need be.")
    ],
    skip_lost: Annotated[
        bool,
        typer.Option("--skip-lost", help="Copy what is left of a log that has dropped records."),
    ] = False,
    salvage: Annotated[
        bool,
        typer.Option("--salvage", help="Save what is intact of a damaged embedded log."),
    ] = False,
    form: OutputFormat = Format.TABLE,
) -> None:
    """Append one log's events to another, ids intact. An event that is there twice counts once.

    Example: fabriclog copy .fabriclog kafka://127.0.0.1:9092/prod
    """
    with progress_bar("Copying") as progress:
        if salvage:
            copied: Copied = _salvage(source, target, progress)
        else:
            copied = fabriclog.copy_log(source, target, skip_lost=skip_lost, progress=progress)
    if form is Format.TABLE:
        say(f"Copied {count(copied.events, 'event')}.")
    else:
        print_record(asdict(copied), form)


def _salvage(source: str, target: str, progress: Callable[[int, int], None] | None) -> "Copied":
    saved = fabriclog.salvage_log(source, target, progress=progress)
    if saved.from_store:
        warn(f"{count(saved.from_store, 'event')} came from the store", label="note")
    if saved.marker:
        warn(
            f"lost: {'; '.join(saved.losses[:10])}. Answers say that they are incomplete. Known "
            f"gaps stay, and `fabriclog void {saved.marker}` accepts the unknown rest"
        )
    return saved
