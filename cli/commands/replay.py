"""The commands `replay` and `diff`, which show what happened between two positions."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabriclog.cli.options import (
    Config,
    Format,
    From,
    Home,
    LogUrl,
    OutputFormat,
    Since,
    To,
    Zone,
    open_state,
    position_option,
    report_caveats,
    report_pruned,
    report_time,
    report_times,
    start_position,
    zoned,
)
from fabriclog.cli.output import (
    arrow_rows,
    print_json,
    print_rows,
    print_table,
    shown_zone,
    warn,
)
from fabriclog.cli.screens.differences import print_differences
from fabriclog.cli.screens.event_lines import describe_step, step_time
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog import State
    from fabriclog.replay.steps import Step

_REPLAY_TABLE_ROWS, _DIFF_TABLE_ROWS = 200, 20
_STEP_COLUMNS = ("id", "clock", "time", "type", "effective", "summary")

Limit = Annotated[int | None, typer.Option(min=0, help="The most rows to print; 0 prints all.")]


def replay(
    start: From = None,
    since: Since = None,
    end: To = "head",
    types: Annotated[
        list[str] | None,
        typer.Option("--type", help="A type or its first word, such as fault. May be repeated."),
    ] = None,
    sources: Annotated[list[str] | None, typer.Option("--source", help="May be repeated.")] = None,
    about: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A resource, allocation, job, tenant, fault or holder."),
    ] = None,
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help="Also show rounds, heartbeats, closes and a large grant's parts."
        ),
    ] = False,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Step through the events by keys.")
    ] = False,
    around: Annotated[
        str | None,
        position_option(
            "--around", help="With -i, open here. Default: the latest incident that cost something."
        ),
    ] = None,
    config: Config = None,
    limit: Limit = None,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """List the events between two positions in logical order, each with what it changed.

    Example: fabriclog replay --from time:2026-03-12T03:00Z --to time:2026-03-12T03:15Z --type fault
    """
    from fabriclog import EventFilter

    only = EventFilter(types or (), sources or (), about, everything)
    only.chosen_types()
    start = start_position(start, since)
    if interactive:
        if limit is not None or form is not Format.TABLE:
            raise InvalidInput(
                "--limit and --format are for a list: leave them out, or leave out -i"
            )
        from fabriclog.cli.interactive.run import run_replay

        run_replay(open_state(home, log, end), start, only, around, config)
        return
    if around is not None:
        raise InvalidInput("--around says where -i opens. For a list, give --from and --to")
    if limit is None and form is Format.TABLE:
        limit = _REPLAY_TABLE_ROWS
    with open_state(home, log, end) as state:
        report_times(state, start)
        report_caveats(state)
        report_pruned(state, start)
        steps = _up_to(state.replay(start, only, limit + 1 if limit else None), limit)
        if form is Format.TABLE:
            print_steps(state, steps)
        else:
            print_rows(_STEP_COLUMNS, map(_step_row, steps), form)


def print_steps(state: "State", steps: Iterable["Step"]) -> None:
    from fabriclog.replay.cuts.lookup import id_shortener

    shorten = id_shortener(state.head)
    rows = (
        [
            step.event["clock"],
            step_time(step),
            shorten(step.id),
            step.event["type"],
            describe_step(step),
        ]
        for step in steps
    )
    print_table(["CLOCK", f"ITS TIME ({shown_zone.get()})", "EVENT", "TYPE", "CHANGE"], rows)


def diff(
    earlier: Annotated[str, typer.Argument(metavar="P", help="A position.", callback=zoned)],
    later: Annotated[
        str | None, typer.Argument(metavar="Q", help="Another. Default: head.", callback=zoned)
    ] = None,
    at: Annotated[str | None, position_option("--at", help="Another way to give Q.")] = None,
    limit: Limit = None,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Show what differs between the states at two positions.

    Example: fabriclog diff checkpoint:before-upgrade head
    """
    if later and at:
        raise InvalidInput("give the second position once: as Q or as --at")
    if limit is None and form is Format.TABLE:
        limit = _DIFF_TABLE_ROWS
    with open_state(home, log, earlier) as before, before.at(later or at or "head") as after:
        report_time(after.position)
        report_caveats(before)
        report_caveats(after, already=before.coverage.notes)
        tables = before.diff(after)
        if form is Format.TABLE:
            print_differences(before, after, tables, limit)
            return
        shown = {view: arrow_rows(table.slice(0, limit or None)) for view, table in tables.items()}
        same = not any(table.num_rows for table in tables.values())
        if form is Format.JSON:
            print_json({"from": _side(before), "to": _side(after), "same": same, **shown})
        else:
            columns = {name: None for table in tables.values() for name in table.column_names}
            rows = ({"view": view, **row} for view, each in shown.items() for row in each)
            print_rows(["view", *columns], rows, form)


def _side(state: "State") -> dict[str, Any]:
    return {
        "position": state.position.text,
        "clock": state.position.clock,
        "digest": state.digest,
        "complete": state.complete,
    }


def _up_to(steps: Iterable["Step"], limit: int | None) -> Iterator["Step"]:
    for number, step in enumerate(steps):
        if limit and number == limit:
            warn(f"only the first {limit:,} events are shown; narrow it, or pass --limit 0")
            return
        yield step


def _step_row(step: "Step") -> dict[str, Any]:
    changes = [
        {"view": change.view, "change": change.change, **change.row}
        | ({"block": str(change.row["block"])} if "block" in change.row else {})
        for change in step.changes
    ]
    extras = {"effective": step.effective, "changes": changes, "findings": step.findings}
    return {"id": step.id, **step.event, **extras, "summary": describe_step(step)}
