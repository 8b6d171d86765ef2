"""Opens the interactive replay, and says where it was left."""

import gc
import io
import os
import shlex
import sys
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from fabriclog.cli.options import report_pruned, report_times
from fabriclog.cli.output import say, warn
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog import EventFilter, State

_OBJECTS_BETWEEN_COLLECTIONS = 2000


def run_replay(
    opening: AbstractContextManager["State"],
    start: str,
    only: "EventFilter",
    around: str | None,
    config: Path | None,
) -> None:
    """Show the replay until the user leaves, and print the position on standard output."""
    _require_terminal()
    # Textual takes a while to load, and no other command needs it.
    from fabriclog.cli.interactive.app import ReplayApp

    with opening as state, state.navigator(start, only, config=config) as navigator:
        report_times(state, start)
        report_pruned(state, start)
        app = ReplayApp(state, navigator, around, config)
        # A long search for garbage would stall a step. So search often, and never the model.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        # An answer that is printed after the screen has closed is of no use.
        with redirect_stdout(io.StringIO()):
            try:
                # Without the mouse, the terminal's own selection still copies an id.
                app.run(mouse=False)
            finally:
                app.finish()
        if app.return_code:
            raise typer.Exit(app.return_code)
        point = navigator.point
    warn(f"left at {shlex.quote(point.step.id)}. Its position, for --at:", label="note")
    say(point.position)


def _require_terminal() -> None:
    streams = (sys.stdin, sys.stdout, sys.stderr)
    if not all(each and each.isatty() for each in streams) or os.environ.get("TERM") == "dumb":
        raise InvalidInput(
            "`replay -i` needs a terminal. Use plain `fabriclog replay` here, or over ssh add -t"
        )
