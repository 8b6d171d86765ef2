"""The command `prune`, which deletes old KV events and samples."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabriclog.cli.options import (
    Format,
    Home,
    LogUrl,
    OutputFormat,
    Zone,
    open_recorder,
    position_option,
)
from fabriclog.cli.output import print_json, print_rows, say, time_text, warn
from fabriclog.replay.phrases import count, size

if TYPE_CHECKING:
    from fabriclog.operations.prune import Pruned


def prune(
    topics: Annotated[
        list[str],
        typer.Option("--topic", metavar="kv|metrics", help="What to prune. May be given twice."),
    ],
    before: Annotated[
        str | None, position_option("--before", help="Delete the events up to this cut.")
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option(
            "--keep",
            metavar="DURATION",
            help="Or keep this long before the log's last recorded time, as in 7d.",
        ),
    ] = None,
    archive: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="First write the events there, as Avro for `import`."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")
    ] = False,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Delete old KV events or samples, and free their disk. Later cuts keep their digests.

    It never asks first. Blocks that were written long ago stay live.

    Example: fabriclog prune --topic kv --keep 7d --dry-run
    """
    with open_recorder(home, log) as recorder:
        pruned = recorder.prune(
            *topics,
            before=before,
            keep=keep,
            archive=archive,
            dry_run=dry_run,
            before_deleting=_announce,
        )
    if form is Format.JSON:
        print_json(asdict(pruned) | {"events": pruned.events})
    elif form is Format.CSV:
        print_rows(("topic", "events", "horizon", "archive"), map(asdict, pruned.topics), form)
    else:
        _print_outcome(pruned)


def _announce(plan: "Pruned") -> None:
    if plan.time is not None:
        warn(f"{plan.position} is {time_text(plan.time, ' ')}, at clock:{plan.clock}", label="note")
    if plan.held_back:
        warn(f"pruning stops at clock:{plan.clock}, as {plan.held_back}")
    if plan.checkpoints:
        warn(f"these checkpoints can then no longer be verified: {', '.join(plan.checkpoints)}")


def _print_outcome(pruned: "Pruned") -> None:
    verb = "Would prune" if pruned.dry_run else "Pruned"
    for each in pruned.topics:
        if not each.events:
            say(f"Nothing of {each.topic} to prune up to clock:{pruned.clock}.")
            continue
        archived = f" They are in {each.archive}." if each.archive else ""
        say(
            f"{verb} {count(each.events, 'event')} of {each.topic}, up to clock:{each.horizon}.{archived}"
        )
    if pruned.bytes_freed:
        say(f"Freed {size(pruned.bytes_freed)}.")
