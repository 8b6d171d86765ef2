"""For formats whose events may bring their own stamps, and so have no fact to be known by."""

from collections.abc import Iterator

from fabriclog.producers.importers.format import Draft, ImportContext, ParsedFile
from fabriclog.producers.importers.scratch import batches_of


def without_known_stamps(files: list[ParsedFile[Draft]], context: ImportContext) -> Iterator[Draft]:
    """All drafts, but for the stamped ones that the log has, or has pruned."""
    history, pruned = context.history, 0
    for drafts in batches_of(one for file in files for one in file.records):
        stamped = [one.event for one in drafts if "seq" in one.event]
        were_pruned = history.was_pruned(stamped)
        is_known = map(any, zip(history.has(stamped), were_pruned, strict=True))
        pruned += sum(were_pruned)
        for one in drafts:
            if "seq" in one.event and next(is_known):
                context.already_had += 1
            else:
                yield one
    if pruned:
        context.warnings.append(
            f"{pruned:,} events were pruned from this home, and are not brought back: "
            "to look at them, import them into another home"
        )
