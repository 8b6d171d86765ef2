"""The commands `checkpoint` and `verify`, which name sets of events, and check the log and the store."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabriclog.cli.options import (
    At,
    Format,
    Home,
    LogUrl,
    OutputFormat,
    Zone,
    open_recorder,
    report_times,
)
from fabriclog.cli.output import print_record, print_rows, say, warn
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog.replay.cuts.checkpoints import Checkpoint

_CHECK_FAILED = 1
_PRUNED = "pruned"
_COLUMNS = ("name", "events", "complete", "digest", "time", "id")

app = typer.Typer(
    no_args_is_help=True,
    help="Name a set of events, so that its state can be found again and proved unchanged.\n\n"
    "Example: fabriclog checkpoint create before-upgrade --at stable",
)


@app.command("create")
def create(
    name: Annotated[str, typer.Argument(help="It can never be used again.")],
    at: At = "head",
    allow_gaps: Annotated[
        bool, typer.Option("--allow-gaps", help="Record missing events as left out.")
    ] = False,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Record the events at a position, and the digest of their state.

    Example: fabriclog checkpoint create outage-0312 --at time:2026-03-12T03:14Z
    """
    with open_recorder(home, log) as recorder:
        report_times(recorder, at)
        checkpoint = recorder.create_checkpoint(name, at, allow_gaps=allow_gaps)
    if left_out := checkpoint.cut.left_out:
        warn(f"{count(len(left_out), 'missing range')} left out, from {left_out[0]} on")
    if form is Format.TABLE:
        say(f"Checkpoint {name}: {count(checkpoint.events, 'event')}, digest {checkpoint.digest}")
    else:
        print_record(_row(checkpoint), form)


@app.command("list")
def list_(
    tz: Zone = None, form: OutputFormat = Format.TABLE, home: Home = None, log: LogUrl = None
) -> None:
    """List the checkpoints, oldest first.

    Example: fabriclog checkpoint list --format json
    """
    with open_recorder(home, log) as recorder:
        print_rows(_COLUMNS, map(_row, recorder.checkpoints()), form)


@app.command("verify")
def verify_checkpoints(
    name: Annotated[str | None, typer.Argument(help="Default: all of them.")] = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Fold a checkpoint's events again, and compare with what it recorded. Exits 1 if they differ.

    Example: fabriclog checkpoint verify outage-0312
    """
    with open_recorder(home, log) as recorder:
        names = [each.name for each in recorder.checkpoints()] if name is None else [name]
        verdicts = [asdict(recorder.verify_checkpoint(each)) for each in names]
    if not names:
        warn("this log has no checkpoints")
    _report(("name", "ok", "changed", "message"), verdicts, form)
    # Among all of a log's checkpoints, those that retention has passed are no failure.
    _exit_unless(all(v["ok"] or (v["changed"] == _PRUNED and name is None) for v in verdicts))


def verify(form: OutputFormat = Format.TABLE, home: Home = None, log: LogUrl = None) -> None:
    """Check the log, the checkpoints, and the projections against a rebuild. Exits 1 on a failure.

    Example: fabriclog verify
    """
    with open_recorder(home, log) as recorder:
        checks = [asdict(check) for check in recorder.verify()]
    _report(("check", "ok", "message"), checks, form)
    _exit_unless(all(check["ok"] for check in checks))


def _row(checkpoint: "Checkpoint") -> dict[str, Any]:
    return {column: getattr(checkpoint, column) for column in _COLUMNS}


def _report(columns: tuple[str, ...], verdicts: list[dict[str, Any]], form: Format) -> None:
    if form is Format.TABLE:
        for verdict in verdicts:
            outcome = "ok    " if verdict["ok"] else "FAILED"
            changed = f"the {verdict['changed']} changed: " if verdict.get("changed") else ""
            if verdict.get("changed") == _PRUNED:
                outcome, changed = _PRUNED, ""
            say(f"{outcome}  {verdict[columns[0]]}: {changed}{verdict['message']}")
    else:
        print_rows(columns, verdicts, form)


def _exit_unless(has_passed: bool) -> None:
    if not has_passed:
        raise typer.Exit(_CHECK_FAILED)
