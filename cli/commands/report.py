"""The commands `report` and `export`, which sum a window up, or write it to a file."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fabriclog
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
    report_times,
    start_position,
)
from fabriclog.cli.output import (
    arrow_rows,
    print_arrow,
    print_json,
    print_record,
    print_rows,
    warn,
)
from fabriclog.cli.screens import units
from fabriclog.cli.screens.report import print_report
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog import Report
    from fabriclog.replay.reports.report import Figures


def _assumed(help_text: str) -> Any:
    return typer.Option(metavar="N", help=help_text, rich_help_panel="Assumptions")


def report(
    topics: Annotated[
        list[str] | None,
        typer.Argument(
            help="capacity, reliability or kv, or a part such as kv.hits. Default: all."
        ),
    ] = None,
    start: From = None,
    since: Since = None,
    end: To = "head",
    every: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Show figures over time, by buckets such as 1d."),
    ] = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the query behind each part.")] = False,
    limit: Annotated[int, typer.Option(min=0, help="The most rows of a table; 0 shows all.")] = 8,
    assume_gpus: Annotated[int, _assumed("The cluster's GPUs, if none is declared.")] = 0,
    assume_nodes: Annotated[int | None, _assumed("The nodes that could have failed.")] = None,
    assume_gpu_gb: Annotated[int, _assumed("The memory of a GPU that declares none.")] = 80,
    assume_save_seconds: Annotated[int, _assumed("Between saves, if a job records none.")] = 3600,
    assume_restart_seconds: Annotated[int, _assumed("What a restart takes.")] = 300,
    assume_block_tokens: Annotated[int | None, _assumed("In a KV block. Default: fitted.")] = None,
    cache_blocks: Annotated[
        list[int] | None, _assumed("A cache size to try. May be repeated.")
    ] = None,
    config: Config = None,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Report on capacity, reliability and the KV cache between two positions.

    Example: fabriclog report capacity --from time:2026-03-01 --to time:2026-03-29
    """
    assumptions = fabriclog.Assumptions(
        gpus=assume_gpus,
        nodes=assume_nodes,
        gpu_gb=assume_gpu_gb,
        save_seconds=assume_save_seconds,
        restart_seconds=assume_restart_seconds,
        block_tokens=assume_block_tokens,
        cache_blocks=cache_blocks or (),
    )
    start = start_position(start, since)
    with open_state(home, log, end) as state:
        report_times(state, start)
        made = state.report(
            *topics or (), start=start, assumptions=assumptions, config=config, every=every
        )
        report_caveats(state)
    parts = {
        f"{topic}.{name}": each for topic, its in made.topics.items() for name, each in its.items()
    }
    if sql:
        print("\n\n".join(f"-- {name}: {each.title}\n{each.sql};" for name, each in parts.items()))
    elif form is Format.JSON:
        print_json(_as_json(made))
    elif form is Format.CSV:
        _print_csv(parts)
    else:
        print_report(made, limit)


def _as_json(made: "Report") -> dict[str, Any]:
    names = ("start", "end", "from_time", "to_time", "complete", "pooling")
    document = {name: getattr(made, name) for name in names}
    notes = dict(made.notes)
    for topic, parts in made.topics.items():
        rows = {name: arrow_rows(each.rows) for name, each in parts.items()}
        document[topic] = {
            n: rows[n][0] if each.is_one_row else rows[n] for n, each in parts.items()
        }
        notes |= {f"{topic}.{name}": each.notes for name, each in parts.items() if each.notes}
    return document | {"notes": notes}


def _print_csv(parts: dict[str, "Figures"]) -> None:
    """One part is its own table. Several have a line for each figure."""
    if len(parts) == 1:
        [only] = parts.values()
        print_arrow(only.rows, "csv")
        for note in only.notes:
            warn(note, label="note")
        return
    figures = (
        {"part": name, "row": number, "figure": figure, "value": value}
        for name, each in parts.items()
        for number, row in enumerate(arrow_rows(each.rows), 1)
        for figure, value in row.items()
    )
    print_rows(("part", "row", "figure", "value"), figures, "csv")


def export(
    kind: Annotated[str, typer.Argument(help="html, duckdb, perfetto, shiviz, parquet or avro.")],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file. For parquet and avro a folder, unless it ends in .parquet or .avro.",
        ),
    ],
    start: From = None,
    since: Since = None,
    end: To = "head",
    around: Annotated[
        str | None, position_option("--around", help="html: tell the incident nearest to this.")
    ] = None,
    kv_history: Annotated[
        bool, typer.Option(help="duckdb: keep KV events and past blocks, which are most of a log.")
    ] = True,
    config: Config = None,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Write a page or a database to pass around, a trace for a viewer, or a window of the log.

    Example: fabriclog export html --output incident.html
    """
    from fabriclog.replay.exports.shiviz import EVENTS_IT_LOADS

    start = start_position(start, since)
    with open_state(home, log, end) as state:
        report_times(state, start, around)
        done = state.export(kind.lower(), output, start=start, around=around, kv_history=kv_history)
        report_caveats(state)
        report_pruned(state, start)
    if kind.lower() == "shiviz" and done.events > EVENTS_IT_LOADS:
        warn(f"ShiViz takes minutes to load over {EVENTS_IT_LOADS:,} events: narrow the window")
    if form is Format.TABLE:
        warn(f"{output} ({count(done.events, 'event')}, {units.size(done.bytes)})", label="wrote")
    else:
        print_record(asdict(done), form)
