"""The `diagnose` command, which explains a failed job from its folder."""

from typing import Annotated

import typer

import fabriclog
from fabriclog.cli.options import Format, Limit, OutputFormat
from fabriclog.cli.output import print_answer
from fabriclog.cli.progress import progress_bar
from fabriclog.cli.screens.job_diagnosis import diagnosis_sections
from fabriclog.cli.screens.sections import print_sections


def diagnose(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="The job's folder or files, or - for standard input."
        ),
    ],
    job: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Its id, to join it to sacct's rows among the files."),
    ] = None,
    tz: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="The zone of the output's dates. Default: UTC."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The machine of a kernel log that names none."),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For text that is not Unicode, such as cp1252."),
    ] = None,
    limit: Limit = 8,
    form: OutputFormat = Format.TABLE,
) -> None:
    """Name the rank that ended a training job, from its output and dumps. It needs no home.

    Example: fabriclog diagnose runs/llm-70b
    """
    with progress_bar("Reading") as progress:
        answer = fabriclog.diagnose(
            paths, job=job, progress=progress, tz=tz, host=host, encoding=encoding
        )
    if form is Format.TABLE:
        print_sections(diagnosis_sections(answer, limit or None))
    else:
        print_answer(answer, fabriclog.Cause, answer.causes, form)
