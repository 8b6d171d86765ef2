"""Finds events and epochs from what people type, where an epoch may be left out or shortened."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import Epoch, EventId, split_id

_TYPED_ID = re.compile(r"(?s)(.+)#([0-9]{1,19})")
_SHORT_EPOCH_DIGITS = 4
_PRESENT = "store.runs"
# An epoch of which nothing arrived is known only from the events that cite it.
_PRESENT_OR_CITED = (
    "(SELECT source, epoch FROM store.runs UNION SELECT source, epoch FROM store.holes)"
)
_CHOICES_SHOWN = 5


class Found(NamedTuple):
    """An event that the log has, with what is needed to order it."""

    epoch: Epoch
    seq: int
    clock: int
    inferred: bool

    @classmethod
    def of(cls, event_id: str, clock: int, inferred: bool) -> "Found":
        source, epoch, seq = split_id(event_id)
        return cls(Epoch(source, epoch), seq, clock, inferred)

    @property
    def id(self) -> EventId:
        return EventId(*self.epoch, self.seq, self.clock)


def find_epoch(head: Snapshot, text: str) -> Epoch:
    candidates = _epochs_like(head, text)
    if len(candidates) > 1:
        raise ambiguous(text, [str(epoch) for epoch in candidates])
    return candidates[0]


def known_epochs_like(head: Snapshot, text: str) -> list[Epoch]:
    """The epochs that a typed one may mean, also those of which the log has only a citation."""
    return _epochs_like(head, text, _PRESENT_OR_CITED)


def find_event(head: Snapshot, text: str) -> Found:
    if not (match := _TYPED_ID.fullmatch(text)):
        raise InvalidInput(f"{text!r} is not an event id, which looks like 'sched/1#7'")
    seq, epochs = int(match[2]), _epochs_like(head, match[1])
    rows = head.rows(
        "SELECT source, epoch, clock, inferred FROM events"
        " WHERE seq = ? AND list_contains(?, source) ORDER BY clock",
        [seq, sorted({epoch.source for epoch in epochs})],
    )
    found = [Found(Epoch(*row[:2]), seq, *row[2:]) for row in rows if Epoch(*row[:2]) in epochs]
    if not found:
        pruned = "SELECT source, epoch FROM store.pruned WHERE ? BETWEEN from_seq AND to_seq"
        if {Epoch(*row) for row in head.rows(pruned, [seq])}.intersection(epochs):
            raise InvalidInput(f"the event {text} was pruned; the `horizons` view says how far")
        raise InvalidInput(f"the log has no event {text}; the `sources` and `gaps` views say why")
    if len(found) > 1:
        raise ambiguous(text, [event.id for event in found])
    return found[0]


def clocks_of(head: Snapshot, ids: pa.Table) -> dict[str, int]:
    """The clocks of some events.

    `ids` has one column, `id`, of ids written in full.
    """
    found = head.arrow(
        "SELECT id, clock FROM events"
        " WHERE seq IN (SELECT try_cast(regexp_extract(id, '[0-9]+$') AS BIGINT) FROM wanted)"
        " AND id IN (FROM wanted)",
        wanted=ids,
    )
    return dict(zip(found["id"].to_pylist(), found["clock"].to_pylist(), strict=True))


def id_shortener(head: Snapshot) -> Callable[[str], str]:
    """Random epochs have sixteen digits. This cuts them to what `find_event` needs."""
    # In sorted order, an epoch shares its longest prefix with one of its two neighbours.
    rows = head.rows(
        "SELECT source, epoch, [lag(epoch, 1, '') OVER near, lead(epoch, 1, '') OVER near]"
        " FROM (SELECT DISTINCT source, epoch::VARCHAR AS epoch FROM store.runs)"
        " WINDOW near AS (PARTITION BY source ORDER BY epoch)"
    )
    neighbours = {(source, digits): others for source, digits, others in rows}

    def shorten(event_id: str) -> str:
        source, epoch, seq = split_id(event_id)
        digits, length = str(epoch), _SHORT_EPOCH_DIGITS
        others = neighbours.get((source, digits))
        if others is None or len(digits) <= 2 * length:
            return event_id
        while length < len(digits) and any(other.startswith(digits[:length]) for other in others):
            length += 1
        return f"{source}/{digits[:length]}#{seq}"

    return shorten


def _epochs_like(head: Snapshot, text: str, among: str = _PRESENT) -> list[Epoch]:
    source, _, digits = text.rpartition("/")
    epochs = [
        Epoch(*row)
        for row in head.rows(
            f"SELECT DISTINCT source, epoch FROM {among}"
            " WHERE source = ? OR (source = ? AND starts_with(epoch::VARCHAR, ?)) ORDER BY ALL",
            [text, source, digits],
        )
    ]
    if not epochs:
        raise InvalidInput(
            f"the log has no source or epoch {text!r}; the `sources` view lists them"
        )
    return [epoch for epoch in epochs if str(epoch) == text] or epochs


def ambiguous(text: str, choices: list[str]) -> InvalidInput:
    """The error for something typed that could mean any of several things."""
    more = f" and {len(choices) - _CHOICES_SHOWN} more" if len(choices) > _CHOICES_SHOWN else ""
    return InvalidInput(f"{text!r} could be {', '.join(choices[:_CHOICES_SHOWN])}{more}")
