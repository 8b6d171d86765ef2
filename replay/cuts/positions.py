"""From what `--at` was given to a cut."""

import re
from dataclasses import dataclass
from datetime import datetime

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import Cut
from fabriclog.replay.cuts.causality import Causality, Vector
from fabriclog.replay.cuts.checkpoints import find_checkpoint
from fabriclog.replay.cuts.gaps import IS_AWAITED
from fabriclog.replay.cuts.lookup import find_event
from fabriclog.replay.cuts.time_cut import cut_at_time
from fabriclog.replay.cuts.wall_time import last_recorded_time
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT, Epoch
from fabriclog.schemas.times import to_naive_utc
from fabriclog.schemas.typed_times import read_typed_time, time_of_position

_FORMS = (
    "head, stable, start, clock:N, an event id such as sched/1#7, past:ID, "
    "time:2026-03-12T03:14Z, time:03:14, time:-12h, time:SECONDS or checkpoint:NAME"
)


@dataclass(frozen=True)
class Position:
    """A position as it was typed, and the cut that it stands for."""

    text: str
    cut: Cut
    time: datetime | None = None
    """What a `time:` resolved to, in UTC with no zone, as the views hold times."""

    @property
    def clock(self) -> int | None:
        """The clock that it stands for, where it stands for one."""
        return self.cut.clock

    def __str__(self) -> str:
        if self.clock is None or self.text.startswith(("clock:", "start")):
            return self.text
        return f"{self.text} (clock:{self.clock})"


def resolve(head: Snapshot, causality: Causality, text: str) -> Position:
    """Find the cut that a position stands for, among the events of `head`."""
    if (typed := time_of_position(text)) is not None:
        micros = read_typed_time(typed, lambda: _end_of_log(head, text))
        return Position(text, cut_at_time(head, micros), to_naive_utc(micros))
    return Position(text, _cut(head, causality, text.strip()))


def _end_of_log(head: Snapshot, text: str) -> datetime:
    if (end := last_recorded_time(head)) is None:
        raise InvalidInput(
            f"{text!r} counts back from the log's last recorded time, and this log has none: "
            "give a clock or an event id instead"
        )
    return end


def _cut(head: Snapshot, causality: Causality, text: str) -> Cut:
    form, colon, rest = text.partition(":")
    match form.lower() + colon:
        case "head":
            return Cut()
        case "start":
            return Cut(0)
        case "stable":
            return _stable(head, causality)
        case "checkpoint:":
            return find_checkpoint(head, rest).cut
        case "past:":
            return Cut(vector=causality.past(find_event(head, rest)), names_events=True)
        case _ if "#" in text:
            return Cut(find_event(head, text).clock)
        case "clock:":
            if not re.fullmatch("[0-9]{1,30}", rest):
                raise InvalidInput(f"{text!r}: a clock is a whole number, as in clock:41")
            return Cut(min(int(rest), CLOCK_LIMIT))
    if text.isdigit():
        raise InvalidInput(f"{text!r} is ambiguous: write clock:{text} or time:{text}")
    if re.match(r"[0-9]{1,2}:[0-9]{2}|[0-9]{4}-[0-9]{2}", text):
        raise InvalidInput(f"{text!r} is not a position: for a time, write time:{text}")
    raise InvalidInput(f"{text!r} is not a position. Give {_FORMS}")


def _stable(head: Snapshot, causality: Causality) -> Cut:
    # The quick question comes first, as most logs lack nothing.
    holes = head.value("SELECT count(*) FROM store.holes") and head.rows(
        f"SELECT source, epoch, min(from_seq) - 1 FROM gaps WHERE {IS_AWAITED} GROUP BY ALL"
    )
    if not holes:
        return Cut(names_events=True)
    voided = {Epoch(*row) for row in head.rows("SELECT source, epoch FROM store.voided")}
    present = _vector(head.rows("SELECT source, epoch, last_seq FROM store.frontier"))
    # An epoch with no such hole allows any seq, also a dropped or accepted one that something cites.
    limits = dict.fromkeys(present.keys() - voided, CLOCK_LIMIT) | _vector(holes)
    limits = causality.close_under_causes(limits)
    vector = {epoch: min(seq, limits.get(epoch, seq)) for epoch, seq in present.items()}
    return Cut(vector=vector, names_events=True)


def _vector(rows: list[tuple[str, int, int]]) -> Vector:
    return {Epoch(source, epoch): seq for source, epoch, seq in rows}
