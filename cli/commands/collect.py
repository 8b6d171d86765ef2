"""`fabriclog collect`: a subcommand for each installed collector, with the options all share."""

import inspect
import shlex
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperGroup

from fabriclog.cli.options import Format, Home, LogUrl, OutputFormat
from fabriclog.cli.output import print_record, say, warn
from fabriclog.cli.signals import stopping_on_signals
from fabriclog.replay.phrases import count
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog.collecting import Collector
    from fabriclog.producers.collectors.command import CollectorCommand


def _running(help_text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Running", **more)


def _run(
    collector: "Collector",
    *,
    once: Annotated[bool, _running("Record what is there now, and stop.", "--once")] = False,
    duration: Annotated[float | None, _running("Stop after this long.", metavar="SECONDS")] = None,
    source: Annotated[str | None, _running("The events' source.", metavar="NAME")] = None,
    state_dir: Annotated[
        Path | None,
        _running("Keeps positions and the spool. Default: in the home.", metavar="FOLDER"),
    ] = None,
    format: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Run a collector and print its counts. The keyword parameters are the shared options."""
    from fabriclog.collecting import collect

    # Not a threading.Event: setting one from a signal handler can deadlock.
    stops: list[bool] = []
    if not once and duration is None:
        warn("collecting; Ctrl-C stops", label="note")
    with stopping_on_signals(lambda: stops.append(True)):
        report = collect(
            collector,
            home=home,
            log=log,
            state_dir=state_dir,
            source=source,
            once=once,
            duration=duration,
            should_stop=lambda: bool(stops),
        )
    if not report.delivered:
        warn("the log is unavailable: the events are spooled on disk, and the next run sends them")
    if format is not Format.TABLE:
        print_record(asdict(report), format)
        return
    say(
        f"Read {count(report.read, 'record')}: added {count(report.added, 'event')}, "
        f"already had {report.already_had:,}, did not understand {report.not_understood:,}, "
        f"missed {report.missed:,}."
    )


def _repair(
    *,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and append nothing.")] = False,
    format: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Move history that a collector recorded as of its reading to its own time.

    Example: fabriclog collect repair --dry-run
    """
    from fabriclog.operations.recorder import open as open_home
    from fabriclog.operations.repair_history import repair_history

    with open_home(home, log) as recorder:
        report = repair_history(recorder, dry_run=dry_run)
    if report.too_late:
        warn(
            f"{count(report.too_late, 'event')} found no free clock value, and sort somewhat later"
        )
    if format is not Format.TABLE:
        print_record(asdict(report), format)
        return
    if report.moved:
        verb = "Would move" if dry_run else "Moved"
        say(f"{verb} {count(report.moved, 'event')} back to the recorded time.")
    else:
        say("No collected event is out of place.")
    for epoch in report.epochs:
        say(f"To undo: fabriclog void {shlex.quote(epoch)}")


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    """Turn a parameter of a collector, with its `Help`, into an argument or an option."""
    from fabriclog.producers.collectors.command import Help

    hint = str if parameter.annotation is parameter.empty else parameter.annotation
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
    text, metavar = next((note for note in notes if isinstance(note, Help)), Help(""))
    if parameter.kind is parameter.KEYWORD_ONLY:
        # A switch that is on by default also needs its --no- form, which Typer adds if unnamed.
        flags = [] if parameter.default is True else [f"--{parameter.name.replace('_', '-')}"]
        declaration = typer.Option(*flags, help=text, metavar=metavar)
    else:
        declaration = typer.Argument(help=text, metavar=metavar)
    return parameter.replace(annotation=Annotated[kind, declaration])


def _add_subcommand(group: typer.Typer, command: "CollectorCommand") -> None:
    """Give Typer a function whose signature is the collector's own, followed by that of `_run`."""
    own = inspect.signature(command.create, eval_str=True).parameters
    _, *shared = inspect.signature(_run).parameters.values()
    if taken := [each.name for each in shared if each.name in own]:
        raise InvalidInput(
            f"the collector {command.name!r} has a parameter {taken[0]!r}, which is an option "
            "of every collector: rename it"
        )

    def subcommand(**given: Any) -> None:
        collector = command.create(**{name: given.pop(name) for name in own})
        _run(collector, **given)

    signature = inspect.Signature([*map(_for_typer, own.values()), *shared])
    subcommand.__signature__ = signature  # type: ignore[attr-defined]
    group.command(command.name, help=command.help or inspect.getdoc(command.create))(subcommand)


class _Collectors(TyperGroup):
    """Loads the collectors on first use, so that no other command waits for a site's packages."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        del self.commands

    @cached_property
    def commands(self) -> Any:  # type: ignore[override]
        from fabriclog.producers.collectors.command import installed_collectors

        group = typer.Typer()
        collectors = installed_collectors()
        for command in collectors.values():
            _add_subcommand(group, command)
        if "repair" not in collectors:
            group.command("repair")(_repair)
        return typer.main.get_group(group).commands


app = typer.Typer(
    cls=_Collectors,
    no_args_is_help=True,
    help="Follow a live source, and resume where the last run stopped.\n\n"
    "Example: fabriclog collect prometheus http://node-3:9400/metrics",
)
