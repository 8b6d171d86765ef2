"""`import`."""

import shlex
import sys
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabriclog.cli.options import Format, Home, LogUrl, OutputFormat, open_recorder
from fabriclog.cli.output import print_json, print_record, print_table, say, warn
from fabriclog.cli.progress import progress_bar
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog.operations.import_files import ImportReport

_UNSAID = "What the files do not say"
_NAMES_SHOWN = 20
_EPOCHS_SHOWN = 3


def _unsaid(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel=_UNSAID)


def import_command(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input."),
    ],
    as_format: Annotated[
        str | None,
        typer.Option(
            "--as",
            metavar="FORMAT",
            help="sacct, sacctmgr, slurm-topology, kubernetes, kernel, ibnetdiscover, nvidia-smi, "
            "flight-recorder, prometheus, kv-events, events, avro, "
            "alibaba, infinitehbd, mooncake or shiviz; or "
            "allocations or faults, for any table. Default: told by content.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and append nothing.")] = False,
    tz: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE",
            help="The zone of dates that have none, such as Europe/Berlin. Default: UTC.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    observed_at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When a file with no times was taken. Default: time 0.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For text that is not Unicode, such as cp1252.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    holder: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="mooncake and kv-events: the name of the cache or engine.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    cache_blocks: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="mooncake: replay an LRU cache of N blocks. Default: no limit.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    epoch: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="shiviz: the hosts' epoch, to keep two runs apart. Default: 1.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    host: Annotated[
        str | None, _unsaid("NAME", "The machine that a log or dump is from, if it names none.")
    ] = None,
    boot_time: Annotated[
        str | None, _unsaid("TIME", "When the host booted, for a log in seconds since then.")
    ] = None,
    job: Annotated[
        str | None, _unsaid("NAME", "The job that flight-recorder dumps are of.")
    ] = None,
    cluster: Annotated[
        str | None, _unsaid("NAME", "Keeps the job ids of two Slurm or Kubernetes clusters apart.")
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            "--map",
            metavar="FIELD=COLUMN,...",
            help="With --as allocations or --as faults: the column that holds each field.",
            rich_help_panel=_UNSAID,
        ),
    ] = None,
    empty_start: Annotated[
        str | None, _unsaid("skip|origin", "What a table's row with no start means.")
    ] = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Import other tools' files. Known facts are skipped. If any file is bad, nothing is added.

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
            tz=tz,
            observed_at=observed_at,
            encoding=encoding,
            holder=holder,
            cache_blocks=cache_blocks,
            epoch=epoch,
            host=host,
            boot_time=boot_time,
            job=job,
            cluster=cluster,
            map=columns,
            empty_start=empty_start,
            progress=progress,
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
    if len(report.epochs) > _EPOCHS_SHOWN:
        say(f"They are in {len(report.epochs):,} epochs, which the view `sources` lists.")
    else:
        for epoch in report.epochs:
            say(f"To undo: fabriclog void {shlex.quote(epoch)}")
