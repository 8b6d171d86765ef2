"""The command `gaps`, which lists the events that the log lacks, and accepts their loss."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabriclog.cli.options import (
    At,
    Format,
    Home,
    Limit,
    LogUrl,
    OutputFormat,
    Zone,
    open_recorder,
    open_state,
)
from fabriclog.cli.output import print_rows, print_table, say, time_text, warn
from fabriclog.replay.phrases import count, some
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog import State
    from fabriclog.projections.store.cut import SeqRange
    from fabriclog.replay.cuts.gaps import Gap

_RANGE_COLUMNS = ("range", "source", "epoch", "from_seq", "to_seq", "events")
_COLUMNS = (*_RANGE_COLUMNS, "status", "dropped", "accepted_by", "user", "time", "message")

app = typer.Typer(
    help="List the events that the log lacks, and accept their loss. Alone, it means `gaps list`."
    "\n\nExample: fabriclog gaps",
)


@app.command("list")
def list_(
    at: At = "head",
    limit: Limit = 20,
    tz: Zone = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """List each range of events that is missing, dropped by its producer, or accepted as lost.

    Example: fabriclog gaps list --format json
    """
    from fabriclog.replay.cuts.gaps import list_gaps, notes_beside_gaps

    with open_state(home, log, at) as state:
        gaps = list_gaps(state.head, state.snapshot)
        if form is Format.TABLE:
            _show(gaps, _range_writer(state), limit)
            if gaps and state.snapshot is state.head:
                say()
                _say_what_stable_awaits(gaps)
        else:
            print_rows(_COLUMNS, map(_row, gaps), form)
        for note in notes_beside_gaps(state.head, state.snapshot, state.coverage.notes):
            warn(note)


@app.command("accept")
def accept(
    ranges: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RANGE...",
            help="As `gaps` prints it, or part of one: sched/1#7..9. SOURCE/EPOCH means all of its gaps.",
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Accept every gap that holds `stable` back.")
    ] = False,
    message: Annotated[str | None, typer.Option(help="Why, for the record.")] = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Record that missing events are lost for good, so that `stable` moves past them.

    The gap stays visible, and an event that arrives after all still counts.

    Example: fabriclog gaps accept node-3/4471#7..9 --message "its disk died"
    """
    from fabriclog.replay.cuts.gaps import list_gaps

    if everything == bool(ranges):
        raise InvalidInput(
            "give either the ranges to accept, or --all. `fabriclog gaps` lists them"
        )
    with open_recorder(home, log) as recorder:
        accepted = recorder.accept_gaps(None if everything else ranges, message=message)
        if form is not Format.TABLE:
            print_rows(_RANGE_COLUMNS, map(_range_row, accepted), form)
            return
        with recorder.at() as state:
            _show_accepted(accepted, list_gaps(state.head, state.head), _range_writer(state))


def _range_row(seqs: "SeqRange") -> dict[str, Any]:
    from fabriclog.replay.cuts.doubt import seq_text

    return {"range": seq_text(seqs), **seqs._asdict(), "events": seqs.to_seq - seqs.from_seq + 1}


def _row(gap: "Gap") -> dict[str, Any]:
    return _range_row(gap.seqs) | {
        name: getattr(gap, name) for name in _COLUMNS[len(_RANGE_COLUMNS) :]
    }


def _range_writer(state: "State") -> Callable[["SeqRange"], str]:
    """A function that writes a range with its epoch shortened."""
    from fabriclog.replay.cuts.doubt import seq_text
    from fabriclog.replay.cuts.lookup import id_shortener

    shorten = id_shortener(state.head)

    def write(seqs: "SeqRange") -> str:
        first = seq_text(seqs._replace(to_seq=seqs.from_seq))
        return shorten(first) + seq_text(seqs).removeprefix(first)

    return write


def _show(gaps: list["Gap"], write: Callable[["SeqRange"], str], limit: int) -> None:
    if not gaps:
        say("No gaps.")
        return
    shown = sorted(gaps, key=lambda gap: gap.status != "missing")[: limit or None]
    print_table(
        ("RANGE", "EVENTS", "STATUS", "BY", "WHEN", "WHY"),
        ([write(gap.seqs), gap.events, gap.status, *_account(gap)] for gap in shown),
    )
    if len(gaps) > len(shown):
        say(f"... and {len(gaps) - len(shown):,} more (--limit 0 shows all)")


def _account(gap: "Gap") -> list[str | None]:
    """Who gave a range up, when, and why."""
    if gap.accepted_by is None:
        return ["its producer" if gap.dropped else None, None, None]
    when = time_text(gap.time, " ", "seconds") if gap.time else None
    return [gap.user or gap.accepted_by, when, gap.message]


def _show_accepted(
    accepted: list["SeqRange"], gaps: list["Gap"], write: Callable[["SeqRange"], str]
) -> None:
    if not accepted:
        say("There was nothing new to accept.")
    else:
        events = sum(_range_row(seqs)["events"] for seqs in accepted)
        say(f"Accepted the loss of {count(events, 'event')}: {some(map(write, accepted))}")
        starts = {seqs[:3] for seqs in accepted}
        for by in [gap.accepted_by for gap in gaps if gap.seqs[:3] in starts][:1]:
            say(f"To undo: fabriclog void {str(by).rpartition('#')[0]}")
    _say_what_stable_awaits(gaps)


def _say_what_stable_awaits(gaps: list["Gap"]) -> None:
    if awaited := sum(gap.events for gap in gaps if gap.status == "missing"):
        say(f"`stable` and automatic checkpoints wait for {count(awaited, 'missing event')}.")
        say("Look for them with `fabriclog spools` where their producer ran. If they are lost:")
        say('  fabriclog gaps accept --all --message "why"')
    else:
        say("No gap holds `stable` back.")
