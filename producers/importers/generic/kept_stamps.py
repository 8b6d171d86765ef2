"""Tells which events that bring their own ids and clocks are new to the log."""

from collections.abc import Iterator
from itertools import compress

from fabriclog.producers.importers.format import Draft, ImportContext, ParsedFile
from fabriclog.schemas.ids import Epoch
from fabriclog.schemas.model import STAMP_FIELDS


def without_known_stamps(files: list[ParsedFile[Draft]], context: ImportContext) -> Iterator[Draft]:
    """All drafts, but for the stamped ones that the log or an earlier file has."""
    drafts = [one for file in files for one in file.records]
    epochs = {
        Epoch(one.event["source"], one.event["epoch"]) for one in drafts if "seq" in one.event
    }
    known = {tuple(map(event.get, STAMP_FIELDS)) for event in context.history.notes(epochs)}
    stamped = [one.event for one in drafts if "seq" in one.event]
    if pruned := list(compress(stamped, context.history.was_pruned(stamped))):
        known.update(tuple(map(event.get, STAMP_FIELDS)) for event in pruned)
        context.warnings.append(
            f"{len(pruned):,} events were pruned from this home, and are not brought back: "
            "to look at them, import them into another home"
        )
    for one in drafts:
        if "seq" not in one.event:
            yield one
        elif (stamp := tuple(map(one.event.get, STAMP_FIELDS))) in known:
            context.already_had += 1
        else:
            known.add(stamp)
            yield one
