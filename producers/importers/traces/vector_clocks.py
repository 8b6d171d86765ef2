"""Turns events with vector clocks into notes with causes and Lamport clocks.

No clock is above the sum of its event's vector, and an event whose predecessor is missing gets
that sum. So the predecessor fits in below it when a later import brings it.
"""

import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from fabriclog.producers.importers.format import Draft, ImportContext, ParsedFile, checked
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import Event

Vector = dict[str, int]
GUESSED = "description_guessed"


class _Id(NamedTuple):
    """An event's id: its host, its run, and its own count in the vector."""

    source: str
    epoch: int
    seq: int

    def __str__(self) -> str:
        return f"{self.source}/{self.epoch}#{self.seq}"


class VectorEvent(NamedTuple):
    """One event of a log with vector clocks.

    `execution` counts the runs in one file from 0. Each gets an epoch of its own.
    """

    execution: int
    host: str
    vector: Vector
    message: str
    attrs: dict[str, str]
    where: str


def relate(files: list[ParsedFile[VectorEvent]], context: ImportContext) -> Iterator[Draft]:
    first_epoch = 1 if context.options.epoch is None else context.options.epoch
    entries: dict[_Id, VectorEvent] = {}
    hosts: set[str] = set()
    for entry in (entry for file in files for entry in file.records):
        own = _Id(entry.host, first_epoch + entry.execution, entry.vector[entry.host])
        if not _is_same(first := entries.setdefault(own, entry), entry):
            raise InvalidInput(
                f"{entry.where}: event {own.seq} of {own.source} differs from the one at "
                f"{first.where}; import each run by itself, with its own --epoch"
            )
        for host in entry.vector.keys() - hosts:
            checked(entry.where, {"type": "note", "message": "", "source": host})
            hosts.add(host)
    logged = _logged(entries, context)
    vectors = {own: entry.vector for own, entry in entries.items()}
    vectors |= {own: _as_entry(note).vector for own, note in logged.items()}
    clocks = {own: note["clock"] for own, note in logged.items()}
    causes = {own: _causes(own, vectors) for own in entries if own not in logged}
    before = {own: [*causes[own], *_previous(own)] for own in causes}

    context.already_had += sum(len(file.records) for file in files) - len(causes)
    for own in _causal_order(before, entries):
        entry = entries[own]
        highest_missing = sum(entry.vector.values()) - 1
        clocks[own] = 1 + max((clocks.get(one, highest_missing) for one in before[own]), default=0)
        vector = json.dumps(entry.vector, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
        fields = {
            "type": "note",
            **own._asdict(),
            "clock": clocks[own],
            "prev": own.seq - 1,
            "causes": [str(cause) for cause in causes[own]],
            "message": entry.message,
            "attrs": entry.attrs | {"vector": vector},
        }
        yield Draft(checked(entry.where, fields))


def _logged(entries: dict[_Id, VectorEvent], context: ImportContext) -> dict[_Id, Event]:
    """What the log has of these hosts' epochs, which must be a part of the same run."""
    wanted = {Epoch(own.source, own.epoch): entry.where for own, entry in entries.items()}
    cited = {Epoch(host, own.epoch) for own, entry in entries.items() for host in entry.vector}
    is_void = context.history.epochs({epoch.source for epoch in cited})
    advice = f"import it with --epoch {max((one.epoch for one in is_void), default=0) + 1}"
    for epoch, where in wanted.items():
        if is_void.get(epoch):
            raise InvalidInput(f"{where}: {epoch} was voided, and is never used again: {advice}")
    logged = {}
    for note in context.history.notes(cited & is_void.keys()):
        own = _Id(note["source"], note["epoch"], note["seq"])
        held, given = _as_entry(note), entries.get(own)
        where = given.where if given else wanted.get(Epoch(own.source, own.epoch), "")
        if where and not _is_same(held, given or held):
            raise InvalidInput(
                f"{where}: the log has a different {own}, so this is another run with the same "
                f"host names: {advice}"
            )
        logged[own] = note
    return logged


def _as_entry(note: Event) -> VectorEvent:
    attrs = dict(note["attrs"])
    try:
        vector = dict(json.loads(attrs["vector"]))
    except (KeyError, TypeError, ValueError):
        vector = {}
    return VectorEvent(0, note["source"], vector, note["message"] or "", attrs, "")


def _is_same(one: VectorEvent, other: VectorEvent) -> bool:
    """Whether two entries can be the same event.

    A file that was cut in two may have parted a clock from its description.
    """
    is_unsure = not (one.message and other.message) or GUESSED in one.attrs | other.attrs
    has_same_text = is_unsure or one.message == other.message
    return bool(one.vector) and one.vector == other.vector and has_same_text


def _previous(own: _Id) -> list[_Id]:
    return [own._replace(seq=own.seq - 1)] if own.seq > 1 else []


def _causes(own: _Id, vectors: dict[_Id, Vector]) -> list[_Id]:
    """The entries that rose since the host's previous event, less those that another implies."""
    known = vectors.get(own._replace(seq=own.seq - 1), {})
    risen = [
        _Id(host, own.epoch, count)
        for host, count in vectors[own].items()
        if host != own.source and count > known.get(host, 0)
    ]
    causes: list[_Id] = []
    for one in sorted(risen, key=lambda one: (-sum(vectors.get(one, {}).values()), one)):
        if all(vectors.get(cause, {}).get(one.source, 0) < one.seq for cause in causes):
            causes.append(one)
    return causes


def _causal_order(before: dict[_Id, list[_Id]], entries: dict[_Id, VectorEvent]) -> list[_Id]:
    try:
        return [own for own in TopologicalSorter(before).static_order() if own in before]
    except CycleError as error:
        cycle = error.args[1]
        cause = f"the clocks say that {cycle[0]} and {cycle[1]} each happened before the other"
        raise InvalidEvent("clock", cause, entries[cycle[0]].where) from None
