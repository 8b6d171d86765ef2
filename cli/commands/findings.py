"""The command `findings`, which runs the detectors."""

from collections import Counter
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated

import typer

import fabriclog
from fabriclog.cli.options import (
    At,
    Config,
    Format,
    Home,
    LogUrl,
    OutputFormat,
    Zone,
    open_recorder,
    report_caveats,
    report_pruned,
    report_time,
)
from fabriclog.cli.output import heading, print_rows, say, warn
from fabriclog.cli.progress import progress_bar
from fabriclog.cli.screens.sections import Section, print_sections
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog import Finding, State


def findings(
    kinds: Annotated[
        list[str] | None, typer.Option("--kind", help="Only this kind. May be repeated, or a list.")
    ] = None,
    subjects: Annotated[
        list[str] | None, typer.Option("--subject", help="Only about this name. May be repeated.")
    ] = None,
    config: Config = None,
    show_config: Annotated[
        bool,
        typer.Option("--show-config", help="Print the default thresholds, to start a file from."),
    ] = False,
    save: Annotated[
        bool, typer.Option("--save", help="Keep the result for SQL, as the view saved_findings.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if there is a finding.")
    ] = False,
    limit: Annotated[
        int, typer.Option(min=0, help="The most of each kind that a table lists; 0 lists all.")
    ] = 5,
    at: At = "head",
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Run the detectors, and list all that went wrong, each with the events that prove it.

    Example: fabriclog findings --kind torn_save
    """
    if show_config:
        from fabriclog.replay.detectors.thresholds import default_text

        print(default_text(), end="")
        return
    chosen = [kind.strip() for given in kinds for kind in given.split(",")] if kinds else None
    with open_recorder(home, log) as recorder, recorder.at(at) as state:
        report_time(state.position)
        with progress_bar("Detecting") as progress:
            found = state.findings(
                kinds=chosen, subjects=subjects, config=config, progress=progress
            )
        report_caveats(state)
        report_pruned(state)
        if save:
            recorder.save_findings(found, str(state.position))
            warn(f"the view saved_findings now has {count(len(found), 'row')}", label="note")
        if form is Format.TABLE:
            _print_findings(state, found, limit)
        else:
            print_rows([each.name for each in fields(fabriclog.Finding)], map(asdict, found), form)
    if check and found:
        raise typer.Exit(1)


def _print_findings(state: "State", found: list["Finding"], limit: int) -> None:
    from fabriclog.replay.cuts.lookup import id_shortener

    shorten, seen = id_shortener(state.head), Counter[str]()
    for each in found:
        seen[each.kind] += 1
        if not limit or seen[each.kind] <= limit:
            proof = ", ".join(map(shorten, each.events))
            heading(f"{each.kind}: {each.subject}")
            print_sections(
                [Section("", [each.message, f"{each.evidence}, from the events {proof}"])], indent=2
            )
    for kind, number in seen.items():
        if limit and number > limit:
            say(f"... and {number - limit:,} more of {kind} (--limit 0 shows all)")
    if not found:
        say("No findings.")
