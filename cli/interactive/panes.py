"""Lays out a stop: its position, the events around it, its change, holders and open faults."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from fabriclog.cli.interactive import words
from fabriclog.cli.interactive.lines import (
    BAR,
    BOLD,
    DIM,
    GREEN,
    PLAIN,
    RED,
    YELLOW,
    Line,
    filled,
    fitted,
    line,
    rule,
    spread,
    wrapped,
)
from fabriclog.cli.interactive.words import Names
from fabriclog.cli.output import plain, shown_zone
from fabriclog.cli.screens import units
from fabriclog.cli.screens.state import LAYOUTS
from fabriclog.replay.cuts.coverage import Coverage
from fabriclog.replay.navigation.navigator import Stop
from fabriclog.replay.navigation.standing import Standing
from fabriclog.replay.phrases import count, some
from fabriclog.replay.steps import Step

Row = dict[str, Any]

_WIDTH_FOR_IDS, _ID_WIDTH_MAX, _HOLDERS_WIDTH_MAX = 110, 24, 48
_SEVERITY_STYLES = {"fatal": RED, "degraded": YELLOW}


def stop_lines(
    stop: Stop, coverage: Coverage | None, names: Names, width: int, height: int
) -> list[Line]:
    """The whole screen but for its last lines. The list of events takes what the rest leave."""
    top = _position(stop, coverage, width)
    change = _change(stop, names, width, 2 + height // 11)
    standing = _standing(stop.standing, width, max(height // 4 + 1, 2))
    events = _events(stop, names, width, max(height - len(top + change + standing), 1))
    return filled([*top, *events, *change, *standing], width, height)


def _position(stop: Stop, coverage: Coverage | None, width: int) -> list[Line]:
    when = words.moment(stop.point.step)
    where = f" {stop.point.position}  {when and f'{when} {shown_zone.get()}'}"
    lines = [spread(where, f" coverage: {_verdict(coverage)} ", width, BAR)]
    if coverage and coverage.notes:
        first, *others = coverage.notes
        more = f" (+{len(others)}: enter)" if others else ""
        lines.append(spread(f"! {first.removeprefix('incomplete: ')}", more, width, YELLOW))
    elif stop.coverage is None:
        # A note may follow, and the list should not jump when it does.
        lines.append(line("", width))
    if stop.mark and (drift := stop.drift):
        marked = words.moment(stop.mark.step) or stop.mark.position
        faults = f"faults +{drift.faults_added:,} -{drift.faults_removed:,}"
        held = f"allocations +{drift.allocations_added:,} -{drift.allocations_removed:,}"
        lines.append(line(f"From the mark at {marked}: {faults}, {held}", width))
    return lines


def _verdict(coverage: Coverage | None) -> str:
    if coverage is None:
        return "checking"
    if not coverage.complete:
        return "INCOMPLETE"
    return "uncertain" if coverage.uncertain else "complete"


def _events(stop: Stop, names: Names, width: int, height: int) -> list[Line]:
    chosen, nearby, rows = stop.point.step, stop.nearby, height - 1
    title = f"Events {words.filter_line(stop.only) or 'in logical order'}"
    if nearby is None:
        title += " (reading)"
    elif not nearby.is_shown:
        title += ", and the chosen one"
    before, after = (nearby.before, nearby.after) if nearby else ([], [])
    # The chosen event keeps to the middle, so the eye need not follow it.
    above = max((rows - 1) // 2, 0)
    before, after = before[max(len(before) - above, 0) :], after[: max(rows - 1 - above, 0)]
    steps = [*before, chosen, *after]
    columns = [_times(steps), [fitted(words.short_type(s), words.TYPE_WIDTH) for s in steps]]
    if width >= _WIDTH_FOR_IDS:
        columns.insert(1, _aligned([names.event(step.id) for step in steps], _ID_WIDTH_MAX))
    lines = [line("", width)] * (above - len(before))
    for step, *cells in zip(steps, *columns, strict=True):
        text = " ".join((*filter(None, cells), names.brief(step)))
        style = BAR if step is chosen else _style(step)
        lines.append(line(f"{_pointer(step, stop, after)} {text}", width, style))
    return filled([rule(title, width), *lines][-height:], width, height)


def _pointer(step: Step, stop: Stop, after: list[Step]) -> str:
    if step is stop.point.step:
        return ">"
    if stop.mark and step.id == stop.mark.step.id:
        return "m"
    # A position cannot part the events of one clock, so the state has these already.
    is_in_state = step.event["clock"] == stop.point.clock and any(step is each for each in after)
    return "=" if is_in_state else " "


def _times(steps: list[Step]) -> list[str]:
    """Times of day, with the date if they are not all of one day."""
    moments = list(map(words.moment, steps))
    days = {moment[:10] for moment in moments if moment}
    return _aligned([moment[5 if len(days) > 1 else 11 :] for moment in moments], 14)


def _aligned(texts: Sequence[str], width_max: int) -> list[str]:
    width = min(max((cell_len(plain(text)) for text in texts), default=0), width_max)
    return [fitted(text, width) for text in texts]


def _style(step: Step) -> Style:
    if not step.effective:
        return DIM
    if step.findings:
        return YELLOW
    if step.event["type"] == "fault.raised":
        return _SEVERITY_STYLES.get(step.event.get("severity", "fatal"), PLAIN) + BOLD
    return GREEN if step.event["type"] == "fault.cleared" else PLAIN


def _change(stop: Stop, names: Names, width: int, height: int) -> list[Line]:
    step, rows = stop.point.step, height - 1
    cited = some(map(names.event, step.event.get("causes", ())), 2)
    order = ", order inferred" if step.event.get("inferred") else ""
    title = f"{names.event(step.id)} {step.event['type']}{order}{cited and f', cites {cited}'}"
    pieces = wrapped(names.sentence(step), width - 2, rows)
    changes = step.changes if len(step.changes) > 1 else []
    room = rows - len(pieces)
    if len(changes) <= room:
        pieces += map(words.change_line, changes)
    elif room:
        pieces += map(words.change_line, changes[: room - 1])
        pieces.append(f"... {count(len(changes), 'changed row')} in all: enter lists them")
    return filled([rule(title, width), *(line(f"  {p}", width) for p in pieces)], width, height)


def _standing(standing: Standing, width: int, height: int) -> list[Line]:
    left = min(width * 2 // 5, _HOLDERS_WIDTH_MAX)
    held = f"{count(standing.holders.num_rows, 'holder')} of {units.gpus(standing.gpu_milli_held)}"
    title = count(standing.faults.num_rows, "open fault")
    if any(True in rows["is_near"][:1].to_pylist() for rows in (standing.holders, standing.faults)):
        title += f"  (* near {standing.near})"
    holders = _table(f"{held} GPUs", standing.holders, _holder, left, height)
    faults = _table(title, standing.faults, _fault, width - left - 1, height)
    return [[*a, Segment(" ", PLAIN), *b] for a, b in zip(holders, faults, strict=True)]


def _table(
    title: str, rows: pa.Table, draw: Callable[[Row, int], Line], width: int, height: int
) -> list[Line]:
    room = height - 1
    shown = rows.slice(0, room if rows.num_rows <= room else room - 1).to_pylist()
    lines = [[*line("*" * row["is_near"], 2, BOLD), *draw(row, width - 2)] for row in shown]
    if more := rows.num_rows - len(shown):
        lines.append(line(f"  ... and {more:,} more: s", width, DIM))
    return filled([rule(title, width), *lines], width, height)


def _holder(row: Row, width: int) -> Line:
    cells = LAYOUTS["holders"](row)
    owner = f"{row['job']} ({row['tenant']})" if row["tenant"] else row["job"]
    amount = f"{cells['GPUS']} GPU" if row["gpu_milli"] else cells["MEMORY"] or ""
    is_whole = cell_len(plain(f"{owner} {amount} ")) <= width
    return spread(owner if is_whole else row["job"], f" {amount} ", width)


def _fault(row: Row, width: int) -> Line:
    cells = LAYOUTS["faults"](row)
    text = f"{cells['OPEN FAULT ON']} ({cells['SEVERITY']}): {cells['WHAT']}"
    return line(text, width, _SEVERITY_STYLES.get(row["severity"], PLAIN))
