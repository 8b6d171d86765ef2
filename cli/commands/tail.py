"""The command `tail`, which prints the log as it grows."""

import json
import sys
from typing import Annotated

import typer

from fabriclog.cli.options import Home, LogUrl, open_recorder

_DEFAULT_LINES = 10


def tail(
    lines: Annotated[
        int | None,
        typer.Option("--lines", "-n", min=0, help="How many earlier events to print first: 10."),
    ] = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Print the whole log first.")
    ] = False,
    follow: Annotated[
        bool, typer.Option(help="With --no-follow it ends, and by default prints the whole log.")
    ] = True,
    topics: Annotated[
        list[str] | None, typer.Option("--topic", help="Only this topic. May be repeated.")
    ] = None,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Follow the log as JSON lines, which `append` reads back. Events come as they arrived.

    Example: fabriclog tail --topic faults
    """
    from fabriclog.operations.tail import tail_events

    if lines is None and follow:
        lines = _DEFAULT_LINES
    with open_recorder(home, log) as recorder:
        last = None if from_start else lines
        for events in tail_events(recorder.log, last=last, follow=follow, topics=topics):
            sys.stdout.writelines(json.dumps(each, separators=(",", ":")) + "\n" for each in events)
            sys.stdout.flush()
