"""The command `state`, which shows the cluster at a position."""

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
    open_state,
    report_caveats,
)
from fabriclog.cli.output import arrow_rows, print_json, print_record, print_rows, warn
from fabriclog.cli.screens.state import print_state

if TYPE_CHECKING:
    from fabriclog import State
    from fabriclog.replay.overview import Overview

_SUMMARY_ROWS, _FILTERED_ROWS = 4, 20


def _filter(help_text: str) -> Any:
    return typer.Option(metavar="NAME", help=help_text, rich_help_panel="Filters")


def state(
    at: At = "head",
    resource: Annotated[str | None, _filter("A resource or alias, with all its parts.")] = None,
    job: Annotated[str | None, _filter("A job or an allocation.")] = None,
    tenant: Annotated[str | None, _filter("A tenant.")] = None,
    holder: Annotated[str | None, _filter("A KV-cache holder.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help="Rows in each section; 0 shows all.")
    ] = None,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Show the cluster at a position: totals, pools, open faults, top holders and coverage.

    Example: fabriclog state --at time:2026-03-12T03:14Z --resource node-3
    """
    focus = {"resource": resource, "job": job, "tenant": tenant, "holder": holder}
    names = [name for name in focus.values() if name is not None]
    if limit is None and form is Format.TABLE:
        limit = _FILTERED_ROWS if names else _SUMMARY_ROWS
    with open_state(home, log, at) as cluster:
        overview = cluster.overview(**focus, limit=limit or None)
        if names and not any(section.total for section in overview.sections.values()):
            warn(f"nothing at this position matches {' and '.join(map(repr, names))}")
        if form is Format.TABLE:
            print_state(cluster, overview)
            return
        report_caveats(cluster)
        summary = _summary(cluster, overview)
        if form is Format.JSON:
            sections = {name: arrow_rows(each.rows) for name, each in overview.sections.items()}
            print_json(summary | {"coverage": asdict(cluster.coverage)} | sections)
        elif names:
            rows = [
                {"section": name, **row}
                for name, section in overview.sections.items()
                for row in arrow_rows(section.rows)
            ]
            print_rows(list({"section": 0} | {key: 0 for row in rows for key in row}), rows, form)
        else:
            totals = summary.pop("totals")
            print_record(summary | totals, form)


def _summary(cluster: "State", overview: "Overview") -> dict[str, Any]:
    return {
        "position": cluster.position.text,
        "clock": cluster.position.clock,
        "digest": cluster.digest,
        "complete": cluster.complete,
        "events": cluster.events,
        "totals": overview.totals,
    }
