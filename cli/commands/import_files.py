"""The `import` command, which records other tools' files."""

import shlex
import sys
from collections import Counter
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from fabriclog.cli.options import (
    Format,
    Home,
    LogUrl,
    OutputFormat,
    note_stale_catalog,
    open_recorder,
)
from fabriclog.cli.output import print_json, print_record, print_table, say, warn
from fabriclog.cli.progress import progress_bar
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog.operations.import_files import ImportReport
    from fabriclog.producers.importers.format import ImportOption

_UNSAID = "What the files do not say"
_NAMES_SHOWN = 20
_EPOCHS_SHOWN = 8


class ImportCommand(TyperCommand):
    """`import`, with a flag for each option of the installed formats.

    The formats load only when the flags are asked for, so that other commands need not wait.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._own_params = vars(self).pop("params")

    @cached_property
    def params(self) -> list[Any]:  # type: ignore[override]
        from fabriclog.producers.importers.registry import installed_formats, options_of

        formats = installed_formats()
        as_format = next(param for param in self._own_params if param.name == "as_format")
        as_format.help = f"One of {', '.join(formats)}. {as_format.help}"
        return [*self._own_params, *map(_flag, options_of(formats.values()).values())]


def _flag(option: "ImportOption") -> Any:
    """A parameter that leaves its text in the context's `obj`, under the option's name."""

    def keep(context: typer.Context, value: str | None) -> None:
        context.ensure_object(dict)[option.name] = value

    def command(value: str | None = None) -> None:
        """Typer makes parameters only from the signature of a command."""

    command.__defaults__ = (
        typer.Option(
            None,
            option.flag,
            metavar=option.metavar,
            help=option.help,
            rich_help_panel=_UNSAID,
            expose_value=False,
            callback=keep,
        ),
    )
    app = typer.Typer(add_completion=False)
    app.command()(command)
    (flag,) = typer.main.get_command(app).params
    flag.name = option.name
    return flag


def import_command(
    context: typer.Context,
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input."),
    ],
    as_format: Annotated[
        str | None,
        typer.Option(
            "--as",
            metavar="FORMAT",
            help="allocations and faults read any table. Default: told by content.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and append nothing.")] = False,
    encoding: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For text that is not Unicode, such as cp1252.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Import other tools' files. Nothing is added twice, and nothing at all if a file is bad.

    Example: fabriclog import nodes.csv pods.csv.gz
    """
    from fabriclog.operations.import_files import import_files

    if "-" in paths and sys.stdin is not None and sys.stdin.isatty():
        warn("reading from the terminal; end with Ctrl-D", label="note")
    with open_recorder(home, log, create=True) as recorder, progress_bar("Importing") as progress:
        report = import_files(
            recorder,
            paths,
            format=as_format,
            dry_run=dry_run,
            encoding=encoding,
            progress=progress,
            **context.obj,
        )
    for path in report.skipped[:_NAMES_SHOWN]:
        warn(f"skipped {path}, which is not in {as_format or 'a known'} format", label="note")
    if (unnamed := len(report.skipped) - _NAMES_SHOWN) > 0:
        warn(f"skipped {count(unnamed, 'more file')}; --format json lists all", label="note")
    for warning in report.warnings:
        warn(warning)
    if form is Format.JSON:
        print_json(asdict(report) | {"files": [file._asdict() for file in report.files]})
    elif form is Format.CSV:
        counts = ("read", "added", "already_had", "not_understood")
        print_record({name: getattr(report, name) for name in counts}, form)
    else:
        _summarise(report)
    note_stale_catalog(0 if dry_run else report.added, form)


def _summarise(report: "ImportReport") -> None:
    if len(report.files) <= _NAMES_SHOWN:
        print_table(("file", "format", "read", "not understood"), report.files)
    else:
        print_table(("format", "files"), Counter(file.format for file in report.files).items())
    say()
    say(
        f"Read {count(report.read, 'record')}: "
        f"{'would add' if report.dry_run else 'added'} {count(report.added, 'event')}, "
        f"already had {report.already_had:,}, "
        f"did not understand {count(report.not_understood, 'line')}."
    )
    if report.not_used:
        say("Read and not used:")
        width = len(f"{max(report.not_used.values()):,}")
        for kind, number in report.not_used.items():
            say(f"  {number:>{width},}  {kind}")
    if len(report.epochs) > _EPOCHS_SHOWN:
        say(
            f"To undo: void its {len(report.epochs):,} epochs, which `fabriclog sql 'FROM sources'` lists."
        )
    else:
        for epoch in report.epochs:
            say(f"To undo: fabriclog void {shlex.quote(epoch)}")
